"""Polls a cluster, commits the updates to its jobs, and cancels orphan submissions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tracker.context import ClusterSession, Context
from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Action, Outcome
from tracker.engine.poll import Poll
from tracker.engine.reopen import reopen
from tracker.lifecycle import handshake
from tracker.reconfigure.locations import note_queries
from tracker.store import components, faults, jobs, locations, native_ids, notes, poll_targets
from tracker.store.awaited import AwaitedJob
from tracker.store.components import Health
from tracker.store.notes import Note
from tracker.system import log


def reconcile(session: ClusterSession) -> Poll:
    """Poll the cluster, commit what has changed, and record the cluster's health."""
    poll = Poll.of_all(session.context, session.cluster)
    _commit(session, poll)
    reopen(session, poll)
    if poll.has_matches:
        note_queries(session.context, session.cluster, are_proved=poll.has_proved_settings)
    # An error during our own shutdown says nothing about the cluster.
    if not (poll.errors and session.stopping.is_set()):
        _record_health(session, poll)
        faults.record(session.lease, session.context.now(), poll.answered, poll.skipped)
    return poll


def reconcile_narrowly(session: ClusterSession, awaited: Sequence[AwaitedJob]) -> Poll:
    """Poll these jobs alone, and commit what has changed. The cluster's health stays as it is."""
    poll = Poll.of_awaited(session.context, session.cluster, awaited)
    _commit(session, poll)
    return poll


def cancel_orphans(session: ClusterSession, poll: Poll) -> None:
    """Cancel the submissions that carry one of our tokens and must not run.

    This needs no outbox, because every poll that sees an orphan submission cancels it again.
    """
    by_realm: dict[str, dict[str, int]] = defaultdict(dict)
    for record, job in find_orphans(session.context, poll).items():
        by_realm[record.realm][record.native_id] = job
    for realm, owners in by_realm.items():
        _cancel(session, realm, owners)

    ended = {record.token for record in poll.unmatched if record.phase.final}
    ended -= {record.token for record in _live_unmatched(poll)}
    if caught := [token for token in poll.watched if token in ended]:
        with session.lease.write() as connection:
            native_ids.stop_watching(connection, caught)


def find_orphans(context: Context, poll: Poll) -> dict[SchedulerRecord, int]:
    """Return the record of each orphan submission, with the id of the job that it was made for."""
    if not (live := _live_unmatched(poll)):
        return {}
    with context.database.read() as connection:
        owners = native_ids.token_owners(connection, [r.token for r in live if r.token])
    return {
        record: owner.job_id
        for record in live
        if (owner := owners.get(record.token or "")) and handshake.is_orphan(record, owner)
    }


def _commit(session: ClusterSession, poll: Poll) -> None:
    """Make the poll, and commit each batch of its updates."""
    for updates in poll.updates():
        for update in jobs.commit_if_unchanged(session.lease, updates):
            job = update.job
            if job.attempt.outcome is Outcome.ABANDONED:
                log.info("abandon", job=job.id, cluster=job.cluster, attempt=job.attempt.number)
        poll_targets.note_digests(session.lease, poll.agreements)
        poll.agreements.clear()


def _cancel(session: ClusterSession, realm: str, owners: Mapping[str, int]) -> None:
    """Cancel orphan submissions, and say so in their jobs' histories.

    `owners` maps each native id to its job. The note comes first, so that no crash can lose it.
    """
    cluster, now = session.cluster, session.context.now()
    why = "so that the job cannot run twice"
    cancels = [
        Note(job, f"cancelling the orphan submission {id_}, {why}") for id_, job in owners.items()
    ]
    notes.add(session.lease, cancels, now)
    failures = cluster.act(Action.CANCEL, realm, list(owners))
    for id_, job in owners.items():
        error = failures[id_].message if id_ in failures else None
        log.warning("cancel_stray", job=job, cluster=cluster.name, native_id=id_, error=error)
    refusals = [
        Note(owners[id_], f"could not cancel the orphan submission {id_}; each poll tries again")
        for id_ in failures
    ]
    notes.add(session.lease, refusals, now)


def _record_health(session: ClusterSession, poll: Poll) -> None:
    name, before, error = session.cluster.name, poll.before, "; ".join(poll.errors) or None
    health = Health(
        polled_at=poll.began,
        reached_at=poll.began if poll.reached else before.reached_at,
        good_since=None if error else poll.good_since,
        error=error,
        poll_seconds=(session.context.now() - poll.began).total_seconds(),
    )
    with session.lease.write() as connection:
        components.set_health(connection, name, health)
        if error or before.error:
            locations.set_problem(connection, session.lease.name, poll.settings_problem)
    if error and (error != before.error or not poll.reached):
        log.warning("poll_failed", cluster=name, error=error)
    elif before.error and not error:
        log.info("poll_recovered", cluster=name)


def _live_unmatched(poll: Poll) -> list[SchedulerRecord]:
    over = (Phase.ENDING, Phase.INTERRUPTED)
    return [r for r in poll.unmatched if not (r.phase.final or r.phase in over)]
