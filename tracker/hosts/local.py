"""The host that is the tracker's own machine."""

import json
import math
import os
import sys
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path, PurePath
from threading import Event
from typing import Any, Self

from tracker.core.units import format_duration
from tracker.hosts.base import Host, HostDownError, LinesFound, Task, User
from tracker.hosts.operations import (
    Collect,
    Content,
    Link,
    MakeDirectory,
    Operation,
    Outcomes,
    Read,
    Remove,
    Stat,
    Status,
    Write,
)
from tracker.system import limits as process_limits
from tracker.system.file_processes import FILE_TIMEOUT, PROCESSES, Call, Outcome
from tracker.system.pipes import EndedError, Pipes, SilentError
from tracker.system.processes import user_name
from tracker.system.shell import CommandError, NotStartedError, Result, Shell, find, result_of

COMMAND_TIMEOUT = timedelta(seconds=60)

_PROGRAM_FRESH_SECONDS = 0.25
_SCAN = (sys.executable, "-I", "-S", "-W", "ignore", str(Path(__file__).with_name("scan.py")))
_SCAN_TIMEOUT = timedelta(minutes=1)


class LocalHost(Host):
    """A `LocalHost` starts commands itself, and leaves all work on files to child processes."""

    def __init__(
        self,
        state_dir: Path,
        command_timeout: timedelta = COMMAND_TIMEOUT,
        file_timeout: timedelta = FILE_TIMEOUT,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._state_dir, self._command_timeout = state_dir, command_timeout
        self._environment = {"PATH": os.defpath} if environment is None else environment
        self._shell, self._scan_shell = Shell(command_timeout), Shell(_SCAN_TIMEOUT)
        self._file_timeout = file_timeout
        self._aborted = Event()
        self._programs: dict[str, tuple[float, str]] = {}
        """When each program was found, and where. A batch runs the same one again and again."""

    @property
    def state_dir(self) -> Path:
        return self._state_dir

    @property
    def environment(self) -> Mapping[str, str]:
        return self._environment

    @property
    def user(self) -> User:
        return User(user_name(), str(os.getuid()), os.path.expanduser("~"))  # noqa: PTH111

    @property
    def local(self) -> Self:
        return self

    def current_directory(self) -> PurePath:
        return Path.cwd()

    def perform(self, operations: Iterable[Operation[object]]) -> Outcomes:
        distinct = list(dict.fromkeys(operations))
        outcomes = self._call([_as_call(operation) for operation in distinct])
        return Outcomes(dict(zip(distinct, map(_as_result, distinct, outcomes), strict=True)))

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
        argv = [self.find_program(argv[0]), *argv[1:]]
        if limits and not limits.items() <= process_limits.current().items():
            argv = process_limits.under(limits, argv)
        shell = self._shell if timeout is None else Shell(timeout)
        return shell.run(argv, env=env, cwd=cwd, stdin=stdin)

    def stream(
        self, argv: Sequence[str], *, stdin: Iterable[bytes] = ()
    ) -> Generator[bytes, None, None]:
        argv = [self.find_program(argv[0]), *argv[1:]]
        with closing(Pipes(argv, env=self.environment, cwd="/", aborted=self._aborted)) as pipes:
            pipes.feed(stdin, then_close=True)
            while self._exchange(pipes):
                if block := bytes(pipes.stdout):
                    pipes.stdout.clear()
                    yield block
        if status := pipes.status:
            raise CommandError(result_of(pipes.program, status, b"", pipes.stderr).complaint)

    def overlap(self, tasks: Sequence[Task], at_once: int = 1) -> None:
        remaining = iter(tasks)

        def run_the_rest() -> None:
            for task in remaining:
                if task.is_wanted():
                    task.run()

        with ThreadPoolExecutor(at_once) as pool:
            others = [pool.submit(run_the_rest) for _ in range(min(at_once, len(tasks)) - 1)]
            run_the_rest()
        for other in others:
            other.result()

    def find_program(self, name: str) -> str:
        if "/" in name:
            return find(name)
        found_at, path = self._programs.get(name, (-math.inf, ""))
        if time.monotonic() - found_at > _PROGRAM_FRESH_SECONDS:
            self._programs[name] = time.monotonic(), (path := self._search_path(name))
        return path

    def search_lines(
        self, path: PurePath, start: int, offset: int, regexes: Sequence[str]
    ) -> LinesFound:
        return LinesFound(**self._scan("lines", path, start, offset, *regexes))

    def search_part(
        self, path: PurePath, start: int, offset: int, regexes: Sequence[str]
    ) -> LinesFound:
        """Search like `search_lines`, in a copy of a part of a file that goes on after it."""
        return LinesFound(**self._scan("part", path, start, offset, *regexes))

    def search_files(
        self, directory: PurePath, globs: Sequence[str], since: int | None = None
    ) -> Sequence[str]:
        return list(self._scan("files", directory, since or "", *globs)["found"])

    @contextmanager
    def aborting(self) -> Iterator[None]:
        self._aborted.set()
        try:
            with self._shell.aborting(), self._scan_shell.aborting():
                yield
        finally:
            self._aborted.clear()

    def _search_path(self, name: str) -> str:
        # A directory on PATH may be on a mount that hangs.
        directories = os.pathsep.join(_absolute(os.get_exec_path()))
        ((has_answered, path),) = self._call([("find_program", name, directories)])
        if not has_answered:
            raise NotStartedError(f"cannot look for {name} on PATH: {path[1]}")
        if path is None:
            raise NotStartedError(f"{name} is not on PATH")
        return str(path)

    def _exchange(self, pipes: Pipes) -> bool:
        """Wait for a stream's bytes to move, and return False once its command has ended."""
        try:
            pipes.exchange(self._command_timeout.total_seconds())
        except EndedError:
            return False
        except SilentError as error:
            limit = format_duration(self._command_timeout)
            raise HostDownError(f"{error} within {limit}") from None
        except CommandError as error:
            if self._aborted.is_set():
                raise HostDownError(str(error)) from None
            raise
        return True

    def _call(self, calls: Sequence[Call]) -> list[Outcome]:
        try:
            return PROCESSES.call(calls, self._file_timeout, self._aborted)
        except CommandError as error:
            raise HostDownError(str(error)) from error

    def _scan(self, mode: str, path: PurePath, *arguments: object) -> Any:
        """Run `scan.py`. It is given long, so a path that hangs is first found by a quick look."""
        try:
            self.do(Stat(path))
        except TimeoutError:
            raise
        except OSError:
            pass  # The scan tells the errors that will pass from those that will not.
        argv = [*_SCAN, mode, *map(str, (path, *arguments))]
        libraries = {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"}
        result = self._scan_shell.run(argv, env=libraries, cwd="/")
        if result.status:
            raise CommandError(result.complaint)
        return json.loads(result.stdout)


def _absolute(directories: Iterable[str]) -> Iterator[str]:
    """Yield the directories as absolute paths. If the current one is gone, skip relative ones."""
    for directory in directories:
        try:
            yield str(Path(directory).absolute())
        except FileNotFoundError:
            continue


def _as_call(operation: Operation[object]) -> Call:
    path = str(operation.path)
    match operation:
        case Stat():
            return "status_of", path
        case Read():
            return "read", path, operation.limit, operation.offset
        case Collect():
            return "collect", path, operation.pattern, operation.limit
        case Write():
            return "write", path, operation.data, operation.is_executable
        case MakeDirectory():
            return "make_directory", path, operation.is_private
        case Link():
            return "link", path, str(operation.target)
        case Remove():
            return "remove", path, operation.only_if_empty
    raise TypeError(f"unknown operation {operation!r}")


def _as_result(operation: Operation[object], outcome: Outcome) -> object:
    has_succeeded, value = outcome
    if not has_succeeded:
        return OSError(*value)
    match operation:
        case Stat():
            return value and Status(*value)
        case Read():
            return Content(*value)
        case Collect():
            return {name: Content(*v) if ok else OSError(*v) for name, (ok, v) in value.items()}
    return None
