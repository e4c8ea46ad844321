"""Keeps one connection to a remote host for all of the tracker's processes.

OpenSSH calls the process that holds the connection the master.
"""

import fcntl
import os
import re
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Event
from typing import IO, NamedTuple

from tracker.core.backoff import Backoff
from tracker.hosts.base import LOG_IN_AGAIN, NotConnectedError
from tracker.hosts.ssh.login import Login
from tracker.hosts.ssh.memory import Memory
from tracker.hosts.ssh.settings import SshSettings
from tracker.system.files import make_private_directory
from tracker.system.processes import Process
from tracker.system.shell import CommandError, NotStartedError, Result, Shell

SSH_FAILED = 255

_BACKOFF = Backoff(first=timedelta(minutes=20), longest=timedelta(hours=12))
"""Sites commonly lock an account or an address after three failures within 15 minutes."""
_CONTROL_TIMEOUT = timedelta(seconds=5)
_LOCK_POLL_SECONDS = 0.05


class _Failure(NamedTuple):
    """The last login failed in this way."""

    time: float
    words: str
    needs_a_person: bool
    refusals: int
    """This many logins have been refused since the last that worked."""
    pause: float
    """No login is tried for this many seconds."""


class Master:
    """A `Master` starts, checks and ends the connection to one destination."""

    def __init__(
        self,
        cluster: str,
        settings: SshSettings,
        memory: Memory,
        environment: Mapping[str, str],
        timeout: timedelta,
        aborted: Event,
    ) -> None:
        self._host, self._memory = settings.host, memory
        self._timeout, self._aborted = timeout, aborted
        self._advice = LOG_IN_AGAIN.format(cluster=cluster)
        self._socket = f"{memory.name_here}.socket"
        """ssh runs in the socket's directory, because a socket's path may have only 100 bytes."""
        shell = Shell(timeout, aborted)
        self._login = Login(settings, memory.directory / self._socket, environment, shell)
        self._process_file = f"{memory.name_here}.master"
        self._failure_file = f"{memory.name}.failure"

    @property
    def may_be_up(self) -> bool:
        return (self._memory.directory / self._socket).exists()

    def client(self, *arguments: str) -> list[str]:
        """Return a command that uses the connection, and can never make a login of its own."""
        options = ["-oProxyCommand=false", "-oBatchMode=yes", "-oLogLevel=ERROR"]
        return ["ssh", "-F", os.devnull, "-S", self._socket, "-T", *options, *arguments]

    def ensure(self) -> None:
        """Log in without any prompt, unless there is a connection. Or raise `NotConnectedError`."""
        began = time.time()
        with self._only_login():
            if self._is_up():
                return
            failure = self._last_failure()
            # Those who have waited for one try share its result.
            if not (failure and (began <= failure.time <= time.time() or _pause_left(failure))):
                failure = self._log_in(failure.refusals if failure else 0)
        if failure:
            raise NotConnectedError(self._describe(failure))

    def problem(self) -> str | None:
        """Say why a person must log in, if that is so, from what this machine knows."""
        if self._process():
            return None
        if (failure := self._last_failure()) and self._needs_a_person(failure):
            return self._describe(failure)
        if not failure and self._was_made_by_a_person():
            return f"the connection to {self._host} has dropped; {self._advice}"
        return None

    def log_in_on_terminal(self) -> bool:
        """Log in with whatever prompts that takes, and keep the connection until it drops.

        Return False if there is a connection already. Raise `NotConnectedError` if the login fails.
        """
        with self._only_login():
            if self._is_up():
                return False
            try:
                self._login.on_terminal()
            except NotStartedError as error:
                raise NotConnectedError(f"{error}; install OpenSSH's client") from None
            if not self._note_login(by_a_person=True):
                raise NotConnectedError(f"cannot connect to {self._host}")
            return True

    def close(self) -> bool:
        """End the connection, and return whether there was one."""
        try:
            was_up = self.may_be_up and self._control("exit").status == 0
        except CommandError:
            was_up = True
        self._kill()
        self._memory.forget(self._process_file)
        return was_up

    def give_up(self) -> None:
        """End a connection that has fallen silent, so that the next use makes another.

        One that a person made is costly to replace, and the remote host may only be slow. So it is
        left to end itself, as it does when the server has ignored it for a minute.
        """
        if not (self._was_made_by_a_person() and self._is_up()):
            self._kill()

    def _log_in(self, refusals: int) -> _Failure | None:
        obstacle = self._login.unattended()
        if self._note_login(by_a_person=False):
            return None
        refusals += obstacle.is_a_refusal
        pause = _BACKOFF.after(refusals).total_seconds() if obstacle.is_a_refusal else 0
        failure = _Failure(time.time(), obstacle.words, obstacle.needs_a_person, refusals, pause)
        if not self._aborted.is_set():
            self._memory.put(self._failure_file, failure)
        return failure

    def _note_login(self, *, by_a_person: bool) -> bool:
        """Remember the master's process, and return whether there is one."""
        if (pid := self._ask_for_pid()) is not None:
            self._memory.put(self._process_file, [Process.of(pid), by_a_person])
            self._memory.forget(self._failure_file)
        return pid is not None

    def _describe(self, failure: _Failure) -> str:
        message = f"cannot connect to {self._host}: {failure.words}"
        if failure.pause:
            until = time.strftime("%a %H:%M", time.localtime(failure.time + failure.pause))
            message += f"; so that no account gets locked, the next try is on {until}"
        return f"{message}; {self._advice}" if self._needs_a_person(failure) else message

    def _needs_a_person(self, failure: _Failure) -> bool:
        return failure.needs_a_person or self._was_made_by_a_person()

    def _last_failure(self) -> _Failure | None:
        stored = self._memory.get(self._failure_file)
        return _Failure(*stored) if stored else None

    def _was_made_by_a_person(self) -> bool:
        stored = self._memory.get(self._process_file)
        return bool(stored and stored[1])

    def _is_up(self) -> bool:
        return self._ask_for_pid() is not None

    def _ask_for_pid(self) -> int | None:
        """Return the id of the master's process. One that does not answer is ended."""
        try:
            said = self._control("check").stderr if self.may_be_up else ""
        except NotStartedError:
            return None
        except CommandError:
            self._kill()
            return None
        found = re.search(r"pid=(\d+)", said)
        return int(found[1]) if found else None

    def _control(self, order: str) -> Result:
        argv = self.client("-O", order, "master")
        return Shell(_CONTROL_TIMEOUT).run(argv, env={}, cwd=str(self._memory.directory))

    def _kill(self) -> None:
        self._memory.forget(self._socket)
        if (process := self._process()) and process.is_here:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)

    def _process(self) -> Process | None:
        """Return the master's process, unless it is known to have ended."""
        stored = self._memory.get(self._process_file)
        process = Process(*stored[0]) if stored else None
        return process if process and process.birth and not process.is_dead else None

    @contextmanager
    def _only_login(self) -> Iterator[None]:
        """Wait until no other thread or process is logging in, and keep them from it."""
        make_private_directory(self._memory.directory)
        deadline = time.monotonic() + (self._timeout + _CONTROL_TIMEOUT).total_seconds()
        with (self._memory.directory / f"{self._memory.name_here}.lock").open("ab") as file:
            while not try_to_lock(file):
                if self._aborted.wait(_LOCK_POLL_SECONDS) or time.monotonic() > deadline:
                    raise NotConnectedError(f"a login to {self._host} is still under way")
            yield


def try_to_lock(file: IO[bytes]) -> bool:
    """Lock a file until it is closed, and return whether that worked."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _pause_left(failure: _Failure) -> bool:
    """Return whether the pause still lasts. A clock that was set back cannot make it endless."""
    return abs(time.time() - failure.time) < failure.pause
