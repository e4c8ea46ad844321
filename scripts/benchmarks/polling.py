"""This module polls as a daemon does, and records what each poll runs and writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import sqlalchemy as sa

from benchmarks.measuring import check
from tracker.context import ClusterSession
from tracker.engine.reconcile import cancel_orphans, reconcile
from tracker.store.tables import JOBS
from tracker.system.shell import Result


class Poller:
    def __init__(self, session: ClusterSession) -> None:
        self._session = session
        self.jobs_read = 0
        """The last poll read this many jobs whole."""
        self._run = session.cluster.host.run
        self._commands: list[tuple[Sequence[str], dict[str, Any]]] = []

    def poll(self) -> None:
        self._commands.clear()
        with mock.patch.object(self._session.cluster.host, "run", self._record_command):
            poll = reconcile(self._session)
            cancel_orphans(self._session, poll)
        self.jobs_read = len(poll.answered)
        check(not poll.errors, f"the poll was good ({poll.errors})")
        check(len(self._commands) == 1, "a poll runs one command")

    def settle(self) -> None:
        """Poll until nothing changes any more, not even a job's reason for waiting."""
        before = None
        while before != (before := self._count_writes()):
            self.poll()

    def repeat_query(self) -> None:
        """Run the last poll's command again, without parsing its output."""
        argv, options = self._commands[0]
        self._run(argv, **options)

    @contextmanager
    def changing_nothing(self) -> Iterator[None]:
        """Stop the benchmark if the block writes to any job's row."""
        before = self._count_writes()
        yield
        check(self._count_writes() == before, "no job's row was written")

    def _record_command(self, argv: Sequence[str], **options: Any) -> Result:
        self._commands.append((argv, options))
        return self._run(argv, **options)

    def _count_writes(self) -> int:
        with self._session.context.database.read() as connection:
            return int(
                connection.scalar(
                    sa.select(sa.func.sum(JOBS.c.version + JOBS.c.record_digest % 1000))
                )
            )
