"""This module fills in `%%` and `%(name)s` in the values of a job's files, as the bot does.

The bot stops at any other `%`. Here that stays as it is, since a build's text often has one.
"""

import configparser
import re
from collections.abc import Iterator, Mapping

from tracker.core.errors import InputError

_ESCAPE_OR_FIELD = re.compile(r"(%%|%\([^()%]+\)s)")
_MAX_LENGTH = 2**22
"""A few lines that each repeat the one before would otherwise fill the memory."""


def value_of(parser: configparser.ConfigParser, section: str, name: str) -> str:
    """Return a value with its fields filled in, or an empty string if there is no such value.

    Raise `InputError` if the fields make it too long.
    """
    values = dict(parser.items(section, raw=True)) if parser.has_section(section) else {}
    pieces, length = [], 0
    for piece in _expand(values.get(name, ""), values, (name,)):
        if (length := length + len(piece) + 1) > _MAX_LENGTH:
            raise InputError(f"[{section}] {name} is too long once its fields are filled in")
        pieces.append(piece)
    return "".join(pieces)


def _expand(text: str, values: Mapping[str, str], within: tuple[str, ...]) -> Iterator[str]:
    """Yield the pieces of a text. `within` names the values that are being filled in."""
    for position, piece in enumerate(_ESCAPE_OR_FIELD.split(text)):
        name = piece[2:-2].lower()
        is_known = name in values and name not in within
        if position % 2 and is_known and len(within) <= configparser.MAX_INTERPOLATION_DEPTH:
            yield from _expand(values[name], values, (*within, name))
        else:
            yield "%" if piece == "%%" else piece
