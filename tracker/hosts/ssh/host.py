"""The host that is another machine, reached over SSH."""

import io
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta, tzinfo
from functools import partial
from pathlib import PurePath
from typing import NamedTuple, cast
from zoneinfo import ZoneInfo

from tracker.hosts.base import Host, HostDownError, LinesFound, Task, User
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Operation, Outcomes, Read
from tracker.hosts.ssh import commands, searches
from tracker.hosts.ssh.commands import Command, Outcome
from tracker.hosts.ssh.files import RemoteFiles
from tracker.hosts.ssh.master import Master
from tracker.hosts.ssh.memory import Memory
from tracker.hosts.ssh.overlap import Overlap
from tracker.hosts.ssh.session import end, line
from tracker.hosts.ssh.sessions import MAX_SESSIONS, Sessions
from tracker.hosts.ssh.settings import SshSettings
from tracker.system.files import describe
from tracker.system.shell import CommandError, NotStartedError, Result

_LARGEST_ZONE_FILE = 2**16


class _Login(NamedTuple):
    """The latest session reported this, which is never stored."""

    environment: Mapping[str, str]
    utc_offset: str


class SshHost(Host):
    """An `SshHost` connects only when it is asked for something that it cannot remember."""

    is_remote = True

    def __init__(
        self,
        cluster: str,
        settings: SshSettings,
        here: LocalHost,
        command_timeout: timedelta,
        file_timeout: timedelta,
    ) -> None:
        self._settings, self._here, self._timeout = settings, here, command_timeout
        self._memory, self._aborted = Memory(here.state_dir, settings), threading.Event()
        self._user_file = f"{self._memory.name}.user"
        self.master = Master(
            cluster, settings, self._memory, here.environment, command_timeout, self._aborted
        )
        self._sessions = Sessions(
            settings, self.master, self._memory, command_timeout, self._aborted, self._note_start
        )
        self._files, self._task = RemoteFiles(file_timeout), threading.local()
        self._user: User | None = None
        self._login: _Login | None = None
        self._state_dir: PurePath | None = None
        self._time_zone: tzinfo | None = None

    @property
    def user(self) -> User:
        if self._user is None:
            with self._using_memory():
                stored = self._memory.get(self._user_file)
            if stored:
                self._user = User(*stored)
            else:
                self._logged_in()
        return cast(User, self._user)

    @property
    def state_dir(self) -> PurePath:
        if self._state_dir is None:
            shared = PurePath(self.expand_home(self._settings.state_dir))
            with self._using_memory():
                self._state_dir = shared / self._memory.tracker_id()
        return self._state_dir

    @property
    def environment(self) -> Mapping[str, str]:
        return self._logged_in().environment

    @property
    def time_zone(self) -> tzinfo:
        """Return the zone that the login's `TZ` names, or the system's, or else its offset now."""
        if self._time_zone is None:
            login = self._logged_in()
            name = login.environment.get("TZ", "/etc/localtime").removeprefix(":")
            try:
                content = self.do(Read(PurePath("/usr/share/zoneinfo", name), _LARGEST_ZONE_FILE))
                self._time_zone = ZoneInfo.from_file(io.BytesIO(content.data))
            except (OSError, ValueError):
                return cast(tzinfo, datetime.strptime(login.utc_offset, "%z").tzinfo)
        return self._time_zone

    @property
    def local(self) -> LocalHost:
        return self._here

    def current_directory(self) -> PurePath:
        return PurePath(self.user.home)

    def perform(self, operations: Iterable[Operation[object]]) -> Outcomes:
        if not (distinct := list(dict.fromkeys(operations))):
            return Outcomes({})
        if call := getattr(self._task, "call", None):
            return cast(Outcomes, call(distinct))
        with self._sessions.lend() as session:
            outcomes = self._files.perform(session, distinct)
        return Outcomes({operation: outcomes[operation] for operation in distinct})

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
        command = Command(
            (self.expand_home(argv[0]), *argv[1:]),
            cwd,
            timeout or self._timeout,
            commands.changes(self.environment, env),
            tuple((limits or {}).items()),
            stdin,
        )
        if call := getattr(self._task, "call", None):
            return cast(Result, call(command))
        return _result(commands.run_all(self._sessions, [command])[0])

    def stream(
        self, argv: Sequence[str], *, stdin: Iterable[bytes] = ()
    ) -> Generator[bytes, None, None]:
        command = Command((self.expand_home(argv[0]), *argv[1:]), "/", self._timeout)
        with self._sessions.lend(for_good=True) as session:
            reply = yield from session.stream(commands.script_for(command, session), stdin)
        if (result := _result(commands.outcome_of(command, reply._replace(stdout=b"")))).status:
            raise CommandError(result.complaint)

    def overlap(self, tasks: Sequence[Task], at_once: int = 1) -> None:
        run = partial(self._run_side_by_side, min(at_once, MAX_SESSIONS // 2))
        Overlap(self.perform, run, self._task).run(tasks)

    def find_program(self, name: str) -> str:
        script = line("tracker_find", self.expand_home(name))
        script += rb"""printf '\0%s\0' "$tracker_path"; """ + end("found")
        try:
            with self._sessions.lend() as session:
                (reply,) = session.ask(script, self._timeout.total_seconds())
                (path,) = reply.fields()
        except HostDownError as error:  # It must not pass for a `NotStartedError`.
            raise HostDownError(str(error)) from error
        if reply.stderr:
            where = "is missing or not executable" if "/" in name else "is not on PATH"
            raise NotStartedError(f"{name} {where} on {self._settings.host}")
        return path

    def search_lines(
        self, path: PurePath, start: int, offset: int, regexes: Sequence[str]
    ) -> LinesFound:
        return searches.search_lines(self, self._here, path, start, offset, regexes)

    def search_files(
        self, directory: PurePath, globs: Sequence[str], since: int | None = None
    ) -> Sequence[str]:
        return searches.search_files(self, directory, globs, since)

    @contextmanager
    def aborting(self) -> Iterator[None]:
        self._aborted.set()
        try:
            with self._here.aborting():
                yield
        finally:
            self._aborted.clear()

    def login_problem(self) -> str | None:
        try:
            return self.master.problem()
        except OSError:
            return None  # Whatever uses the connection reports that.

    def check(self) -> str:
        """Start a session, and return the account as `USER on HOST`. Or raise `HostDownError`."""
        self._logged_in()
        return f"{self.user.name} on {self._settings.host}"

    def shares_with(self, other: Host) -> bool:
        """Return whether another host uses the same connection."""
        return isinstance(other, SshHost) and other._memory.name == self._memory.name

    def close(self) -> None:
        self._sessions.close_idle()

    def _run_side_by_side(self, at_once: int, batch: Sequence[Command]) -> dict[Command, Outcome]:
        shares = [batch[first::at_once] for first in range(min(at_once, len(batch)))]
        with ThreadPoolExecutor(len(shares)) as pool:
            outcomes = pool.map(partial(commands.run_all, self._sessions), shares)
        pairs = (zip(share, its, strict=True) for share, its in zip(shares, outcomes, strict=True))
        return {command: outcome for share in pairs for command, outcome in share}

    def _logged_in(self) -> _Login:
        if self._login is None:
            with self._sessions.lend():
                pass
        return cast(_Login, self._login)

    def _note_start(self, facts: Sequence[str], environment: Mapping[str, str]) -> None:
        uid, home, name, utc_offset = facts
        user = User(name.strip(), uid, home)
        if user != self._user and list(user) != self._memory.get(self._user_file):
            self._memory.put(self._user_file, user)
            self._state_dir = None
        self._user, self._login = user, _Login(environment, utc_offset.strip())

    @contextmanager
    def _using_memory(self) -> Iterator[None]:
        """Keep an error of this machine's state folder from passing for one of a remote path."""
        try:
            yield
        except OSError as error:
            raise HostDownError(f"cannot use the state folder: {describe(error)}") from error


def _result(outcome: Outcome) -> Result:
    if isinstance(outcome, CommandError):
        raise outcome
    return cast(Result, outcome)
