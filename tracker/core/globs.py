"""This module reads a shell's pattern for names, such as `train-*`, and writes it for a database.

`*` matches any text, `?` one character, `[a-c]` one character of a set, and `[!a-c]` one that is
not in the set. Letter case matters.
"""

import re
from collections.abc import Iterator

_PART = re.compile(r"\[(?P<negated>[!^]?+)(?P<members>\]?+[^]]*)\]|\*+|.", re.DOTALL)
_MEMBER = re.compile(r"\A\]|(.)-(.)|.", re.DOTALL)


def check(glob: str) -> str:
    """Return the pattern, or raise `ValueError` if it has a range that runs backwards."""
    for part in _PART.finditer(glob):
        for low, high in _ranges(part["members"] or ""):
            if low > high:
                raise ValueError(f"the range {low}-{high} in {glob!r} runs backwards")
    return glob


def for_sqlite(glob: str) -> str:
    """Return the pattern for SQLite's GLOB, which negates with `^` and takes no lone `[`."""

    def rewrite(part: re.Match[str]) -> str:
        if part["negated"]:
            return f"[^{part['members']}]"
        return "[[]" if part[0] == "[" else part[0]

    return _PART.sub(rewrite, glob)


def for_postgres(glob: str) -> str:
    """Return a regular expression that matches the same texts in PostgreSQL."""

    def rewrite(part: re.Match[str]) -> str:
        if members := part["members"]:
            ranges = (f"{_literal(low)}-{_literal(high)}" for low, high in _ranges(members))
            return f"[{'^' if part['negated'] else ''}{''.join(ranges)}]"
        return {"*": ".*", "?": "."}.get(part[0][0]) or _literal(part[0])

    return f"^{_PART.sub(rewrite, glob)}$"


def _ranges(members: str) -> Iterator[tuple[str, str]]:
    """Yield the lowest and the highest character of each member of a set."""
    return ((member[0][0], member[0][-1]) for member in _MEMBER.finditer(members))


def _literal(character: str) -> str:
    return f"\\U{ord(character):08x}"
