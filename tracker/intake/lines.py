"""This module reads the lines of a file of jobs one by one, without copying the whole file."""

import codecs
import re
from collections.abc import Iterator
from functools import cache

from tracker.core.errors import InputError

LONGEST_ROW = 8 * 2**20
"""This leaves room for the longest list of indices or jobs. Linux runs no command as long."""
_PIECE_BYTES = 2**20


def as_utf8(content: bytes, name: str) -> bytes:
    """Return a file that was saved on any system as UTF-8, with lines that end in a newline."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        pieces = (content[at : at + _PIECE_BYTES] for at in range(0, len(content), _PIECE_BYTES))
        try:
            content = b"".join(map(str.encode, codecs.iterdecode(pieces, "utf-16")))
        except UnicodeDecodeError:
            raise InputError(f"{name} is not valid UTF-16; save the file as UTF-8") from None
    return content if b"\n" in content else content.replace(b"\r", b"\n")


class Lines(Iterator[str]):
    """This iterates over the lines of UTF-8 text. A row is made of one line or more.

    It raises `InputError` for a line that is not UTF-8, and for a row that is too long.
    """

    def __init__(self, content: bytes, name: str) -> None:
        self._content, self._name = content, name
        self._offset = self._row_offset = 0
        self._number = self._row_number = 1

    @property
    def where(self) -> str:
        """Return the words by which a message refers to the present row."""
        return f"{self._name}, line {self._row_number}"

    @property
    def row_text(self) -> str:
        """Return the lines of the present row that have been read."""
        return self._content[self._row_offset : self._offset].decode().replace("\r\n", "\n")

    def start_row(self, filler: str = "") -> bool:
        """Skip the lines that hold only white space and `filler`. Return whether any are left."""
        blank = _blank_pattern(filler).match(self._content, self._offset)
        blank_end = blank.end() if blank else self._offset
        if (newline := self._content.rfind(b"\n", self._offset, blank_end)) >= 0:
            self._number += self._content.count(b"\n", self._offset, newline + 1)
            self._offset = newline + 1
        self._row_offset, self._row_number = self._offset, self._number
        return blank_end < len(self._content)

    def each_as_a_row(self) -> Iterator[str]:
        """Yield the lines that are left, including blank ones, each as a row of its own."""
        while self._offset < len(self._content):
            self._row_offset, self._row_number = self._offset, self._number
            yield next(self)

    def __next__(self) -> str:
        start = self._offset
        if start == len(self._content):
            raise StopIteration
        self._offset = self._content.find(b"\n", start) + 1 or len(self._content)
        if self._offset - self._row_offset > LONGEST_ROW:
            raise InputError(
                f"{self.where}: the row is longer than {LONGEST_ROW >> 20} MB; "
                "give each job a line of its own"
            )
        try:
            line = self._content[start : self._offset].decode()
        except UnicodeDecodeError:
            raise InputError(
                f"{self._name}, line {self._number}: this is not UTF-8; save the file as UTF-8"
            ) from None
        self._number += 1
        # Files that were joined with `cat` keep their byte order marks.
        return line.lstrip("\N{ZERO WIDTH NO-BREAK SPACE}").replace("\r\n", "\n")


@cache
def _blank_pattern(filler: str) -> re.Pattern[bytes]:
    return re.compile(rb"[\s%s]*" % filler.encode())
