"""Sees to it that a spool has the supervisors that it needs."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.local.spool import Spool
from tracker.system.files import describe
from tracker.system.shell import CommandError, Shell

_PROGRAM = (sys.executable, "-P", "-Xutf8", "-m", "tracker.schedulers.local.supervisor")
_LOCK_SECONDS = 10


@dataclass(frozen=True, slots=True)
class SupervisorLauncher:
    spool: Spool
    shell: Shell
    environment: Mapping[str, str]
    max_running: int | None
    """None for another host's spool."""
    kill_wait: timedelta

    @contextmanager
    def locked_spool(self) -> Iterator[Spool]:
        try:
            with self.spool.locked(_LOCK_SECONDS):
                yield self.spool
        except OSError as error:
            raise QueryFailedError(f"cannot use the local queue: {describe(error)}") from error

    def start_supervisors(self) -> None:
        """Starts a supervisor for each job that could use one. A spare one just exits."""
        if self.max_running is None:
            return
        with self.locked_spool() as spool:
            needed = len(spool.orphans()) + len(spool.startable(self.max_running))
        if not needed:
            return
        arguments = (spool.directory, needed, self.max_running, self.kill_wait.total_seconds())
        try:
            result = self.shell.run(
                [*_PROGRAM, *map(str, arguments)], env=self.environment, cwd="/"
            )
        except CommandError as error:
            raise QueryFailedError(f"cannot start a supervisor: {error}") from error
        if result.status:
            raise QueryFailedError(f"cannot start a supervisor: {result.complaint}")
