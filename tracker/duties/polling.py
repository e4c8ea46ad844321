"""Asks a cluster about jobs, and works out their steps. It writes nothing.

That is one queue query, then one accounting query for the jobs that are missing, then their exit
files. A query that fails leaves alone every job that it was about.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from tracker import log
from tracker.core import handshake, identity, recovery, rules, verdicts
from tracker.core.arrays import split_task, whole_of
from tracker.core.events import TRACKER
from tracker.core.evidence import Accepted, Record
from tracker.core.machine import Step
from tracker.core.states import State
from tracker.core.tracked import Tracked
from tracker.duties.context import Context
from tracker.files import describe
from tracker.schedulers.base import CouldNotTellError, Sought
from tracker.schedulers.registry import Cluster
from tracker.store import clusters, jobs, watches
from tracker.store.clusters import Health


@dataclass(slots=True)
class Poll:
    context: Context
    cluster: Cluster
    began: datetime
    tracked: Sequence[Tracked]
    """The jobs to look for, as they were before any query."""
    watched: Mapping[str, str]
    """The tokens of submissions that may yet land, each with its realm."""
    before: Health
    actor: str = TRACKER

    reached: bool = False
    errors: list[str] = field(default_factory=list)
    answered: set[int] = field(default_factory=set)
    """The jobs for which every query that was needed was good."""
    matched: dict[tuple[int, int], Record] = field(default_factory=dict)
    """By job and attempt: the records in the queue that are certainly theirs."""
    unmatched: list[Record] = field(default_factory=list)
    """The other records in the queue that carry some tracker's token."""

    @classmethod
    def of_all(cls, context: Context, cluster: Cluster) -> "Poll":
        began = context.now()
        with context.database.read() as connection:
            tracked = jobs.with_scheduler(connection, cluster.name)
            watched = watches.realms(connection, cluster.name, began)
            before = clusters.health_of(connection, cluster.name)
        return cls(context, cluster, began, tracked, watched, before)

    @property
    def good_since(self) -> datetime:
        return self.before.good_since or self.began

    def steps(self) -> Iterator[list[Step]]:
        """Those that change a job, after each query: the next one may take long to fail."""
        realms: dict[str, list[Tracked]] = {realm: [] for realm in self.watched.values()}
        for job in self.tracked:
            realms.setdefault(job.attempt.realm, []).append(job)
        # Last of all the default one, if it takes that to learn whether new jobs can be submitted.
        for realm, its_jobs in (realms if "" in realms else realms | {"": []}).items():
            if realm not in realms and self.reached:
                break
            uids = {job.attempt.uid for job in its_jobs if job.attempt.uid}
            try:
                queue = self.cluster.queue(realm, uids)
                self.reached = True
                judge = _Judge(self, queue)
                missing = judge.by_queue(its_jobs)
                yield judge.take_steps()
                if missing:
                    sought = list(map(self._sought, missing))
                    judge.by_accounts(missing, self.cluster.accounting(realm, sought))
                    yield judge.take_steps()
            except CouldNotTellError as error:
                self.errors.append(str(error))

    def _sought(self, job: Tracked) -> Sought:
        attempt, policy = job.attempt, job.policy
        log = policy.scheduler_log if policy.adopted else str(self.context.files(job).scheduler_log)
        return Sought(str(attempt.native_id), attempt.queued_at or attempt.opened_at, log)


class _Judge:
    def __init__(self, poll: Poll, queue: Sequence[Record]) -> None:
        self._poll = poll
        self._queue = queue
        self._settings = poll.cluster.settings
        self._now = poll.context.now()
        self._patience = verdicts.Patience(self._settings.lost_after, poll.good_since, self._now)
        self._steps: list[Step] = []

    def take_steps(self) -> list[Step]:
        steps, self._steps = self._steps, []
        return steps

    def by_queue(self, tracked: Sequence[Tracked]) -> list[Tracked]:
        """Returns the jobs that are missing from it."""
        by_id = {record.native_id: record for record in self._queue}
        # If one submission landed twice, a copy that is still live is the one to keep.
        live_last = sorted(self._queue, key=lambda record: not record.phase.final)
        by_token = {record.token: record for record in live_last if record.token}
        missing, found = [], set()
        for job in tracked:
            attempt = job.attempt
            if attempt.native_id is None:
                record = by_token.get(attempt.token)
            elif (record := by_id.get(attempt.native_id)) and not identity.is_ours(job, record):
                record = None
            if record:
                found.add(record)
                self._poll.matched[job.id, attempt.number] = record
                self._listed(job, record)
            elif job.state is State.PENDING:
                with self._step(job) as step:
                    handshake.abandon(step, watch_for=self._settings.lost_after)
            else:
                missing.append(job)
        self._poll.unmatched += [r for r in self._queue if r.token and r not in found]
        return missing

    def by_accounts(self, missing: Sequence[Tracked], records: Sequence[Record]) -> None:
        accounts = _by_native_id(records)
        tasks = (split_task(r.native_id) for r in (*self._queue, *records) if "_" in r.native_id)
        arrays = {array for array, index in tasks if index is not None}
        for job in missing:
            with self._step(job) as step:
                own = identity.own_records(job, accounts[str(job.attempt.native_id)])
                exits = self._poll.context.files(job).exits()
                known = whole_of(str(job.attempt.native_id)) in arrays
                verdict = verdicts.of_missing(
                    recovery.before_its_end(job), own, exits, self._patience, array_is_known=known
                )
                if job.state.ended:
                    recovery.revise(step, verdict, exits)
                elif verdict:
                    rules.follow(step, verdict, exits)
                elif job.attempt.doubt_since is None:
                    step.job = job.with_attempt(doubt_since=self._now)

    def _listed(self, job: Tracked, record: Record) -> None:
        with self._step(job) as step:
            if job.state is State.PENDING:
                handshake.accept(step, Accepted(record.native_id, record.realm))
            missed = rules.missed_a_requeue(job, record)
            exits = self._poll.context.files(job).exits() if missed else ()
            if job.state.ended:
                recovery.revise(step, record, exits)
            else:
                rules.follow(step, verdicts.of_listed(job, record, self._patience), exits)
            if job.has_open_attempt or step.changed:
                rules.annotate(step, record)
            if self._settings.cancel_suspended:
                rules.cancel_if_suspended(step)

    @contextmanager
    def _step(self, job: Tracked) -> Iterator[Step]:
        """A step that goes wrong is dropped, and holds up no other job."""
        step = Step(job, self._now, self._poll.actor)
        try:
            yield step
        except OSError as error:
            log.warning("exit_file_unreadable", job=job.id, error=describe(error))
        except Exception:
            log.crash("reconcile_crashed", job=job.id, cluster=job.cluster)
        else:
            self._poll.answered.add(job.id)
            if step.changed:
                self._steps.append(step)


def _by_native_id(records: Iterable[Record]) -> defaultdict[str, list[Record]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.native_id].append(record)
    return grouped
