"""Keeps changed settings from cutting live jobs off from where they really run.

The database remembers the state folder, and for each cluster its scheduler and the ways of querying
it that are known to reach its jobs. Through anything else, a job would seem to be gone, and would
be judged lost or be submitted again. So while a live job depends on the old value, nothing is done
with the new one.

Other query commands or variables may well lead to the same queue, as when a path is corrected. They
are accepted as soon as they show one of the jobs.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.records import SchedulerRecord
from tracker.core.settings_problem import SettingsProblem, SettingsRefusedError
from tracker.core.states import Reason
from tracker.schedulers.base import AccountingQuery
from tracker.schedulers.registry import Cluster
from tracker.store import components, leases, locations
from tracker.store.database import lock_inserts
from tracker.store.locations import STATE_FOLDER, Location, Queries

_MAX_KNOWN_QUERIES = 8
_ACCEPT = "run `tracker accept-settings`"


def state_folder_problem(connection: sa.Connection, state_dir: Path) -> SettingsProblem | None:
    """Describe why a state folder cannot be used with this database, if it cannot."""
    known = locations.get(connection, STATE_FOLDER)
    if known is None or state_dir.resolve() == Path(known.place).resolve():
        return None
    said = f"it was {known.place}, and is now {state_dir}"
    if holder := next(iter(leases.holders(connection).values()), None):
        step = "run `tracker stop`, and start the daemon again; or undo the change"
        if not holder.process.is_here:
            step = "give every host the same state_dir; to change it, stop the daemons on all first"
        words = "the change to state_dir needs a restart"
        return SettingsProblem("needs_restart", words, step, f"{said}; {holder} uses the old one")
    if locations.has_unfinished_work(connection):
        words = "state_dir has changed, and live jobs have their files in the old one"
        step = (
            "set it back until they have ended; if you moved the folder, leave a link at its old "
            f"path; if it is gone for good, {_ACCEPT}"
        )
        return SettingsProblem("cut_off", words, step, said)
    return None


def claim_state_folder(context: Context) -> None:
    """Note the state folder before using it. Raise `SettingsRefusedError` if another is in use."""
    wanted = Location(str(context.config.state_dir))
    with context.database.read() as connection:
        if locations.get(connection, STATE_FOLDER) == wanted:
            return
    with context.database.write() as connection:
        lock_inserts(connection)
        _refuse(state_folder_problem(connection, context.config.state_dir))
        locations.put(connection, STATE_FOLDER, wanted)


def cluster_problem(
    connection: sa.Connection, cluster: Cluster, *, with_variables: bool = True
) -> SettingsProblem | None:
    """Describe why the cluster is not known to reach its live jobs. This makes no query to it."""
    known = locations.get(connection, leases.for_cluster(cluster.name))
    if known is None:
        return None
    if problem := _scheduler_problem(connection, cluster, known):
        return problem
    ours = _queries_of(cluster)
    changed = min((_differences(ours, other) for other in known.queries), key=len, default=[])
    changed = [name for name in changed if with_variables or not name.startswith("$")]
    if not (changed and locations.has_polled_job(connection, cluster.name)):
        return None
    return SettingsProblem(
        "cut_off",
        f"{cluster.name} has not shown its live jobs since the change to {' and '.join(changed)}",
        f"undo that until they have ended; if it is still the same cluster, {_ACCEPT}",
        cluster=cluster.name,
    )


def claim_scheduler(context: Context, cluster: Cluster) -> None:
    """Note a cluster's scheduler and the state folder, before a job is stored for them.

    Raise `SettingsRefusedError` if live jobs were stored for others.
    """
    claim_state_folder(context)
    name, scheduler = leases.for_cluster(cluster.name), _place_of(cluster)
    with context.database.read() as connection:
        if (known := locations.get(connection, name)) and known.place == scheduler:
            return
    with context.database.write() as connection:
        lock_inserts(connection)
        known = locations.get(connection, name)
        if known is None or known.place != scheduler:
            _refuse(known and _scheduler_problem(connection, cluster, known))
            locations.put(connection, name, Location(scheduler))


def claim_cluster(context: Context, cluster: Cluster) -> None:
    """Note all of a cluster's location, before a job is submitted to it or adopted from it.

    Raise as `verify` does if the cluster may not be the one that has the live jobs.
    """
    note_queries(context, cluster, are_proved=verify(context, cluster))


def note_queries(context: Context, cluster: Cluster, *, are_proved: bool) -> None:
    """Note how the cluster is queried now, given the result of `verify`.

    Ways that `are_proved` to reach the same jobs are kept side by side, so that processes with
    different variables need not prove them again and again.
    """
    name, ours = leases.for_cluster(cluster.name), _queries_of(cluster)
    with context.database.read() as connection:
        known = locations.get(connection, name)
    if known and known.place == _place_of(cluster) and ours in known.queries:
        return
    claim_scheduler(context, cluster)
    with context.database.write() as connection:
        lock_inserts(connection)
        if are_proved or not cluster_problem(connection, cluster):
            queries = (ours, *(known.queries if known and are_proved else ()))
            location = Location(_place_of(cluster), queries[:_MAX_KNOWN_QUERIES])
            locations.put(connection, name, location)


def verify(context: Context, cluster: Cluster) -> bool:
    """Check that a poll of the cluster will tell the truth about its jobs. Nothing is written.

    Return True if that had to be proved, and the queue proved it. Raise `SettingsRefusedError` if
    there is no proof, and `QueryFailedError` if the cluster cannot be asked for one.
    """
    with context.database.read() as connection:
        _refuse(state_folder_problem(connection, context.config.state_dir))
        if (problem := cluster_problem(connection, cluster)) is None:
            return False
        known = locations.get(connection, leases.for_cluster(cluster.name))
        _refuse(known and _scheduler_problem(connection, cluster, known))
        by_realm = _polled_jobs(connection, cluster)
    unlisted = [realm for realm, own in by_realm.items() if not _lists_any(cluster, realm, own)]
    if not all(_have_ended(context, cluster, realm, by_realm[realm]) for realm in unlisted):
        raise SettingsRefusedError(problem)
    return not unlisted


def _polled_jobs(connection: sa.Connection, cluster: Cluster) -> dict[str, list[JobSnapshot]]:
    from tracker.store import jobs, poll_targets  # Submitting a job needs neither.

    realms = poll_targets.of_cluster(connection, cluster.name)
    return {realm: jobs.get_many(connection, targets.ids) for realm, targets in realms.items()}


def accept(context: Context) -> list[SettingsProblem]:
    """Forget where the live jobs were, so that they are looked for where the settings say.

    Return the problems that this overrides.
    """
    with context.database.write() as connection:
        lock_inserts(connection)
        found = {STATE_FOLDER: state_folder_problem(connection, context.config.state_dir)}
        if (problem := found[STATE_FOLDER]) and problem.cause == "needs_restart":
            raise SettingsRefusedError(problem)
        reported = locations.problems(connection)
        for cluster in context.clusters.values():
            name = leases.for_cluster(cluster.name)
            here = cluster_problem(connection, cluster, with_variables=False)
            found[name] = here or reported.get(name)
        accepted = {name: problem for name, problem in found.items() if problem}
        for name in accepted:
            locations.forget(connection, name)
            locations.set_problem(connection, name, None)
        components.wake(connection, (p.cluster for p in accepted.values() if p.cluster))
    return list(accepted.values())


def _refuse(problem: SettingsProblem | None) -> None:
    if problem:
        raise SettingsRefusedError(problem)


def _scheduler_problem(
    connection: sa.Connection, cluster: Cluster, known: Location
) -> SettingsProblem | None:
    name, old, new = cluster.name, known.place, _place_of(cluster)
    if old == new or not locations.has_live_job(connection, name):
        return None
    return SettingsProblem(
        "cut_off",
        f"the scheduler of {name} has changed from {old} to {new}, but it has live jobs for {old}",
        "set it back until they have ended, and give the new cluster another name",
        cluster=name,
    )


def _place_of(cluster: Cluster) -> str:
    """Return what no queue can prove to be the same: the scheduler, and where the files are."""
    scheduler, ssh = cluster.settings.scheduler, cluster.settings.ssh
    return f"{scheduler} over SSH (ssh.state_dir {ssh.state_dir})" if ssh else scheduler


def _queries_of(cluster: Cluster) -> Queries:
    """Return digests of the cluster's query settings, since a command line may hold a secret."""
    return {
        name: hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
        for name, value in cluster.query_settings().items()
    }


