"""This module reads LSF's times, durations, sizes and hosts, whose forms differ by site.

Each function returns None for a value that is empty or has an unknown form.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
TIME = rf"({'|'.join(_MONTHS)}) +(\d\d?) (\d\d):(\d\d)(?::(\d\d))?(?: (\d{{4}}))?"
_NUMBER = r"(\d{1,12}(?:\.\d+)?)"
_YEARS_BETWEEN_LEAP_DAYS = 8


def moment(text: str, now: datetime) -> datetime | None:
    """Read a past time in UTC, such as `Dec 28 19:56` or `Apr  2 18:10:55 2026 L`.

    A time with no year is in the latest year that does not put it in the future.
    """
    if not (match := re.search(TIME, text, re.ASCII)):
        return None
    month, day, hour, minute, second, year = match.groups("0")
    latest = now + timedelta(days=1)  # LSF's clock may be ahead of ours.
    recent = range(latest.year, latest.year - _YEARS_BETWEEN_LEAP_DAYS - 1, -1)
    for candidate in [int(year)] if int(year) else recent:
        with suppress(ValueError):
            date = candidate, _MONTHS.index(month) + 1, int(day)
            found = datetime(*date, int(hour), int(minute), int(second), tzinfo=UTC)
            if found <= latest:
                return found
    return None


def lacks_seconds(time: str) -> bool:
    return time.count(":") == 1


def seconds(text: str, *, unit: int = 1) -> float | None:
    """Read `01:02:03`, or a number of units such as `34 second(s)` or the limit `10.0/host`."""
    if clock := re.match(r"(\d{1,9}):(\d\d):(\d\d(?:\.\d+)?)", text, re.ASCII):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
    number = re.match(rf"{_NUMBER}($|[ /])", text, re.ASCII)
    return float(number[1]) * unit if number else None


def size(text: str) -> int | None:
    """Return the bytes in `5.2 Gbytes` or `522 M`. A bare number has a unit of the site's own."""
    match = re.match(rf"{_NUMBER} ?([KMGTP])", text, re.ASCII)
    return round(float(match[1]) * 1024 ** ("KMGTP".index(match[2]) + 1)) if match else None


def count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def hosts(text: str) -> list[str]:
    """Return each name once from a list such as `a:a:b` or `12*a:4*b`."""
    return list(dict.fromkeys(filter(None, (it.rpartition("*")[2] for it in text.split(":")))))
