"""The machine's callbacks, which decide all that follows from an event.

They record it on the job's draft and do nothing themselves: the store commits a draft whole, or it
is thrown away.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from tracker.core import reports
from tracker.core.job import Wish
from tracker.core.states import Action, EffectStatus, Hook, Outcome, Reason, Stage, State
from tracker.lifecycle.events import TRACKER, Change, Draft, Event, NewEffect

Callback = Callable[[Draft, Event], None]


def enter(step: Draft, event: Event) -> None:
    job, state = step.job, State(step.state)
    at = event.at or step.now
    if timedelta(0) < job.changed_at - at < timedelta(seconds=1):
        at = job.changed_at  # Schedulers count whole seconds; do not let that reorder history.
    actor = step.actor if event.actor == TRACKER else event.actor
    step.history.append(Change(event.name, job.state, state, event.reason, event.detail, actor, at))
    step.job = job._replace(state=state, reason=event.reason, detail=event.detail, changed_at=at)


def submitted(step: Draft, event: Event) -> None:
    at = step.job.attempt.submitted_at or event.at or step.now
    job = step.job.with_attempt(in_flight=False, submitted_at=at)
    step.job = job._replace(deferrals=0, not_before=None)
    if job.wants(Action.CANCEL):
        step.effects.append(NewEffect(Action.CANCEL))


def held(step: Draft, event: Event) -> None:
    wish = step.job.wish
    if event.reason is Reason.HANDSHAKE:
        if wish is None:
            _make_wish(step, Wish(Action.RELEASE, Reason.HANDSHAKE, TRACKER))
    elif step.job.wants(Action.HOLD):
        _close_wish(step, EffectStatus.DONE)
    elif wish is not None and wish.reason is Reason.HANDSHAKE:
        _close_wish(step, EffectStatus.SUPERSEDED)  # This hold is not ours to lift.


def released(step: Draft, event: Event) -> None:
    if step.job.wants(Action.RELEASE):
        _close_wish(step, EffectStatus.DONE)


def started(step: Draft, event: Event) -> None:
    released(step, event)
    if step.job.wants(Action.HOLD):
        _close_wish(step, EffectStatus.SUPERSEDED)


def begin_run(step: Draft, event: Event) -> None:
    if step.job.suspended:
        return  # It resumes the run that it was in.
    at, attempt = event.at or step.now, step.job.attempt
    job = step.job.with_attempt(
        runs=attempt.runs + 1, hosts=event.hosts, started_at=attempt.started_at or at
    )
    step.job = job._replace(started_at=at)


def leave_run(step: Draft, event: Event) -> None:
    if step.job.in_a_run:
        job = step.job.with_attempt(doubt_since=None, suspected=None)
        step.job = job._replace(started_at=None)


def ended(step: Draft, event: Event) -> None:
    job, wish = step.job, step.job.wish
    at = event.at or step.now
    at = max(at, job.started_at or at)
    step.job = job._replace(ended_at=at, exit_code=event.exit_code, not_before=None)
    _close_attempt(step, Outcome(job.state.value), at, event.exit_code)
    if wish is not None:
        granted = wish.action is Action.CANCEL and wish.reason is event.reason
        _close_wish(step, EffectStatus.DONE if granted else EffectStatus.SUPERSEDED)
    _leave_slot(step)


def retried(step: Draft, event: Event) -> None:
    _close_attempt(step, Outcome.FAILED, event.at or step.now, event.exit_code)
    _close_wish(step, EffectStatus.SUPERSEDED)
    job = step.job._replace(started_at=None, ended_at=None, exit_code=None)
    if event.reason is None:  # A person's replay, which starts the count afresh.
        step.job = job._replace(retries_used=0)
    else:
        used = job.retries_used + 1
        step.job = job._replace(retries_used=used, not_before=step.now + job.policy.delay(used))
    _leave_slot(step)


def reported(step: Draft, event: Event) -> None:
    if targets := step.job.targets:
        topic = reports.topic(event.name, step.before, step.job)
        if wanting := [target for target, topics in targets.items() if topic in topics]:
            report = reports.Report.of(event.name, step.before, step.job)
            step.reports += [(target, report) for target in wanting]


def admitted(step: Draft, event: Event) -> None:
    if step.job.stage is Stage.DIRTY:
        _run_hook(step, Hook.CLEANUP, Stage.CLEANING)
    elif step.job.policy.prepare:
        _run_hook(step, Hook.PREPARE, Stage.PREPARING)
    else:
        step.job = step.job._replace(stage=Stage.ACTIVE)


def prepared(step: Draft, event: Event) -> None:
    """The hook is over. With a reason, it was cut short."""
    step.job = step.job._replace(stage=Stage.ACTIVE)
    if step.job.state.ended or event.reason:
        _leave_slot(step)


def cleaned(step: Draft, event: Event) -> None:
    if step.job.has_open_attempt:  # It was taken for lost, and has turned up since.
        step.job = step.job._replace(stage=Stage.ACTIVE)
    else:
        _step_aside(step)


def wished(step: Draft, event: Event) -> None:
    _close_wish(step, EffectStatus.SUPERSEDED)
    if event.wish is not None:
        _make_wish(step, event.wish)
        step.job = step.job._replace(detail=event.detail or step.job.detail)


def closing(status: EffectStatus) -> Callback:
    return lambda step, event: _close_wish(step, status)


def _make_wish(step: Draft, wish: Wish) -> None:
    step.job = step.job._replace(wish=wish)
    if step.job.state is not State.PENDING:  # Until then, there is nobody to ask.
        step.effects.append(NewEffect(wish.action))


def _close_wish(step: Draft, status: EffectStatus) -> None:
    if step.job.wish is None:
        return
    step.job = step.job._replace(wish=None)
    if step.effects:
        step.effects[-1].status = status
    elif step.base.state is not State.PENDING:
        step.settled = status


def _close_attempt(step: Draft, outcome: Outcome, at: datetime, exit_code: int | None) -> None:
    if step.job.has_open_attempt:
        step.job = step.job.with_attempt(
            outcome=outcome,
            ended_at=at,
            exit_code=exit_code,
            in_flight=False,
            doubt_since=None,
            verdict=None,
        )


def _leave_slot(step: Draft) -> None:
    """A hook that is under way keeps the slot until it is over."""
    job = step.job
    if job.stage is Stage.ACTIVE and job.policy.cleanup:
        if job.policy.adopted:  # It never waited for its slot, so others may be in the group too.
            step.job = job._replace(stage=Stage.DIRTY)
        else:
            _run_hook(step, Hook.CLEANUP, Stage.CLEANING)
    elif job.stage not in (Stage.PREPARING, Stage.DIRTY, Stage.CLEANING):
        _step_aside(step)


def _step_aside(step: Draft) -> None:
    goes_again = step.job.state is State.PENDING and step.job.policy.gated
    step.job = step.job._replace(stage=Stage.WAITING if goes_again else None)


def _run_hook(step: Draft, hook: Hook, stage: Stage) -> None:
    step.job = step.job._replace(stage=stage)
    step.hooks.append(hook)
