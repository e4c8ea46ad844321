"""This module makes a line of a job's output safe to show on a terminal."""

from tracker.cli.session import escape_controls
from tracker.logs.log_lines import without_redraws

_LONGEST_SHOWN = 2000


def for_people(line: bytes) -> str:
    """Return a line as a terminal would leave it, but with no way to control that terminal."""
    text = without_redraws(line)
    shown = escape_controls(text[:_LONGEST_SHOWN].expandtabs())
    rest = len(text) - _LONGEST_SHOWN
    return f"{shown} [and {rest:,} more characters]" if rest > 0 else shown
