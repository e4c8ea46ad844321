"""This program searches for lines or files, and prints the result as JSON.

    scan.py lines FILE START OFFSET REGEX...
    scan.py part FILE START OFFSET REGEX...
    scan.py files DIRECTORY GLOB...

It runs as a separate process, because a thread cannot be stopped in the middle of a regular
expression, or of a read from a disk that hangs. It uses only the standard library, so that it
starts quickly.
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
"""A line that is longer than a block is searched in pieces, which overlap by this many bytes."""
_CUT = "\N{REPLACEMENT CHARACTER}"
"""This character marks where a long line was cut, so that `^` and `$` do not match there."""
_TURN_SECONDS = 0.5
_CPU_SECONDS = 3
"""One expression may use this much CPU time on one block. A normal one needs a thousandth of it."""
PERMANENT_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)
NOT_REGULAR = "Not a regular file"


class _TooSlowError(Exception):
    pass


def lines(
    path: str, start: str, offset: str, *regexes: str, is_part: bool = False
) -> dict[str, object]:
    """Search the file from `offset` for one turn of about `_TURN_SECONDS`.

    The bytes before `start` are not the job's output. The result lists the expressions that were
    found and those that were too slow, gives the next offset, and says whether there is more to
    read. If the file is missing or cannot be opened, the result has only a `problem`.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno not in PERMANENT_ERRORS:
            raise
        return {"problem": error.strerror}
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return {"problem": NOT_REGULAR}
    first, position = int(start), int(offset)
    # The file has been rewritten, or is not yet visible in full on this host.
    if status.st_size < position:
        position = first

    # A leading `.*` does not change what is found, but makes the search take quadratic time.
    wanted = {regex: re.compile(re.sub(r"^\.\*(?![?+])", "", regex)) for regex in regexes}
    found, too_slow = [], []
    deadline = time.monotonic() + _TURN_SECONDS
    more = False
    for block, after in _blocks(descriptor, first, position):
        if more := is_part and position + BLOCK > status.st_size:
            break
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


def part(path: str, start: str, offset: str, *regexes: str) -> dict[str, object]:
    """Search like `lines`, but leave the last block, because the real file goes on after it."""
    return lines(path, start, offset, *regexes, is_part=True)


def files(directory: str, since: str, *patterns: str) -> dict[str, object]:
    """Find the glob patterns that match at least one existing file under the directory.

    Unless `since` is empty, the file must have been modified at that Unix time or later.
    """

    def counts(path: str) -> bool:
        try:
            modified = os.stat(path).st_mtime  # noqa: PTH116
        except OSError:
            return False
        return not since or modified >= int(since)

    def exists(pattern: str) -> bool:
        names = glob.iglob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
        return any(counts(os.path.join(directory, name)) for name in names)  # noqa: PTH118

    return {"found": list(filter(exists, patterns))}


def _blocks(descriptor: int, start: int, offset: int) -> Iterator[tuple[list[str], int]]:
    """Yield the lines of each block, and the offset from which to continue.

    A last line that has no line ending yet is read again by the next search.
    """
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
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    except OSError as error:
        sys.exit(f"cannot read {sys.argv[2]}: {error.strerror}")
