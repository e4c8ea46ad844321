"""This module explains in words why a job is in its state, and what will move it on."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.public import Job
from tracker.core.records import START_FAILURES
from tracker.core.states import Action, EffectStatus, Reason, Stage, State
from tracker.core.units import format_duration
from tracker.status import job_warnings, pauses, transfers
from tracker.status.last_seen import LastSeen
from tracker.status.missing_daemon import START_A_DAEMON
from tracker.status.progress import STEPS
from tracker.store import admission, components, faults, jobs, leases, pending, queries, reports

_MAX_NAMED = 5

Redactor = Callable[[str | None], str | None]
"""A redactor returns what may be quoted of a message from a scheduler, service or command."""

_REASON_WORDS = {
    Reason.HANDSHAKE: "about to be released",
    Reason.USER: "by a user",
    Reason.SCHEDULER: "by the scheduler",
    Reason.DEPENDENCY: "for a dependency",
    Reason.UPSTREAM: "by its source",
    Reason.PREPARE_FAILED: "in its prepare command",
    Reason.CHECK_FAILED: "in the check of its results",
}
"""The status page writes these reasons so, since their own names would say little there."""
_CANCELS: dict[Reason | None, str] = {
    Reason.SCHEDULER: " outside the tracker",
    Reason.UPSTREAM: " because its source no longer wanted it",
}
_FAILURES: dict[Reason | None, str] = {
    Reason.TIMEOUT: "It ran out of time",
    Reason.OUT_OF_MEMORY: "It ran out of memory",
    Reason.NODE_FAILURE: "Its node failed",
    Reason.PREEMPTED: "It was preempted, and not requeued",
    Reason.REJECTED: "It could not be run as requested",
    Reason.SIGNAL: "A signal ended it",
    Reason.SCHEDULER: "The scheduler could not run it",
    Reason.PREPARE_FAILED: "It was never submitted (`tracker logs` has any output)",
    Reason.CHECK_FAILED: "Its results are not as required",
    Reason.LOST: "Nobody knows whether it succeeded",
}


def reason_words(reason: str) -> str:
    """Return a reason as the status page writes it."""
    return _REASON_WORDS.get(Reason(reason), reason.replace("_", " "))


def why(
    context: Context,
    job_id: int,
    redact: Redactor = lambda message: message,
    *,
    mention_daemon: bool = True,
) -> list[str]:
    """Return a sentence that explains the job's state, then one for each thing that holds it up."""
    with context.database.read() as connection:
        job = _redact_job(jobs.get(connection, job_id), redact)
        effects = queries.effects(connection, job_id)
        given_up = reports.dead(connection, job_id).get(job_id, ())
        health = components.health_of(connection, job.cluster)
        fault = faults.of_job(connection, job_id)
        attended = leases.for_cluster(job.cluster) in leases.holders(connection)

    if job.state.ended:
        detail = beyond(job.detail, job.state, job.reason, "stopped at its time limit")
        lines = [_explain_ended(job.state, job.reason, job.exit_code, detail)]
        lines += ["Its cleanup is not over yet."] if job.stage else []
    elif waiting := transfers.explain_wait(context, job):
        lines = [waiting]
    elif job.state is State.PENDING:
        lines = [_explain_pending(context, job, redact)]
    else:
        lines = [_explain_live(job, context.now(), LastSeen.read(context).of(job))]
    if job.policy.downloads and job.state is State.CANCELLED and job.started_at:
        lines.append("A cancel stops its downloads, so its files are left in its directory.")
    if job.policy.downloads or job.policy.reviewed:
        lines += job_warnings.of_job(context, job_id, redact)
    if fault and job.detail != redact(fault.error):
        lines.append(f"At the last try {STEPS[fault.step]}{_end_sentence(redact(fault.error))}")
    if not job.state.ended:
        lines += pauses.of_jobs(context, [job_id])
    if job.wish and job.wish.reason is Reason.REJECTED:
        lines.append("It can never start, so the tracker is cancelling it.")
    elif job.wish and job.wish.reason is not Reason.HANDSHAKE and job.state is not State.PENDING:
        lines.append(f"{job.wish.actor} asked for a {job.wish.action}, which is not confirmed yet.")
    for last in {effect.target: effect for effect in effects if effect.last_error}.values():
        kind, _, name = last.target.partition(":")
        what = f"report to {name}" if kind == "reporter" else last.kind
        is_dead_action = last.status == EffectStatus.DEAD and kind != "reporter"
        if last.status == EffectStatus.WAITING or is_dead_action:
            lines.append(f"The last {what} failed{_end_sentence(redact(last.last_error))}")
    for report in given_up:
        lines.append(f"Its {report.description} was given up{_end_sentence(redact(report.error))}")
    if health.error and not job.state.ended:
        lines.append(
            f"The cluster {job.cluster} is {health.word}{_end_sentence(redact(health.error))}"
        )
    if job.cluster not in context.clusters and not job.state.ended:
        lines.append(f"The cluster {job.cluster} is not in the settings; see `tracker stuck`.")
    elif mention_daemon and not attended and (job.stage or not job.state.ended):
        lines.append(f"No daemon is running for {job.cluster}; {START_A_DAEMON}.")
    return lines


