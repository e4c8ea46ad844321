"""A notification is a short text for a person, which waits in the outbox like any other report."""

from dataclasses import dataclass
from typing import Literal, get_args

When = Literal["end", "fail"]
"""This is what `--notify` asks for."""
Kind = Literal["digest", "warning", "stuck"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Tone = Literal["info", "success", "warning", "failure"]
"""Services show the tone as a colour or an icon."""
EXAMPLE_URL = "mailto://localhost?from=you@example.org&to=you@example.org"


@dataclass(frozen=True, slots=True, kw_only=True)
class Notification:
    """It is stored as JSON, so a new field needs a default."""

    title: str
    body: str
    tone: Tone = "info"
    key: str | None = None
    """This says which news about a sweep it has, so that the same news is not sent again."""
