"""This module has the rules for the names of uploads and downloads, and a transfer's progress."""

import posixpath
import re
from collections.abc import Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import NamedTuple

LATE = ""
"""This stands for the digest of an upload that is taken only when its job has been admitted."""
NO_MATCH_YET = "no file to download matches"
"""A job's detail begins with this while its files are given time to appear."""


class Direction(StrEnum):
    UPLOAD = "upload"
    DOWNLOAD = "download"


class Transfer(NamedTuple):
    """How far the files of some jobs have got."""

    direction: Direction
    cluster: str
    job_ids: Sequence[int]
    done: int
    total: int

    def __str__(self) -> str:
        return f"{self.direction}ing, {format_size(self.done)} of {format_size(self.total)}"


class Upload(NamedTuple):
    """A file or a directory on the tracker's machine, and its name in the work directory."""

    source: PurePath
    name: PurePath

    @classmethod
    def of(cls, given: str, directory: str) -> "Upload":
        """Return the upload of a path that was given in this directory.

        A path below the directory keeps its place. Any other keeps only its last part.
        """
        source = PurePath(directory, given)
        plain = PurePath(posixpath.normpath(source))
        is_below = plain.is_relative_to(directory)
        return cls(source, plain.relative_to(directory) if is_below else PurePath(plain.name))

    def overlaps(self, other: "Upload") -> bool:
        """Return whether the two have the same name, or one would be put inside the other."""
        return self.name.is_relative_to(other.name) or other.name.is_relative_to(self.name)


def stays_inside(name: str) -> bool:
    """Return whether a name or a glob, by its spelling, is below the directory where it starts."""
    return not name.startswith("/") and ".." not in name.split("/")


def check_download(glob: str) -> str:
    """Return the glob, or raise `ValueError` if it could match outside the work directory."""
    if not stays_inside(glob) or glob.partition("/")[0] == "~":
        raise ValueError(f"{glob!r} must be relative to the job's work directory, without `..`")
    return glob


def may_write(glob: str, directory: str, path: PurePath) -> bool:
    """Return whether a download to the directory could write to this path, or below it."""
    plain = PurePath(posixpath.normpath(path))
    if not plain.is_relative_to(directory):
        return PurePath(directory).is_relative_to(plain)
    patterns = PurePath(re.sub(r"%\d*[A-Za-z]", "*", glob)).parts
    for part, pattern in zip(plain.relative_to(directory).parts, patterns, strict=False):
        if pattern == "**" or not fnmatchcase(part, pattern):
            return pattern == "**"
    return True


def format_size(size: float) -> str:
    """Format a number of bytes, such as `512 B` or `1.5 GB`."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"
