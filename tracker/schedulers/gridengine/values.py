"""This module parses the times, sizes and lists that the different Grid Engines print."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

from tracker.core.arrays import MAX_JOBS

_AMERICAN_DATE = re.compile(r"(\d\d)/(\d\d)/(\d{4})")
_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?)"
_TASKS = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_MULTIPLIERS = {"": 1} | {
    letter: base**power
    for base, letters in ((1000, "kmgt"), (1024, "KMGT"))
    for power, letter in enumerate(letters, 1)
}


@lru_cache(maxsize=1024)
def time(text: str | None) -> datetime | None:
    """Parse a time in UTC, to the second. Return None for `-/-`, and for anything unknown.

    Son of Grid Engine prints `Tue Dec 29 17:18:36 2026`, Altair `12/29/2026 17:18:36.652`, and Open
    Cluster Scheduler `2026-12-29 17:18:36.652000`.
    """
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            found = parse(_AMERICAN_DATE.sub(r"\3-\1-\2", text or ""))
            return found.replace(tzinfo=UTC, microsecond=0) if found.year > 1970 else None
    return None


def whole_number(text: str | None) -> int | None:
    """Parse the number at the start of a value such as `137 (Killed)`."""
    match = re.match(r"([0-9]{1,9})\b", text or "")
    return int(match[1]) if match else None


def seconds(text: str | None) -> float | None:
    """Parse a figure such as `2.786s`, whose unit may be left out."""
    match = re.fullmatch(rf"{_NUMBER}s?", text or "")
    return float(match[1]) if match else None


def time_limit(text: str | None) -> int | None:
    """Parse a limit such as `90`, `1:30:00` or `:90:`. Return None for `INFINITY`."""
    if match := re.fullmatch(r"(?:([0-9]{0,6}):([0-9]{0,6}):)?([0-9]{0,9})", text or ""):
        hours, minutes, rest = (int(part or 0) for part in match.groups())
        return (hours * 3600 + minutes * 60 + rest) or None
    return None


def size(text: str | None) -> int | None:
    """Parse a size such as `4G` or `216.445MB`. A lower-case letter is a power of 1,000."""
    match = re.fullmatch(rf"{_NUMBER}([kmgtKMGT]?)B?", text or "")
    amount = round(float(match[1]) * _MULTIPLIERS[match[2]]) if match else 0
    return amount if 0 < amount < 2**46 else None


def tasks(text: str) -> list[int]:
    """Expand a list of tasks such as `1,5-9:2`, or raise `ValueError`."""
    spans = []
    for part in text.split(","):
        if not (match := _TASKS.fullmatch(part)):
            raise ValueError(f"{part[:50]!r} is not a range of tasks")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if sum(map(len, spans)) > 10 * MAX_JOBS:
        raise ValueError("the array is too large")
    return [index for span in spans for index in span]


def pairs(text: str) -> dict[str, str | None]:
    """Parse a list such as `a=1,b`, in which a name need not have a value."""
    items = (item.strip().partition("=") for item in text.split(","))
    return {name: value if equals else None for name, equals, value in items if name}
