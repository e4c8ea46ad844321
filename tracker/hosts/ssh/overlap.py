"""Lets many tasks share their round trips to a host, although each makes one call at a time.

Each task has a thread, but they take turns. A task runs until it calls the host, and when all of
them wait, their calls are sent together. Operations on files go before commands, so the commands
that end the tasks are run in the tasks' own order.
"""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tracker.hosts.base import HostDownError, Task
from tracker.hosts.operations import Operation, Outcomes
from tracker.hosts.ssh.commands import Command, Outcome
from tracker.system.shell import NotStartedError

_TURN_SECONDS = 0.5
"""After this long the next task may run too, because this one may be waiting for its lock."""

Call = Sequence[Operation[object]] | Command


@dataclass(eq=False)
class _Member:
    """A task, with the call that it waits for."""

    task: Task
    number: int
    call: Call | None = None
    answer: object = None
    thread: threading.Thread | None = None
    may_go_on: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))


class Overlap:
    """An `Overlap` runs one list of tasks."""

    def __init__(
        self,
        perform: Callable[[Sequence[Operation[object]]], Outcomes],
        run: Callable[[Sequence[Command]], Mapping[Command, Outcome]],
        current: threading.local,
    ) -> None:
        """In each task's thread, `current.call` becomes the function through which it calls."""
        self._perform, self._run, self._current = perform, run, current
        self._changed = threading.Condition()
        self._ready: deque[_Member] = deque()
        self._running: set[_Member] = set()
        self._waiting: list[_Member] = []
        self._errors: list[BaseException] = []

    def run(self, tasks: Sequence[Task]) -> None:
        """Return when every task has ended, or raise the first error that one has raised."""
        self._ready.extend(_Member(task, number) for number, task in enumerate(tasks))
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._running, _TURN_SECONDS)
                if not (self._ready or self._waiting or self._running):
                    break
                if self._ready:
                    self._give_turn(self._ready.popleft())
                    continue
                waiting, self._waiting = sorted(self._waiting, key=lambda m: m.number), []
            self._answer(waiting)
        if self._errors:
            raise self._errors[0]

    def _give_turn(self, member: _Member) -> None:
        if member.thread:
            self._running.add(member)
            member.may_go_on.release()
        elif member.task.is_wanted():
            self._running.add(member)
            member.thread = threading.Thread(target=self._work, args=[member], daemon=True)
            member.thread.start()

    def _work(self, member: _Member) -> None:
        def call(request: Call) -> object:
            member.call = request
            self._end_turn(member, waits=True)
            member.may_go_on.acquire()
            if isinstance(member.answer, Exception):
                raise member.answer
            return member.answer

        self._current.call = call
        try:
            member.task.run()
        except BaseException as error:
            self._errors.append(error)
        finally:
            self._end_turn(member, waits=False)

    def _end_turn(self, member: _Member, *, waits: bool) -> None:
        with self._changed:
            self._running.remove(member)
            if waits:
                self._waiting.append(member)
            self._changed.notify()

    def _answer(self, waiting: Sequence[_Member]) -> None:
        """Make one round trip for these tasks. Those that it does not answer go on waiting."""
        files = {m: m.call for m in waiting if isinstance(m.call, Sequence)}
        commands = {m: m.call for m in waiting if isinstance(m.call, Command)}
        answers = self._answer_files(files) if files else self._answer_commands(commands)
        with self._changed:
            for member in waiting:
                member.answer = answers.get(member)
                (self._waiting if member.answer is None else self._ready).append(member)

    def _answer_files(
        self, calls: Mapping[_Member, Sequence[Operation[object]]]
    ) -> Mapping[_Member, object]:
        try:
            outcomes = self._perform([operation for call in calls.values() for operation in call])
        except HostDownError as error:
            return {member: type(error)(str(error)) for member in calls}
        return {member: outcomes.only(call) for member, call in calls.items()}

    def _answer_commands(self, calls: Mapping[_Member, Command]) -> Mapping[_Member, object]:
        if unwanted := [member for member in calls if not member.task.is_wanted()]:
            return {member: NotStartedError("its batch was cut short") for member in unwanted}
        outcomes = self._run(list(dict.fromkeys(calls.values()))) if calls else {}
        return {member: outcomes[command] for member, command in calls.items()}
