"""Polls a cluster, and brings its jobs into line with what it says.

That is one queue query, then one accounting query for the jobs that are missing from it, then
their exit files. A query that fails leaves alone every job that it was about.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from tracker import log
from tracker.core import handshake, identity, rules, verdicts
from tracker.core.evidence import Accepted, Record
from tracker.core.machine import Step
from tracker.core.states import State
from tracker.core.tracked import Tracked
from tracker.duties.context import Shift
from tracker.files import describe
from tracker.schedulers.base import CouldNotTellError
from tracker.store import clusters, jobs, watches
from tracker.store.clusters import Health


@dataclass(slots=True)
class Poll:
    began: datetime
    reached: bool = False
    errors: list[str] = field(default_factory=list)
    had_work: bool = False
    """There were jobs to look for."""
    abandoned: bool = False
    """Some submission was not found, so its job is ready for another attempt."""
    matched: dict[tuple[int, int], Record] = field(default_factory=dict)
    """By job and attempt: the records in the queue that are certainly theirs."""
    unmatched: list[Record] = field(default_factory=list)
    """The other records in the queue that carry some tracker's token."""


def reconcile(shift: Shift) -> Poll:
    context, name = shift.context, shift.cluster.name
    poll = Poll(began=context.now())
    with context.database.read() as connection:
        tracked = jobs.with_scheduler(connection, name)
        watched = watches.realms(connection, name, poll.began)
        before = clusters.health(connection).get(name, Health())

    realms: dict[str, list[Tracked]] = {realm: [] for realm in watched.values()}
    for job in tracked:
        realms.setdefault(job.attempt.realm, []).append(job)
    poll.had_work = bool(realms)
    good_since = before.good_since or poll.began

    for realm, its_jobs in (realms or {"": []}).items():
        try:
            queue = shift.cluster.queue(realm)
        except CouldNotTellError as error:
            poll.errors.append(str(error))
        else:
            poll.reached = True
            _Reconciler(shift, poll, good_since).run(realm, its_jobs, queue)

    if not (poll.errors and shift.stopping.is_set()):  # Then it was we who cut the query short.
        _record_health(shift, poll, before, good_since)
    return poll


class _Reconciler:
    def __init__(self, shift: Shift, poll: Poll, good_since: datetime) -> None:
        self._shift = shift
        self._poll = poll
        self._now = shift.context.now()
        self._patience = verdicts.Patience(shift.cluster.settings.lost_after, good_since, self._now)
        self._steps: list[Step] = []

    def run(self, realm: str, tracked: Sequence[Tracked], queue: Sequence[Record]) -> None:
        by_id = {record.native_id: record for record in queue}
        # If one submission landed twice, a copy that is still live is the one to keep.
        by_token = {r.token: r for r in sorted(queue, key=lambda r: not r.phase.final) if r.token}
        missing, found = [], set()
        for job in tracked:
            attempt = job.attempt
            if attempt.native_id is None:
                record = by_token.get(attempt.token)
            elif (record := by_id.get(attempt.native_id)) and not identity.is_ours(attempt, record):
                record = None
            if record:
                found.add(record)
                self._poll.matched[job.id, attempt.number] = record
                self._listed(job, record)
            elif job.state is State.PENDING:
                self._never_landed(job)
            else:
                missing.append(job)
        self._poll.unmatched += [r for r in queue if r.token and r not in found]
        self._commit()  # Before accounting, which may take long to fail.
        if missing:
            self._look_for(realm, missing)
            self._commit()

    def _listed(self, job: Tracked, record: Record) -> None:
        with self._step(job) as step:
            if job.state is State.PENDING:
                handshake.accept(step, Accepted(record.native_id, record.realm))
            missed = rules.missed_a_requeue(job, record)
            exits = self._shift.context.files(job).exits() if missed else ()
            rules.follow(step, verdicts.of_listed(job, record, self._patience), exits)
            rules.annotate(step, record)

    def _never_landed(self, job: Tracked) -> None:
        with self._step(job) as step:
            handshake.abandon(step, watch_for=self._shift.cluster.settings.lost_after)
            log.info("abandon", job=job.id, cluster=job.cluster, attempt=job.attempt.number)
            self._poll.abandoned = True

    def _look_for(self, realm: str, missing: Sequence[Tracked]) -> None:
        native_ids = [str(job.attempt.native_id) for job in missing]
        try:
            accounts = _by_native_id(self._shift.cluster.accounting(realm, native_ids))
        except CouldNotTellError as error:
            self._poll.errors.append(str(error))
            return
        for job, native_id in zip(missing, native_ids, strict=True):
            with self._step(job) as step:
                own = identity.own_records(job.attempt, accounts[native_id])
                exits = self._shift.context.files(job).exits()
                if verdict := verdicts.of_missing(job, own, exits, self._patience):
                    rules.follow(step, verdict, exits)
                elif job.attempt.doubt_since is None:
                    step.job = job.with_attempt(doubt_since=self._now)

    @contextmanager
    def _step(self, job: Tracked) -> Iterator[Step]:
        """A step that goes wrong is dropped, and holds up no other job."""
        step = Step(job, self._now)
        try:
            yield step
        except OSError as error:
            log.warning("exit_file_unreadable", job=job.id, error=describe(error))
        except Exception:
            log.crash("reconcile_crashed", job=job.id, cluster=job.cluster)
        else:
            if step.changed:
                self._steps.append(step)

    def _commit(self) -> None:
        steps, self._steps = self._steps, []
        jobs.commit(self._shift.lease, steps)


def _by_native_id(records: Iterable[Record]) -> defaultdict[str, list[Record]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.native_id].append(record)
    return grouped


def _record_health(shift: Shift, poll: Poll, before: Health, good_since: datetime) -> None:
    name, error = shift.cluster.name, "; ".join(poll.errors) or None
    health = Health(
        polled_at=poll.began,
        reached_at=poll.began if poll.reached else before.reached_at,
        good_since=None if error else good_since,
        error=error,
    )
    with shift.lease.write() as connection:
        clusters.set_health(connection, name, health)
    if error and (error != before.error or not poll.reached):
        log.warning("poll_failed", cluster=name, error=error)
    elif before.error and not error:
        log.info("poll_recovered", cluster=name)
