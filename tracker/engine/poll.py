"""Asks a cluster about jobs, and works out their steps. It writes nothing.

That is one queue query, then one accounting query for the jobs that are missing, then their exit
files. A query that fails leaves alone every job that it was about.

The rules are pure, so a job and a record that agreed at the last poll agree still, unless one of
them has changed. Only the other jobs are read whole, a batch at a time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from tracker.context import Context
from tracker.core import identity
from tracker.core.arrays import split_task, whole_of
from tracker.core.chunks import chunks
from tracker.core.job import JobSnapshot
from tracker.core.records import Accepted, SchedulerRecord
from tracker.core.states import State
from tracker.lifecycle import handshake, missing_jobs, recovery, rules
from tracker.lifecycle.events import TRACKER
from tracker.lifecycle.machine import JobUpdate
from tracker.schedulers.base import AccountingQuery, QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.store import components, jobs, native_ids
from tracker.store.components import Health
from tracker.store.jobs import PollTarget
from tracker.system import log
from tracker.system.files import describe


class Match(NamedTuple):
    """A record in the queue that is certainly this attempt's."""

    attempt: int
    record: SchedulerRecord
    agrees_with: int | None
    """The job's version, if the record changed nothing, and the passing of time will not."""


@dataclass(slots=True)
class Poll:
    context: Context
    cluster: Cluster
    began: datetime
    entries: Sequence[PollTarget]
    """The jobs to look for, as they were before any query."""
    watched: Mapping[str, str]
    """The tokens of submissions that may yet land, each with its realm."""
    before: Health
    actor: str = TRACKER

    reached: bool = False
    errors: list[str] = field(default_factory=list)
    answered: set[int] = field(default_factory=set)
    """Of the jobs that had to be read, those for which every query that was needed was good."""
    matched: dict[int, Match] = field(default_factory=dict)
    """By job."""
    unmatched: list[SchedulerRecord] = field(default_factory=list)
    """The other records in the queue that carry some tracker's token."""

    @classmethod
    def of_all(cls, context: Context, cluster: Cluster) -> "Poll":
        began = context.now()
        with context.database.read() as connection:
            entries = jobs.with_scheduler(connection, cluster.name)
            watched = native_ids.watched_tokens(connection, cluster.name, began)
            before = components.health_of(connection, cluster.name)
        return cls(context, cluster, began, entries, watched, before)

    @property
    def good_since(self) -> datetime:
        return self.before.good_since or self.began

    def record_of(self, job_id: int, attempt: int) -> SchedulerRecord | None:
        match = self.matched.get(job_id)
        return match.record if match and match.attempt == attempt else None

    def updates(self, earlier: Mapping[int, Match] | None = None) -> Iterator[list[JobUpdate]]:
        """Those that change a job, in batches. `earlier` is what an earlier poll matched."""
        realms: dict[str, list[PollTarget]] = defaultdict(list)
        realms.update((realm, []) for realm in self.watched.values())
        for entry in self.entries:
            realms[entry.realm].append(entry)
        # Last of all the default one, if it takes that to learn whether new jobs can be submitted.
        for realm, entries in (realms if "" in realms else realms | {"": []}).items():
            if realm not in realms and self.reached:
                break
            try:
                queue = self.cluster.queue(realm, {entry.uid for entry in entries if entry.uid})
                self.reached = True
                judge = _Matcher(self, queue)
                yield from judge.by_queue(entries, earlier or {})
                if judge.missing:
                    sought = list(map(self._sought, judge.missing))
                    yield from judge.by_accounts(self.cluster.accounting(realm, sought))
            except QueryFailedError as error:
                self.errors.append(str(error))

    def _sought(self, job: JobSnapshot) -> AccountingQuery:
        attempt, policy = job.attempt, job.policy
        log = policy.scheduler_log if policy.adopted else str(self.context.files(job).scheduler_log)
        return AccountingQuery(str(attempt.native_id), attempt.queued_at or attempt.opened_at, log)


