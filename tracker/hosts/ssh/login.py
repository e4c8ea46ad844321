"""Runs the ssh command that logs in, with or without a person.

Only this command reads the user's configuration. No option here bears on the check of host keys.
"""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tracker.hosts.ssh.settings import SshSettings
from tracker.system.files import write_private
from tracker.system.shell import CommandError, Shell, find, summarize

_IDLE_SECONDS = 120
"""A connection that the tracker made by itself is closed once nothing has used it for this long."""
_OPTIONS = (
    "ControlMaster=auto",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
    "RemoteCommand=none",
    "RequestTTY=no",
)
_REFUSED = re.compile(r"Permission denied \(|Too many authentication|Authentication failed")
_UNKNOWN_KEY = "Host key verification failed"
_PROXY_HAS_ENDED = re.compile(r"\A\Z|kex_exchange_identification|UNKNOWN port 65535")
_NO_ANSWER = b"""#!/bin/sh
case $1 in *passphrase*) exit 1 ;; esac
printf %s "$1" >"$0.question"
kill $PPID
"""
"""`BatchMode` does not reach the ssh for a jump host, which would try three empty passwords and so
lock the account. It asks this program instead, which ends it.
"""


class Obstacle(NamedTuple):
    """An `Obstacle` says why a login has failed."""

    words: str
    needs_a_person: bool = False
    is_a_refusal: bool = False
    """True if a server may have counted the try against the account."""


class Login:
    """A `Login` leaves a master behind if it works. Only one may be under way at a time."""

    def __init__(
        self, settings: SshSettings, socket: Path, environment: Mapping[str, str], shell: Shell
    ) -> None:
        self._settings, self._socket = settings, socket
        self._environment, self._shell = environment, shell

    def on_terminal(self) -> None:
        """Let ssh ask and tell what it likes. The connection lasts until it drops."""
        program, *arguments = self._command("ControlPersist=yes")
        subprocess.run(
            [find(program), *arguments],
            env=self._environment,
            cwd=self._socket.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            check=False,
        )

    def unattended(self) -> Obstacle:
        """Log in with no prompt, and return what is wrong in case that has left no master."""
        asker, question = (self._socket.with_suffix(end) for end in (".ask", ".ask.question"))
        write_private(asker, _NO_ANSWER)
        asker.chmod(0o700)
        question.unlink(missing_ok=True)
        try:
            status, said = self._try(asker, f"ControlPersist={_IDLE_SECONDS}")
            # With `ControlPersist`, ssh hides what a jump host has said.
            if status and _PROXY_HAS_ENDED.search(said) and not question.exists():
                said = self._try(asker, "ControlMaster=no", "ControlPersist=no")[1] or said
        except CommandError as error:
            return Obstacle(str(error))
        if question.exists():
            return Obstacle(f"ssh asks {summarize(question.read_text())!r}", True, True)
        is_refused = _REFUSED.search(said) is not None
        words = said.removesuffix(".") or "the server closed the connection"
        return Obstacle(words, is_refused or _UNKNOWN_KEY in said, is_refused)

    def _try(self, asker: Path, *options: str) -> tuple[int, str]:
        asking = {"SSH_ASKPASS": str(asker), "SSH_ASKPASS_REQUIRE": "force", "DISPLAY": "none"}
        result = self._shell.run(
            self._command(*options, "BatchMode=yes", "LogLevel=ERROR"),
            env={**self._environment, **asking},
            cwd=str(self._socket.parent),
        )
        return result.status, summarize(result.stderr)

    def _command(self, *options: str) -> list[str]:
        """Return the command line. It runs `exit`, since with `-N` ssh could linger by itself."""
        file = self._settings.config_file
        flags = [*(("-F", file) if file else ()), "-S", self._socket.name]
        flags += [f"-o{option}" for option in (*options, *_OPTIONS)]
        return ["ssh", *flags, "--", self._settings.host, "exit"]
