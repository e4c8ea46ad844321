"""This module parses and formats durations, time limits and memory sizes as people write them."""

import math
import re
from datetime import timedelta

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_MEGABYTES = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_PART = re.compile(rf"({_NUMBER}) ?(ms|[smhdw]) ?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmgt])(?:i?b)?)?", re.ASCII)
_THOUSANDS_POINT = re.compile(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\d.])", re.ASCII)
_MAX_SECONDS = 50 * 365 * 86400


def refuse_thousands_point(text: str) -> str:
    """Return the text, or raise `ValueError` if it has a number such as `64.000`.

    That is sixty-four in English, and sixty-four thousand in much of Europe.
    """
    if match := _THOUSANDS_POINT.search(text):
        whole, fraction = match[0].replace(".", ""), match[0].rstrip("0").rstrip(".")
        clearer = f"{fraction}0" if fraction == match[0] else fraction
        raise ValueError(
            f"{match[0]!r} may mean {whole} or {fraction}; write either {whole} or {clearer}"
        )
    return text


def parse_duration(text: str) -> timedelta:
    """Parse a duration such as `90s`, `5m` or `1h30m`, or raise `ValueError`."""
    words = text.strip().lower()
    if not words or _PART.sub("", words):
        raise ValueError(f"{text!r} is not a duration; give it a unit, as in 90s, 5m, 2h or 1d")
    return _checked_duration(
        text, sum(float(n) * _SECONDS[unit] for n, unit in _PART.findall(words))
    )


def parse_time_limit(text: str) -> timedelta:
    """Parse a duration or one of sbatch's time formats, or raise `ValueError`.

    As in sbatch, a bare number is in minutes, and zero means that there is no limit.
    """
    words = text.strip().lower()
    if words in ("unlimited", "infinite"):
        return timedelta(0)
    if match := _CLOCK.fullmatch(words):
        days, *rest = match.groups()
        parts = [int(part) for part in rest if part is not None]
        units = (3600, 60, 1) if days is not None or len(parts) == 3 else (60, 1)
        seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
        return _checked_duration(text, int(days or 0) * 86400 + seconds)
    if words and not _PART.sub("", words):
        return parse_duration(text)
    raise ValueError(f"{text!r} is not a time limit; write it like 90m, 2h, 01:30:00 or 2-12:00")


def parse_memory(text: str) -> int:
    """Return a size such as `4G` in megabytes, or raise `ValueError`.

    A bare number is in megabytes.
    """
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not an amount of memory; write it like 500M or 4G")
    if not match[2]:
        refuse_thousands_point(text)
    return math.ceil(float(match[1]) * _MEGABYTES[match[2] or ""])


def format_duration(length: timedelta) -> str:
    """Format a duration in its two largest units, such as `0.4s`, `12s`, `3m05s` or `2d04h`."""
    seconds = max(length.total_seconds(), 0)
    if round(seconds, 1) < 10:
        return f"{round(seconds, 1):g}s"
    minutes, secs = divmod(round(seconds), 60)
    hours, mins = divmod(minutes, 60)
    days, hrs = divmod(hours, 24)
    for big, unit, small, subunit in ((days, "d", hrs, "h"), (hrs, "h", mins, "m")):
        if big:
            return f"{big}{unit}{small:02}{subunit}" if small else f"{big}{unit}"
    if mins:
        return f"{mins}m{secs:02}s" if secs else f"{mins}m"
    return f"{secs}s"


def format_memory(megabytes: int) -> str:
    """Format a size as `parse_memory` reads it, such as `500M` or `4G`."""
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def format_bytes(size: float) -> str:
    """Format a measured size to two or three figures, such as `640K`, `213M` or `2.1G`."""
    power = next((power for power in (1, 2, 3) if size < 999.5 * 1024**power), 4)
    amount = size / 1024**power
    return f"{round(amount, 1 if power > 2 and amount < 100 else 0):g}{'KMGT'[power - 1]}"


def _checked_duration(text: str, seconds: float) -> timedelta:
    if seconds > _MAX_SECONDS:
        raise ValueError(f"{text!r} is longer than 50 years")
    return timedelta(seconds=seconds)


def count(number: int, noun: str) -> str:
    """Return the number with its noun, such as `1 job` or `2,000 jobs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
