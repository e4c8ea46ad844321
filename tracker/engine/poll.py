"""Queries a cluster about its jobs, and works out their updates. Nothing is written here.

A poll makes one query of the queue, then one of accounting for the jobs that are missing, and then
reads their exit files. If a query fails, every job that it was about is left unchanged. If a file
cannot be read, only its own job is skipped, and only if nothing else gives its verdict.

The rules are pure. So if a job and its record agreed at the last poll, and neither has changed,
they still agree. Only the other jobs are read whole, a batch at a time.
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
from tracker.core.chunks import chunks
from tracker.core.job import JobSnapshot
from tracker.core.records import Accepted, ExitFile, Phase, SchedulerRecord
from tracker.core.settings_problem import SettingsProblem, SettingsRefusedError
from tracker.core.states import State, Step
from tracker.hosts.base import HostDownError
from tracker.hosts.operations import Outcomes, Stat
from tracker.jobfiles.environments import Environments
from tracker.lifecycle import handshake, missing_jobs, recovery, rules
from tracker.lifecycle.events import TRACKER
from tracker.lifecycle.machine import JobUpdate
from tracker.reconfigure import locations
from tracker.reconfigure.locations import accounting_query
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.sources.registry import is_only_observed
from tracker.store import components, jobs, native_ids
from tracker.store.awaited import AwaitedJob
from tracker.store.components import Health
from tracker.store.jobs import PollTarget
from tracker.system import log
from tracker.system.files import describe


class Match(NamedTuple):
    """A record in the queue that certainly belongs to one attempt of a job."""

    attempt: int
    record: SchedulerRecord
    agrees_with: int | None
    """The job's version, if the record changed nothing and the passing of time will not either."""


@dataclass(slots=True)
class Poll:
    """One poll of a cluster: what it looks for, and what it has found so far."""

    context: Context
    cluster: Cluster
    began: datetime
    entries: Sequence[PollTarget]
    """The jobs to look for, as they were before the first query."""
    watched: Mapping[str, str]
    """The tokens of abandoned submissions that may still arrive, each with its realm."""
    before: Health
    """The cluster's health before this poll."""
    actor: str = TRACKER
    narrow_to: Mapping[int, str] | None = None
    """For a narrow poll, the native id of each entry. It learns nothing about any other job."""

    reached: bool = False
    """True once a query of the queue has succeeded."""
    errors: list[str] = field(default_factory=list)
    settings_problem: SettingsProblem | None = None
    """Why nothing was looked for, if the settings may not lead to the cluster that has the jobs."""
    has_proved_settings: bool = False
    """True if changed settings were found to lead to the same cluster."""
    answered: set[int] = field(default_factory=set)
    """The ids of the jobs that were read whole, and for which every query succeeded."""
    skipped: dict[int, tuple[Step, str]] = field(default_factory=dict)
    """Why the state of a job could not be found out although the queries succeeded, by its id."""
    matched: dict[int, Match] = field(default_factory=dict)
    """The record that was found for each job, by the job's id."""
    unmatched: list[SchedulerRecord] = field(default_factory=list)
    """The other records in the queue that carry anyone's token, or that have been requeued."""

    @classmethod
    def of_all(cls, context: Context, cluster: Cluster) -> "Poll":
        """Prepare a poll for all the jobs that the cluster has, or may have."""
        began = context.now()
        with context.database.read() as connection:
            entries = jobs.with_scheduler(connection, cluster.name)
            watched = native_ids.watched_tokens(connection, cluster.name, began)
            before = components.health_of(connection, cluster.name)
        return cls(context, cluster, began, entries, watched, before)

    @classmethod
    def of_awaited(cls, context: Context, cluster: Cluster, found: Sequence[AwaitedJob]) -> "Poll":
        """Prepare a narrow poll for these jobs."""
        with context.database.read() as connection:
            before = components.health_of(connection, cluster.name)
        entries, ids = [job.target for job in found], {job.id: job.native_id for job in found}
        return cls(context, cluster, context.now(), entries, {}, before, narrow_to=ids)

    @property
    def good_since(self) -> datetime:
        return self.before.good_since or self.began

    def record_of(self, job_id: int, attempt: int) -> SchedulerRecord | None:
        match = self.matched.get(job_id)
        return match.record if match and match.attempt == attempt else None

    def updates(self, earlier: Mapping[int, Match] | None = None) -> Iterator[list[JobUpdate]]:
        """Run the queries, and yield the updates that change a job, in batches.

        `earlier` is the `matched` of an earlier poll.
        """
        if not self._is_the_right_cluster():
            return
        realms: dict[str, list[PollTarget]] = defaultdict(list)
        realms.update((realm, []) for realm in self.watched.values())
        for entry in self.entries:
            realms[entry.realm].append(entry)
        if not realms and is_only_observed(self.cluster, self.context.sources):
            self.reached = True  # There is nothing to look for, and nobody to ask.
            return
        # If no job's realm has answered, the default realm is queried last, to learn whether new
        # jobs can be submitted.
        for realm, entries in (realms if "" in realms else realms | {"": []}).items():
            if realm not in realms and (self.reached or self.narrow_to):
                break
            try:
                queue = self._query(realm, entries)
                self.reached = True
                matcher = _Matcher(self, queue)
                yield from matcher.match_queue(entries, earlier or {})
                if matcher.missing:
                    queries = [accounting_query(self.context, job) for job in matcher.missing]
                    yield from matcher.match_accounting(self.cluster.accounting(realm, queries))
            except (QueryFailedError, HostDownError) as error:
                self.errors.append(str(error))

    def _query(self, realm: str, entries: Sequence[PollTarget]) -> Sequence[SchedulerRecord]:
        uids = {entry.uid for entry in entries if entry.uid}
        if self.narrow_to is None:
            return self.cluster.queue(realm, uids)
        return self.cluster.narrow_queue(realm, [self.narrow_to[it.id] for it in entries], uids)

    def _is_the_right_cluster(self) -> bool:
        try:
            self.has_proved_settings = locations.verify(self.context, self.cluster)
        except SettingsRefusedError as refusal:
            self.settings_problem = refusal.problem
            self.errors.append(str(refusal))
        except (QueryFailedError, HostDownError) as error:
            self.errors.append(str(error))
        return not self.errors


