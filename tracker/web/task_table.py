"""This module builds a sweep's table, with a row for each job or for each value of a parameter."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from statistics import median
from typing import Any, NamedTuple

from tracker.core.chunks import chunks
from tracker.core.errors import InputError
from tracker.core.states import END_STATES, State
from tracker.core.text import for_spreadsheet, numbers_first
from tracker.core.validation import suggest
from tracker.status.sweep_detail import SweepDetail
from tracker.store.sweep_tasks import Task

_PARAMETER = "param."


class Column(NamedTuple):
    key: str
    """The key names the column in a URL and in CSV."""
    title: str
    kind: str
    """The kind says how a value is shown: as a `job`, `state`, `reason`, `text`, `number`,
    `seconds` or `bytes`.
    """
    value: Callable[[Any], Any]


class Group(NamedTuple):
    """A group has the jobs that share one value of a parameter."""

    value: str | None
    tasks: Sequence[Task]


@dataclass(frozen=True, slots=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Task] | Sequence[Group]

    def sorted_by(self, key: str) -> "Table":
        """Sort by a column, or with a leading `-` in reverse. Empty cells come last either way."""
        keys, name = {column.key: column for column in self.columns}, key.removeprefix("-")
        if name not in keys:
            raise InputError(f"sort: there is no column {name!r}; {suggest(name, keys)}")
        values = list(map(keys[name].value, self.rows))
        known = set(values) - {None, ""}
        order = sorted(known, key=numbers_first if keys[name].kind == "text" else None)
        ranks = {value: rank for rank, value in enumerate(order if key == name else order[::-1])}
        places = sorted(range(len(values)), key=lambda n: ranks.get(values[n], len(ranks)))
        rows: list[Any] = [self.rows[place] for place in places]
        return Table(self.columns, rows)

    def as_csv(self) -> Iterator[str]:
        """Yield the whole table in parts. Times are in seconds, and sizes in bytes."""
        cells = ([[c.value(row) for c in self.columns] for row in it] for it in chunks(self.rows))
        for rows in chain([[[column.key for column in self.columns]]], cells):
            text = io.StringIO()
            csv.writer(text).writerows(map(_to_csv_cell, row) for row in rows)
            yield text.getvalue()


def parameter_names(sweep: SweepDetail) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(sweep.parameters.values())))


def of_jobs(sweep: SweepDetail) -> Table:
    def of_parameter(name: str) -> Column:
        key = _key_of(name, [*first, *last])
        return Column(key, name, "text", lambda task: sweep.parameters.get(task.id, {}).get(name))

    first = [Column("id", "Job", "job", attrgetter("id"))]
    # The rows of a file may mix single jobs and arrays, so that an index alone names no job.
    indexes = {task.array_index for task in sweep.tasks}
    if None in indexes or len({task.name for task in sweep.tasks}) > 1:
        first.append(Column("name", "Name", "text", attrgetter("name")))
    if indexes != {None}:
        first.append(Column("array_index", "Index", "number", attrgetter("array_index")))
    last = [
        Column("state", "State", "state", attrgetter("state")),
        Column("reason", "Reason", "reason", attrgetter("reason")),
        Column("exit_code", "Exit code", "number", attrgetter("exit_code")),
        Column("attempts", "Attempts", "number", attrgetter("attempts")),
        Column("run_seconds", "Ran", "seconds", attrgetter("run_seconds")),
        Column("max_rss_bytes", "Memory", "bytes", attrgetter("max_rss_bytes")),
    ]
    return Table([*first, *map(of_parameter, parameter_names(sweep)), *last], sweep.tasks)


def by_parameter(sweep: SweepDetail, name: str) -> Table:
    """Sum up the jobs for each value of a parameter, or raise `InputError` if there is none."""
    if name not in (names := parameter_names(sweep)):
        hint = f"; {suggest(name, names)}" if names else ""
        raise InputError(f"by: this page shows no parameter {name!r}{hint}")
    alike = defaultdict(list)
    for task in sweep.tasks:
        alike[sweep.parameters.get(task.id, {}).get(name)].append(task)
    figures = [
        Column("jobs", "Jobs", "number", lambda group: len(group.tasks)),
        *(Column(state, state.capitalize(), "number", _counting(state)) for state in END_STATES),
        Column("median_run_seconds", "Median run", "seconds", _summing_up(median, "run_seconds")),
        Column("max_run_seconds", "Longest run", "seconds", _summing_up(max, "run_seconds")),
        Column("max_rss_bytes", "Most memory", "bytes", _summing_up(max, "max_rss_bytes")),
    ]
    own = Column(_key_of(name, figures), name, "text", attrgetter("value"))
    return Table([own, *figures], [Group(*item) for item in alike.items()]).sorted_by(own.key)


def _key_of(parameter: str, others: Sequence[Column]) -> str:
    """Return a parameter's name, with a prefix if it could be taken for something else."""
    is_taken = parameter in (column.key for column in others)
    return _PARAMETER * (is_taken or parameter.startswith((_PARAMETER, "-"))) + parameter


def _counting(state: State) -> Callable[[Group], int]:
    return lambda group: sum(task.state == state for task in group.tasks)


def _summing_up(how: Callable[[list[float]], float], figure: str) -> Callable[[Group], object]:
    def value(group: Group) -> float | None:
        known = [it for it in map(attrgetter(figure), group.tasks) if it is not None]
        return how(known) if known else None

    return value


def _to_csv_cell(value: object) -> object:
    return for_spreadsheet(value) if isinstance(value, str) else value
