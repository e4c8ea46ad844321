"""Lists what needs a person, with the cause and the next step. `store.stuck` finds the jobs.

A job that waits its turn in the queue, behind other jobs, or under a quota that other jobs fill, is
not stuck, however long that takes.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.settings_problem import SettingsProblem
from tracker.core.states import Action, Hook, Reason, Trouble
from tracker.core.units import format_duration
from tracker.hosts.base import split_advice
from tracker.status import health, progress, settings, workers
from tracker.status.explain import beyond
from tracker.status.findings import Stuck
from tracker.store import admission, jobs, poll_targets, reports, stuck

LOST_ARE_LISTED_FOR = timedelta(days=7)
_TOO_MANY_ABANDONED = 3
_LONGEST_VERIFICATION = timedelta(minutes=30)
_UNCONFIRMED: dict[str, str] = {
    Action.CANCEL: "unconfirmed_cancel",
    Action.HOLD: "unconfirmed_hold",
    Action.RELEASE: "held",
}
"""The cause that is listed for each action that the scheduler has not confirmed."""
_HOLDERS: dict[Reason | None, str] = {Reason.USER: "a user", Reason.HANDSHAKE: "the tracker"}
_FOR_TROUBLE = {
    Trouble.UNREACHABLE: "run `tracker doctor`",
    Trouble.MISCONFIGURED: "correct that; `tracker doctor` checks the settings",
    Trouble.STOPPED: "see that job's `tracker logs`, and fix the cause; a change of the profile or "
    "of the runner's version starts it again at once",
}


def find(context: Context) -> list[Stuck]:
    """Return everything that is stuck. Components come first, since they are often the cause."""
    statuses, problems = health.clusters(context), settings.problems(context)
    of_jobs = [*progress.skipped_jobs(context), *progress.refused_jobs(context)]
    of_jobs += _stuck_outside_queue(context)
    for status in statuses:
        of_jobs += _stuck_in_queue(context, status.name)
    of_clusters = list(map(_stuck_settings, problems))
    explained = {problem.cluster for problem in problems}
    for status in statuses:
        if status.name not in explained:
            of_clusters += _stuck_cluster(status)
    of_components = [*of_clusters, *_stuck_services(context), *progress.stuck_workers(context)]
    return [*of_components, *sorted(of_jobs, key=lambda i: i.job_id or 0)]


def to_replay(context: Context) -> dict[int, bool]:
    """Return the ids of the jobs that are stuck or untracked, each with whether it may be
    resubmitted.

    A job may not be if only one of its effects is dead, or if it merely has no daemon.
    """
    jobs_at_fault: dict[int, bool] = {}
    for item in find(context):
        if item.job_id:
            at_fault = item.cause != "dead_effect"
            jobs_at_fault[item.job_id] = at_fault or jobs_at_fault.get(item.job_id, False)
        elif item.cause == "no_daemon" and item.cluster and not item.service:
            with context.database.read() as connection:
                jobs_at_fault |= dict.fromkeys(poll_targets.ids_on(connection, item.cluster), False)
    return jobs_at_fault


def _stuck_settings(problem: SettingsProblem) -> Stuck:
    cluster, service = problem.cluster, None if problem.cluster else "settings"
    return Stuck(
        None, cluster, problem.cause, problem.words, problem.next_step, problem.said, service
    )


def _stuck_cluster(status: health.ClusterStatus) -> Iterator[Stuck]:
    name, live = status.name, sum(status.jobs.values())
    if status.error:
        said, step = split_advice(status.error, name, "run `tracker doctor`")
        yield Stuck(None, name, "unreachable", None, f"{step}; the outage changes no job", said)
    if live and not status.attended:
        step = "`tracker run --detach`"
        yield Stuck(None, name, "no_daemon", f"nobody is tracking its live jobs ({live})", step)


def _stuck_services(context: Context) -> Iterator[Stuck]:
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
            cause = status.trouble or Trouble.UNREACHABLE
            yield Stuck(None, cluster, cause.value, None, _FOR_TROUBLE[cause], status.error, which)


def _stuck_in_queue(context: Context, name: str) -> Iterator[Stuck]:
    """Describe the stuck jobs that the scheduler has, or may have."""
    now, cluster = context.now(), context.clusters.get(name)
    before = now - workers.stuck_after(context, name)
    with context.database.read() as connection:
        in_flight = stuck.unconfirmed_submissions(connection, name, before)
        actions = stuck.unconfirmed_actions(connection, name, before)
        held = stuck.held(connection, name, before)
        hopeless = (
            stuck.unable_to_start(connection, name, cluster.can_never_start) if cluster else ()
        )
        late = stuck.past_time_limit(connection, name, before)
        found = {
            job.id: job for job in jobs.get_many(connection, [*in_flight, *held, *hopeless, *late])
        }

    def ours(ids: Sequence[int]) -> Iterator[JobSnapshot]:
        """Leave out the jobs that were adopted read-only, which their owners must fix."""
        return (found[id_] for id_ in ids if not found[id_].policy.read_only)

    def describe(job: JobSnapshot, cause: str, what: str, since: datetime, step: str) -> Stuck:
        words, said = f"{what} for {format_duration(now - since)}", beyond(job.detail, job.state)
        return Stuck(job.id, name, cause, words, step, said)

    for job in ours(in_flight):
        yield describe(
            job, "unsettled", "submission unconfirmed", job.attempt.opened_at, _replay(job.id)
        )
    for effect in actions:
        words = f"{effect.kind} unconfirmed for {format_duration(now - effect.created_at)}"
        step = f"{_replay(effect.job_id)}; if that fails, ask the administrators"
        yield Stuck(effect.job_id, name, _UNCONFIRMED[effect.kind], words, step, effect.last_error)
    for job in ours(held):
        what = f"held by {_HOLDERS.get(job.reason, 'the scheduler')}"
        yield describe(job, "held", what, job.changed_at, _release_or_cancel(job.id))
    for job in ours(hopeless):
        step = f"`tracker cancel {job.id}`, and submit a request that can be met"
        yield describe(job, "cannot_start", "unable to start", job.changed_at, step)
    for job in ours(late):
        deadline = job.changed_at + (job.attempt.time_limit or timedelta(0))
        step = f"{_replay(job.id)}; if it still runs, `tracker cancel {job.id}`"
        yield describe(job, "over_limit", "past its time limit", deadline, step)


def _stuck_outside_queue(context: Context) -> Iterator[Stuck]:
    """Describe the stuck jobs that the scheduler does not have yet, or is done with."""
    with context.database.read() as connection:
        lost = set(stuck.lost(connection, context.now() - LOST_ARE_LISTED_FOR))
        unsettled = set(stuck.often_abandoned(connection, _TOO_MANY_ABANDONED))
        dead = stuck.dead_effects(connection)
        held = set(admission.on_hold(connection))
        dead_reports = reports.dead(connection)
        verdicts = jobs.unverified(connection)
        tracked = jobs.get_many(
            connection, [*{*lost, *unsettled, *dead, *held, *dead_reports, *verdicts}]
        )
    for job in tracked:
        replay = _replay(job.id)
        if job.id in lost:
            again = "" if job.policy.adopted else "; with --resubmit to run it again"
            yield Stuck(job.id, job.cluster, "lost", None, replay + again, job.detail)
        age = context.now() - job.changed_at
        if job.id in held and age >= workers.stuck_after(context, job.cluster):
            words = f"pending for {format_duration(age)}, and on hold"
            yield Stuck(job.id, job.cluster, "held", words, _release_or_cancel(job.id))
        if job.id in unsettled:
            words = f"{job.deferrals} submissions in a row were not confirmed"
            step = f"fix the cause, then {replay}"
            yield Stuck(job.id, job.cluster, "unsettled", words, step, job.detail)
        verdict = verdicts.get(job.id)
        if verdict and (age := context.now() - verdict.heard_at) >= _LONGEST_VERIFICATION:
            words = f"it ended {format_duration(age)} ago, and its result is still not known"
            step = f"fix what the log names, or `tracker cancel {job.id}`"
            yield Stuck(job.id, job.cluster, "unsettled", words, step)
        for report in dead_reports.get(job.id, ()):
            step = f"fix the cause, then {replay}"
            if report.is_overtaken:
                step = f"later reports have arrived, so it is too late; {replay} dismisses it"
            words = f"its {report.description} was given up"
            yield Stuck(job.id, job.cluster, "dead_effect", words, step, report.error)
        for effect in dead.get(job.id, ()):
            words, said = f"its {effect.kind} was given up", effect.last_error or "it had no effect"
            where = f" (see `tracker logs --hooks {job.id}`)" if effect.kind == Hook.CLEANUP else ""
            step = f"fix the cause{where}, then {replay}"
            yield Stuck(job.id, job.cluster, "dead_effect", words, step, said)


def _replay(job_id: int) -> str:
    return f"`tracker replay {job_id}`"


def _release_or_cancel(job_id: int) -> str:
    return f"`tracker release {job_id}`, or `tracker cancel {job_id}`"
