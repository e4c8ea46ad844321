"""Finds what needs a person, each thing with its cause and the next step.

A job that waits its turn in the queue, under a quota or behind other jobs is not stuck, however
long it takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.states import Action, Hook, State
from tracker.core.units import format_duration
from tracker.schedulers.registry import Cluster
from tracker.status import health
from tracker.store import admission, jobs, outbox, reports, stuck
from tracker.store.outbox import Waiting

LOST_ARE_LISTED_FOR = timedelta(days=7)
_TOO_MANY_ABANDONED = 3
_LONGEST_REVIEW = timedelta(minutes=30)
_UNKNOWN_CLUSTERS_PATIENCE = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Stuck:
    job_id: int | None
    """None if the trouble is a whole cluster's, source's or reporter's."""
    cluster: str | None
    cause: str
    words: str | None
    """The tracker's own."""
    next_step: str
    said: str | None = None
    """By a scheduler, a service or a command, and so perhaps not for all eyes."""
    service: str | None = None
    """Such as `source ci`."""

    @property
    def explanation(self) -> str:
        return ": ".join(filter(None, (self.words, self.said)))


def find(context: Context) -> list[Stuck]:
    """Clusters come first, since their trouble is often the cause of their jobs'."""
    statuses = health.clusters(context)
    of_jobs = list(_off_the_scheduler(context))
    for status in statuses:
        of_jobs += _on_the_scheduler(context, status.name)
    of_clusters = [item for status in statuses for item in _of_cluster(context, status)]
    return [*of_clusters, *_of_services(context), *sorted(of_jobs, key=lambda i: i.job_id or 0)]


def to_replay(context: Context) -> dict[int, bool]:
    """The jobs that are stuck, or that nobody is tracking; and whether each is itself at fault."""
    jobs_at_fault: dict[int, bool] = {}
    for item in find(context):
        if item.job_id:
            at_fault = item.cause != "dead_effect"
            jobs_at_fault[item.job_id] = at_fault or jobs_at_fault.get(item.job_id, False)
        elif item.cause == "no_daemon" and item.cluster and not item.service:
            with context.database.read() as connection:
                jobs_at_fault |= {
                    job.id: False for job in jobs.with_scheduler(connection, item.cluster)
                }
    return jobs_at_fault


def _of_cluster(context: Context, status: health.ClusterStatus) -> Iterator[Stuck]:
    name, live = status.name, sum(status.jobs.values())
    if status.error:
        yield Stuck(
            None, name, "unreachable", None, "run `tracker doctor`; no job is lost", status.error
        )
    if live and not status.attended:
        known = name in context.clusters
        step = "`tracker run --detach`" if known else f"put [clusters.{name}] back in the settings"
        yield Stuck(None, name, "no_daemon", f"nobody is tracking its live jobs ({live})", step)


def _of_services(context: Context) -> Iterator[Stuck]:
    for status in health.services(context):
        which, source = f"{status.kind} {status.name}", context.sources.get(status.name)
        cluster = source.cluster.name if source and status.kind == "source" else None
        if status.oldest and not status.attended:
            step = "`tracker run --detach`"
            if status.name not in context.reporters:
                step = "put it back in the settings; else a daemon gives them up after a day"
            words = f"nobody is delivering its reports ({status.waiting})"
            yield Stuck(None, None, "no_daemon", words, step, service=which)
        elif status.error and (status.kind == "source" or status.waiting):
            yield Stuck(
                None, cluster, "unreachable", None, "run `tracker doctor`", status.error, which
            )


def _on_the_scheduler(context: Context, name: str) -> Iterator[Stuck]:
    now, cluster = context.now(), context.clusters.get(name)
    is_hopeless = cluster.can_never_start if cluster else lambda detail: False
    with context.database.read() as connection:
        suspects = stuck.suspects(connection, name, now - _patience(cluster), is_hopeless)
        tracked = jobs.get_many(connection, suspects)
        waiting = {e.job_id: e for e in outbox.waiting(connection, outbox.target_of(name))}
    return filter(None, (_of_live(job, cluster, waiting.get(job.id), now) for job in tracked))


