"""The state machine: which transitions a job may make, and which callbacks each of them runs.

There is one `Machine` for the whole process. Each job passes through it as a `JobUpdate`.
"""

from collections.abc import Iterable
from typing import Any

from transitions import EventData, Machine

from tracker.core.states import EffectStatus, State
from tracker.core.usage import RunOutcome
from tracker.lifecycle import callbacks as on
from tracker.lifecycle.events import BaseJobUpdate, Event, InternalTrigger, Trigger

_PENDING, _SUBMITTED, _HELD, _RUNNING, _FINISHED, _FAILED, _CANCELLED = State
_WITH_SCHEDULER = (_SUBMITTED, _HELD, _RUNNING)
_LIVE = (_PENDING, *_WITH_SCHEDULER)
_ENDED = (_FINISHED, _FAILED, _CANCELLED)
_OFF_SCHEDULER = (_PENDING, *_ENDED)

_TRANSITIONS: dict[Trigger, tuple[tuple[State, ...], State, tuple[on.Callback, ...]]] = {
    "submit": ((_PENDING,), _SUBMITTED, (on.enter, on.submitted)),
    "hold": (_WITH_SCHEDULER, _HELD, (on.enter, on.held)),
    "release": ((_HELD,), _SUBMITTED, (on.leave_run, on.enter, on.released)),
    "start": ((_SUBMITTED, _HELD), _RUNNING, (on.begin_run, on.enter, on.started)),
    "requeue": ((_RUNNING,), _SUBMITTED, (on.leave_run, on.enter)),
    "finish": (_WITH_SCHEDULER, _FINISHED, (on.enter, on.ended)),
    "fail": (_LIVE, _FAILED, (on.enter, on.ended)),
    "cancel": (_LIVE, _CANCELLED, (on.enter, on.ended)),
    "retry": ((*_WITH_SCHEDULER, *_ENDED), _PENDING, (on.enter, on.retried)),
    "withdraw": ((_HELD,), _PENDING, (on.enter, on.withdrawn)),
}
"""Each trigger maps to the states that it leaves, the one that it enters, and its callbacks.

After those callbacks, every transition also runs `reported`.
"""

_ENDS_OF_A_RUN: dict[Trigger, RunOutcome] = {
    "release": RunOutcome.REQUEUED,
    "requeue": RunOutcome.REQUEUED,
    "finish": RunOutcome.FINISHED,
    "fail": RunOutcome.FAILED,
    "retry": RunOutcome.FAILED,
    "cancel": RunOutcome.CANCELLED,
}
"""These triggers first record the end of the job's run, if it is in one."""

_INTERNAL_TRANSITIONS: dict[InternalTrigger, tuple[tuple[State, ...], on.Callback]] = {
    "wish": (_LIVE, on.wished),
    "grant": (_LIVE, on.closing(EffectStatus.DONE)),
    "give_up": (_LIVE, on.closing(EffectStatus.DEAD)),
    "admit": (_OFF_SCHEDULER, on.admitted),
    "prepared": (_OFF_SCHEDULER, on.prepared),
    "uploaded": ((_PENDING,), on.uploaded),
    "cleaned": (tuple(State), on.cleaned),
    "note": (tuple(State), on.noted),
}


class JobUpdate(BaseJobUpdate):
    """Uncommitted changes to one job, which are made by firing events."""

    __slots__ = ()

    def fire(self, event: Event) -> None:
        """Apply an event. Raise `transitions.MachineError` if the job's state does not allow it."""
        self.before = self.job
        _MACHINE.events[event.name].trigger(self, event)


class _Machine(Machine):
    """This machine calls our callbacks directly. The library would look up and log each call."""

    def callbacks(self, funcs: Iterable[Any], event_data: EventData) -> None:
        for callback in funcs:
            callback(event_data.model, *event_data.args)


def _build() -> Machine:
    machine = _Machine(
        model=None,
        states=[state.value for state in State],
        initial=State.PENDING.value,
        auto_transitions=False,
    )
    for trigger, (sources, dest, callbacks) in _TRANSITIONS.items():
        first = [on.end_run(_ENDS_OF_A_RUN[trigger])] if trigger in _ENDS_OF_A_RUN else []
        after: list[Any] = [*first, *callbacks, on.reported]
        machine.add_transition(trigger, [s.value for s in sources], dest.value, after=after)
    for internal, (sources, callback) in _INTERNAL_TRANSITIONS.items():
        machine.add_transition(internal, [s.value for s in sources], None, after=callback)
    return machine


_MACHINE = _build()


def diagram() -> str:
    """Draw the machine's transitions between states, in Mermaid's notation."""
    arrows = [
        f"    {source} --> {transition.dest}: {name}"
        for name, event in _MACHINE.events.items()
        for source, transitions in event.transitions.items()
        for transition in transitions
        if transition.dest is not None
    ]
    return "\n".join(["stateDiagram-v2", f"    [*] --> {_MACHINE.initial}", *arrows])