def exceeded_limits(context: Context, released: Sequence[Job]) -> Iterator[str]:
    """Yield a warning for each array of which more tasks than its limit may now run at once."""
    tasks = {job.array_id: job.cluster for job in released if job.array_id}
    with context.database.read() as connection:
        for array_id, name in tasks.items():
            limit, native_ids = pending.going_in_array(connection, array_id)
            if limit and (cluster := context.clusters.get(name)):
                sizes = Counter(cluster.array_of(it) or it for it in native_ids).values()
                if (most := sum(min(size, limit) for size in sizes)) > limit:
                    yield (
                        f"up to {most:,} tasks of the array from job {array_id} may now run at "
                        f"once, because the scheduler applies its limit of {limit:,} to each of "
                        f"its {len(sizes):,} submissions."
                    )


def is_read_only(context: Context, job_id: int) -> bool:
    with context.database.read() as connection:
        return jobs.get(connection, job_id).policy.read_only


def summary(job: Job) -> str:
    """Return the job's state with its qualifier, such as `failed (exit code 3)`."""
    return f"{job.state} ({words})" if (words := qualifier(job)) else str(job.state)


def qualifier(job: Job) -> str:
    """Return the words to show beside the job's state, such as `exit code 3`, if there are any."""
    if job.reason is Reason.EXIT_CODE and job.exit_code:
        return f"exit code {job.exit_code}"
    if job.state is State.PENDING and job.reason:
        return f"retry after {'a failure' if job.reason is Reason.EXIT_CODE else job.reason}"
    if job.state is State.PENDING and job.stage not in (None, Stage.ACTIVE):
        return str(job.stage)
    return job.reason if job.reason and job.state is not State.SUBMITTED else ""


def beyond(detail: str | None, *known: str | None) -> str | None:
    """Return a scheduler's words, unless they only repeat a state or a reason that is known."""
    words = (detail or "").lower().replace("_", " ")
    is_repeated = any(words == word.replace("_", " ") for word in known if word)
    return None if is_repeated else detail


def _redact_job(job: JobSnapshot, redact: Redactor) -> JobSnapshot:
    if verdict := job.verdict:
        detail = redact(verdict.detail) or verdict.state
        job = job.with_attempt(verdict=replace(verdict, detail=detail))
    return job._replace(detail=redact(job.detail))


def _explain_ended(
    state: State, reason: Reason | None, code: int | None, detail: str | None
) -> str:
    if state is State.FINISHED:
        verified = f"Its results show that it succeeded{_end_sentence(detail)}"
        return "It ran to its end, and exited with 0." if code == 0 else verified
    if state is State.CANCELLED:
        if reason is Reason.SUSPENDED:
            return "It was cancelled because it was suspended."
        how = _CANCELS.get(reason, "")
        return (
            "It was cancelled on request."
            if reason is Reason.USER
            else f"It was cancelled{how}{_end_sentence(detail)}"
        )
    if cause := next((text for text in START_FAILURES.values() if text in (detail or "")), None):
        return f"It could not be started: {cause}."
    if reason is Reason.EXIT_CODE and (code or not detail):
        _, has_caveat, other_code = (detail or "").partition("; or with ")
        caveat = f", or with {other_code}" if has_caveat else ""
        return f"It exited with {code or 'a code other than 0'}{caveat}."
    return _FAILURES.get(reason, "It failed") + _end_sentence(detail)


