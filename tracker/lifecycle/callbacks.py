"""The state machine's callbacks, which decide everything that follows from an event.

A callback does no I/O. It records history, effects and changes on the job's update, which the store
later commits whole or throws away.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from tracker.core import reports
from tracker.core.job import Wish
from tracker.core.states import (
    WITH_SCHEDULER,
    Action,
    EffectStatus,
    Hook,
    Outcome,
    Reason,
    Stage,
    State,
)
from tracker.core.usage import EndedRun, RunOutcome
from tracker.lifecycle.events import TRACKER, BaseJobUpdate, Event, HistoryEntry, NewEffect

Callback = Callable[[BaseJobUpdate, Event], None]

_STATES = {state.value: state for state in State}
_SECOND = timedelta(seconds=1)


def enter(update: BaseJobUpdate, event: Event) -> None:
    """Put the job in its new state, and add the transition to its history."""
    job, state = update.job, _STATES[update.state]
    at = event.at or update.now
    if at < job.changed_at < at + _SECOND:
        at = job.changed_at  # Schedulers round to whole seconds, which must not reorder history.
    actor = update.actor if event.actor == TRACKER else event.actor
    update.history.append(
        HistoryEntry(event.name, job.state, state, event.reason, event.detail, actor, at)
    )
    # A job may start before its cancel gets through, and its end must still say why it came.
    keeps_detail = job.detail_explains_cancel and state in WITH_SCHEDULER
    detail = job.detail if keeps_detail else event.detail
    update.job = job._replace(state=state, reason=event.reason, detail=detail, changed_at=at)


def submitted(update: BaseJobUpdate, event: Event) -> None:
    """Record that the scheduler has the job, and send any cancel or release that is wanted."""
    at = update.job.attempt.submitted_at or event.at or update.now
    job = update.job.with_attempt(in_flight=False, submitted_at=at)
    update.job = job._replace(deferrals=0, not_before=None)
    if job.wish and job.wish.action is not Action.HOLD:
        update.effects.append(NewEffect(job.wish.action))


def held(update: BaseJobUpdate, event: Event) -> None:
    """Ask for the release of the handshake's hold, or settle the wish that another hold answers."""
    wish = update.job.wish
    if event.reason is Reason.HANDSHAKE:
        if wish is None:
            _make_wish(update, Wish(Action.RELEASE, Reason.HANDSHAKE, TRACKER))
    elif update.job.wants(Action.HOLD):
        _close_wish(update, EffectStatus.DONE)
    elif wish is not None and wish.reason is Reason.HANDSHAKE:
        # Someone else now holds the job, so the tracker must not release it.
        _close_wish(update, EffectStatus.SUPERSEDED)


def released(update: BaseJobUpdate, event: Event) -> None:
    if update.job.wants(Action.RELEASE):
        _close_wish(update, EffectStatus.DONE)


def started(update: BaseJobUpdate, event: Event) -> None:
    """Settle a wish for a release or a hold, neither of which applies once the job runs."""
    released(update, event)
    if update.job.wants(Action.HOLD):
        _close_wish(update, EffectStatus.SUPERSEDED)


def begin_run(update: BaseJobUpdate, event: Event) -> None:
    """Count a new run, and record when and where it began."""
    if update.job.suspended:
        return  # The job resumes the run that it was in.
    at, attempt = event.at or update.now, update.job.attempt
    attempt = attempt._replace(
        runs=attempt.runs + 1, hosts=event.hosts, started_at=attempt.started_at or at
    )
    update.job = update.job._replace(started_at=at, latest=attempt)


def end_run(outcome: RunOutcome) -> Callback:
    """Return a callback that records the end of the job's run, if it is in one, for its usage."""

    def record(update: BaseJobUpdate, event: Event) -> None:
        job = update.job
        if job.in_a_run:
            at = None if event.reason is Reason.LOST else event.at or update.now
            update.ended_runs.append(
                EndedRun(job.attempt.runs, outcome, event.reason, job.started_at, at, event.usage)
            )

    return record


def leave_run(update: BaseJobUpdate, event: Event) -> None:
    """Forget the run that was in progress, because the job is back in the queue."""
    if update.job.in_a_run:
        job = update.job.with_attempt(doubt_since=None, suspected=None)
        update.job = job._replace(started_at=None)


def ended(update: BaseJobUpdate, event: Event) -> None:
    """Close the job's attempt, settle its wish, and give up its slot."""
    job, wish = update.job, update.job.wish
    at = event.at or update.now
    at = max(at, job.started_at or at)
    update.job = job._replace(ended_at=at, exit_code=event.exit_code, not_before=None)
    _close_attempt(update, Outcome(job.state.value), at, event.exit_code)
    if wish is not None:
        granted = wish.action is Action.CANCEL and wish.reason is event.reason
        _close_wish(update, EffectStatus.DONE if granted else EffectStatus.SUPERSEDED)
    _leave_slot(update)


def retried(update: BaseJobUpdate, event: Event) -> None:
    """Close the failed attempt, and make the job wait for its next one."""
    _close_attempt(update, Outcome.FAILED, event.at or update.now, event.exit_code)
    _close_wish(update, EffectStatus.SUPERSEDED)
    job = update.job._replace(started_at=None, ended_at=None, exit_code=None)
    job = job._replace(spec=event.spec or job.spec)
    if event.reason is None:  # A person replayed the job, which resets its count of retries.
        update.job = job._replace(retries_used=0)
    else:
        used = job.retries_used + 1
        update.job = job._replace(retries_used=used, not_before=update.now + job.policy.delay(used))
    _leave_slot(update)


