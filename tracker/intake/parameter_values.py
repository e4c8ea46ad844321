"""This module makes the table of a sweep from Python's values. Each of them becomes text."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from enum import Enum
from itertools import islice
from numbers import Real
from typing import Any

from tracker.core.arrays import MAX_JOBS
from tracker.core.errors import InputError
from tracker.core.scalars import is_scalar, scalar_text
from tracker.intake import parameter_table
from tracker.intake.parameter_table import Table

_PANDAS_MISSING = ("NAType", "NaTType")
_LARGEST_EXACT_FLOAT = 2**53


def table_of(each: Iterable[Mapping[Any, object]]) -> Table:
    """Return a table with a row for each mapping, or raise `InputError`."""
    if isinstance(each, Mapping) or not isinstance(each, Iterable) or hasattr(each, "to_dict"):
        raise InputError(
            'each: give a list of dicts, such as frame.to_dict("records"). For every combination '
            "of some lists, use grid"
        )
    rows = list(islice(each, MAX_JOBS + 1))
    if not rows:
        raise InputError("each has no rows")
    places = [f"row {number}" for number in range(1, len(rows) + 1)]
    for where, row in zip(places, rows, strict=True):
        if not isinstance(row, Mapping):
            raise InputError(f"{where}: should be a dict of names and values")
        if odd := row.keys() ^ rows[0].keys():
            name = min(odd, key=str)
            raise InputError(
                f"{where}: {name!r} is {'not in the first row' if name in row else 'missing'}; "
                "give each row the same names, with None for an empty value"
            )
    columns = [_texts([row[name] for row in rows], f"each {name}") for name in rows[0]]
    placed = zip(places, zip(*columns, strict=True), strict=True)
    return parameter_table.of_rows(tuple(map(str, rows[0])), placed, "each")


def with_grid(table: Table, grid: Mapping[str, Iterable[object]]) -> Table:
    """Combine each row with every choice from the grid's lists, or raise `InputError`."""
    if not isinstance(grid, Mapping) or not grid:
        raise InputError('grid: give a dict of names and lists, such as {"seed": [1, 2, 3]}')
    lists = [(str(name), _choices(values, f"grid {name}")) for name, values in grid.items()]
    return parameter_table.with_choices(table, lists, "grid")


def as_text(value: object) -> str:
    """Return a value as a job is given it, or raise `TypeError` if it has no obvious text."""
    if isinstance(value, Enum):
        return as_text(value.value)
    if is_missing(value):
        return ""
    if is_scalar(value):
        return scalar_text(value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=_for_json)
    if hasattr(value, "tolist"):
        return as_text(value.tolist())
    raise TypeError(f"a value of the type {type(value).__name__} has no text")


def _choices(values: object, where: str) -> list[str]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{where}: give a list of values, such as [0.1, 0.01] or range(5)")
    if not (texts := _texts(list(islice(values, MAX_JOBS + 1)), where)):
        raise InputError(f"{where} has no values")
    # A set's order may differ in the next process, which a key would take for another sweep.
    return sorted(texts) if isinstance(values, set | frozenset) else texts


def _texts(values: Sequence[Any], where: str) -> list[str]:
    """Return the values of one parameter as text.

    pandas turns whole numbers into floats if their column also has a NaN. That is undone here.
    """
    present = [value for value in values if not _is_nan(value)]
    if len(present) < len(values) and all(map(_is_whole_float, present)):
        values = [None if _is_nan(value) else int(value) for value in values]
    try:
        return list(map(as_text, values))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{where}: {error}; give text, a number, a boolean or a path") from None


def _for_json(value: object) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if is_missing(value) else as_text(value)


def is_missing(value: object) -> bool:
    """Return whether this is None, or another of the ways in which pandas marks an empty cell."""
    return value is None or _is_nan(value) or type(value).__name__ in _PANDAS_MISSING


def _is_nan(value: object) -> bool:
    return isinstance(value, Real) and value != value


def _is_whole_float(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) <= _LARGEST_EXACT_FLOAT
