"""This module keeps users' text as text, on a terminal, on a page and in a spreadsheet."""

import re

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
