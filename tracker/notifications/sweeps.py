"""This module turns the reports of jobs' ends into a digest for each sweep, and an early warning.

Each end leaves a report in the outbox, in the transaction of its transition. Those reports are
never sent. They only say which sweeps to look at, and are closed once that has been done. A
notification is committed with a memo of its key, so looking twice, as after a crash, adds nothing.

A job that was submitted alone is a sweep of one.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from threading import Event

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.notifications import Kind, Notification
from tracker.core.public import Job
from tracker.core.states import Reason, State
from tracker.intake.subscriptions import facts_of
from tracker.notifications.usage_wait import UsageWait
from tracker.notifications.wording import Writer
from tracker.reporters.notify.reporter import Notifier
from tracker.store import notifications, outbox, queries, reports
from tracker.store.leases import Lease
from tracker.store.notifications import End

_WARNED = "warning"
"""This is the key of an early warning."""
_QUIET_BEFORE_WARNING = timedelta(seconds=3)
"""While ends keep arriving, as after an outage, the sweep may turn out to be over already."""
_LONGEST_DELAY_OF_WARNING = timedelta(seconds=30)
_USAGE_CHECK = timedelta(seconds=0.5)


class SweepWatch:
    """A `SweepWatch` queues one notifier's digests and warnings."""

    def __init__(self, context: Context, notifier: Notifier, lease: Lease, stopping: Event) -> None:
        self._context, self._notifier, self._lease = context, notifier, lease
        self._stopping = stopping
        self._writer = Writer(context, notifier.settings)
        self._usage = UsageWait(context)
        self._last_live: dict[int, int] = {}
        """The search for a sweep's live jobs goes on from here, so it passes each job only once."""
        self._past_warning: set[int] = set()
        """For these live sweeps the warning is settled, so a further failure costs no query."""
        self._began = context.now()
        self.is_holding_a_digest = False

    def run(self) -> datetime | None:
        """Look at each sweep that has news, and return when one must be looked at again."""
        with self._context.database.read() as connection:
            by_sweep = notifications.waiting_ends(connection, self._lease.name)
        self.is_holding_a_digest, turns = False, []
        for sweep_id, ends in by_sweep.items():
            if self._stopping.is_set():
                break
            if again_at := self._look_at(sweep_id, ends):
                turns.append(again_at)
                continue
            for batch in self._lease.batches([end.effect_id for end in ends]):
                with self._lease.write() as connection:
                    outbox.supersede(connection, batch)
        self._usage.fetch()
        return min(turns, default=None)

    def _look_at(self, sweep_id: int, ends: Sequence[End]) -> datetime | None:
        """Queue what is to be said about a sweep, or return when that can be decided."""
        if not self._is_live(sweep_id):
            self._past_warning.discard(sweep_id)
            return self._consider_digest(sweep_id)
        if sweep_id not in self._past_warning and any(end.is_failed for end in ends):
            if (due := self._warning_due(ends)) > self._context.now():
                return due
            self._consider_warning(sweep_id)
            self._past_warning.add(sweep_id)
        return None

    def _consider_warning(self, sweep_id: int) -> None:
        """Warn, unless the sweep has sent something before, or its digest is about to follow."""
        with self._context.database.read() as connection:
            first, last_key = self._last_news(connection, sweep_id)
            if last_key or not notifications.has_work_left(connection, self._lease.name, sweep_id):
                return
            jobs, _ = self._members(connection, sweep_id)
        if any(job.state is State.FAILED for job in jobs):
            self._queue(first, "warning", self._writer.warning(jobs), _WARNED)

    def _consider_digest(self, sweep_id: int) -> datetime | None:
        with self._context.database.read() as connection:
            first, last_key = self._last_news(connection, sweep_id)
            jobs, wants_any_end = self._members(connection, sweep_id)
        if not all(job.state.ended for job in jobs):
            return None  # One has just been rerun, and its end will bring us back.
        # A warning has promised a digest, even if a rerun has made up for the failure since.
        is_wanted = wants_any_end or last_key == _WARNED or any(map(_went_wrong, jobs))
        if not (jobs and is_wanted) or (key := _key_of(jobs)) == last_key:
            return None
        if self._usage.must_wait(key, [job.id for job in jobs]):
            self.is_holding_a_digest = True
            return self._context.now() + _USAGE_CHECK
        self._queue(first, "digest", self._writer.digest(jobs), key)
        return None

    def _last_news(self, connection: sa.Connection, sweep_id: int) -> tuple[int, str | None]:
        """Return the job that has the sweep's notifications, and the key of the last of them."""
        first = notifications.first_of(connection, sweep_id)
        return first, reports.memo(connection, self._lease.name, first)

    def _is_live(self, sweep_id: int) -> bool:
        target, known = self._lease.name, self._last_live.pop(sweep_id, None)
        with self._context.database.read() as connection:
            found = notifications.last_live(connection, target, sweep_id, known)
            if known and not found:  # A later job may have been rerun meanwhile.
                found = notifications.last_live(connection, target, sweep_id, None)
        if found:
            self._last_live[sweep_id] = found
        return found is not None

    def _warning_due(self, ends: Sequence[End]) -> datetime:
        failed_at = next(end.at for end in ends if end.is_failed)
        if failed_at < self._began - _QUIET_BEFORE_WARNING:
            # Nobody was watching, and only a poll can tell whether the other jobs are still live.
            return self._began + _LONGEST_DELAY_OF_WARNING
        return min(ends[-1].at + _QUIET_BEFORE_WARNING, failed_at + _LONGEST_DELAY_OF_WARNING)

    def _members(self, connection: sa.Connection, sweep_id: int) -> tuple[list[Job], bool]:
        """Return the sweep's jobs that asked this notifier, and whether one asked for any end."""
        asking = [
            job
            for job in notifications.members(connection, self._lease.name, sweep_id)
            if self._notifier.topics(facts_of(job))
        ]
        jobs = queries.get(connection, sorted(job.job_id for job in asking))
        return jobs, any(facts_of(job).notify == "end" for job in asking)

    def _queue(self, job_id: int, kind: Kind, notification: Notification, key: str) -> None:
        notification, now = replace(notification, key=key), self._context.now()
        with self._lease.write() as connection:
            notifications.queue(connection, self._lease.name, job_id, kind, notification, now)


def _went_wrong(job: Job) -> bool:
    """Return whether the job failed, or was cancelled without a request to the tracker."""
    is_unasked = job.state is State.CANCELLED and job.reason is not Reason.USER
    return job.state is State.FAILED or is_unasked


def _key_of(jobs: Sequence[Job]) -> str:
    """Return a key for how the jobs have ended. A rerun changes it, and a restore does not."""
    ends = [(job.id, job.attempt, job.state.value, str(job.ended_at)) for job in jobs]
    return hashlib.sha256(repr(ends).encode()).hexdigest()[:32]
