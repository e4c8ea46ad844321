"""The rules that turn a scheduler's record into the events that bring a stored job up to date.

The rules look at the present state, and not at what has changed, so a poll that was missed or
repeated does no harm. `next_event` names one event at a time, and `follow` fires it and asks again.

A job that needs verification, or has files to fetch, does not end when the scheduler is done with
it. It keeps the scheduler's verdict and its slot, and is not polled, until `conclude` ends it.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from tracker.core.job import JobSnapshot, Verdict, Wish
from tracker.core.records import (
    NOT_STARTED,
    START_FAILURES,
    Allocation,
    ExitFile,
    Phase,
    SchedulerRecord,
)
from tracker.core.states import Action, Reason, State
from tracker.lifecycle import retries
from tracker.lifecycle.events import TRACKER, Event
from tracker.lifecycle.machine import JobUpdate

_IN_A_RUN = (Phase.RUNNING, Phase.SUSPENDED)
_PHASES = {
    State.FINISHED: Phase.COMPLETED,
    State.FAILED: Phase.FAILED,
    State.CANCELLED: Phase.CANCELLED,
}
_STATES = {phase: state for state, phase in _PHASES.items()}


def follow(update: JobUpdate, record: SchedulerRecord, exits: Sequence[ExitFile] = ()) -> None:
    """Fire events until the job agrees with the record.

    `exits` supply the times of runs that began and ended between two polls, and say why a script
    was not started.
    """
    if record.exit_code == NOT_STARTED and exits:
        record = _with_start_failure(record, max(exits, key=lambda file: file.run))
    if record.has_rough_times and not update.job.policy.adopted:
        record = _no_earlier_than(update.job.changed_at, record)
    if record.allocation and update.job.has_open_attempt:
        note(update, record.allocation)
        if record.time_limit_seconds not in (None, update.job.attempt.time_limit_seconds):
            # The limit is stored before the events fire, so that the report of a start has it.
            update.job = update.job.with_attempt(time_limit_seconds=record.time_limit_seconds)
    while event := next_event(update.job, record, exits):
        update.fire(event)
    if update.job.has_open_attempt and _keeps_its_verdict(update.job, record):
        verdict = Verdict(
            _STATES[record.phase],
            record.reason,
            record.detail,
            record.exit_code,
            ended_at=record.ended_at or update.now,
            heard_at=update.now,
            is_verified=not _needs_verification(update.job, record),
        )
        update.job = update.job.with_attempt(
            verdict=update.job.verdict or verdict, doubt_since=None
        )


def next_event(
    job: JobSnapshot, record: SchedulerRecord, exits: Sequence[ExitFile] = ()
) -> Event | None:
    """Return the next event that the record calls for, or None if the job agrees with it."""
    if not job.has_open_attempt or job.verdict or record.phase is Phase.UNKNOWN:
        return None
    if missed_a_requeue(job, record):
        return _catch_up(job, record, exits)
    if _has_started(job, record) and not job.in_a_run:
        return _event_towards_running(job, record)
    match record.phase:
        case Phase.QUEUED | Phase.IMPOSSIBLE:
            return _event_towards_queued(job, record) or _event_while_queued(job, record)
        case Phase.HELD:
            return (
                _event_towards_queued(job, record)
                if job.in_a_run
                else _event_while_held(job, record)
            )
        case Phase.RUNNING if job.suspended:
            return Event("start", detail=record.detail)
        case Phase.SUSPENDED if not job.suspended:
            return Event("hold", Reason.SUSPENDED, record.detail)
        case Phase.COMPLETED | Phase.FAILED | Phase.CANCELLED:
            return None if _keeps_its_verdict(job, record) else end(job, record)
        case _:
            return None


def end(job: JobSnapshot, record: SchedulerRecord) -> Event:
    """Return the event for a final record: the job finishes, fails, is cancelled or is retried."""
    event = Event(
        "fail",
        record.reason,
        record.detail,
        record.ended_at,
        exit_code=record.exit_code,
        usage=record.usage,
    )
    if record.phase is Phase.COMPLETED:
        return event._replace(name="finish")
    if record.phase is Phase.FAILED:
        return retries.after(job, event)
    if _is_being_rejected(job):
        return event._replace(reason=Reason.REJECTED, detail=job.detail)
    if job.wish is not None and job.wish.action is Action.CANCEL:
        event = event._replace(detail=job.detail) if job.detail_explains_cancel else event
        return event._replace(name="cancel", reason=job.wish.reason, actor=job.wish.actor)
    return event._replace(name="cancel", reason=record.reason or Reason.SCHEDULER)


def needs_exit_files(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """Return whether the job's exit files may add something to a record of the queue."""
    return record.exit_code == NOT_STARTED or missed_a_requeue(job, record)