def withdrawn(update: BaseJobUpdate, event: Event) -> None:
    """Abandon the attempt. The job keeps its slot, and its wish or its hold, for the next one."""
    job = update.job
    _close_attempt(update, Outcome.ABANDONED, update.now, None)
    _close_wish(update, EffectStatus.SUPERSEDED)
    _make_wish(update, job.wish or Wish(Action.HOLD, Reason.USER, TRACKER))


def reported(update: BaseJobUpdate, event: Event) -> None:
    """Queue a report of the transition for each reporter that wants it."""
    if targets := update.job.targets:
        topic = reports.topic(event.name, update.before, update.job)
        if wanting := [target for target, topics in targets.items() if topic in topics]:
            report = reports.Report.of(event.name, update.before, update.job)
            update.reports += [(target, report) for target in wanting]


def admitted(update: BaseJobUpdate, event: Event) -> None:
    """Use the job's new slot for a cleanup that it owes, its prepare hook or what follows that."""
    if update.job.stage is Stage.DIRTY:
        _run_hook(update, Hook.CLEANUP, Stage.CLEANING)
    elif update.job.policy.prepare:
        _run_hook(update, Hook.PREPARE, Stage.PREPARING)
    else:
        _go_towards_submission(update)


def prepared(update: BaseJobUpdate, event: Event) -> None:
    """Go on after the prepare hook. An event that has a reason means that the hook was stopped."""
    update.job = update.job._replace(stage=Stage.ACTIVE)
    if update.job.state.ended or event.reason:
        _leave_slot(update)
    else:
        _go_towards_submission(update)


def uploaded(update: BaseJobUpdate, event: Event) -> None:
    """Let the job be submitted. Its detail may still say what its uploads were waiting for."""
    job = update.job
    update.job = job._replace(stage=Stage.ACTIVE, detail=job.detail if job.reason else None)


def cleaned(update: BaseJobUpdate, event: Event) -> None:
    """Give up the slot after the cleanup hook."""
    if update.job.has_open_attempt:  # The job was thought lost, and has been found again.
        update.job = update.job._replace(stage=Stage.ACTIVE)
    else:
        _clear_stage(update)


def wished(update: BaseJobUpdate, event: Event) -> None:
    """Replace the job's wish with the event's, or withdraw it if the event has none."""
    _close_wish(update, EffectStatus.SUPERSEDED)
    if event.wish is not None:
        _make_wish(update, event.wish)
        update.job = update.job._replace(detail=event.detail or update.job.detail)


def noted(update: BaseJobUpdate, event: Event) -> None:
    """Add a row to the history about something that leaves the job as it is."""
    state = update.job.state
    update.history.append(
        HistoryEntry(event.name, state, state, None, event.detail, update.actor, update.now)
    )


def closing(status: EffectStatus) -> Callback:
    """Return a callback that ends the job's wish, and gives its effect this status."""
    return lambda update, event: _close_wish(update, status)


def _make_wish(update: BaseJobUpdate, wish: Wish) -> None:
    update.job = update.job._replace(wish=wish)
    if update.job.state is not State.PENDING:  # No scheduler has a pending job yet.
        update.effects.append(NewEffect(wish.action))


def _close_wish(update: BaseJobUpdate, status: EffectStatus) -> None:
    if update.job.wish is None:
        return
    update.job = update.job._replace(wish=None)
    if update.effects:
        update.effects[-1].status = status
    elif update.base.state is not State.PENDING:
        update.settled = status


def _close_attempt(
    update: BaseJobUpdate, outcome: Outcome, at: datetime, exit_code: int | None
) -> None:
    if update.job.has_open_attempt:
        update.job = update.job.with_attempt(
            outcome=outcome,
            ended_at=at,
            exit_code=exit_code,
            in_flight=False,
            doubt_since=None,
            verdict=None,
        )


def _go_towards_submission(update: BaseJobUpdate) -> None:
    stage = Stage.UPLOADING if update.job.policy.uploads else Stage.ACTIVE
    update.job = update.job._replace(stage=stage)


def _leave_slot(update: BaseJobUpdate) -> None:
    """Give up the job's slot, or first run its cleanup.

    A running hook keeps the slot until it ends.
    """
    job = update.job
    if job.stage in (Stage.UPLOADING, Stage.ACTIVE) and job.policy.cleanup:
        # An adopted job took its slot without waiting, and a requeued one may have done so too.
        # The group may then be over its limit.
        if job.policy.adopted or (job.latest and job.latest.runs > 1):
            update.job = job._replace(stage=Stage.DIRTY)
        else:
            _run_hook(update, Hook.CLEANUP, Stage.CLEANING)
    elif job.stage not in (Stage.PREPARING, Stage.DIRTY, Stage.CLEANING):
        _clear_stage(update)


def _clear_stage(update: BaseJobUpdate) -> None:
    """Take the job out of its slot. A job that is to be retried waits for admission again."""
    is_retried = update.job.state is State.PENDING and update.job.policy.gated
    update.job = update.job._replace(stage=Stage.WAITING if is_retried else None)


def _run_hook(update: BaseJobUpdate, hook: Hook, stage: Stage) -> None:
    update.job = update.job._replace(stage=stage)
    update.hooks.append(hook)
