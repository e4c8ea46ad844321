"""This module reads a job's metadata, result and test files, which the bot and its jobs write."""

import errno
import re
from pathlib import Path
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.sources.eessi import ini
from tracker.sources.eessi.interpolation import value_of

REPO, PULL, COMMENT = "eessi_repo", "eessi_pr", "eessi_comment"
"""These labels differ from the `github` reporter's, which would make it add a second comment."""
_LASTING_ERRORS = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ELOOP, errno.ENXIO)


class Outcome(NamedTuple):
    status: str
    """The status is `SUCCESS`, `FAILURE`, or `UNKNOWN` for anything else."""
    description: str


UNREADABLE = Outcome("UNKNOWN", "")


def path_of(workdir: str, native_id: str, kind: str) -> Path:
    return Path(workdir, f"_bot_job{native_id}.{kind}")


def labels(workdir: str, native_id: str) -> dict[str, str] | None:
    """Return a job's labels from its metadata file, or raise `InputError` if that is invalid.

    Return None if the file is missing or empty: the job is not the bot's, or the bot has not
    written the file yet.
    """
    path = path_of(workdir, native_id, "metadata")
    try:
        parser = ini.read(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not parser.sections():  # The bot is still writing the file.
        return None
    try:
        repo, number, comment = (
            value_of(parser, "PR", key) for key in ("repo", "pr_number", "pr_comment_id")
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not re.fullmatch(r"[\w./-]{1,200}", repo, re.ASCII):
        raise InputError(f"{path}: [PR] repo must be a repository, as OWNER/NAME")
    if not _is_number(number):
        raise InputError(f"{path}: [PR] pr_number must be a number")
    return {REPO: repo, PULL: number} | ({COMMENT: comment} if _is_number(comment) else {})


def outcome(path: Path) -> Outcome | None:
    """Read a result or test file, or return None if it does not exist.

    A file that is malformed, or that will never be readable, has the status `UNKNOWN`.
    """
    section = path.suffix.removeprefix(".").upper()
    try:
        parser = ini.read(path)
        status = value_of(parser, section, "status").upper()
        description = value_of(parser, section, "comment_description")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except InputError:
        return UNREADABLE
    except OSError as error:
        if error.errno in _LASTING_ERRORS:
            return UNREADABLE
        raise
    return Outcome(status if status in ("SUCCESS", "FAILURE") else "UNKNOWN", description)


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[1-9]\d{0,17}", text, re.ASCII) is not None