class _Matcher:
    """Matches the records of one realm to jobs, and applies the rules to each pair."""

    def __init__(self, poll: Poll, queue: Sequence[SchedulerRecord]) -> None:
        self.missing: list[JobSnapshot] = []
        self._poll = poll
        self._queue = queue
        self._by_id = {record.native_id: record for record in queue}
        self._found: set[int] = set()
        """The `id()` of each record that was matched. Hashing the records would take too long."""
        self._settings = poll.cluster.settings
        self._now = poll.context.now()
        self._grace = missing_jobs.GracePeriod(
            self._settings.lost_after, poll.good_since, self._now
        )
        self._updates: list[JobUpdate] = []

    def match_queue(
        self, entries: Sequence[PollTarget], earlier: Mapping[int, Match]
    ) -> Iterator[list[JobUpdate]]:
        """Update the jobs that the queue lists, and collect the others in `missing`."""
        for batch in chunks(self._skip_unchanged(entries, earlier)):
            listed = [(job, self._record_of(job)) for job in self._read(batch)]
            files = self._read_exit_files(
                job
                for job, record in listed
                if (rules.needs_exit_files(job, record) if record else job.state is State.PENDING)
            )
            for job, record in listed:
                if record and not self._may_be_edited(job, record):
                    self._update_listed(job, record, files)
                elif job.state is State.PENDING:
                    self._update_unconfirmed(job, () if record else self._exits(job, files)[0])
                else:
                    self.missing.append(job)
            yield self._take_updates()
        if len(self._found) < len(self._queue) and self._poll.narrow_to is None:
            others = (r for r in self._queue if id(r) not in self._found)
            self._poll.unmatched += [r for r in others if r.token or r.restarts]

    def match_accounting(self, records: Sequence[SchedulerRecord]) -> Iterator[list[JobUpdate]]:
        """Update the missing jobs from accounting and from their exit files."""
        accounts = _by_native_id(records)
        array_of = self._poll.cluster.array_of
        arrays = {array_of(record.native_id) for record in (*self._queue, *records)} - {None}
        for batch in chunks(self.missing):
            files = self._read_exit_files(batch)
            for job in batch:
                native_id = str(job.attempt.native_id)
                self._update_missing(
                    job, accounts[native_id], files, array_is_known=array_of(native_id) in arrays
                )
            yield self._take_updates()

    def _skip_unchanged(
        self, entries: Sequence[PollTarget], earlier: Mapping[int, Match]
    ) -> list[PollTarget]:
        """Keep the earlier poll's matches that have not changed, and return the other jobs."""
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
        """Load these jobs.

        Skip any that was written after the query began, because the scheduler's answer may be older
        than that write.
        """
        versions = {entry.id: entry.version for entry in entries}
        with self._poll.context.database.read() as connection:
            found = jobs.get_many(connection, list(versions))
        for job in (job for job in found if job.version != versions[job.id]):
            self._poll.answered.add(job.id)
            if job.attempt.native_id and (record := self._record_of(job)):
                # The match still lets a new wish be sent at once.
                self._match(job, record, agrees=False)
        return [job for job in found if job.version == versions[job.id]]

    def _record_of(self, job: JobSnapshot) -> SchedulerRecord | None:
        if job.attempt.native_id is None:
            return self._by_token.get(job.attempt.token)
        record = self._by_id.get(job.attempt.native_id)
        return record if record and identity.is_ours(job, record) else None

    def _may_be_edited(self, job: JobSnapshot, record: SchedulerRecord) -> bool:
        """Return whether an unconfirmed submission may have read the script after it was edited.

        Such a submission is abandoned like one that did not arrive, and cancelled as an orphan.
        """
        is_unconfirmed = job.state is State.PENDING and record.phase is Phase.HELD
        if not (is_unconfirmed and self._poll.cluster.may_read_users_script):
            return False
        context, host = self._poll.context, self._poll.cluster.host
        if host.is_remote:
            return False  # It was given the stored copy.
        with context.database.read() as connection:
            spec = jobs.get_specs(connection, [job.id])[job.id]
        if spec.script is None:
            return False
        try:
            if host.do(Stat(context.files(job).script_link)):
                return False
            origin = Environments(host)[spec.environment].origin
        except OSError:
            return True  # The next submission will say what is wrong with the file.
        return origin.script is not None and not origin.script_is_untouched(host)

    @cached_property
    def _by_token(self) -> dict[str, SchedulerRecord]:
        """Index the queue by token. If a submission arrived twice, a live copy is preferred."""
        live_last = sorted(self._queue, key=lambda record: not record.phase.final)
        return {record.token: record for record in live_last if record.token}

    def _read_exit_files(self, found: Iterable[JobSnapshot]) -> Outcomes:
        files = self._poll.context.files
        return self._poll.cluster.host.perform(files(job).exit_files for job in found)

    def _exits(self, job: JobSnapshot, files: Outcomes) -> tuple[Sequence[ExitFile], str | None]:
        """Return the job's exit files and None, or else no files and the reason."""
        try:
            return self._poll.context.files(job).exits(files), None
        except OSError as error:
            log.warning("exit_file_unreadable", job=job.id, error=describe(error))
            return (), f"cannot read its exit file {describe(error)}"

    def _update_unconfirmed(self, job: JobSnapshot, exits: Sequence[ExitFile]) -> None:
        with self._update(job) as update:
            if exits:
                handshake.record_unseen_run(update, exits)
            else:
                handshake.abandon(update, watch_for=self._settings.lost_after)

    def _update_missing(
        self,
        job: JobSnapshot,
        accounts: Sequence[SchedulerRecord],
        files: Outcomes,
        *,
        array_is_known: bool,
    ) -> None:
        with self._update(job) as update:
            exits, problem = self._exits(job, files)
            unreadable = [record for record in accounts if record.phase is Phase.UNREADABLE]
            verdict = missing_jobs.judge_missing(
                recovery.before_its_end(job),
                unreadable or identity.own_records(job, accounts),
                exits,
                self._grace,
                array_is_known=array_is_known and not problem,
                accounting_lags=self._poll.cluster.accounting_lags(),
            )
            if problem := problem or next((record.detail for record in unreadable), None):
                verdict = missing_jobs.judge_despite(problem, job, verdict)
                if verdict is None:
                    self._skip(job, problem)
            if job.state.ended:
                recovery.revise(update, verdict, exits)
            elif verdict:
                rules.follow(update, verdict, exits)
            elif job.attempt.doubt_since is None:
                update.job = job.with_attempt(doubt_since=self._now)

    def _update_listed(self, job: JobSnapshot, record: SchedulerRecord, files: Outcomes) -> None:
        agrees = False
        with self._update(job) as update:
            if job.state is State.PENDING:
                handshake.accept(update, Accepted(record.native_id, record.realm))
            if record.phase is Phase.UNKNOWN:
                self._skip(job, f"the scheduler says: {record.detail}")
            # The exit files only add to what the record says, so the job can do without them.
            exits = self._exits(job, files)[0] if rules.needs_exit_files(job, record) else ()
            if job.state.ended:
                recovery.revise(update, record, exits)
            else:
                rules.follow(update, missing_jobs.judge_listed(job, record, self._grace), exits)
            if job.has_open_attempt or update.changed:
                rules.annotate(update, record)
            if self._settings.cancel_suspended:
                rules.cancel_if_suspended(update)
            agrees = not (update.changed or job.attempt.doubt_since or job.id in self._poll.skipped)
        self._match(job, record, agrees=agrees)

    def _match(self, job: JobSnapshot, record: SchedulerRecord, *, agrees: bool) -> None:
        version = job.version if agrees else None
        self._poll.matched[job.id] = Match(job.attempt.number, record, version)
        self._found.add(id(record))

    def _skip(self, job: JobSnapshot, why: str) -> None:
        self._poll.skipped[job.id] = (Step.POLL, why)

    def _take_updates(self) -> list[JobUpdate]:
        updates, self._updates = self._updates, []
        return updates

    @contextmanager
    def _update(self, job: JobSnapshot) -> Iterator[JobUpdate]:
        """Start an update of one job.

        If the block fails, the update is dropped and the poll goes on.
        """
        update = JobUpdate(job, self._now, self._poll.actor)
        try:
            yield update
        except Exception as error:
            log.crash("reconcile_crashed", job=job.id, cluster=job.cluster)
            self._skip(job, f"the tracker failed: {error!r}")
        else:
            self._poll.answered.add(job.id)
            if update.changed:
                self._updates.append(update)


def _by_native_id(records: Iterable[SchedulerRecord]) -> defaultdict[str, list[SchedulerRecord]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.native_id].append(record)
    return grouped
