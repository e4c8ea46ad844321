"""This module finds the hooks that have been started although the database does not know it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.arrays import whole_of
from tracker.core.job import JobSnapshot
from tracker.core.states import EffectStatus, Hook, Stage
from tracker.intake.catching_up.attempts import CLOCK_SLACK
from tracker.jobfiles import traces
from tracker.jobfiles.wrapper import job_directory
from tracker.schedulers.local.spool import LIVE_STAGES, Spool, Ticket
from tracker.store import jobs, known
from tracker.store.known import HookEffect
from tracker.store.started_hooks import ENDED

_LOCK_SECONDS = 10


def started_unseen(
    context: Context,
    connection: sa.Connection,
    created: Mapping[int, datetime],
    *,
    is_restored: bool,
) -> dict[tuple[int, Hook], str]:
    """Return the ticket, or else `ENDED`, of each such hook of these jobs.

    Unless the database `is_restored` for certain, evidence that could have another cause is
    ignored.
    """
    with_hooks = [
        job
        for job in jobs.get_many(connection, list(created))
        if job.stage and (job.policy.prepare or job.policy.cleanup)
    ]
    if not with_hooks:
        return {}
    tickets = _tickets_by_log(Spool(context.config.state_dir / "hooks"))
    all_effects = known.hooks(connection, [job.id for job in with_hooks])
    found = {}
    for job in with_hooks:
        for hook in _hooks_ahead(job):
            effects = [effect for effect in all_effects[job.id] if effect.kind == hook]
            log = _log_of(context, job, hook)
            ticket = tickets.get(str(log))
            if ticket and _is_unsettled(ticket, effects, created[job.id]):
                if all(effect.id != ticket.id for effect in effects):
                    found[job.id, hook] = str(ticket)
            elif is_restored or not any(e.tries or _is_settled(e) for e in effects):
                at = traces.written_at(log)
                since = _submitted_at(context, job) or created[job.id] - CLOCK_SLACK
                if at and at > since and not _has_run_for_this_attempt(job, effects):
                    found[job.id, hook] = ENDED
    return found


def _hooks_ahead(job: JobSnapshot) -> Iterator[Hook]:
    """Yield the hooks that the database still expects to run for the present attempt."""
    if job.policy.prepare and job.stage in (Stage.WAITING, Stage.PREPARING):
        yield Hook.PREPARE
    if job.policy.cleanup:
        yield Hook.CLEANUP


def _directory_of(context: Context, job: JobSnapshot) -> Path:
    return Path(job_directory(context.config.state_dir, job.array_id or job.id))


def _log_of(context: Context, job: JobSnapshot, hook: Hook) -> Path:
    task = "" if job.array_index is None else str(job.array_index)
    return _directory_of(context, job) / task / f"{hook}.log"


def _tickets_by_log(spool: Spool) -> dict[str, Ticket]:
    """Return the latest ticket for each log file, among the hooks that are live or have ended."""
    if not spool.directory.exists():
        return {}
    with spool.locked(_LOCK_SECONDS):
        entries = [(t.id, spool.read(s, t)) for s in LIVE_STAGES for t in spool.tickets(s)]
        entries += [(number, spool.ended(number)) for number in spool.ended_ids()]
    named = [(entry.token, number, entry.output) for number, entry in entries if entry]
    return {output: Ticket(number, token) for token, number, output in sorted(named)}


def _is_unsettled(ticket: Ticket, effects: Sequence[HookEffect], created: datetime) -> bool:
    """Return whether the database still has to learn how this run ends. Its token is a time."""
    at = datetime.strptime(ticket.token, "%Y%m%d%H%M%S%f").replace(tzinfo=UTC)
    return at >= created and not any(_is_settled(e) and e.created_at >= at for e in effects)


def _submitted_at(context: Context, job: JobSnapshot) -> datetime | None:
    """Return when the latest attempt was submitted, by the file system's clock if possible."""
    if job.latest is None:
        return None
    wrapper = _directory_of(context, job) / f"tracker-{whole_of(job.latest.token)}.sh"
    return traces.written_at(wrapper) or job.latest.opened_at


def _has_run_for_this_attempt(job: JobSnapshot, effects: Sequence[HookEffect]) -> bool:
    number = job.latest.number if job.latest else 0
    return any(_is_settled(effect) and effect.attempt == number for effect in effects)


def _is_settled(effect: HookEffect) -> bool:
    return effect.status is not EffectStatus.WAITING
