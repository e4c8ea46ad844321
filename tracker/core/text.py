"""This module prepares users' text for a terminal, a page or a spreadsheet, where it stays text."""

import re
from itertools import takewhile

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_FORMULA_SIGNS = ("=", "+", "-", "@")


def escape_controls(text: str) -> str:
    """Escape control characters other than newline, so that a job cannot control the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def for_spreadsheet(text: str) -> str:
    """Return the text, with a leading apostrophe if a spreadsheet would run it as a formula."""
    is_formula = text.lstrip().startswith(_FORMULA_SIGNS) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def numbers_first(text: str) -> tuple[int, float, str]:
    """Return a key that sorts numbers by their size, and before any other text."""
    return (0, float(text), "") if _NUMBER.fullmatch(text) else (1, 0, text)


def common_start(low: str, high: str) -> str:
    """Return the text if the two are the same, and otherwise their common start with a `*`."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(low, high, strict=False))
    return low if low == high else "".join(first for first, _ in same) + "*"
