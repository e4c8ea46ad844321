"""This module has the methods of `Tracker` that read jobs."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from tracker.api.base import Base
from tracker.api.options import Argument, Duration, JobRef
from tracker.core.public import Job, Transition
from tracker.core.request import JobFilter, LogRequest
from tracker.core.validation import validate
from tracker.store import queries


class Looking(Base):
    def list(
        self,
        *,
        state: str | Iterable[str] | None = None,
        cluster: str | None = None,
        group: str | None = None,
        labels: Mapping[str, Argument] | None = None,
        key: str | None = None,
        reason: str | Iterable[str] | None = None,
        name: str | Iterable[str] | None = None,
        sweep: JobRef | Iterable[JobRef] | None = None,
        parameters: Mapping[str, Argument | Iterable[Argument]] | None = None,
        since: datetime | Duration | None = None,
        limit: int | None = None,
    ) -> builtins.list[Job]:
        """Return the jobs that match all the given filters, oldest first.

        A job must have all the `labels` and `parameters`. Where several states, reasons, names,
        sweeps or values of a parameter are given, it must match one of them. `name` is a glob, and
        `sweep` selects all that was submitted together with a job. `since` selects jobs created
        from that time on, or at most that long ago. `limit` keeps only that many of the newest
        jobs.
        """
        criteria = {
            "state": state,
            "cluster": cluster,
            "group": group,
            "labels": labels or None,
            "key": key,
            "reason": reason,
            "name": name,
            "sweep": sweep,
            "parameters": parameters or None,
            "since": since,
            "limit": limit,
        }
        job_filter = JobFilter.parse(criteria, self._context.now)
        with self._context.database.read() as connection:
            return queries.find(connection, job_filter)

    def history(self, job: JobRef) -> builtins.list[Transition]:
        """Return the job's transitions, in the order in which they were recorded."""
        job_id = self.get(job).id
        with self._context.database.read() as connection:
            return queries.history(connection, job_id)

    def show(self, job: JobRef) -> dict[str, Any]:
        """Return all that is known about a job, as `tracker show --json` does.

        Among the keys, `why` explains the job's state, and `output` is the path of its output.
        """
        from tracker.operations import details

        return details.of_job(self._context, self.get(job)).as_document()

    def script(self, job: JobRef, *, attempt: int | None = None) -> str:
        """Return the script that the job really ran, in its latest attempt or in `attempt`."""
        from tracker.operations import details

        number = validate(LogRequest, {"attempt": attempt}, noun="option").attempt
        return details.script_of(self._context, self.get(job), number)
