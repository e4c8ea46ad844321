"""This module reads a job's metadata, result and test files, which the bot and its jobs write."""

import errno
import re
from pathlib import PurePath
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.hosts.base import Host
from tracker.hosts.operations import Outcomes, Read
from tracker.sources.eessi import ini
from tracker.sources.eessi.interpolation import value_of

REPO, PULL, COMMENT = "eessi_repo", "eessi_pr", "eessi_comment"
"""These labels differ from the `github` reporter's, which would make it add a second comment."""
_LASTING_ERRORS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ELOOP, errno.EINVAL)


class Outcome(NamedTuple):
    status: str
    """The status is `SUCCESS`, `FAILURE`, or `UNKNOWN` for anything else."""
    description: str


UNREADABLE = Outcome("UNKNOWN", "")


def path_of(workdir: str, native_id: str, kind: str) -> PurePath:
    return PurePath(workdir, f"_bot_job{native_id}.{kind}")


def metadata_of(workdir: str, native_id: str) -> Read:
    """Return the operation that reads a job's metadata file, for `labels`."""
    return ini.read_of(path_of(workdir, native_id, "metadata"))


def labels(metadata: Read, batch: Outcomes) -> dict[str, str] | None:
    """Return a job's labels from its metadata file, or raise `InputError` if that is invalid.

    Return None if the file is missing or empty: the job is not the bot's, or the bot has not
    written the file yet.
    """
    path = metadata.path
    try:
        parser = ini.parse(path, batch[metadata].data)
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


def outcome(host: Host, path: PurePath) -> Outcome | None:
    """Read a result or test file, or return None if it does not exist.

    A file that is malformed, or that will never be readable, has the status `UNKNOWN`.
    """
    section = path.suffix.removeprefix(".").upper()
    try:
        parser = ini.parse(path, host.do(ini.read_of(path)).data)
        status = value_of(parser, section, "status").upper()
        description = value_of(parser, section, "comment_description")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except InputError:
        return UNREADABLE
    except OSError as error:
        if is_lasting(error):
            return UNREADABLE
        raise
    return Outcome(status if status in ("SUCCESS", "FAILURE") else "UNKNOWN", description)


def is_lasting(error: OSError) -> bool:
    """Return whether a later try to read the file would fail in the same way."""
    return error.errno in _LASTING_ERRORS


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[1-9]\d{0,17}", text, re.ASCII) is not None