def _of_live(
    job: JobSnapshot, cluster: Cluster | None, effect: Waiting | None, now: datetime
) -> Stuck | None:
    patience = _patience(cluster)
    attempt, id_ = job.attempt, job.id

    def stuck(cause: str, what: str, since: datetime, step: str, said: str | None) -> Stuck:
        words = f"{what} for {format_duration(now - since)}"
        return Stuck(id_, job.cluster, cause, words, step, said)

    replay = f"`tracker replay {id_}`"
    if job.in_flight:
        if now - attempt.opened_at < patience:
            return None
        return stuck("unsettled", "submission unconfirmed", attempt.opened_at, replay, job.detail)
    if effect:
        if now - effect.created_at < patience:
            return None
        cause = "unconfirmed_cancel" if effect.kind == Action.CANCEL else "held"
        if effect.kind == Action.HOLD:
            cause = "unconfirmed_hold"
        step = f"{replay}; if that fails, ask the administrators"
        return stuck(
            cause, f"{effect.kind} unconfirmed", effect.created_at, step, effect.last_error
        )
    if job.policy.read_only:
        return None  # It is somebody else's to mend.
    if job.state is State.HELD and not job.suspended and now - job.changed_at >= patience:
        return stuck(
            "held", f"held ({job.reason})", job.changed_at, _to_lift_a_hold(job), job.detail
        )
    if job.state is State.SUBMITTED and cluster and cluster.can_never_start(job.detail or ""):
        step = f"`tracker cancel {id_}`, and submit a request that can be met"
        return stuck("cannot_start", "unable to start", job.changed_at, step, job.detail)
    if job.state is State.RUNNING and attempt.time_limit:
        deadline = job.changed_at + attempt.time_limit
        if now - deadline >= patience:
            step = f"{replay}; if it still runs, `tracker cancel {id_}`"
            return stuck("over_limit", "past its time limit", deadline, step, job.detail)
    return None


def _off_the_scheduler(context: Context) -> Iterator[Stuck]:
    with context.database.read() as connection:
        lost = set(stuck.lost(connection, context.now() - LOST_ARE_LISTED_FOR))
        unsettled = set(stuck.often_abandoned(connection, _TOO_MANY_ABANDONED))
        dead = stuck.dead_effects(connection)
        held = set(admission.on_hold(connection))
        untold = reports.dead(connection)
        verdicts = jobs.verdicts(connection)
        tracked = jobs.get_many(
            connection, [*{*lost, *unsettled, *dead, *held, *untold, *verdicts}]
        )
    for job in tracked:
        replay = f"`tracker replay {job.id}`"
        if job.id in lost:
            again = "" if job.policy.adopted else "; with --resubmit to run it again"
            yield Stuck(job.id, job.cluster, "lost", None, replay + again, job.detail)
        if job.id in held and (age := context.now() - job.changed_at) >= _patience(
            context.clusters.get(job.cluster)
        ):
            words = f"pending for {format_duration(age)}, and on hold"
            yield Stuck(job.id, job.cluster, "held", words, _to_lift_a_hold(job))
        if job.id in unsettled:
            words = f"{job.deferrals} submissions in a row were not confirmed"
            step = f"mend the cause, then {replay}"
            yield Stuck(job.id, job.cluster, "unsettled", words, step, job.detail)
        if job.verdict and (age := context.now() - job.verdict.heard_at) >= _LONGEST_REVIEW:
            words = f"it ended {format_duration(age)} ago, and its result is still not known"
            step = f"mend what the log names, or `tracker cancel {job.id}`"
            yield Stuck(job.id, job.cluster, "unsettled", words, step)
        for target, error in untold.get(job.id, {}).items():
            words = f"its report to {target.partition(':')[2]} was given up"
            step = f"see to the cause, then {replay}"
            yield Stuck(job.id, job.cluster, "dead_effect", words, step, error)
        for effect in dead.get(job.id, ()):
            words, said = f"its {effect.kind} was given up", effect.last_error or "it had no effect"
            look = (
                f"`tracker logs --hooks {job.id}`" if effect.kind == Hook.CLEANUP else "the cause"
            )
            step = f"see to {look}, then {replay}"
            yield Stuck(job.id, job.cluster, "dead_effect", words, step, said)


def _patience(cluster: Cluster | None) -> timedelta:
    return cluster.settings.patience if cluster else _UNKNOWN_CLUSTERS_PATIENCE


def _to_lift_a_hold(job: JobSnapshot) -> str:
    return f"`tracker release {job.id}`, or `tracker cancel {job.id}`"
