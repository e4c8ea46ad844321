"""The state machine: which moves a job may make, and which side effects they have.

There is one `Machine` for the whole process. A job is driven through it as a `Step`, a scratch
copy on which the callbacks record what is to be stored and done. They do nothing themselves: the
store commits a step whole, or it is thrown away.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Literal

from transitions import EventData, Machine

from tracker.core.states import Action, EffectStatus, Outcome, Reason, State
from tracker.core.tracked import Tracked, Wish

TRACKER = "tracker"
"""The actor of whatever no person asked for."""

Move = Literal["submit", "hold", "release", "start", "requeue", "finish", "fail", "cancel", "retry"]
WishMove = Literal["wish", "grant", "give_up"]


@dataclass(frozen=True, slots=True)
class Event:
    name: Move | WishMove
    reason: Reason | None = None
    detail: str | None = None
    at: datetime | None = None
    """When it happened, if not just now."""
    actor: str = TRACKER
    exit_code: int | None = None
    hosts: str | None = None
    wish: Wish | None = None
    """For a `wish` event: the one that replaces the job's own. None withdraws it."""


@dataclass(frozen=True, slots=True)
class Change:
    """A row of history."""

    event: str
    from_state: State
    to_state: State
    reason: Reason | None
    detail: str | None
    actor: str
    occurred_at: datetime


@dataclass(slots=True)
class NewEffect:
    action: Action
    status: EffectStatus = EffectStatus.WAITING


@dataclass(slots=True)
class Step:
    """One job on its way from `base`, as it was read, to `job`, as it will be written."""

    base: Tracked
    now: datetime
    job: Tracked = field(init=False)
    state: str = field(init=False)
    """The machine's handle on the job. Everyone else reads `job.state`."""
    history: list[Change] = field(default_factory=list)
    effects: list[NewEffect] = field(default_factory=list)
    settled: EffectStatus | None = None
    """What became of the effect that was waiting for the scheduler when the job was read."""

    def __post_init__(self) -> None:
        self.job = self.base
        self.state = self.base.state.value

    def fire(self, event: Event) -> None:
        """Raises `transitions.MachineError` if the job's state does not allow the event."""
        _MACHINE.events[event.name].trigger(self, event)

    @property
    def changed(self) -> bool:
        return self.job != self.base


_Callback = Callable[[Step, Event], None]


def _enter(step: Step, event: Event) -> None:
    job, state = step.job, State(step.state)
    at = event.at or step.now
    if timedelta(0) < job.changed_at - at < timedelta(seconds=1):
        at = job.changed_at  # Schedulers count whole seconds; do not let that reorder history.
    step.history.append(
        Change(event.name, job.state, state, event.reason, event.detail, event.actor, at)
    )
    step.job = replace(job, state=state, reason=event.reason, detail=event.detail, changed_at=at)


def _submitted(step: Step, event: Event) -> None:
    job = step.job.with_attempt(in_flight=False, submitted_at=step.now)
    step.job = replace(job, deferrals=0, not_before=None)
    if job.wants(Action.CANCEL):
        step.effects.append(NewEffect(Action.CANCEL))


def _held(step: Step, event: Event) -> None:
    wish = step.job.wish
    if event.reason is Reason.HANDSHAKE:
        if wish is None:
            _make_wish(step, Wish(Action.RELEASE, Reason.HANDSHAKE, TRACKER))
    elif step.job.wants(Action.HOLD):
        _close_wish(step, EffectStatus.DONE)
    elif wish is not None and wish.reason is Reason.HANDSHAKE:
        _close_wish(step, EffectStatus.SUPERSEDED)  # This hold is not ours to lift.


def _released(step: Step, event: Event) -> None:
    if step.job.wants(Action.RELEASE):
        _close_wish(step, EffectStatus.DONE)


def _started(step: Step, event: Event) -> None:
    _released(step, event)
    if step.job.wants(Action.HOLD):
        _close_wish(step, EffectStatus.SUPERSEDED)


def _begin_run(step: Step, event: Event) -> None:
    if step.job.suspended:
        return  # It resumes the run that it was in.
    at, attempt = event.at or step.now, step.job.attempt
    job = step.job.with_attempt(
        runs=attempt.runs + 1, hosts=event.hosts, started_at=attempt.started_at or at
    )
    step.job = replace(job, started_at=at)


def _leave_run(step: Step, event: Event) -> None:
    if step.job.in_a_run:
        job = step.job.with_attempt(doubt_since=None, suspected=None)
        step.job = replace(job, started_at=None)


