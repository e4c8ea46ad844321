"""This module cuts a long table into numbered pages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

from tracker.core.errors import InputError


@dataclass(frozen=True, slots=True)
class Part:
    """A part is the page of a table that the parameter `page` asks for."""

    rows: Sequence[Any]
    number: int
    last: int
    arguments: Mapping[str, str]

    @classmethod
    def of(cls, rows: Sequence[Any], arguments: Mapping[str, str], size: int) -> Self:
        """Return that page, or the last one if the table has become too short for it."""
        text = arguments.get("page", "").strip() or "1"
        if not (text.isascii() and text.isdigit()):
            raise InputError(f"page: {text!r} is not a page's number")
        last = max(math.ceil(len(rows) / size), 1)
        number = min(max(int(text[:20]), 1), last)
        return cls(rows[(number - 1) * size : number * size], number, last, dict(arguments.items()))

    def query(self, **changes: object) -> str:
        """Return the query string of the first page, with some parameters changed or removed."""
        given = {**self.arguments, "page": None, **changes}
        kept = urlencode({name: value for name, value in given.items() if value})
        return kept and f"?{kept}"
