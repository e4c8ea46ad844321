"""Delivers the reports that wait for one reporter, at least once and in order for each job.

Reports go out oldest first while they succeed. When they keep failing, the tracker cannot tell a
sick service from a run of jobs that the service dislikes. So every report still gets its first try,
which costs the service no more than usual, and only further tries are rationed.
"""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from threading import Event

from tracker.context import Context
from tracker.core.backoff import Backoff
from tracker.core.errors import (
    InputError,
    RefusedError,
    ServiceError,
    TransientError,
    UnreachableError,
)
from tracker.core.public import Job
from tracker.core.states import Reason
from tracker.reporters.base import AnyReporter, Delivery
from tracker.store import components, jobs, queries, reports
from tracker.store.components import Health
from tracker.store.leases import Lease
from tracker.store.reports import Queued
from tracker.system import log

LIFETIME = timedelta(days=1)
"""A report that has been failing for this long is given up."""
_BACKOFF = Backoff(first=timedelta(seconds=2), longest=timedelta(minutes=5))
_BATCH = 200
_FAILURES_TO_REORDER = 2
"""After this many failures in a row, the reports that have failed least go first."""
_FAILURES_TO_PAUSE = 10
"""After this many failures in a row, a report that has failed before must wait for a pause."""
_BATCH_LIFETIME = timedelta(seconds=1)
"""A failure ends a batch that is older than this, so that new reports need not wait for it."""
_PAUSE_AFTER_FAILURES = timedelta(seconds=10)


@dataclass(slots=True)
class ReportSender:
    """Sends one reporter's reports during one pass."""

    context: Context
    reporter: AnyReporter
    lease: Lease
    stopping: Event = field(default_factory=Event)
    _failures: int = 0
    _outage_until: datetime | None = None
    """This is set from an outage's first sign until the service answers a report."""

    def run(self) -> datetime | None:
        """Send reports until none is due.

        If the service should be left alone for a while, return the time when that pause ends.
        """
        while not self.stopping.is_set() and (due := self._due()):
            if self.context.is_outdated():
                break
            if paused_until := self._send_batch(due):
                return paused_until
        return self._outage_until

    def _due(self) -> list[Queued]:
        is_failing = self._outage_until or self._failures >= _FAILURES_TO_REORDER
        choose = reports.least_tried if is_failing else reports.oldest
        with self.context.database.read() as connection:
            due = reports.Due(self.lease.name, self.context.now(), self.reporter.is_for_people)
            return choose(connection, due, _BATCH)

    def _send_batch(self, due: Sequence[Queued]) -> datetime | None:
        """Send reports until a failure calls for another order, or for a pause until some time."""
        expiry, blocked_jobs = self.context.now() + _BATCH_LIFETIME, set()
        for sent in _group_by_job(due, self.reporter.most_at_once):
            if self.stopping.is_set():
                break
            if sent[0].job_id in blocked_jobs:
                continue
            if sent[0].tries and self._failures >= _FAILURES_TO_PAUSE:
                return self.context.now() + _PAUSE_AFTER_FAILURES
            try:
                self._deliver(sent)
            except RefusedError as error:
                self._mark_dead(sent, error)
            except (ServiceError, InputError) as error:
                if self._is_outage(sent[0], error):
                    return self._note_outage(sent, error)
                self._postpone(sent, error, is_outage=False)
                blocked_jobs.add(sent[0].job_id)
                if self._failures == _FAILURES_TO_REORDER or self.context.now() > expiry:
                    break
        return None

    def _is_outage(self, queued: Queued, error: Exception) -> bool:
        """Return whether a failure would affect the other reports too.

        What looks like an outage may come from one report, as when it crashes the program behind a
        proxy. That shows once the service has answered others since this one began to fail.
        """
        if isinstance(error, TransientError):
            return False
        if _asked_pause(error) or not (queued.tries and queued.failing_since):
            return True
        with self.context.database.read() as connection:
            reached_at = components.health_of(connection, self.lease.name).reached_at
        return reached_at is None or reached_at <= queued.failing_since

    def _note_outage(self, sent: Sequence[Queued], error: Exception) -> datetime | None:
        """Postpone the reports, and return the end of the pause.

        If they have failed before, return None once, so that another job's report tests whether
        the service is really down.
        """
        until = self._postpone(sent, error, is_outage=True)
        if self._outage_until or _asked_pause(error) or not sent[0].tries:
            return max(until, self._outage_until or until)
        self._outage_until = until
        return None

    def _deliver(self, sent: Sequence[Queued]) -> None:
        target, job_id = self.lease.name, sent[0].job_id
        with self.context.database.read() as connection:
            (job,) = queries.get(connection, [job_id])
            self.lease.check(connection)
            spec = jobs.get_specs(connection, [job_id])[job_id]
            before = reports.memo(connection, target, job_id)
        deliveries = [
            Delivery(_delivery_id(target, q), q.report, _as_of(job, q), spec) for q in sent
        ]
        try:
            memo = self.reporter.deliver(deliveries, before)
        except (ServiceError, InputError):
            raise
        except Exception as error:  # A fault with this job must not stop the others.
            log.crash("report_crashed", job=job_id, reporter=self.reporter.name)
            raise TransientError(f"the tracker failed: {type(error).__name__}") from error
        now, self._failures, self._outage_until = self.context.now(), 0, None
        with self.lease.write() as connection:
            reports.delivered(connection, target, sent, None if memo == before else memo)
            if components.health_of(connection, target).error:
                reports.end_outage(connection, target)
            components.set_health(connection, target, Health(polled_at=now, reached_at=now))

    def _mark_dead(self, sent: Sequence[Queued], error: Exception) -> None:
        log.warning("report_refused", job=sent[0].job_id, reporter=self.reporter.name, error=error)
        now, self._outage_until = self.context.now(), None
        with self.lease.write() as connection:
            reports.refused(connection, sent, str(error))
            health = Health(polled_at=now, reached_at=now, error=str(error))
            components.set_health(connection, self.lease.name, health)

    def _postpone(self, sent: Sequence[Queued], error: Exception, *, is_outage: bool) -> datetime:
        """Schedule another try of these reports, and return when it is due.

        `is_outage` says that the failure would affect all the other reports too.
        """
        target, now, words = self.lease.name, self.context.now(), str(error)
        if self.stopping.is_set():  # The error may come from our own shutdown.
            return now
        hint = _asked_pause(error)
        until = now + (hint or _BACKOFF.after(sent[0].tries + 1))
        self._failures += 1
        with self.lease.write() as connection:
            reports.postpone(connection, sent, words, now, until)
            if is_outage:
                reports.note_outage(connection, target, words, now)
            if hint:
                reports.pause(connection, target, until)
            health = replace(components.health_of(connection, target), polled_at=now, error=words)
            components.set_health(connection, target, health)
            dead = reports.give_up(connection, target, now - LIFETIME, None if is_outage else sent)
        name = self.reporter.name
        log.warning(
            "report_failed", job=sent[0].job_id, reporter=name, error=words, dead=dead or None
        )
        return until


