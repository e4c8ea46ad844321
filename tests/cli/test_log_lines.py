"""Lines are picked from any bytes, and reach a terminal as plain text."""

import io
import re
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from tracker.logs import log_lines
from tracker.logs.log_lines import for_people


@given(st.text("ab\r\n", max_size=40), st.integers(0, 12), st.integers(1, 8))
def test_the_last_lines_are_the_same_wherever_blocks_end(text, count, block):
    lines = io.BytesIO(text.encode()).readlines()
    with mock.patch.object(log_lines, "_BLOCK", block):
        found = list(log_lines.select(io.BytesIO(text.encode()), tail=count, grep=None))
    assert found == lines[max(len(lines) - count, 0) :]


def test_the_end_of_a_huge_line_is_read_and_no_more(tmp_path):
    with (tmp_path / "output").open("w+b") as file:
        file.truncate(2**36)
        found = list(log_lines.select(file, tail=2, grep=None))
    assert list(map(len, found)) == [log_lines.LONGEST_LINE] * 2


def test_tail_counts_the_lines_that_grep_finds():
    stream = io.BytesIO(b"a1\n\xffa2\r\nb3\na4\nb5")
    assert list(log_lines.select(stream, tail=2, grep=re.compile(r"a\d$"))) == [
        b"\xffa2\r\n",
        b"a4\n",
    ]


def test_a_line_cannot_control_the_terminal():
    line = b"10%\r\x1b[31m99%\x1b[0m\x1b]0;title\x07\t\x00\x1bc\xff\r\n"
    assert for_people(line) == "99%     \\x00\\x1bc\ufffd"
    assert for_people(b"x" * 5000).endswith("x [and 3,000 more characters]")
