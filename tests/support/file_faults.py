"""Makes one file fail in the ways that files on a cluster do, and then mends it."""

import fcntl
import os
import signal
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replaced(path, make):
    """Put something else at a path inside the block. Whatever was there comes back afterwards."""
    path = Path(path)
    aside = path.with_name(f".aside-{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if existed := path.exists():
        path.rename(aside)
    make(path)
    try:
        yield
    finally:
        path.unlink()
        if existed:
            aside.rename(path)


def pipe(path):
    return replaced(path, os.mkfifo)


def io_error(path):
    """Reading the start of a process's memory gives the same error as a failing disk."""
    return replaced(path, lambda link: link.symlink_to("/proc/self/mem"))


def link_loop(path):
    return replaced(path, lambda link: link.symlink_to(link))


@contextmanager
def hang(path):
    """Make `open` block on a regular file, as on a hung mount, by holding a lease on it."""
    with replaced(path, Path.touch), Path(path).open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGWINCH)  # This signal is ignored by default.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


UNREADABLE = (pipe, io_error, hang)
