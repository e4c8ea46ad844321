"""Runs `--prepare` and `--cleanup` commands, and records how they ended.

Hooks go through a queue of their own, which works as the `local` scheduler does. So a hook outlives
the daemon, keeps its time limit without it, and never runs twice at once. A hook that a reboot has
cut short is run again.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.request import SHELL
from tracker.core.spec import Spec
from tracker.core.states import EffectStatus, Hook, Reason, Stage, State, Step
from tracker.core.units import format_duration
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import MakeDirectory
from tracker.jobfiles.environments import Environments
from tracker.lifecycle.events import Event
from tracker.logs import output_paths
from tracker.schedulers.local.launcher import SupervisorLauncher
from tracker.schedulers.local.spool import LIVE_STAGES, Entry, Spool, Ticket
from tracker.store import components, faults, jobs, outbox, queries, started_hooks
from tracker.store.leases import Lease
from tracker.store.outbox import Waiting
from tracker.system import limits, log
from tracker.system.files import describe

_KILL_WAIT = timedelta(seconds=10)
_MAX_TRIES = 3
_STOPPED = "stopped, since the job was cancelled"
_END_UNKNOWN = "ran after the backup was made, and how it ended is not known"


def run_hooks(context: Context, lease: Lease) -> bool:
    """Start the hooks that wait, and record those that have ended. Return whether any is left."""
    with context.database.read() as connection:
        effects = outbox.waiting(connection, outbox.HOOKS)
        due = set(outbox.due(connection, outbox.HOOKS, context.now())) if effects else set()
        owners = {job.id: job for job in jobs.get_many(connection, [e.job_id for e in effects])}
        started = started_hooks.of(connection, list(owners))
    if not effects:
        return False

    launcher = _launcher(context)
    ends: dict[Waiting, str | None] = {}
    errors: dict[Waiting, OSError] = {}
    to_start, tickets = [], {}
    with launcher.locked_spool() as spool:
        stages = {ticket: stage for stage in LIVE_STAGES for ticket in spool.tickets(stage)}
        obstacles = spool.obstacles(context.config.max_hooks)
        for effect in effects:
            earlier = started.get((effect.job_id, effect.kind))
            ticket = tickets[effect] = _ticket(effect, earlier)
            is_unneeded = effect.kind == Hook.PREPARE and owners[effect.job_id].state.ended
            with _noting_an_error(errors, effect):
                if ticket in stages:
                    if is_unneeded:
                        spool.cancel(stages[ticket], ticket)
                    if ticket in obstacles:
                        errors[effect] = obstacles[ticket]
                elif (entry := spool.ended(ticket.id)) and entry.token == ticket.token:
                    ends[effect] = _describe_failure(entry)
                elif is_unneeded:
                    ends[effect] = _STOPPED
                elif earlier == started_hooks.ENDED:
                    ends[effect] = _END_UNKNOWN if effect.kind == Hook.PREPARE else None
                elif effect.tries >= _MAX_TRIES:
                    ends[effect] = f"was cut short {_MAX_TRIES} times"
                elif effect in due:
                    to_start.append(effect)

    for effect in to_start:
        with _noting_an_error(errors, effect):
            try:
                entry = _queue_entry(context, effect, owners[effect.job_id])
            except FileNotFoundError as error:
                ends[effect] = f"could not be started: {describe(error)}"
            else:
                _start(context, lease, launcher, effect, entry)
    launcher.start_supervisors()
    _postpone(context, lease, [*due, *ends], {e: errors[e] for e in errors.keys() & due})
    for effect, failure in ends.items():
        _finish(context, lease, effect, failure)
        with launcher.locked_spool() as spool:
            spool.forget(tickets[effect].id)
    return len(ends) < len(effects)


@contextmanager
def _noting_an_error(errors: dict[Waiting, OSError], effect: Waiting) -> Iterator[None]:
    """Keep a file that one hook needs, and that cannot be used, from stopping the other hooks."""
    try:
        yield
    except OSError as error:
        errors[effect] = error


def _postpone(
    context: Context, lease: Lease, tried: Sequence[Waiting], errors: Mapping[Waiting, OSError]
) -> None:
    """Store why these hooks cannot go on, and when to try them again."""
    by_job = {effect.job_id: (Step.HOOK, describe(error)) for effect, error in errors.items()}
    next_tries = faults.record(lease, context.now(), {effect.job_id for effect in tried}, by_job)
    if errors:
        with lease.write() as connection:
            outbox.postpone(connection, {effect.id: next_tries[effect.job_id] for effect in errors})
    for effect, error in errors.items():
        log.warning("hook_postponed", job=effect.job_id, hook=effect.kind, error=describe(error))


def _launcher(context: Context) -> SupervisorLauncher:
    config = context.config
    spool, host = Spool(config.state_dir / "hooks"), LocalHost(config.state_dir)
    return SupervisorLauncher(spool, host, context.environment, config.max_hooks, _KILL_WAIT)


def _ticket(effect: Waiting, earlier: str | None = None) -> Ticket:
    """Name a hook in the queue by its effect's id and time.

    The id alone is not enough, since a new database in the same state folder would use it again.
    A run that was started before a backup was restored keeps its `earlier` ticket.
    """
    if earlier and earlier != started_hooks.ENDED:
        number, token = earlier.split("-")
        return Ticket(int(number), token)
    return Ticket(effect.id, f"{effect.created_at:%Y%m%d%H%M%S%f}")


def _start(
    context: Context, lease: Lease, launcher: SupervisorLauncher, effect: Waiting, entry: Entry
) -> None:
    """Put a hook in the queue."""
    with lease.write() as connection:
        outbox.count_try(connection, {effect.id: context.now()})
        started_hooks.forget(connection, effect.job_id, effect.kind)
    with launcher.locked_spool() as spool:
        spool.write("queued", _ticket(effect), entry)
    log.info("hook_started", job=effect.job_id, hook=effect.kind)


def _queue_entry(context: Context, effect: Waiting, job: JobSnapshot) -> Entry:
    with context.database.read() as connection:
        spec = jobs.get_specs(connection, [job.id])[job.id]
        (view,) = queries.get(connection, [job.id])
    hook, config = Hook(effect.kind), context.config
    facts = {
        "TRACKER_JOB_ID": job.id,
        "TRACKER_ARRAY_INDEX": job.array_index,
        "TRACKER_JOB_STATE": job.state,
        "TRACKER_JOB_REASON": job.reason,
        "TRACKER_EXIT_CODE": job.exit_code,
    }
    host = context.host_of(job.cluster).local
    environment = Environments(host)[spec.environment]
    output = output_paths.of_hook(context, job, hook)
    host.do(MakeDirectory(output.parent))
    limit = config.group(view.group_name).hook_timeout or config.hook_timeout
    return Entry(
        token=_ticket(effect).token,
        argv=limits.under(
            environment.limits,
            [*SHELL, str(spec.prepare if hook is Hook.PREPARE else spec.cleanup)],
        ),
        workdir=_directory_for_hooks(context, job, spec),
        output=str(output),
        error=str(output),
        time_limit=math.ceil(limit.total_seconds()),
        environment=environment.variables
        | {k: "" if v is None else str(v) for k, v in facts.items()},
    )


def _directory_for_hooks(context: Context, job: JobSnapshot, spec: Spec) -> str:
    """Return the work directory, or the directory of submission if the job runs elsewhere."""
    host = context.host_of(job.cluster)
    return (spec.submitted_from or host.local.user.home) if host.is_remote else spec.workdir


def _describe_failure(entry: Entry) -> str | None:
    """Describe how a hook failed, or return None if it succeeded."""
    if entry.problem:
        return f"could not be started: {entry.problem}"
    if entry.stopped_by == "cancel":
        return _STOPPED
    if entry.stopped_by:
        limit = timedelta(seconds=entry.time_limit or 0)
        return f"ran past its time limit of {format_duration(limit)}"
    status = entry.status or 0
    if status < 0:
        return f"was killed by signal {-status}"
    return f"exited with {status}" if status else None


def _finish(context: Context, lease: Lease, effect: Waiting, error: str | None) -> None:
    """Record the end of a hook.

    A failed prepare command fails its job. A failed cleanup becomes a dead effect, for a person to
    fix.
    """
    with lease.write() as connection:
        (update,) = jobs.begin_updates(connection, [effect.job_id], context.now())
        if effect.kind == Hook.CLEANUP:
            update.fire(Event("cleaned"))
        elif error == _STOPPED:
            update.fire(Event("prepared", Reason.USER))
        else:
            update.fire(Event("prepared"))
            if error and update.job.state is State.PENDING:
                reason = Reason.LOST if error == _END_UNKNOWN else Reason.PREPARE_FAILED
                update.fire(Event("fail", reason, f"prepare {error}"))
        started_hooks.forget(connection, effect.job_id, effect.kind)
        outbox.settle(connection, effect.id, _status(effect, error), error)
        jobs.write(connection, [update])
        if update.job.stage is Stage.ACTIVE:
            components.wake(connection, [update.job.cluster])
    report = log.warning if error and effect.kind == Hook.CLEANUP else log.info
    report("hook_ended", job=effect.job_id, hook=effect.kind, error=error)
    jobs.log_transitions([update])


def _status(effect: Waiting, error: str | None) -> EffectStatus:
    if error == _STOPPED:
        return EffectStatus.SUPERSEDED
    return EffectStatus.DEAD if error and effect.kind == Hook.CLEANUP else EffectStatus.DONE
