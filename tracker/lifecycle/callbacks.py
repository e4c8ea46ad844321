"""The machine's callbacks, which decide all that follows from an event.

They record it on the job's draft and do nothing themselves: the store commits a draft whole, or it
is thrown away.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from tracker.core import reports
from tracker.core.job import Wish
from tracker.core.states import Action, EffectStatus, Hook, Outcome, Reason, Stage, State
from tracker.lifecycle.events import TRACKER, BaseJobUpdate, Event, HistoryEntry, NewEffect

Callback = Callable[[BaseJobUpdate, Event], None]


def enter(update: BaseJobUpdate, event: Event) -> None:
    job, state = update.job, State(update.state)
    at = event.at or update.now
    if timedelta(0) < job.changed_at - at < timedelta(seconds=1):
        at = job.changed_at  # Schedulers count whole seconds; do not let that reorder history.
    actor = update.actor if event.actor == TRACKER else event.actor
    update.history.append(
        HistoryEntry(event.name, job.state, state, event.reason, event.detail, actor, at)
    )
    update.job = job._replace(state=state, reason=event.reason, detail=event.detail, changed_at=at)


def submitted(update: BaseJobUpdate, event: Event) -> None:
    at = update.job.attempt.submitted_at or event.at or update.now
    job = update.job.with_attempt(in_flight=False, submitted_at=at)
    update.job = job._replace(deferrals=0, not_before=None)
    if job.wants(Action.CANCEL):
        update.effects.append(NewEffect(Action.CANCEL))


def held(update: BaseJobUpdate, event: Event) -> None:
    wish = update.job.wish
    if event.reason is Reason.HANDSHAKE:
        if wish is None:
            _make_wish(update, Wish(Action.RELEASE, Reason.HANDSHAKE, TRACKER))
    elif update.job.wants(Action.HOLD):
        _close_wish(update, EffectStatus.DONE)
    elif wish is not None and wish.reason is Reason.HANDSHAKE:
        _close_wish(update, EffectStatus.SUPERSEDED)  # This hold is not ours to lift.


def released(update: BaseJobUpdate, event: Event) -> None:
    if update.job.wants(Action.RELEASE):
        _close_wish(update, EffectStatus.DONE)


def started(update: BaseJobUpdate, event: Event) -> None:
    released(update, event)
    if update.job.wants(Action.HOLD):
        _close_wish(update, EffectStatus.SUPERSEDED)


def begin_run(update: BaseJobUpdate, event: Event) -> None:
    if update.job.suspended:
        return  # It resumes the run that it was in.
    at, attempt = event.at or update.now, update.job.attempt
    job = update.job.with_attempt(
        runs=attempt.runs + 1, hosts=event.hosts, started_at=attempt.started_at or at
    )
    update.job = job._replace(started_at=at)


def leave_run(update: BaseJobUpdate, event: Event) -> None:
    if update.job.in_a_run:
        job = update.job.with_attempt(doubt_since=None, suspected=None)
        update.job = job._replace(started_at=None)


def ended(update: BaseJobUpdate, event: Event) -> None:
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
    _close_attempt(update, Outcome.FAILED, event.at or update.now, event.exit_code)
    _close_wish(update, EffectStatus.SUPERSEDED)
    job = update.job._replace(started_at=None, ended_at=None, exit_code=None)
    if event.reason is None:  # A person's replay, which starts the count afresh.
        update.job = job._replace(retries_used=0)
    else:
        used = job.retries_used + 1
        update.job = job._replace(retries_used=used, not_before=update.now + job.policy.delay(used))
    _leave_slot(update)


def reported(update: BaseJobUpdate, event: Event) -> None:
    if targets := update.job.targets:
        topic = reports.topic(event.name, update.before, update.job)
        if wanting := [target for target, topics in targets.items() if topic in topics]:
            report = reports.Report.of(event.name, update.before, update.job)
            update.reports += [(target, report) for target in wanting]


def admitted(update: BaseJobUpdate, event: Event) -> None:
    if update.job.stage is Stage.DIRTY:
        _run_hook(update, Hook.CLEANUP, Stage.CLEANING)
    elif update.job.policy.prepare:
        _run_hook(update, Hook.PREPARE, Stage.PREPARING)
    else:
        update.job = update.job._replace(stage=Stage.ACTIVE)


def prepared(update: BaseJobUpdate, event: Event) -> None:
    """The hook is over. With a reason, it was cut short."""
    update.job = update.job._replace(stage=Stage.ACTIVE)
    if update.job.state.ended or event.reason:
        _leave_slot(update)


def cleaned(update: BaseJobUpdate, event: Event) -> None:
    if update.job.has_open_attempt:  # It was taken for lost, and has turned up since.
        update.job = update.job._replace(stage=Stage.ACTIVE)
    else:
        _step_aside(update)


def wished(update: BaseJobUpdate, event: Event) -> None:
    _close_wish(update, EffectStatus.SUPERSEDED)
    if event.wish is not None:
        _make_wish(update, event.wish)
        update.job = update.job._replace(detail=event.detail or update.job.detail)


def closing(status: EffectStatus) -> Callback:
    return lambda update, event: _close_wish(update, status)


def _make_wish(update: BaseJobUpdate, wish: Wish) -> None:
    update.job = update.job._replace(wish=wish)
    if update.job.state is not State.PENDING:  # Until then, there is nobody to ask.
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


def _leave_slot(update: BaseJobUpdate) -> None:
    """A hook that is under way keeps the slot until it is over."""
    job = update.job
    if job.stage is Stage.ACTIVE and job.policy.cleanup:
        if job.policy.adopted:  # It never waited for its slot, so others may be in the group too.
            update.job = job._replace(stage=Stage.DIRTY)
        else:
            _run_hook(update, Hook.CLEANUP, Stage.CLEANING)
    elif job.stage not in (Stage.PREPARING, Stage.DIRTY, Stage.CLEANING):
        _step_aside(update)


def _step_aside(update: BaseJobUpdate) -> None:
    goes_again = update.job.state is State.PENDING and update.job.policy.gated
    update.job = update.job._replace(stage=Stage.WAITING if goes_again else None)


def _run_hook(update: BaseJobUpdate, hook: Hook, stage: Stage) -> None:
    update.job = update.job._replace(stage=stage)
    update.hooks.append(hook)
