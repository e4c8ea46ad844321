"""This module makes a database that is behind the state folder catch up.

The journal is redone first. The jobs' own files are then searched for whatever it lacks, which is
everything if the first release wrote them. All this is one transaction, and no job can change until
it has committed.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from pathlib import Path

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.states import Reason, State
from tracker.intake.catching_up import attempts, hooks, placeholders
from tracker.intake.catching_up.attempts import Queued
from tracker.intake.catching_up.placeholders import Placeholder
from tracker.jobfiles import environments, traces
from tracker.lifecycle.events import Event
from tracker.store import (
    components,
    descriptions,
    ids,
    jobs,
    journal,
    known,
    new_jobs,
    notifications,
    provenance,
    pruning,
    redo,
    specs,
    sqlite_backup,
    started_hooks,
    submissions,
)
from tracker.store.database import DatabaseError, lock_inserts
from tracker.store.journal import Journal, Position
from tracker.store.leases import ADMISSION
from tracker.store.tables import HISTORY, JOBS, OUTBOX
from tracker.system import log

_SKIPPED_IDS = 1_000_000
"""How many transitions and effects came after the backup is not known, so their ids skip ahead."""


@dataclass(slots=True)
class CaughtUp:
    """The ids of the jobs that a database has learnt something about."""

    changed: set[int] = field(default_factory=set)
    """These jobs were in the backup, and have moved on."""
    added: set[int] = field(default_factory=set)
    """These jobs were submitted after the backup, and are whole again."""
    unknown: set[int] = field(default_factory=set)
    """These jobs were submitted after the backup, and have only a placeholder."""


def redo_since_backup(context: Context, restored_over: Mapping[str, int] | None = None) -> CaughtUp:
    """Bring a database that is behind up to date.

    `restored_over` says that a backup has just been restored, and gives `ids.last` of the database
    that it replaced.
    """
    database = context.database
    if database.journal is None:
        return CaughtUp()
    with database.read() as connection:
        last_id = ids.last(connection)[JOBS.name]
    has_later_jobs = traces.directories_after(context.config.state_dir, last_id)
    queued = attempts.tokens_in_queues(context) if has_later_jobs else {}

    with database.write(patient=True) as connection:
        lock_inserts(connection)
        if restored_over is None and not database.journal.is_ahead_of_database(connection):
            return CaughtUp()  # Another process has just done it.
        if redo.is_being_restored(connection):
            raise DatabaseError(f"a backup is being restored into {database}")
        while submissions.delete_some_incomplete(connection):
            pass  # The backup was made while they were being stored, so the journal has them.
        result = _CatchingUp(context, connection, database.journal).run(restored_over, queued)
    sqlite_backup.mark_as_in_use(database)
    if restored_over is None and (result.changed or result.added or result.unknown):
        log.warning(
            "database_was_restored",
            jobs_moved_on=len(result.changed),
            jobs_added=len(result.added),
            jobs_unknown=len(result.unknown),
        )
    return result


class _CatchingUp:
    """This class holds the steps of one catching up, which share a transaction."""

    def __init__(self, context: Context, connection: sa.Connection, files: Journal) -> None:
        self._context = context
        self._connection = connection
        self._journal = files
        self._result = CaughtUp()
        self._before = ids.last(connection)
        self._newest = known.newest_creation(connection)
        self._is_restored = sqlite_backup.is_unused_backup(connection)
        """True once it is certain that the database has gone back, and is not merely old."""

    def run(
        self, restored_over: Mapping[str, int] | None, queued: Mapping[str, Queued]
    ) -> CaughtUp:
        connection, position = self._connection, journal.position_of(self._connection)
        start = position or self._journal.inherited
        end, is_pruned = self._journal.end(start), not self._journal.reaches_back_to(start)
        with journal.recording(connection, None):
            if self._is_restored or restored_over is not None or self._journal.is_ahead_of(start):
                self._note_restore()
            replaced = dict(restored_over or {})
            last_of_replaced = replaced.pop(JOBS.name, 0)
            ids.skip_to(connection, replaced)
            # A database with no position may have gone back to the first release and worked on.
            since = None if position else known.last_change(connection)
            is_whole = self._redo_journal(start, since) and position is not None and not is_pruned
            accounted_for = (ids.last(connection) if is_whole else self._before)[JOBS.name]
            ids.skip_to(connection, {JOBS.name: last_of_replaced})
            self._search_files(queued)
            if position is None:
                self._count_unsubmitted()
            if self._is_restored:
                self._account_for_ids_after(accounted_for)
            self._end_what_cannot_be_known(is_pruned=is_pruned)
        journal.set_position(connection, end)
        journal.record(connection, "ids", list(ids.last(connection).items()))
        if self._is_restored:
            components.wake(connection, [ADMISSION, *self._context.config.clusters])
        self._result.changed -= self._result.added | self._result.unknown
        return self._result

    def _note_restore(self) -> None:
        self._is_restored = True
        self._skip_past(self._before)

    def _skip_past(self, used: Mapping[str, int]) -> None:
        margins = {HISTORY.name: _SKIPPED_IDS, OUTBOX.name: _SKIPPED_IDS}
        ids.skip_to(self._connection, {t: id_ + margins.get(t, 0) for t, id_ in used.items()})

    def _redo_journal(self, start: Position, since: datetime | None) -> bool:
        """Redo the lines beyond a position and a time, and return whether none was missing."""
        connection, result, is_whole = self._connection, self._result, True
        for stretch in redo.stretches(self._journal.read(start)):
            is_whole &= not stretch.has_gaps
            if since:
                stretch.drop_before(since)
            self._skip_past(dict(sorted(stretch.ids)))
            redo.set_pauses(connection, stretch.pauses)
            absent = redo.missing(connection, [first for first, _ in stretch.jobs])
            new = stretch.jobs = [(first, job) for first, job in stretch.jobs if first in absent]
            result.added.update(stretch.new_ids())
            named = {other: job.cluster for _, job in new for other, _ in job.after}
            named |= {goal.job_id: goal.cluster for goal in stretch.checkpoints}
            unknown = redo.missing(connection, named.keys() - result.added)
            self._add_placeholders({id_: Placeholder(named[id_]) for id_ in unknown})
            new_jobs.insert_again(connection, new)
            redo.reach(
                connection,
                (
                    goal._replace(stage=None) if goal.job_id in result.unknown else goal
                    for goal in stretch.checkpoints
                ),
            )
            provenance.add(connection, stretch.provenance)
            specs.replace(connection, stretch.specs)
            descriptions.put(connection, stretch.descriptions)
            notifications.redo_deliveries(connection, stretch.notified)
            result.changed.update(goal.job_id for goal in stretch.checkpoints)
        ids.skip_to(connection, {JOBS.name: max(result.added, default=0)})
        return is_whole

    def _search_files(self, queued: Mapping[str, Queued]) -> None:
        """Take up the submissions and the hooks that only the jobs' own files tell of."""
        context, connection = self._context, self._connection
        created = known.may_run_again(connection)
        goals = list(attempts.of_known_jobs(context, connection, created))
        later = attempts.of_later_jobs(context, self._before[JOBS.name], self._newest)
        new = {}
        for id_ in redo.missing(connection, later):
            trace, seen = later[id_], queued.get(later[id_].token)
            new[id_] = attempts.placeholder_for(context, trace, seen)
            goals.append(attempts.first_attempt(new[id_], trace, seen))
        if goals:
            self._note_restore()
        self._add_placeholders(new)
        redo.reach(connection, goals)
        started = hooks.started_unseen(context, connection, created, is_restored=self._is_restored)
        if started:
            self._note_restore()
        started_hooks.remember(connection, started)
        self._result.changed.update((goal.job_id for goal in goals), (id_ for id_, _ in started))

    def _count_unsubmitted(self) -> None:
        """Skip an id for each later submission. Each leaves an environment file, if no more."""
        state_dir, since = self._context.config.state_dir, self._newest
        newer = {
            path
            for path in traces.environment_files(state_dir)
            if since is None or (traces.written_at(path) or since) > since
        }
        for _, spec in pruning.remaining(self._connection) if newer else ():
            newer.discard(Path(environments.file_of(state_dir, spec.environment)))
        last_id = self._before[JOBS.name] + len(self._result.added) + len(newer)
        ids.skip_to(self._connection, {JOBS.name: last_id})
        if newer and not self._is_restored:
            log.warning("submissions_unknown", submissions=len(newer), newest=max(newer))

    def _account_for_ids_after(self, last_id: int) -> None:
        """Store one lost job for each stretch of later ids of which nothing is known."""
        later = range(last_id + 1, ids.last(self._connection)[JOBS.name] + 1)
        spans = list(_spans(redo.missing(self._connection, later)))
        cluster = placeholders.any_cluster(self._context)
        self._add_placeholders({first: Placeholder(cluster) for first, _ in spans})
        self._fail(
            {
                first: f"jobs {first} to {last} were submitted after the backup, and left no trace"
                for first, last in spans
                if last > first
            }
        )

    def _end_what_cannot_be_known(self, *, is_pruned: bool) -> None:
        """Fail as lost the pending jobs that must not be submitted without a person's word."""
        self._fail(dict.fromkeys(self._result.unknown, "it was submitted after the backup"))
        if is_pruned:
            older = known.may_run_again(self._connection).keys() - self._result.changed
            cause = "it may have run since the backup, which is older than the journal"
            self._fail(dict.fromkeys(older - self._result.added, cause))

    def _add_placeholders(self, new: Mapping[int, Placeholder]) -> None:
        placeholders.insert(self._context, self._connection, new)
        ids.skip_to(self._connection, {JOBS.name: max(new, default=0)})
        self._result.unknown.update(new)

    def _fail(self, causes: Mapping[int, str]) -> None:
        """Fail those of these jobs that are pending. One in flight fails if no poll finds it."""
        updates = jobs.begin_updates(self._connection, list(causes), self._context.now())
        for update in updates:
            if update.job.in_flight:
                update.job = update.job.with_attempt(suspected=Reason.LOST)
            elif update.job.state is State.PENDING:
                update.fire(Event("fail", Reason.LOST, causes[update.job.id]))
        jobs.write(self._connection, updates)


def _spans(numbers: Collection[int]) -> Iterator[tuple[int, int]]:
    """Yield the first and the last of each run of consecutive numbers."""
    for _, run in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        span = [number for _, number in run]
        yield span[0], span[-1]