def _differences(one: Queries, other: Queries) -> list[str]:
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))


def _lists_any(cluster: Cluster, realm: str, own: Sequence[JobSnapshot]) -> bool:
    queue = cluster.queue(realm, {job.attempt.uid for job in own if job.attempt.uid})
    marks = {mark for record in queue for mark in _marks_of(record)}
    return any(_mark_of(job) in marks for job in own)


def _have_ended(context: Context, cluster: Cluster, realm: str, own: Sequence[JobSnapshot]) -> bool:
    """Return whether accounting has the end of every one of these jobs, so that none needs the
    queue.
    """
    if not all(job.attempt.native_id for job in own):
        return False
    records = cluster.accounting(realm, [accounting_query(context, job) for job in own])
    final = [r for r in records if r.phase.final and r.reason is not Reason.LOST]
    if cluster.keeps_outcomes_in_logs:  # A job's own log is the same, whatever the commands are.
        return {job.attempt.native_id for job in own} <= {record.native_id for record in final}
    return set(map(_mark_of, own)) <= {mark for record in final for mark in _marks_of(record)}


def accounting_query(context: Context, job: JobSnapshot) -> AccountingQuery:
    attempt, policy = job.attempt, job.policy
    log = policy.scheduler_log if policy.adopted else str(context.files(job).scheduler_log)
    since = attempt.queued_at or attempt.opened_at
    return AccountingQuery(str(attempt.native_id), since, log, attempt.uid, policy.adopted)


def _mark_of(job: JobSnapshot) -> object:
    """Return what tells the job from any job of another cluster, which may use the same ids."""
    attempt = job.attempt
    if job.policy.adopted:
        return attempt.native_id, attempt.uid, attempt.queued_at
    return attempt.token


def _marks_of(record: SchedulerRecord) -> tuple[object, object]:
    return record.token, (record.native_id, record.uid, record.queued_at)
