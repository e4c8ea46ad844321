"""Opens sessions on the shared connection, lends them to threads, and closes the idle ones.

A session outlives its request by a few seconds, because the user's start-up files may be slow.
Between polls nothing of the tracker's runs on the remote host.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import NamedTuple

from tracker.core.units import format_duration
from tracker.hosts.base import HostDownError, NotConnectedError
from tracker.hosts.ssh.master import SSH_FAILED, Master, try_to_lock
from tracker.hosts.ssh.memory import Memory
from tracker.hosts.ssh.session import Session, SlowError, remote_command
from tracker.hosts.ssh.settings import SshSettings
from tracker.system.files import describe, make_private_directory
from tracker.system.pipes import EndedError, Pipes, SilentError
from tracker.system.shell import CommandError, summarize

MAX_SESSIONS = 8
"""All of the tracker's processes together have this many at most. sshd allows ten by default."""
_IDLE_SECONDS = 5
_RETRY_SECONDS = 0.1
_NO_ROOM = b"Session open refused by peer"


class _Open(NamedTuple):
    session: Session
    resources: ExitStack
    """Closing these ends the session, and frees its place among the `MAX_SESSIONS`."""


class _NoRoomError(Exception):
    pass


class Sessions:
    """`Sessions` are one process's share of the connection to a host."""

    def __init__(
        self,
        settings: SshSettings,
        master: Master,
        memory: Memory,
        timeout: timedelta,
        aborted: threading.Event,
        on_start: Callable[[Sequence[str], dict[str, str]], None],
    ) -> None:
        """`on_start` is given the facts and the environment that each new session reports."""
        self._settings, self._master, self._memory = settings, master, memory
        self._timeout, self._aborted, self._on_start = timeout, aborted, on_start
        self._lock = threading.Lock()
        self._idle: list[tuple[float, _Open]] = []
        self._timer: threading.Timer | None = None
        _ALL.add(self)

    @contextmanager
    def lend(self, *, for_good: bool = False) -> Iterator[Session]:
        """Provide a session for the block, which is used again unless it is wanted `for_good`.

        Raise `NotConnectedError` if there is none, and `HostDownError` if it fails in the block.
        """
        opened, host = self._take_idle() or self._open(), self._settings.host
        with ExitStack() as unless_kept:
            unless_kept.enter_context(opened.resources)
            try:
                yield opened.session
            except EndedError:
                self.close_idle()
                raise HostDownError(f"the connection to {host} was cut") from None
            except (SilentError, SlowError):
                raise HostDownError(self._give_up()) from None
            except (CommandError, ValueError) as error:
                if for_good and not self._aborted.is_set():
                    raise  # It comes from the caller's own input.
                raise HostDownError(f"{host} gave no usable answer: {error}") from error
            if not for_good:
                unless_kept.pop_all()
                self._keep(opened)

    def close_idle(self, seconds: float = 0) -> None:
        """Close the sessions that have been idle for this long."""
        with self._lock:
            cutoff = time.monotonic() - seconds
            old = [opened for since, opened in self._idle if since <= cutoff]
            del self._idle[: len(old)]
        for opened in old:
            opened.resources.close()

    def _take_idle(self) -> _Open | None:
        with self._lock:
            while self._idle:
                _, opened = self._idle.pop()
                if opened.session.pipes.status is None:
                    return opened
                opened.resources.close()
        return None

    def _keep(self, opened: _Open | None = None) -> None:
        """Add an idle session, and see to it that all of them will be closed."""
        with self._lock:
            if opened:
                self._idle.append((time.monotonic(), opened))
            if self._idle and not self._timer:
                self._timer = threading.Timer(_IDLE_SECONDS / 2, self._on_timer)
                self._timer.daemon = True
                self._timer.start()

    def _on_timer(self) -> None:
        self.close_idle(_IDLE_SECONDS)
        self._timer = None
        self._keep()

    def _open(self) -> _Open:
        """Start a session, logging in if necessary, and waiting for room if there is none."""
        deadline, host = time.monotonic() + self._timeout.total_seconds(), self._settings.host
        has_checked = False
        while not self._aborted.is_set():
            try:
                if self._master.may_be_up and (opened := self._start()):
                    return opened
                if has_checked:
                    raise NotConnectedError(f"the connection to {host} was cut")
                self._master.ensure()
                has_checked = True
            except _NoRoomError:
                if time.monotonic() > deadline:
                    raise NotConnectedError(f"{host} has no room for another session") from None
                self._aborted.wait(_RETRY_SECONDS)
                if idle := self._take_idle():
                    return idle
            except OSError as error:
                raise NotConnectedError(f"cannot connect to {host}: {describe(error)}") from error
        raise NotConnectedError("it was interrupted because the tracker stopped")

    def _start(self) -> _Open | None:
        """Start a session on the connection. Return None if it turns out that there is none."""
        host = self._settings.host
        with ExitStack() as resources:
            self._take_place(resources)
            argv = self._master.client("--", "master", remote_command(self._settings))
            try:
                pipes = Pipes(argv, env={}, cwd=self._memory.directory, aborted=self._aborted)
                resources.callback(pipes.close)
                session = Session(pipes, self._timeout.total_seconds())
                session.wait_until_ready()
                self._on_start(session.start(self._settings.setup), session.environment)
            except EndedError:
                if _NO_ROOM in pipes.stderr:
                    raise _NoRoomError from None
                if pipes.status == SSH_FAILED:
                    return None
                said = summarize(pipes.stderr[-2000:].decode(errors="replace"))
                why = said or f"its shell exited with status {pipes.status}"
                raise NotConnectedError(f"cannot start bash on {host}: {why}") from None
            except (SilentError, SlowError):
                raise NotConnectedError(self._give_up()) from None
            except (CommandError, ValueError) as error:
                raise NotConnectedError(f"cannot use {host}: {error}") from error
            return _Open(session, resources.pop_all())

    def _take_place(self, resources: ExitStack) -> None:
        make_private_directory(self._memory.directory)
        for number in range(MAX_SESSIONS):
            file = (self._memory.directory / f"{self._memory.name_here}.{number}").open("ab")
            if try_to_lock(file):
                resources.enter_context(file)
                return
            file.close()
        raise _NoRoomError

    def _give_up(self) -> str:
        """End a connection that has fallen silent, and return the message for that."""
        self.close_idle()
        with suppress(OSError):
            self._master.give_up()
        return f"{self._settings.host} gave no answer within {format_duration(self._timeout)}"

    def _leave_to_parent(self) -> None:
        """Close a forked child's copies of the sessions, which does not end them."""
        self._lock, self._timer = threading.Lock(), None
        self.close_idle()


_ALL: weakref.WeakSet[Sessions] = weakref.WeakSet()


def _after_fork() -> None:
    for sessions in _ALL:
        sessions._leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
