"""This module picks lines from a job's output, which may be of any size and hold any bytes."""

import io
import re
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import BinaryIO

from tracker.core.errors import InputError
from tracker.core.request import check_regex
from tracker.core.text import escape_controls

LONGEST_LINE = 2**20
"""A longer line is handled in pieces, each of which counts as a line."""
_LONGEST_SHOWN = 2000
_BLOCK = 2**16
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")


def select(stream: BinaryIO, *, tail: int | None, grep: re.Pattern[str] | None) -> Iterable[bytes]:
    """Return the lines in which `grep` is found, or else all, and of those the last `tail`."""
    if tail is not None and grep is None:
        stream.seek(start_of_last_lines(stream, tail))
    lines = iter(partial(stream.readline, LONGEST_LINE), b"")
    if grep is None:
        return lines
    found = (line for line in lines if grep.search(decode(line)))
    return found if tail is None else deque(found, tail)


def start_of_last_lines(stream: BinaryIO, count: int) -> int:
    """Return the offset at which the last lines begin, reading no more of the file than those."""
    start = stream.seek(0, io.SEEK_END)
    block, block_start = b"", start
    for _ in range(count):
        if not start:
            break
        earliest = max(start - LONGEST_LINE, 0)
        # The line's own ending is the byte before `start`, so the search leaves that out.
        while (found := block.rfind(b"\n", 0, max(start - 1 - block_start, 0))) < 0:
            if block_start <= earliest:
                break
            size = min(_BLOCK, block_start - earliest)
            block_start = stream.seek(block_start - size)
            block = stream.read(size)
        start = earliest if found < 0 else block_start + found + 1
    return start


def pattern(grep: str, option: str) -> re.Pattern[str]:
    """Compile the value of an option that selects lines, or raise `InputError`."""
    try:
        return re.compile(check_regex(grep))
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def without_redraws(line: bytes) -> str:
    """Return a line without escape sequences. Of a progress bar, only the last state remains."""
    return _ESCAPE_SEQUENCE.sub("", decode(line)).rstrip("\r").rpartition("\r")[2]


def decode(line: bytes) -> str:
    return line.decode(errors="replace").rstrip("\r\n")


def for_people(line: bytes) -> str:
    """Return a line as a terminal would leave it, but with no way to control that terminal."""
    text = without_redraws(line)
    shown = escape_controls(text[:_LONGEST_SHOWN].expandtabs())
    rest = len(text) - _LONGEST_SHOWN
    return f"{shown} [and {rest:,} more characters]" if rest > 0 else shown
