"""Logs in to a remote host, and keeps that one connection for all of the tracker's processes.

OpenSSH calls the process that holds the connection the master. Only a login reads the user's
configuration, and no option here bears on the check of the host's key.
"""

import fcntl
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Event
from typing import IO, NamedTuple

from tracker.core.backoff import Backoff
from tracker.core.units import format_duration
from tracker.hosts.base import LOG_IN_AGAIN, NotConnectedError
from tracker.hosts.ssh.memory import Memory
from tracker.hosts.ssh.settings import SshSettings
from tracker.system.files import make_private_directory
from tracker.system.processes import Process
from tracker.system.shell import CommandError, NotStartedError, Result, Shell, find, summarize

SSH_FAILED = 255

_BACKOFF = Backoff(first=timedelta(minutes=20), longest=timedelta(hours=12))
"""Sites commonly lock an account or an address after three failures within 15 minutes."""
_REFUSED = re.compile(
    r"Permission denied[ ,]|Too many authentication failures|Authentication failed|Account.*locked",
    re.IGNORECASE,
)
_UNKNOWN_KEY = "Host key verification failed"
_IDLE_SECONDS = 120
"""A connection that the tracker made by itself is closed once nothing has used it for this long."""
_CONTROL_TIMEOUT = timedelta(seconds=5)
_LOCK_POLL_SECONDS = 0.05
_OPTIONS = (
    "ControlMaster=auto",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
    "RemoteCommand=none",
    "RequestTTY=no",
)
_WAYS_TO_PROMPT = ("DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS", "SSH_ASKPASS_REQUIRE")
"""`BatchMode` does not reach the ssh for a jump host, which could open a window with these."""


class _Failure(NamedTuple):
    """The last login failed in this way."""

    time: float
    words: str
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
        self._settings, self._memory, self._environment = settings, memory, environment
        self._timeout, self._aborted = timeout, aborted
        self._advice = LOG_IN_AGAIN.format(cluster=cluster)
        self._socket = f"{memory.name_here}.socket"
        """ssh runs in the socket's directory, because a socket's path may have only 100 bytes."""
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

    def log_in_on_terminal(self) -> bool:
        """Log in with whatever prompts that takes, and keep the connection until it drops.

        Return False if there is a connection already. Raise `NotConnectedError` if the login fails.
        """
        with self._only_login():
            if self._is_up():
                return False
            argv = self._login_command("ControlPersist=yes")
            subprocess.run(
                [find(argv[0]), *argv[1:]],
                env=self._environment,
                cwd=self._memory.directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                check=False,
            )
            if not self._note_login(by_a_person=True):
                raise NotConnectedError(f"cannot connect to {self._settings.host}")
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
        options = (f"ControlPersist={_IDLE_SECONDS}", "BatchMode=yes", "LogLevel=ERROR")
        environment = {k: v for k, v in self._environment.items() if k not in _WAYS_TO_PROMPT}
        try:
            said = Shell(self._timeout, self._aborted).run(
                self._login_command(*options), env=environment, cwd=str(self._memory.directory)
            )
            words = summarize(said.stderr) or "the server closed the connection"
        except CommandError as error:
            if self._aborted.is_set():
                raise NotConnectedError(str(error)) from error
            words = str(error)
        if self._note_login(by_a_person=False):
            return None
        failure = _Failure(time.time(), words.removesuffix("."), refusals, 0)
        if _REFUSED.search(words):
            pause = _BACKOFF.after(refusals + 1).total_seconds()
            failure = failure._replace(refusals=refusals + 1, pause=pause)
        self._memory.put(self._failure_file, failure)
        return failure

    def _login_command(self, *options: str) -> list[str]:
        """Return a command that leaves a master behind. With `-N`, ssh could linger by itself."""
        file = self._settings.config_file
        flags = [*(("-F", file) if file else ()), "-S", self._socket]
        flags += [f"-o{option}" for option in (*_OPTIONS, *options)]
        return ["ssh", *flags, "--", self._settings.host, "exit"]

    def _note_login(self, *, by_a_person: bool) -> bool:
        """Remember the master's process, and return whether there is one."""
        if (pid := self._ask_for_pid()) is not None:
            self._memory.put(self._process_file, [Process.of(pid), by_a_person])
            self._memory.forget(self._failure_file)
        return pid is not None

    def _describe(self, failure: _Failure) -> str:
        message = f"cannot connect to {self._settings.host}: {failure.words}"
        if failure.pause:
            pause = format_duration(timedelta(seconds=failure.pause))
            message += f" (the next try is {pause} after that one, so that no account gets locked)"
        if failure.pause or _UNKNOWN_KEY in failure.words or self._was_made_by_a_person():
            message += f"; {self._advice}"
        return message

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
        if stored := self._memory.get(self._process_file):
            process = Process(*stored[0])
            if process.is_here and process.birth and not process.is_dead:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)

    @contextmanager
    def _only_login(self) -> Iterator[None]:
        """Wait until no other thread or process is logging in, and keep them from it."""
        make_private_directory(self._memory.directory)
        deadline = time.monotonic() + (self._timeout + _CONTROL_TIMEOUT).total_seconds()
        with (self._memory.directory / f"{self._memory.name_here}.lock").open("ab") as file:
            while not try_to_lock(file):
                if self._aborted.wait(_LOCK_POLL_SECONDS) or time.monotonic() > deadline:
                    host = self._settings.host
                    raise NotConnectedError(f"cannot connect to {host}: a login is under way")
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
