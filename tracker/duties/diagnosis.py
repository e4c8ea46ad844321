"""Says in words why a job is where it is, and what will move it on."""

from collections.abc import Sequence
from datetime import datetime

from tracker.core.states import Action, EffectStatus, Reason, State
from tracker.core.tracked import Tracked
from tracker.core.units import format_duration
from tracker.core.views import Job
from tracker.duties.context import Context
from tracker.store import backlog, clusters, jobs, leases, queries
from tracker.store.clusters import Health

START_A_DAEMON = "start one with `tracker run --detach`"

_FAILURES: dict[Reason | None, str] = {
    Reason.TIMEOUT: "It ran out of time",
    Reason.OUT_OF_MEMORY: "It ran out of memory",
    Reason.NODE_FAILURE: "Its node failed",
    Reason.PREEMPTED: "It was preempted, and not requeued",
    Reason.REJECTED: "It could not be run as requested",
    Reason.SIGNAL: "A signal ended it",
    Reason.SCHEDULER: "The scheduler could not run it",
    Reason.LOST: "Nobody knows whether it succeeded",
}


def why(context: Context, job_id: int) -> list[str]:
    """The main sentence, then one for each thing that is in the way."""
    with context.database.read() as connection:
        job = jobs.get(connection, job_id)
        if job.state.ended:
            return [_of_ended(job.state, job.reason, job.exit_code, job.detail)]
        ahead = backlog.refusal_ahead(connection, job_id)
        effects = queries.effects(connection, job_id)
        health = clusters.health(connection).get(job.cluster, Health())
        attended = leases.for_cluster(job.cluster) in leases.holders(connection)

    now = context.now()
    lines = [_of_pending(job, ahead, now) if job.state is State.PENDING else _of_live(job, now)]
    if job.wish and job.wish.reason is Reason.REJECTED:
        lines.append("It can never start, so the tracker is cancelling it.")
    elif job.wish and job.wish.reason is not Reason.HANDSHAKE and job.state is not State.PENDING:
        lines.append(f"{job.wish.actor} asked for a {job.wish.action}, which is not confirmed yet.")
    last = effects[-1] if effects else None
    if last and last.last_error and last.status in (EffectStatus.WAITING, EffectStatus.DEAD):
        lines.append(f"The last {last.kind} failed: {last.last_error}")
    if health.error:
        lines.append(f"The cluster {job.cluster} is {health.word}: {health.error}")
    if not attended:
        lines.append(f"No daemon is running for {job.cluster}; {START_A_DAEMON}.")
    return lines


def unattended_clusters(context: Context, ids: Sequence[int]) -> list[str]:
    """Those on which some of these jobs are live, and nobody is at work."""
    with context.database.read() as connection:
        holders = leases.holders(connection)
        names = {job.cluster for job in queries.get(connection, ids) if not job.state.ended}
    return sorted(name for name in names if leases.for_cluster(name) not in holders)


def summary(job: Job) -> str:
    """A few words: `failed (exit code 3)`."""
    if job.reason is Reason.EXIT_CODE and job.exit_code:
        return f"{job.state} (exit code {job.exit_code})"
    explains = job.reason and job.state is not State.SUBMITTED
    return f"{job.state} ({job.reason})" if explains else str(job.state)


def _of_ended(state: State, reason: Reason | None, code: int | None, detail: str | None) -> str:
    if state is State.FINISHED:
        return "It ran to its end, and exited with 0."
    if state is State.CANCELLED:
        outside = f"It was cancelled outside the tracker{_quoting(detail)}"
        return outside if reason is Reason.SCHEDULER else "It was cancelled on request."
    if reason is Reason.EXIT_CODE:
        return f"It exited with {code or 'a code other than 0'}."
    return _FAILURES.get(reason, "It failed") + _quoting(detail)


def _of_pending(job: Tracked, ahead: tuple[int, str] | None, now: datetime) -> str:
    if job.in_flight:
        then = " It will be cancelled." if job.wants(Action.CANCEL) else ""
        return f"Its submission is not confirmed yet{_quoting(job.detail)}{then}"
    if job.not_before:
        when = f"in {format_duration(job.not_before - now)}" if job.not_before > now else "now"
        return f"It was not taken, and is due for another try {when}{_quoting(job.detail)}"
    if ahead:
        return f"It waits behind job {ahead[0]}, which was not taken{_quoting(ahead[1])}"
    return f"It waits to be submitted{', on hold' if job.wants(Action.HOLD) else ''}."


def _of_live(job: Tracked, now: datetime) -> str:
    attempt, length = job.attempt, format_duration(now - job.changed_at)
    if attempt.suspected:
        return f"Its run was interrupted, and it may yet be requeued{_quoting(job.detail)}"
    if attempt.doubt_since:
        length = format_duration(now - attempt.doubt_since)
        return f"It left the queue {length} ago, and there is no record yet of how it ended."
    if job.state is State.RUNNING:
        limit = f", of at most {format_duration(attempt.time_limit)}" if attempt.time_limit else ""
        news = _quoting(None if (job.detail or "").lower() == job.state else job.detail)
        return f"It has been running on {attempt.hosts or job.cluster} for {length}{limit}{news}"
    if job.state is State.SUBMITTED:
        again = " again" if attempt.runs else ""
        return f"It has been in the queue{again} for {length}{_quoting(job.detail)}"
    if job.reason is Reason.HANDSHAKE and job.wish:
        return (
            "It was submitted on hold, so that it cannot run twice; the tracker releases it next."
        )
    if job.reason is Reason.SUSPENDED:
        return f"The scheduler suspended it {length} ago."
    who = "by the scheduler or an administrator" if job.reason is Reason.SCHEDULER else "by a user"
    return f"It is held {who}{_quoting(job.detail)} To lift that: `tracker release {job.id}`."


def _quoting(detail: str | None) -> str:
    return f": {detail.rstrip('.')}." if detail else "."