def _asked_pause(error: Exception) -> timedelta | None:
    return error.retry_after if isinstance(error, UnreachableError) else None


def _group_by_job(due: Sequence[Queued], maximum: int) -> Iterator[list[Queued]]:
    """Group each job's reports, up to `maximum` together, in the order of each group's first."""
    groups: list[list[Queued]] = []
    open_groups: dict[int, list[Queued]] = {}
    for queued in due:
        if queued.job_id not in open_groups or len(open_groups[queued.job_id]) >= maximum:
            open_groups[queued.job_id] = []
            groups.append(open_groups[queued.job_id])
        open_groups[queued.job_id].append(queued)
    return iter(groups)


def _delivery_id(target: str, queued: Queued) -> str:
    """Derive an id that is the same on every try.

    It includes the report's time, since another database would use the same effect ids.
    """
    name = f"{target}/{queued.id}/{queued.created_at.timestamp()}"
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def _as_of(job: Job, queued: Queued) -> Job:
    """Return the job as it was at the transition that the report describes."""

    def seconds(start: datetime | None, end: datetime | None) -> float | None:
        return round(max((end - start).total_seconds(), 0), 3) if start and end else None

    report = queued.report
    known_end = None if report.reason is Reason.LOST else report.ended_at
    return replace(
        job,
        state=report.state,
        reason=report.reason,
        detail=report.detail,
        wish=None,
        exit_code=report.exit_code,
        native_id=report.native_id,
        attempt=report.attempt,
        started_at=report.started_at,
        ended_at=report.ended_at,
        queue_seconds=seconds(report.submitted_at, report.first_started_at),
        run_seconds=seconds(report.started_at, known_end),
        stage=report.stage,
    )
