"""Queries a cluster about its jobs, and works out their updates. Nothing is written here.

A poll makes one query of the queue, then one of accounting for the jobs that are missing, and then
reads their exit files. If a query fails, every job that it was about is left unchanged. If a file
cannot be read, only its own job is skipped, and only if nothing else gives its verdict.

The rules are pure. So if a job and its record once agreed, and neither has changed, they still
agree. A digest in the job's row tells that. Only the other jobs are read whole, a batch at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from typing import NamedTuple, TypeVarTuple

from tracker.context import Context
from tracker.core import identity
from tracker.core.chunks import chunks
from tracker.core.job import JobSnapshot
from tracker.core.listing import Listing, ParsedListing
from tracker.core.records import Accepted, ExitFile, Phase, SchedulerRecord
from tracker.core.settings_problem import SettingsProblem, SettingsRefusedError
from tracker.core.states import State, Step
from tracker.engine.realm_queue import Match, RealmQueue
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
from tracker.store import components, jobs, native_ids, poll_targets
from tracker.store.awaited import AwaitedJob
from tracker.store.components import Health
from tracker.store.poll_targets import PollTargets, Realms
from tracker.system import log
from tracker.system.files import describe

Facts = TypeVarTuple("Facts")

_LASTING = (Phase.QUEUED, Phase.HELD, Phase.IMPOSSIBLE, Phase.RUNNING)
"""Once a job agrees with such a record, neither time nor the settings can change that."""


class _Listed(NamedTuple):
    position: int
    record: SchedulerRecord


@dataclass(slots=True)
class Poll:
    """One poll of a cluster: what it looks for, and what it has found so far."""

    context: Context
    cluster: Cluster
    began: datetime
    targets: Realms
    """The jobs to look for in each realm, as they were before the first query."""
    watched: Mapping[str, str]
    """The tokens of abandoned submissions that may still arrive, each with its realm."""
    before: Health
    """The cluster's health before this poll."""
    actor: str = TRACKER
    narrow_to: Mapping[int, str] | None = None
    """For a narrow poll, the native id of each job to look for. It learns of no other job."""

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
    agreements: list[tuple[JobSnapshot, int]] = field(default_factory=list)
    """The jobs that need no update, but lack their record's digest. Each comes with that."""
    queues: list[RealmQueue] = field(default_factory=list)
    unmatched: list[SchedulerRecord] = field(default_factory=list)
    """The other records in the queue that carry anyone's token, or that have been requeued."""

    @classmethod
    def of_all(cls, context: Context, cluster: Cluster) -> "Poll":
        """Prepare a poll for all the jobs that the cluster has, or may have."""
        began = context.now()
        with context.database.read() as connection:
            targets = poll_targets.of_cluster(connection, cluster.name)
            watched = native_ids.watched_tokens(connection, cluster.name, began)
            before = components.health_of(connection, cluster.name)
        return cls(context, cluster, began, targets, watched, before)

    @classmethod
    def of_awaited(cls, context: Context, cluster: Cluster, found: Sequence[AwaitedJob]) -> "Poll":
        """Prepare a narrow poll for these jobs."""
        with context.database.read() as connection:
            before = components.health_of(connection, cluster.name)
        targets = poll_targets.by_realm(job.target for job in found)
        ids = {job.id: job.native_id for job in found}
        return cls(context, cluster, context.now(), targets, {}, before, narrow_to=ids)

    @property
    def good_since(self) -> datetime:
        return self.before.good_since or self.began

    @property
    def has_matches(self) -> bool:
        return any(queue.has_matches for queue in self.queues)

    def matches(self, job_ids: Collection[int] | None = None) -> dict[int, Match]:
        """Return the record that was found for each of these jobs, or else for all, by job id."""
        if job_ids is not None and not job_ids:
            return {}
        return {id_: it for queue in self.queues for id_, it in queue.matches(job_ids).items()}

    def updates(self) -> Iterator[list[JobUpdate]]:
        """Run the queries, and yield the updates that change a job, in batches."""
        if not self._is_the_right_cluster():
            return
        realms = {realm: PollTargets() for realm in self.watched.values()} | self.targets
        if not realms and is_only_observed(self.cluster, self.context.sources):
            self.reached = True  # There is nothing to look for, and nobody to ask.
            return
        # If no job's realm has answered, the default realm is queried last, to learn whether new
        # jobs can be submitted.
        for realm, targets in (realms if "" in realms else realms | {"": PollTargets()}).items():
            if realm not in realms and (self.reached or self.narrow_to):
                break
            try:
                self.queues.append(queue := RealmQueue(self._query(realm, targets), targets))
                self.reached = True
                matcher = _Matcher(self, queue)
                yield from matcher.match_queue()
                if matcher.missing:
                    queries = [accounting_query(self.context, job) for job in matcher.missing]
                    yield from matcher.match_accounting(self.cluster.accounting(realm, queries))
            except (QueryFailedError, HostDownError) as error:
                self.errors.append(str(error))

    def _query(self, realm: str, targets: PollTargets) -> Listing:
        if self.narrow_to is None:
            records = self.cluster.queue(realm, targets.uids)
        else:
            native_ids = [self.narrow_to[job_id] for job_id in targets.ids]
            records = self.cluster.narrow_queue(realm, native_ids, targets.uids)
        if isinstance(records, Listing):
            return records
        return ParsedListing(records, self.cluster.digests[realm])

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

    def __init__(self, poll: Poll, queue: RealmQueue) -> None:
        self.missing: list[JobSnapshot] = []
        self._poll = poll
        self._queue = queue
        self._settings = poll.cluster.settings
        self._now = poll.context.now()
        self._grace = missing_jobs.GracePeriod(
            self._settings.lost_after, poll.good_since, self._now
        )
        self._updates: list[JobUpdate] = []
        self._has_gap = False
        """True once an unconfirmed submission has been abandoned, and so is to be made again."""

    def match_queue(self) -> Iterator[list[JobUpdate]]:
        """Update the jobs that the queue lists, and collect the others in `missing`."""
        for batch in chunks(self._queue.changed):
            found = [(job, self._find(job)) for job in self._read(dict(batch))]
            files = self._read_exit_files(
                job
                for job, it in found
                if (rules.needs_exit_files(job, it.record) if it else job.state is State.PENDING)
            )
            for job, listed in found:
                if listed and not self._must_be_made_again(job, listed.record):
                    self._update(job, self._follow_listed, listed, files)
                    self._queue.match(job, listed.position)
                elif job.state is State.PENDING:
                    self._update(job, self._settle, () if listed else self._exits(job, files)[0])
                else:
                    self.missing.append(job)
            yield self._take_updates()
        if self._poll.narrow_to is None:
            self._poll.unmatched += [r for r in self._queue.unmatched() if r.token or r.restarts]

    def match_accounting(self, records: Sequence[SchedulerRecord]) -> Iterator[list[JobUpdate]]:
        """Update the missing jobs from accounting and from their exit files."""
        accounts = _by_native_id(records)
        array_of, listing = self._poll.cluster.array_of, self._queue.listing
        known_ids = chain(map(listing.native_id, range(len(listing))), accounts)
        wanted = {array_of(str(job.attempt.native_id)) for job in self.missing} - {None}
        arrays = wanted.intersection(map(array_of, known_ids) if wanted else ())
        for batch in chunks(self.missing):
            files = self._read_exit_files(batch)
            for job in batch:
                native_id = str(job.attempt.native_id)
                is_known = array_of(native_id) in arrays
                self._update(job, self._judge_missing, accounts[native_id], files, is_known)
            yield self._take_updates()

    def _read(self, versions: Mapping[int, int]) -> list[JobSnapshot]:
        """Load these jobs, each of which comes with its version before the query.

        Skip any that has been written since, because the scheduler's answer may be older than that
        write.
        """
        with self._poll.context.database.read() as connection:
            found = jobs.get_many(connection, list(versions))
        for job in (job for job in found if job.version != versions[job.id]):
            self._poll.answered.add(job.id)
            if job.attempt.native_id and (listed := self._find(job)):
                self._queue.match(job, listed.position)  # A new wish can still be sent at once.
        return [job for job in found if job.version == versions[job.id]]

    def _find(self, job: JobSnapshot) -> _Listed | None:
        if (position := self._queue.position_of(job)) is None:
            return None
        record = self._queue.listing.record(position)
        is_ours = job.attempt.native_id is None or identity.is_ours(job, record)
        return _Listed(position, record) if is_ours else None

    def _must_be_made_again(self, job: JobSnapshot, record: SchedulerRecord) -> bool:
        """Return whether a submission that has arrived unconfirmed must be abandoned all the same.

        It is then cancelled as an orphan. Where submissions overlap, it may have overtaken one that
        did not arrive.
        """
        if not (job.state is State.PENDING and record.phase is Phase.HELD):
            return False
        cluster = self._poll.cluster
        is_ahead = self._has_gap and not self._settings.chooses_pace
        return (is_ahead and cluster.orders_by_release(record.realm)) or self._may_be_edited(job)

    def _may_be_edited(self, job: JobSnapshot) -> bool:
        """Return whether an unconfirmed submission may have read the script after it was edited."""
        if not self._poll.cluster.may_read_users_script:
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

    def _settle(self, update: JobUpdate, exits: Sequence[ExitFile]) -> None:
        """Settle an unconfirmed submission that the queue does not list."""
        if exits:
            handshake.record_unseen_run(update, exits)
        else:
            handshake.abandon(update, watch_for=self._settings.lost_after)
            self._has_gap |= update.job.state is State.PENDING

    def _judge_missing(
        self,
        update: JobUpdate,
        accounts: Sequence[SchedulerRecord],
        files: Outcomes,
        array_is_known: bool,
    ) -> None:
        job = update.job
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

    def _follow_listed(self, update: JobUpdate, listed: _Listed, files: Outcomes) -> None:
        job, record = update.job, listed.record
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
        if record.phase in _LASTING and job.has_open_attempt:
            update.record_digest = self._queue.listing.digests[listed.position]

    def _skip(self, job: JobSnapshot, why: str) -> None:
        self._poll.skipped[job.id] = (Step.POLL, why)

    def _take_updates(self) -> list[JobUpdate]:
        updates, self._updates = self._updates, []
        return updates

    def _update(
        self, job: JobSnapshot, decide: Callable[[JobUpdate, *Facts], None], *facts: *Facts
    ) -> None:
        """Let `decide` update one job. If that fails, the poll goes on without the update."""
        update = JobUpdate(job, self._now, self._poll.actor)
        try:
            decide(update, *facts)
        except Exception as error:
            log.crash("reconcile_crashed", job=job.id, cluster=job.cluster)
            self._skip(job, f"the tracker failed: {error!r}")
            return
        self._poll.answered.add(job.id)
        if update.changed:
            self._updates.append(update)
        elif update.record_digest:
            self._poll.agreements.append((job, update.record_digest))


def _by_native_id(records: Iterable[SchedulerRecord]) -> defaultdict[str, list[SchedulerRecord]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.native_id].append(record)
    return grouped
