"""The files by which the bot's event handler and its jobs speak: metadata, result and test."""

import errno
import re
from pathlib import Path
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.sources.eessi import ini

REPO, PULL, COMMENT = "eessi_repo", "eessi_pr", "eessi_comment"
"""Not the `github` reporter's labels: it would add a comment of its own."""
_LASTING_ERRORS = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ELOOP, errno.ENXIO)


class Outcome(NamedTuple):
    status: str
    """`SUCCESS`, `FAILURE`, or else `UNKNOWN`."""
    description: str


UNREADABLE = Outcome("UNKNOWN", "")


def path_of(workdir: str, native_id: str, kind: str) -> Path:
    return Path(workdir, f"_bot_job{native_id}.{kind}")


def labels(workdir: str, native_id: str) -> dict[str, str] | None:
    """From its metadata. None if it is not the bot's job, or not yet."""
    path = path_of(workdir, native_id, "metadata")
    try:
        parser = ini.read(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not parser.sections():  # It is being written.
        return None
    repo, number, comment = (
        parser.get("PR", key, fallback="") for key in ("repo", "pr_number", "pr_comment_id")
    )
    if not re.fullmatch(r"[\w./-]{1,200}", repo, re.ASCII):
        raise InputError(f"{path}: [PR] repo must be a repository, as OWNER/NAME")
    if not _is_number(number):
        raise InputError(f"{path}: [PR] pr_number must be a number")
    return {REPO: repo, PULL: number} | ({COMMENT: comment} if _is_number(comment) else {})


def outcome(path: Path) -> Outcome | None:
    """Of a result or test file. None if there is none; one that makes no sense is `UNKNOWN`."""
    try:
        parser = ini.read(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except InputError:
        return UNREADABLE
    except OSError as error:
        if error.errno in _LASTING_ERRORS:
            return UNREADABLE
        raise
    section = path.suffix.removeprefix(".").upper()
    status = parser.get(section, "status", fallback="").upper()
    description = parser.get(section, "comment_description", fallback="")
    return Outcome(status if status in ("SUCCESS", "FAILURE") else "UNKNOWN", description)


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[1-9]\d{0,17}", text, re.ASCII) is not None
