"""This module finds out the provenance of the jobs that one command submits or runs again."""

import hashlib
import os
import re
import time
from datetime import timedelta
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.provenance import Provenance
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.hosts.operations import Stat
from tracker.jobfiles.scripts import Script
from tracker.system.files import encode_text
from tracker.system.processes import host_name
from tracker.system.shell import CommandError, NotStartedError

_GIT_SECONDS = 0.5
"""All the work directories of one command share this time."""
_GIT_STATUS = (
    *("git", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", "status"),
    *("--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames"),
    *("--untracked-files=no", "--ignore-submodules=dirty"),
)
_GIT_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1"}


class _GitState(NamedTuple):
    commit: str | None = None
    is_dirty: bool | None = None
    error: str | None = None


_TOO_SLOW = _GitState(error="git gave no answer in time")


class Recorder:
    """A recorder serves one command. It asks git once about each repository, and never fails."""

    def __init__(self, context: Context, command_line: str | None) -> None:
        self._command_line = _storable(command_line)
        # A variable such as GIT_DIR would lead git away from the work directory's repository.
        own = {k: v for k, v in context.environment.items() if not k.startswith("GIT_")}
        self._git_environment = own | _GIT_VARIABLES
        self._seconds_left = _GIT_SECONDS
        self._hashes: dict[str, str] = {}
        self._state_of = cache(self._look_up)
        self._has_repository = cache(_has_repository)
        self._run_git = cache(self._status)
        self._shared = cache(self._new)

    def of(self, host: Host, spec: Spec, script: Script | None, path: str | None) -> Provenance:
        """Return a job's provenance. `path` is where the user keeps the script.

        For a job on another machine, git is asked about the directory of submission.
        """
        directory = spec.submitted_from if host.is_remote else spec.workdir
        git = self._state_of(host.local, directory) if directory else _GitState()
        if script and script.digest not in self._hashes:
            self._hashes[script.digest] = hashlib.sha256(encode_text(script.text)).hexdigest()
        sha256 = self._hashes[script.digest] if script else None
        return self._shared(path, sha256, git)

    def _new(self, path: str | None, sha256: str | None, git: _GitState) -> Provenance:
        id_ = os.urandom(10).hex()
        return Provenance(id_, host_name(), self._command_line, _storable(path), sha256, *git)

    def _look_up(self, host: Host, workdir: str) -> _GitState:
        if self._seconds_left <= 0:
            return _TOO_SLOW
        began = time.monotonic()
        try:
            status = host.do(Stat(PurePath(workdir)))
            start = PurePath(status.real_path if status else workdir)
            top = next((d for d in (start, *start.parents) if self._has_repository(host, d)), None)
            return self._run_git(host, str(top)) if top else _GitState()
        except OSError:
            return _GitState(error="a directory above the work directory cannot be read")
        finally:
            self._seconds_left -= time.monotonic() - began

    def _status(self, host: Host, top: str) -> _GitState:
        timeout = timedelta(seconds=self._seconds_left)
        try:
            result = host.run(_GIT_STATUS, env=self._git_environment, cwd=top, timeout=timeout)
        except NotStartedError:
            return _GitState(error="git is not installed")
        except CommandError:
            return _TOO_SLOW
        if result.status:  # Its message is left out, because that can quote git's settings.
            return _GitState(error=f"git status exited with {result.status}")
        if not (commit := re.search(r"^# branch\.oid ([0-9a-f]{40,64})$", result.stdout, re.M)):
            return _GitState(error="the repository has no commit")
        return _GitState(commit[1], re.search(r"^[^#\n]", result.stdout, re.M) is not None)


def _has_repository(host: Host, directory: PurePath) -> bool:
    return host.do(Stat(directory / ".git")) is not None


def _storable(text: str | None) -> str | None:
    """Escape any bytes that are not UTF-8, which a database would refuse."""
    return text and encode_text(text).decode(errors="backslashreplace")
