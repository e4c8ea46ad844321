"""This module starts the supervisors that a spool needs."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from tracker.hosts.base import Host
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.local.spool import Spool
from tracker.system.files import describe
from tracker.system.shell import CommandError

_PROGRAM = (sys.executable, "-P", "-Xutf8", "-m", "tracker.schedulers.local.supervisor")
_LOCK_SECONDS = 10


@dataclass(frozen=True, slots=True)
class SupervisorLauncher:
    """A `SupervisorLauncher` gives locked access to one spool, and starts its supervisors."""

    spool: Spool
    host: Host
    environment: Mapping[str, str]
    max_running: int | None
    """This many jobs may run at once. It is None if the spool belongs to another host."""
    kill_wait: timedelta
    """A job has this long between SIGTERM and SIGKILL."""

    @contextmanager
    def locked_spool(self) -> Iterator[Spool]:
        """Lock the spool for the block. Raise `QueryFailedError` if the spool cannot be used."""
        try:
            with self.spool.locked(_LOCK_SECONDS):
                yield self.spool
        except OSError as error:
            raise QueryFailedError(f"cannot use the local queue: {describe(error)}") from error

    def start_supervisors(self) -> None:
        """Start a supervisor for each job that can start now, or whose supervisor has died.

        A supervisor that finds no job simply exits. Raise `QueryFailedError` if the supervisors
        cannot be started.
        """
        if self.max_running is None:
            return
        with self.locked_spool() as spool:
            needed = len(spool.orphans()) + len(spool.startable(self.max_running))
            if needed and spool.has_a_stand_by():
                needed -= 1
        if not needed:
            return
        arguments = (spool.directory, needed, self.max_running, self.kill_wait.total_seconds())
        try:
            result = self.host.run([*_PROGRAM, *map(str, arguments)], env=self.environment, cwd="/")
        except CommandError as error:
            raise QueryFailedError(f"cannot start a supervisor: {error}") from error
        if result.status:
            raise QueryFailedError(f"cannot start a supervisor: {result.complaint}")