def _ended(step: Step, event: Event) -> None:
    job, wish = step.job, step.job.wish
    at = event.at or step.now
    at = max(at, job.started_at or at)
    step.job = replace(job, ended_at=at, exit_code=event.exit_code, not_before=None)
    _close_attempt(step, Outcome(job.state.value), at, event.exit_code)
    if wish is not None:
        granted = wish.action is Action.CANCEL and wish.reason is event.reason
        _close_wish(step, EffectStatus.DONE if granted else EffectStatus.SUPERSEDED)


def _retried(step: Step, event: Event) -> None:
    _close_attempt(step, Outcome.FAILED, event.at or step.now, event.exit_code)
    _close_wish(step, EffectStatus.SUPERSEDED)
    step.job = replace(step.job, started_at=None, ended_at=None, exit_code=None)


def _wished(step: Step, event: Event) -> None:
    _close_wish(step, EffectStatus.SUPERSEDED)
    if event.wish is not None:
        _make_wish(step, event.wish)


def _make_wish(step: Step, wish: Wish) -> None:
    step.job = replace(step.job, wish=wish)
    if step.job.state is not State.PENDING:  # Until then, there is nobody to ask.
        step.effects.append(NewEffect(wish.action))


def _close_wish(step: Step, status: EffectStatus) -> None:
    if step.job.wish is None:
        return
    step.job = replace(step.job, wish=None)
    if step.effects:
        step.effects[-1].status = status
    elif step.base.state is not State.PENDING:
        step.settled = status


def _close_attempt(step: Step, outcome: Outcome, at: datetime, exit_code: int | None) -> None:
    if step.job.has_open_attempt:
        step.job = step.job.with_attempt(
            outcome=outcome, ended_at=at, exit_code=exit_code, in_flight=False, doubt_since=None
        )


def _closing(status: EffectStatus) -> _Callback:
    return lambda step, event: _close_wish(step, status)


_WITH_SCHEDULER = (State.SUBMITTED, State.HELD, State.RUNNING)
_LIVE = (State.PENDING, *_WITH_SCHEDULER)

MOVES: dict[Move, tuple[tuple[State, ...], State, tuple[_Callback, ...]]] = {
    "submit": ((State.PENDING,), State.SUBMITTED, (_enter, _submitted)),
    "hold": (_WITH_SCHEDULER, State.HELD, (_enter, _held)),
    "release": ((State.HELD,), State.SUBMITTED, (_leave_run, _enter, _released)),
    "start": ((State.SUBMITTED, State.HELD), State.RUNNING, (_begin_run, _enter, _started)),
    "requeue": ((State.RUNNING,), State.SUBMITTED, (_leave_run, _enter)),
    "finish": (_WITH_SCHEDULER, State.FINISHED, (_enter, _ended)),
    "fail": (_LIVE, State.FAILED, (_enter, _ended)),
    "cancel": (_LIVE, State.CANCELLED, (_enter, _ended)),
    "retry": ((*_WITH_SCHEDULER, State.FAILED, State.CANCELLED), State.PENDING, (_enter, _retried)),
}
"""For each event: the states that it leaves, the one that it enters, and its callbacks in order."""

_WISH_MOVES: dict[WishMove, _Callback] = {
    "wish": _wished,
    "grant": _closing(EffectStatus.DONE),
    "give_up": _closing(EffectStatus.DEAD),
}
"""Internal transitions of any live job: they change its wish, and leave no history."""


def _adapt(callback: _Callback) -> Callable[[EventData], None]:
    def call(data: Any) -> None:
        callback(data.model, data.args[0])

    return call


def _build() -> Machine:
    machine = Machine(
        model=None,
        states=[state.value for state in State],
        initial=State.PENDING.value,
        auto_transitions=False,
        send_event=True,
    )
    for move, (sources, dest, callbacks) in MOVES.items():
        machine.add_transition(
            move, [s.value for s in sources], dest.value, after=[_adapt(c) for c in callbacks]
        )
    for wish_move, callback in _WISH_MOVES.items():
        machine.add_transition(wish_move, [s.value for s in _LIVE], None, after=_adapt(callback))
    return machine


_MACHINE = _build()


def diagram() -> str:
    """The machine's moves between states, in Mermaid's notation."""
    arrows = [
        f"    {source} --> {transition.dest}: {name}"
        for name, event in _MACHINE.events.items()
        for source, transitions in event.transitions.items()
        for transition in transitions
        if transition.dest is not None
    ]
    return "\n".join(["stateDiagram-v2", f"    [*] --> {_MACHINE.initial}", *arrows])
