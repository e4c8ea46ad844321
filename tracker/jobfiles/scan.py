"""A program that looks for lines or files, and answers in JSON.

    scan.py lines FILE START OFFSET REGEX...
    scan.py files FOLDER GLOB...

It is a process of its own since a thread cannot be stopped in the middle of a regular expression,
or of a read from a disk that hangs. It uses the standard library alone, to start quickly.
"""

import errno
import glob
import json
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Iterator

BLOCK = 2**20
_OVERLAP = 2**16
"""A line that is longer than a block is searched in pieces, which share this much."""
_CUT = "\N{REPLACEMENT CHARACTER}"
"""Stands where such a line goes on, so that `^` and `$` do not match there."""
_TURN_SECONDS = 0.5
_CPU_SECONDS = 3
"""For one expression on one block. A sound one needs a thousandth of that."""
_PERMANENT_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)


class _TooSlowError(Exception):
    pass


def lines(path: str, start: str, offset: str, *regexes: str) -> dict[str, object]:
    """Reads on from `offset` for one turn. What lies before `start` is not the job's."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno not in _PERMANENT_ERRORS:
            raise
        return {"problem": error.strerror}
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return {"problem": "Not a regular file"}
    first, position = int(start), int(offset)
    if status.st_size < position:  # It has been written anew, or has yet to show in full.
        position = first

    # A leading `.*` changes no search, but makes it quadratic.
    wanted = {regex: re.compile(re.sub(r"^\.\*(?![?+])", "", regex)) for regex in regexes}
    found, too_slow = [], []
    deadline = time.monotonic() + _TURN_SECONDS
    more = False
    for block, after in _blocks(descriptor, first, position):
        position = after
        for regex, compiled in list(wanted.items()):
            try:
                if not _matches(compiled, block):
                    continue
                found.append(regex)
            except _TooSlowError:
                too_slow.append(regex)
            del wanted[regex]
        if not wanted or (more := time.monotonic() > deadline):
            break
    return {"found": found, "too_slow": too_slow, "offset": position, "more": more}


def files(directory: str, *patterns: str) -> dict[str, object]:
    def exists(pattern: str) -> bool:
        names = glob.iglob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
        return any(os.access(os.path.join(directory, name), os.F_OK) for name in names)  # noqa: PTH118

    return {"found": list(filter(exists, patterns))}


def _blocks(descriptor: int, start: int, offset: int) -> Iterator[tuple[list[str], int]]:
    """The lines of each, and where to go on. A last line with no end will be read again."""
    with os.fdopen(descriptor, "rb") as file:
        while True:
            file.seek(max(offset - 1, start))
            goes_on = offset > start and file.read(1) not in b"\r\n"
            block = file.read(BLOCK)
            whole = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
            is_last = len(block) < BLOCK
            is_cut = not (whole or is_last)
            text = (block if is_last or is_cut else block[:whole]).decode(errors="replace")
            text = (_CUT * goes_on + text + _CUT * is_cut).replace("\r\n", "\n").replace("\r", "\n")
            offset += BLOCK - _OVERLAP if is_cut else whole
            yield text.removesuffix("\n").split("\n") if text else [], offset
            if is_last:
                return


def _matches(regex: re.Pattern[str], block: list[str]) -> bool:
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    try:
        return any(map(regex.search, block))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _interrupt(*_: object) -> None:
    raise _TooSlowError


if __name__ == "__main__":
    signal.signal(signal.SIGVTALRM, _interrupt)
    try:
        print(json.dumps((lines if sys.argv[1] == "lines" else files)(*sys.argv[2:])))
    except OSError as error:
        sys.exit(f"cannot read {sys.argv[2]}: {error.strerror}")
