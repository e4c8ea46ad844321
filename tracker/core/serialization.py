"""Values in the types that JSON has, the same wherever the tracker prints or sends them."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self


def plain(value: Any) -> Any:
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


def iso(time: datetime) -> str:
    return (
        time.astimezone(UTC).isoformat().replace("+00:00", "Z") if time.tzinfo else time.isoformat()
    )


@dataclass(frozen=True, slots=True)
class Stored:
    """A field that is added later needs a default, and none may be renamed."""

    def to_json(self) -> str:
        """Defaults are left out, so a new field changes no value's text."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return json.dumps({field.name: value for field, value in values if value != field.default})

    @classmethod
    @lru_cache(maxsize=64)
    def from_json(cls, text: str) -> Self:
        values: dict[str, Any] = json.loads(text)
        values.update({name: tuple(value) for name, value in values.items() if type(value) is list})
        return cls(**values)
