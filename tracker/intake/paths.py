"""This module checks a job's paths early, so that the job does not queue only to fail."""

import os
from pathlib import Path

from tracker.core.errors import InputError
from tracker.jobfiles import output_patterns, wrapper
from tracker.jobfiles.environments import NO_ORIGIN, Origin
from tracker.jobfiles.scripts import revision_of


class MissingDirectoryError(InputError):
    """A directory does not exist, at least not yet."""


def check_output(pattern: str | None, workdir: str, *, may_be_missing: bool = False) -> str | None:
    """Return an output pattern as an absolute one, or None if no pattern is given.

    Raise `InputError` if its directory cannot be used, or if it names a directory, a pipe or a
    device other than /dev/null. A directory whose name has a field such as `%j` is not checked.
    """
    if not pattern:
        return None
    pattern = expand_home(pattern)
    path = Path(workdir, pattern)
    if not output_patterns.has_fields(str(Path(pattern).parent)):
        check_directory(str(path.parent), "output's directory", may_be_missing=may_be_missing)
    if pattern.endswith("/") or os.path.isdir(path):  # noqa: PTH112 (it never raises)
        raise InputError(f"the output {path} is a directory; name a file in it")
    if str(path) != os.devnull and (
        path.is_relative_to("/dev/fd") or path.parent == Path("/dev") or path.is_fifo()
    ):
        raise InputError(f"the output {path} is not a file; to watch the output, use --follow")
    return output_patterns.absolute(pattern, workdir)


def check_directory(given: str, what: str, *, may_be_missing: bool = False) -> str:
    """Return a directory's absolute path, or raise `InputError` if it cannot be entered.

    `what` is what the message calls the directory, such as "work directory".
    """
    try:
        path = Path(expand_home(given)).absolute()
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None
    try:
        if not path.exists():
            if not may_be_missing:
                raise MissingDirectoryError(f"the {what} {path} does not exist")
        elif not path.is_dir():
            raise InputError(f"the {what} {path} is not a directory")
        elif not os.access(path, os.X_OK):
            raise InputError(f"cannot enter the {what} {path}: Permission denied")
    except OSError as error:
        raise InputError(f"cannot use the {what} {path}: {error.strerror}") from None
    return str(path.resolve() if ".." in path.parts else path)


def origin_of(given: str) -> Origin:
    """Record a script's absolute path and revision, unless it is a pipe or a descriptor."""
    path = Path(expand_home(given)).absolute()
    if wrapper.NAME.search(str(path)):  # A job is submitting its successor through our own link.
        path = path.parent.resolve() / path.name
    is_a_descriptor = path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_relative_to(
        "/proc/self"
    )
    if is_a_descriptor or not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return NO_ORIGIN
    return Origin(script=str(path), revision=revision_of(str(path)))


def expand_home(path: str) -> str:
    """Expand a leading `~`, which no shell has done in a `--from` file or after an equals sign."""
    return str(Path.home() / path[2:]) if path == "~" or path.startswith("~/") else path
