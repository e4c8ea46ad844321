"""This module makes a line of a job's output safe to show on a terminal."""

import re

from tracker.cli.session import escape_controls
from tracker.operations.log_lines import decode

_LONGEST_SHOWN = 2000
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")


def for_people(line: bytes) -> str:
    """Return a line as a terminal would leave it, but with no way to control that terminal.

    Of a progress bar that redraws itself, only the last state remains.
    """
    text = _ESCAPE_SEQUENCE.sub("", decode(line)).rstrip("\r").rpartition("\r")[2]
    shown = escape_controls(text[:_LONGEST_SHOWN].expandtabs())
    rest = len(text) - _LONGEST_SHOWN
    return f"{shown} [and {rest:,} more characters]" if rest > 0 else shown