def missed_a_requeue(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """Return whether the scheduler has counted more restarts than the tracker has seen."""
    # While a requeued job is cleaned up, only its count is new. The rest describes the old run.
    if not record.restarts or record.phase is Phase.ENDING:
        return False
    return record.restarts > job.past_runs


def cancel_if_suspended(update: JobUpdate) -> None:
    """Ask for the cancel of a suspended job, as the setting `cancel_suspended` demands."""
    job = update.job
    if job.suspended and not (job.wants(Action.CANCEL) or job.policy.read_only):
        update.fire(Event("wish", wish=Wish(Action.CANCEL, Reason.SUSPENDED, TRACKER)))


def note(update: JobUpdate, allocation: Allocation) -> None:
    """Store what is newly known about the resources that the run was given."""
    known = update.job.attempt.allocation
    if allocation != known:
        update.job = update.job.with_attempt(allocation=known.updated_by(allocation))


def annotate(update: JobUpdate, record: SchedulerRecord) -> None:
    """Store the facts in a record of the queue that are not events, such as its time limit."""
    job, attempt = update.job, update.job.attempt
    doubt_since, suspected = None, None
    if record.phase is Phase.INTERRUPTED and job.has_open_attempt:
        doubt_since, suspected = attempt.doubt_since or update.now, record.reason
    elif record.phase is Phase.ENDING and attempt.suspected:
        doubt_since, suspected = attempt.doubt_since, attempt.suspected
    attempt = attempt._replace(
        queued_at=attempt.queued_at or record.queued_at,
        time_limit_seconds=record.time_limit_seconds,
        doubt_since=doubt_since,
        suspected=suspected,
    )
    keeps_detail = not job.has_open_attempt or (
        job.detail_explains_cancel and record.phase is not Phase.IMPOSSIBLE
    )
    update.job = job._replace(latest=attempt, detail=job.detail if keeps_detail else record.detail)


def conclude(update: JobUpdate, verified: Verdict, final: Verdict) -> None:
    """End a job with the final verdict of its verification, unless it has files to fetch first.

    Nothing happens if the job's verdict is no longer the one that was verified.
    """
    if update.job.verdict != verified:
        return
    for note in final.notes:
        update.fire(Event("note", detail=note))
    # The report of the end takes its remarks from here.
    update.job = update.job.with_attempt(verdict=replace(final, is_verified=True, notes=()))
    if verified.is_verified or not update.job.policy.fetches:
        update.fire(end_by(update.job, final))


def end_by(job: JobSnapshot, verdict: Verdict) -> Event:
    """Return the event for a verdict, as `end` does for a record."""
    record = SchedulerRecord(
        native_id="",
        phase=_PHASES[verdict.state],
        detail=verdict.detail,
        reason=verdict.reason,
        exit_code=verdict.exit_code,
        ended_at=verdict.ended_at,
    )
    return end(job, record)


def _with_start_failure(record: SchedulerRecord, file: ExitFile) -> SchedulerRecord:
    cause = START_FAILURES.get(file.start_failure or "")
    return record._replace(detail=cause) if cause else record


def _no_earlier_than(moment: datetime, record: SchedulerRecord) -> SchedulerRecord:
    """Move a start or an end that has no seconds up to a moment, if that is in the same minute."""

    def moved(time: datetime | None) -> datetime | None:
        return moment if time and time < moment < time + timedelta(minutes=1) else time

    return record._replace(started_at=moved(record.started_at), ended_at=moved(record.ended_at))


def _has_started(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """Return whether the record shows the start of a run that the tracker should know about."""
    if record.phase in _IN_A_RUN:
        return True
    if record.started_at is None:
        return False
    if record.phase is Phase.ENDING:
        return not job.attempt.runs and not record.restarts
    if record.phase is Phase.INTERRUPTED:
        return (record.restarts or 0) >= job.attempt.runs
    return record.phase.final


def _catch_up(job: JobSnapshot, record: SchedulerRecord, exits: Sequence[ExitFile]) -> Event | None:
    """Return the next event of a run that began or ended unseen.

    Slurm resets the submit time when it requeues a job, so that time dates the requeue.
    """
    requeued_at = record.queued_at and max(record.queued_at, job.changed_at)
    run = next((file for file in exits if file.run == job.past_runs), None)
    if job.in_a_run:
        at = run.written_at if run and run.status is not None else requeued_at
        return _leave_run(job, Event("requeue", at=at))
    missed = record._replace(
        detail="a run between two polls",
        started_at=run.started_at if run else requeued_at,
        hosts=run.host if run else None,
    )
    return _event_towards_running(job, missed)


def _event_towards_running(job: JobSnapshot, record: SchedulerRecord) -> Event:
    if job.state is State.HELD:
        return Event("release", at=record.started_at, actor=_actor_for(job, Action.RELEASE))
    detail = None if record.phase.final else record.detail
    return Event("start", detail=detail, at=record.started_at, hosts=record.hosts)


def _event_towards_queued(job: JobSnapshot, record: SchedulerRecord) -> Event | None:
    if job.in_a_run:
        return _leave_run(job, Event("requeue", detail=record.detail, usage=record.usage))
    if job.state is State.HELD:
        return Event("release", detail=record.detail, actor=_actor_for(job, Action.RELEASE))
    return None


def _leave_run(job: JobSnapshot, requeue: Event) -> Event:
    """Return the event that takes a job back to the queue: a release, if it is suspended."""
    return requeue._replace(
        name="release" if job.suspended else "requeue",
        reason=job.attempt.suspected or Reason.SCHEDULER,
    )


def _event_while_queued(job: JobSnapshot, record: SchedulerRecord) -> Event | None:
    if job.wants(Action.RELEASE):
        return Event("grant")
    # An adopted job is left alone, because its owner may still fix its request.
    if record.phase is Phase.IMPOSSIBLE and not (job.wants(Action.CANCEL) or job.policy.adopted):
        return Event("wish", wish=Wish(Action.CANCEL, Reason.REJECTED, TRACKER))
    return None


def _event_while_held(job: JobSnapshot, record: SchedulerRecord) -> Event | None:
    reason = record.reason or Reason.SCHEDULER
    # The scheduler cannot tell the handshake's hold from a user's.
    may_be_ours = job.reason is Reason.HANDSHAKE and reason is Reason.USER
    if may_be_ours and not job.wants(Action.HOLD):
        return None
    if job.state is not State.HELD or job.reason is not reason:
        return Event("hold", reason, record.detail, actor=_actor_for(job, Action.HOLD))
    return Event("grant") if job.wants(Action.HOLD) else None


def _keeps_its_verdict(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """Return whether the record is of an end that has to wait for a verification or a download."""
    if not record.phase.final:
        return False
    has_run = record.phase is Phase.COMPLETED or job.attempt.runs > 0
    return (job.policy.fetches and has_run) or _needs_verification(job, record)


def _needs_verification(job: JobSnapshot, record: SchedulerRecord) -> bool:
    how = State.FINISHED if record.phase is Phase.COMPLETED else record.reason
    return record.phase in (Phase.COMPLETED, Phase.FAILED) and how in job.policy.reviewed


def _is_being_rejected(job: JobSnapshot) -> bool:
    """Return whether the tracker is cancelling the job because it could never start."""
    return job.wish is not None and job.wish.reason is Reason.REJECTED


def _actor_for(job: JobSnapshot, action: Action) -> str:
    """Return who asked for this action, or the tracker's own name if nobody did."""
    return job.wish.actor if job.wish is not None and job.wish.action is action else TRACKER
