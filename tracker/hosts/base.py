"""The interface of a host: the machine on which a cluster's commands run and its files are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta, tzinfo
from pathlib import PurePath
from typing import ClassVar, NamedTuple

from tracker.core.errors import TrackerError
from tracker.hosts.operations import Operation, Outcomes, T
from tracker.system.shell import CommandError, NotStartedError, Result

LOG_IN_AGAIN = "run `tracker connect {cluster}`"
"""The message of a `HostDownError` ends with this if only a person can make the connection."""


class HostDownError(CommandError, TrackerError):
    """The host as a whole cannot be used just now. What it was asked to do may have been done."""


class NotConnectedError(HostDownError, NotStartedError):
    """The host could not be reached at all, so it has done nothing of what was asked."""


def split_advice(error: str, cluster: str, otherwise: str) -> tuple[str, str]:
    """Return an error's cause, and the next step: to log in if it says so, or else `otherwise`."""
    cause, advice, _ = error.partition(f"; {LOG_IN_AGAIN.format(cluster=cluster)}")
    return cause, advice.removeprefix("; ") or otherwise


class Task(NamedTuple):
    """A piece of work that uses a host, for `Host.overlap`."""

    run: Callable[[], None]
    is_wanted: Callable[[], bool] = lambda: True
    """Once this is false the task is not begun, or if it has been, its commands are not started."""


class User(NamedTuple):
    """The account under which the tracker works on a host."""

    name: str
    uid: str
    home: str


class LinesFound(NamedTuple):
    """What one turn of a search through a file has found."""

    found: Sequence[str] = ()
    """The expressions that a line matched."""
    too_slow: Sequence[str] = ()
    offset: int = 0
    """Where the next turn should continue."""
    more: bool = False
    problem: str | None = None
    """Why the file cannot be searched, if trying again would not help."""


class Host(ABC):
    """A `Host` runs commands and works on files, and never takes longer than a deadline.

    An `OSError` is about one path, and should delay only the job that needs that path. Any method
    may raise `HostDownError`, which is an outage. Several threads may use a host at once.
    """

    is_remote: ClassVar[bool] = False

    @property
    @abstractmethod
    def state_dir(self) -> PurePath:
        """Return the directory for the jobs' wrappers, exit files and default output.

        Like `user`, a remote host needs a connection for this only the first time ever.
        """

    @property
    @abstractmethod
    def environment(self) -> Mapping[str, str]:
        """Return the variables of a remote login, or else the tracker's own without its secrets."""

    @property
    def time_zone(self) -> tzinfo | None:
        """Return the zone in which programs write local times, or None if it is the tracker's."""
        return None

    @property
    @abstractmethod
    def user(self) -> User:
        """Return the account under which commands run."""

    @property
    @abstractmethod
    def local(self) -> "Host":
        """Return the tracker's own machine, which has the stored scripts and environments."""

    @abstractmethod
    def current_directory(self) -> PurePath:
        """Return where relative paths start, or raise `FileNotFoundError` if that is gone."""

    @abstractmethod
    def perform(self, operations: Iterable[Operation[object]]) -> Outcomes:
        """Perform a batch of operations, in any order. One that fails does not affect the others.

        An operation that does not end in time fails with `TimeoutError`.
        """

    @abstractmethod
    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        stdin: bytes | None = None,
        limits: Mapping[str, int] | None = None,
        timeout: timedelta | None = None,
    ) -> Result:
        """Run a command as `Shell.run` does, under any `limits` from `tracker.system.limits`.

        A `timeout` replaces the host's own deadline for commands.
        """

    @abstractmethod
    def stream(
        self, argv: Sequence[str], *, stdin: Iterable[bytes] = ()
    ) -> Generator[bytes, None, None]:
        """Run a command in `/` with the host's `environment`, and yield its output in blocks.

        It may take any time, as long as bytes keep moving. Raise `CommandError` if it fails. An
        error from `stdin`, or closing the generator, ends the command.
        """

    @abstractmethod
    def overlap(self, tasks: Sequence[Task], at_once: int = 1) -> None:
        """Run tasks that use this host, in order, with up to `at_once` commands at a time.

        A remote host sends the `perform` and `run` calls of all the tasks together, and makes
        equal calls only once.
        """

    @abstractmethod
    def find_program(self, name: str) -> str:
        """Return a program's absolute path, or raise `NotStartedError` if there is none."""

    @abstractmethod
    def search_lines(
        self, path: PurePath, start: int, offset: int, regexes: Sequence[str]
    ) -> LinesFound:
        """Search a file from `offset` for about half a second, ignoring the bytes before `start`.

        Raise `OSError` or `CommandError` if a later try may work.
        """

    @abstractmethod
    def search_files(
        self, directory: PurePath, globs: Sequence[str], since: int | None = None
    ) -> Sequence[str]:
        """Return the glob patterns that match a file under the directory.

        With `since`, a Unix time, a file counts only if it was modified then or later.
        Raise `OSError` or `CommandError` if a later try may work.
        """

    @abstractmethod
    def aborting(self) -> AbstractContextManager[None]:
        """Return a context in which the calls of all threads are cut short."""

    def login_problem(self) -> str | None:
        """Say why only a person can connect to the host, if that is so. This makes no contact."""
        return None

    def close(self) -> None:
        """End what the host keeps running for its next call. It can still be used afterwards."""
        return

    def expand_home(self, path: str) -> str:
        """Expand a leading `~`, which no shell has done in a file or after an equals sign."""
        is_in_home = path == "~" or path.startswith("~/")
        return str(PurePath(self.user.home, path[2:])) if is_in_home else path

    def absolute(self, given: str) -> PurePath:
        """Return the absolute path that a user means by this one."""
        path = PurePath(self.expand_home(given))
        return path if path.is_absolute() else self.current_directory() / path

    def do(self, operation: Operation[T]) -> T:
        """Perform one operation and return its result, or raise its `OSError`."""
        return self.perform([operation])[operation]
