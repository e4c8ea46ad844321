"""This module converts values to and from JSON.

`plain` and `iso` give a value the same form wherever the tracker prints or sends it. `Stored` is
the base of the values that are kept as JSON in the database.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from itertools import compress
from operator import attrgetter, ne
from typing import Any, Self


def plain(value: Any) -> Any:
    """Convert a value to the types that JSON has.

    A time becomes ISO 8601 text, a duration becomes seconds, and infinity or NaN becomes None.
    """
    match value:
        case None | bool() | int() | str():
            return value
        case float() | Decimal() if not math.isfinite(value):
            return None
        case float():
            return value
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case datetime():
            return iso(value)
        case date():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes():
            return value.hex()
        case Mapping():
            return {key: plain(inner) for key, inner in value.items()}
        case list() | tuple():
            return [plain(inner) for inner in value]
        case _:
            return str(value)


def as_row(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name, without converting their values."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


def iso(time: datetime) -> str:
    """Format a time in ISO 8601. A time that has a zone is given in UTC, and ends in `Z`."""
    return (
        time.astimezone(UTC).isoformat().replace("+00:00", "Z") if time.tzinfo else time.isoformat()
    )


@dataclass(frozen=True, slots=True)
class Stored:
    """A stored value is a dataclass that is kept as JSON in the database.

    Old rows must stay readable, so a new field needs a default and no field may be renamed.
    """

    def to_json(self) -> str:
        """Return JSON that omits default values, so that adding a field changes no stored text."""
        names, defaults, values_of = self._layout()
        own = values_of(self)
        return json.dumps(dict(compress(zip(names, own, strict=True), map(ne, own, defaults))))

    @classmethod
    @lru_cache(maxsize=64)
    def from_json(cls, text: str) -> Self:
        values: dict[str, Any] = json.loads(text)
        values.update({name: tuple(value) for name, value in values.items() if type(value) is list})
        return cls(**values)

    @classmethod
    @cache
    def _layout(cls) -> tuple[list[str], list[object], Callable[[Any], tuple[object, ...]]]:
        """Return the names and the defaults of the fields, and what gets their values."""
        names = [field.name for field in fields(cls)]
        return names, [field.default for field in fields(cls)], attrgetter(*names)
