"""This module defines the columns that `list` can print, and sorts jobs by them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from operator import attrgetter

from tracker.cli import output
from tracker.core.errors import InputError
from tracker.core.public import Job, run_time
from tracker.core.states import Reason, Stage, State
from tracker.core.text import numbers_first
from tracker.core.units import format_duration
from tracker.core.validation import suggest

_IN_A_TABLE = ("id", "name", "cluster", "native", "state", "reason", "exit", "ran", "age")
_IN_CSV = tuple(field.name for field in fields(Job) if field.name != "parameters")
_NUMBERS = {
    *("id", "native", "native_id", "exit", "exit_code", "ran", "age", "attempt"),
    *("queue_seconds", "run_seconds", "array_id", "array_index", "sweep_id"),
}
_PREFIX = "param."
_SORTED_AT_ONCE = 10_000


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    value: Callable[[Job], object]
    """This returns the value for CSV, for JSON and for sorting."""
    shown: Callable[[Job], object] | None = None
    """This returns what a table shows, if that is not the value."""
    is_parameter: bool = False

    @property
    def heading(self) -> str:
        return output.one_line(self.name) if self.is_parameter else self.name.upper()

    @property
    def is_number(self) -> bool:
        return self.name in _NUMBERS

    def text(self, job: Job) -> str:
        value = (self.shown or self.value)(job)
        if isinstance(value, timedelta):
            return format_duration(value)
        return output.one_line(_as_json(value) if isinstance(value, dict) else value)


class Columns:
    """These are the columns of some jobs: those that every job has, and one for each parameter.

    A parameter's column has the parameter's name, or `param.NAME` if that name is taken.
    """

    def __init__(self, parameters: Iterable[str], now: datetime) -> None:
        own = [
            *(Column(field.name, attrgetter(field.name)) for field in fields(Job)),
            Column("reason", attrgetter("reason"), _describe_reason),
            Column("native", attrgetter("native_id")),
            Column("exit", attrgetter("exit_code")),
            Column("ran", lambda job: run_time(job, now)),
            Column("age", lambda job: now - job.created_at),
        ]
        self._own = {column.name: column for column in own}
        self._parameters = {name: self._of_parameter(name) for name in parameters}

    def for_table(self, *, with_parameters: bool) -> list[Column]:
        return [*self.named(_IN_A_TABLE), *(self._parameters.values() if with_parameters else ())]

    def for_csv(self) -> list[Column]:
        return [*self.named(_IN_CSV), *self._parameters.values()]

    def for_json(self) -> list[Column]:
        return self.named(field.name for field in fields(Job))

    def named(self, names: Iterable[str]) -> list[Column]:
        """Return these columns, or raise `InputError` if one does not exist."""
        return list(map(self._find, names))

    def sort(self, jobs: Iterable[Job], keys: Sequence[str], limit: int | None) -> list[Job]:
        """Return the first jobs in the order of these columns. A leading `-` reverses one.

        With a limit, not many more jobs than that are in memory at a time.
        """
        order = [(self._find(key.removeprefix("-")), key.startswith("-")) for key in keys]
        remaining, size = iter(jobs), limit and max(limit, _SORTED_AT_ONCE)
        kept: list[Job] = []
        while more := list(islice(remaining, size)):
            kept += more
            for column, is_reversed in reversed(order):
                kept.sort(key=partial(_sort_key, column, is_reversed), reverse=is_reversed)
            kept = kept[:limit]
        return kept

    def _of_parameter(self, name: str) -> Column:
        is_taken = name.lower() in self._own or name.startswith(_PREFIX)
        return Column(
            _PREFIX + name if is_taken else name,
            lambda job: job.parameters.get(name),
            is_parameter=True,
        )

    def _find(self, name: str) -> Column:
        found = self._own.get(name.lower()) or self._parameters.get(name.removeprefix(_PREFIX))
        if found is None:
            known = [*self._own, *(column.name for column in self._parameters.values())]
            raise InputError(f"these jobs have no column {name!r}; {suggest(name, known)}")
        return found


def _describe_reason(job: Job) -> str | None:
    """Return the text of the REASON column: an unconfirmed wish, a stage or the job's reason."""
    if job.wish and job.reason is not Reason.HANDSHAKE:
        return f"{job.wish} asked"
    return job.stage if job.state is State.PENDING and job.stage is not Stage.ACTIVE else job.reason


def _as_json(table: Mapping[str, str]) -> str:
    return json.dumps(table, ensure_ascii=False)


def _sort_key(column: Column, is_reversed: bool, job: Job) -> tuple[int, float, str]:
    """Order numbers by their size, and before other text. Empty cells come last in either order."""
    match value := column.value(job):
        case None | "":
            return (-1 if is_reversed else 2), 0, ""
        case datetime():
            return 0, value.timestamp(), ""
        case timedelta():
            return 0, value.total_seconds(), ""
    return numbers_first(str(value))
