"""The operations on files that a host can perform, and their results.

An operation is a plain value, so that many can travel to a host at once. Its path is absolute, and
is a `PurePath` because the file need not be visible from the tracker's own machine.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Generic, Literal, NamedTuple, TypeVar, cast

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Status(NamedTuple):
    """What is at a path, once all symbolic links have been followed."""

    kind: Literal["file", "directory", "pipe", "other"]
    is_executable: bool
    """True if the user may run the file, or enter the directory."""
    real_path: str
    """The path without any symbolic link or `..`."""

    @property
    def can_be_entered(self) -> bool:
        return self.kind == "directory" and self.is_executable


class Content(NamedTuple):
    """A part of a file, with facts about the whole file."""

    data: bytes
    size: int
    modified: float
    owner: str
    revision: str
    """This value changes whenever the file is written or replaced."""
    mode: int = 0o777
    """These are the permission bits. If the host does not know them, they rule nobody out."""


@dataclass(frozen=True, slots=True)
class Operation(Generic[T_co]):
    """One thing to do to one path. The type parameter is that of its result."""

    path: PurePath


@dataclass(frozen=True, slots=True)
class Stat(Operation[Status | None]):
    """Look at a path. The result is None if nothing is there."""


@dataclass(frozen=True, slots=True)
class Read(Operation[Content]):
    """Read up to `limit` bytes of a file. A pipe or a device fails without being opened."""

    limit: int
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Collect(Operation[Mapping[str, Content | OSError]]):
    """Read the start of each file in a directory whose name matches a glob pattern.

    The result has each file by its name, and is empty if the directory does not exist.
    """

    pattern: str
    limit: int


@dataclass(frozen=True, slots=True)
class Write(Operation[None]):
    """Replace a file atomically with one that only its owner can read, and make its directory."""

    data: bytes
    is_executable: bool = False


@dataclass(frozen=True, slots=True)
class MakeDirectory(Operation[None]):
    """Make a directory and its parents, unless they exist."""

    is_private: bool = True


@dataclass(frozen=True, slots=True)
class Link(Operation[None]):
    """Make a symbolic link and its directory. A file or a link that is in the way is replaced."""

    target: PurePath


@dataclass(frozen=True, slots=True)
class Remove(Operation[None]):
    """Remove a file, a link or a whole directory, if there is one."""

    only_if_empty: bool = False
    """If this is true, a directory that has anything in it is an error, and is kept."""


class Outcomes:
    """The result or the error of each operation in a batch."""

    def __init__(self, outcomes: Mapping[Operation[object], object]) -> None:
        self._outcomes = outcomes

    def __getitem__(self, operation: Operation[T]) -> T:
        """Return an operation's result, or raise its `OSError`."""
        outcome = self._outcomes[operation]
        if isinstance(outcome, OSError):
            raise outcome.with_traceback(None)
        return cast(T, outcome)

    def only(self, operations: Iterable[Operation[object]]) -> "Outcomes":
        """Return the outcomes of a part of the batch."""
        return Outcomes({operation: self._outcomes[operation] for operation in operations})

    def check(self) -> None:
        """Raise the first error, if any operation has failed."""
        for operation in self._outcomes:
            self[operation]