def _explain_pending(context: Context, job: JobSnapshot, redact: Redactor) -> str:
    now = context.now()
    if job.in_flight:
        then = " It will be cancelled." if job.wants(Action.CANCEL) else ""
        return f"Its submission is not confirmed yet{_end_sentence(job.detail)}{then}"
    if job.stage is Stage.PREPARING:
        return f"Its prepare command is at work; see `tracker logs --hooks {job.id}`."
    if job.stage in (Stage.DIRTY, Stage.CLEANING):
        return "It will be tried again once its cleanup is over."
    what = "failed" if job.reason and not job.deferrals else "was not taken"
    if job.reason not in (None, Reason.EXIT_CODE) and not job.deferrals:
        what += f" ({job.reason})"
    if job.not_before and job.not_before > now:
        when = format_duration(job.not_before - now)
        return f"It {what}, and is due for another try in {when}{_end_sentence(job.detail)}"
    with context.database.read() as connection:
        if job.stage is Stage.WAITING:
            obstacle = _explain_admission_wait(connection, job)
        else:
            obstacle = _explain_submission_wait(context, connection, job, redact)
    if job.not_before and not obstacle:
        return f"It {what}, and is due for another try now{_end_sentence(job.detail)}"
    return obstacle or f"It waits to be submitted{', on hold' if job.wants(Action.HOLD) else ''}."


def _explain_admission_wait(connection: sa.Connection, job: JobSnapshot) -> str | None:
    """Return why the job has not been admitted, or None if nothing prevents that."""
    if job.wants(Action.HOLD):
        return f"It is on hold, and takes no slot until `tracker release {job.id}`."
    if awaited := admission.awaited(connection, job.id, _MAX_NAMED + 1):
        return f"It waits for the end of {_name_jobs(awaited)}."
    group = queries.get(connection, [job.id])[0].group_name
    if group and (holders := admission.slot_holders(connection, group, _MAX_NAMED + 1)):
        return f"It waits its turn in the group {group}, which is busy with {_name_jobs(holders)}."
    return None


def _explain_submission_wait(
    context: Context, connection: sa.Connection, job: JobSnapshot, redact: Redactor
) -> str | None:
    """Return the refusal or limit that delays the job's submission, or None if there is none."""
    if not job.deferrals and (ahead := pending.refusal_ahead(connection, job.id)):
        return (
            f"It waits behind job {ahead[0]}, which was not taken{_end_sentence(redact(ahead[1]))}"
        )
    active, cluster = pending.active(connection, job.cluster), context.clusters.get(job.cluster)
    for array, number in (active - pending.held_tasks(connection, job.cluster)).items():
        if array.array_id == job.array_id and array.limit and number >= array.limit:
            return f"Its array runs {array.limit} at a time, and has {number} queued or running."
    if cluster and (limit := cluster.settings.max_active) and active.total() >= limit:
        return f"It waits its turn: {job.cluster} has its max_active of {limit} jobs."
    return None


def _name_jobs(ids: Sequence[int]) -> str:
    more = " and others" if len(ids) > _MAX_NAMED else ""
    return f"job{'s' if ids[1:] else ''} {', '.join(map(str, ids[:_MAX_NAMED]))}{more}"


def _explain_live(job: JobSnapshot, now: datetime, last_seen: datetime | None) -> str:
    """Explain the state of a job that the scheduler has. `last_seen` dates one that may be old."""
    attempt, length = job.attempt, format_duration((last_seen or now) - job.changed_at)
    ending = _end_sentence(beyond(job.detail, job.state, "queued"))
    has_been = "It has been"
    if last_seen:
        has_been = f"When it was last seen, {format_duration(now - last_seen)} ago, it had been"
    if job.verdict:
        return f"The scheduler is done with it ({job.verdict.detail}); its result is being checked."
    if attempt.suspected:
        return f"Its run was interrupted, and it may yet be requeued{ending}"
    if attempt.doubt_since:
        length = format_duration(now - attempt.doubt_since)
        return f"It left the queue {length} ago, and there is no record yet of how it ended."
    if job.state is State.RUNNING:
        limit = f", of at most {format_duration(attempt.time_limit)}" if attempt.time_limit else ""
        return f"{has_been} running on {attempt.hosts or job.cluster} for {length}{limit}{ending}"
    if job.state is State.SUBMITTED:
        return f"{has_been} in the queue{' again' if attempt.runs else ''} for {length}{ending}"
    if job.reason is Reason.HANDSHAKE and job.wish:
        return (
            "It was submitted on hold, so that it cannot run twice; the tracker releases it next."
        )
    if job.reason is Reason.SUSPENDED:
        return f"The scheduler suspended it {format_duration(now - job.changed_at)} ago."
    who = "by the scheduler or an administrator" if job.reason is Reason.SCHEDULER else "by a user"
    return f"It is held {who}{ending} To release it: `tracker release {job.id}`."


def _end_sentence(detail: str | None) -> str:
    """Return the end of a sentence: a colon and the detail if there is one, then a full stop."""
    return f": {detail.rstrip('.')}." if detail else "."
