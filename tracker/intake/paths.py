"""This module checks a job's paths early, so that the job does not queue only to fail."""

import os
from pathlib import Path

from tracker.core.errors import InputError
from tracker.jobfiles import output_patterns


def check_output(pattern: str | None, workdir: str) -> str | None:
    """Return an output pattern as an absolute one, or None if no pattern is given.

    Raise `InputError` if its directory cannot be used, or if it names a directory, a pipe or a
    device other than /dev/null. A directory whose name has a field such as `%j` is not checked.
    """
    if not pattern:
        return None
    pattern = expand_home(pattern)
    path = Path(workdir, pattern)
    if not output_patterns.has_fields(str(Path(pattern).parent)):
        check_directory(str(path.parent), "output's directory")
    if pattern.endswith("/") or os.path.isdir(path):  # noqa: PTH112 (it never raises)
        raise InputError(f"the output {path} is a directory; name a file in it")
    if str(path) != os.devnull and (
        path.is_relative_to("/dev/fd") or path.parent == Path("/dev") or path.is_fifo()
    ):
        raise InputError(f"the output {path} is not a file; to watch the output, use --follow")
    return output_patterns.absolute(pattern, workdir)


def check_directory(given: str, what: str) -> str:
    """Return a directory's absolute path, or raise `InputError` if it cannot be entered.

    `what` is what the message calls the directory, such as "work directory".
    """
    try:
        path = Path(expand_home(given)).absolute()
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None
    try:
        if not path.is_dir():
            problem = "is not a directory" if path.exists() else "does not exist"
            raise InputError(f"the {what} {path} {problem}")
        if not os.access(path, os.X_OK):
            raise InputError(f"cannot enter the {what} {path}: Permission denied")
    except OSError as error:
        raise InputError(f"cannot use the {what} {path}: {error.strerror}") from None
    return str(path.resolve() if ".." in path.parts else path)


def expand_home(path: str) -> str:
    """Expand a leading `~`, which no shell has done in a `--from` file or after an equals sign."""
    return str(Path.home() / path[2:]) if path == "~" or path.startswith("~/") else path
