"""Values in the types that JSON has, the same wherever the tracker prints or sends them."""

import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any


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