class _Matcher:
    def __init__(self, poll: Poll, queue: Sequence[SchedulerRecord]) -> None:
        self.missing: list[JobSnapshot] = []
        self._poll = poll
        self._queue = queue
        self._by_id = {record.native_id: record for record in queue}
        self._found: set[int] = set()
        """The identities of the records that were matched; hashing them would take too long."""
        self._settings = poll.cluster.settings
        self._now = poll.context.now()
        self._patience = missing_jobs.GracePeriod(
            self._settings.lost_after, poll.good_since, self._now
        )
        self._updates: list[JobUpdate] = []

    def by_queue(
        self, entries: Sequence[PollTarget], earlier: Mapping[int, Match]
    ) -> Iterator[list[JobUpdate]]:
        for batch in chunks(self._pass_over_the_unchanged(entries, earlier)):
            for job in self._read(batch):
                if record := self._record_of(job):
                    self._listed(job, record)
                elif job.state is State.PENDING:
                    with self._update(job) as update:
                        handshake.abandon(update, watch_for=self._settings.lost_after)
                else:
                    self.missing.append(job)
            yield self._take_updates()
        if len(self._found) < len(self._queue):
            self._poll.unmatched += [r for r in self._queue if r.token and id(r) not in self._found]

    def by_accounts(self, records: Sequence[SchedulerRecord]) -> Iterator[list[JobUpdate]]:
        accounts = _by_native_id(records)
        tasks = (split_task(r.native_id) for r in (*self._queue, *records) if "_" in r.native_id)
        arrays = {array for array, index in tasks if index is not None}
        for batch in chunks(self.missing):
            for job in batch:
                native_id = str(job.attempt.native_id)
                self._gone(job, accounts[native_id], array_is_known=whole_of(native_id) in arrays)
            yield self._take_updates()

    def _pass_over_the_unchanged(
        self, entries: Sequence[PollTarget], earlier: Mapping[int, Match]
    ) -> list[PollTarget]:
        """Returns the others."""
        others, matched = [], self._poll.matched
        for entry in entries:
            match = earlier.get(entry.id)
            if match and match.agrees_with == entry.version:
                record = self._by_id.get(match.record.native_id)
                if record is match.record or record == match.record:
                    matched[entry.id] = match
                    self._found.add(id(record))
                    continue
            others.append(entry)
        return others

    def _read(self, entries: Sequence[PollTarget]) -> list[JobSnapshot]:
        """Less any that has been written since the query began: the answer may be older."""
        versions = {entry.id: entry.version for entry in entries}
        with self._poll.context.database.read() as connection:
            found = jobs.get_many(connection, list(versions))
        for job in (job for job in found if job.version != versions[job.id]):
            self._poll.answered.add(job.id)
            if job.attempt.native_id and (record := self._record_of(job)):
                self._match(job, record, agrees=False)  # So that a new wish can be sent at once.
        return [job for job in found if job.version == versions[job.id]]

    def _record_of(self, job: JobSnapshot) -> SchedulerRecord | None:
        if job.attempt.native_id is None:
            return self._by_token.get(job.attempt.token)
        record = self._by_id.get(job.attempt.native_id)
        return record if record and identity.is_ours(job, record) else None

    @cached_property
    def _by_token(self) -> dict[str, SchedulerRecord]:
        """If one submission landed twice, a copy that is still live is the one to keep."""
        live_last = sorted(self._queue, key=lambda record: not record.phase.final)
        return {record.token: record for record in live_last if record.token}

    def _gone(
        self, job: JobSnapshot, accounts: Sequence[SchedulerRecord], *, array_is_known: bool
    ) -> None:
        with self._update(job) as update:
            exits = self._poll.context.files(job).exits()
            verdict = missing_jobs.of_missing(
                recovery.before_its_end(job),
                identity.own_records(job, accounts),
                exits,
                self._patience,
                array_is_known=array_is_known,
            )
            if job.state.ended:
                recovery.revise(update, verdict, exits)
            elif verdict:
                rules.follow(update, verdict, exits)
            elif job.attempt.doubt_since is None:
                update.job = job.with_attempt(doubt_since=self._now)

    def _listed(self, job: JobSnapshot, record: SchedulerRecord) -> None:
        agrees = False
        with self._update(job) as update:
            if job.state is State.PENDING:
                handshake.accept(update, Accepted(record.native_id, record.realm))
            missed = rules.missed_a_requeue(job, record)
            exits = self._poll.context.files(job).exits() if missed else ()
            if job.state.ended:
                recovery.revise(update, record, exits)
            else:
                rules.follow(update, missing_jobs.of_listed(job, record, self._patience), exits)
            if job.has_open_attempt or update.changed:
                rules.annotate(update, record)
            if self._settings.cancel_suspended:
                rules.cancel_if_suspended(update)
            agrees = not (update.changed or job.attempt.doubt_since)
        self._match(job, record, agrees=agrees)

    def _match(self, job: JobSnapshot, record: SchedulerRecord, *, agrees: bool) -> None:
        version = job.version if agrees else None
        self._poll.matched[job.id] = Match(job.attempt.number, record, version)
        self._found.add(id(record))

    def _take_updates(self) -> list[JobUpdate]:
        updates, self._updates = self._updates, []
        return updates

    @contextmanager
    def _update(self, job: JobSnapshot) -> Iterator[JobUpdate]:
        """A step that goes wrong is dropped, and holds up no other job."""
        update = JobUpdate(job, self._now, self._poll.actor)
        try:
            yield update
        except OSError as error:
            log.warning("exit_file_unreadable", job=job.id, error=describe(error))
        except Exception:
            log.crash("reconcile_crashed", job=job.id, cluster=job.cluster)
        else:
            self._poll.answered.add(job.id)
            if update.changed:
                self._updates.append(update)


def _by_native_id(records: Iterable[SchedulerRecord]) -> defaultdict[str, list[SchedulerRecord]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.native_id].append(record)
    return grouped
