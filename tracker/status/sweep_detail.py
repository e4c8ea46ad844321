"""This module gathers the data for a sweep's web page.

Other people may see the page, so the parameters are read only if the settings allow that.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import fmean

from tracker.context import Context
from tracker.core import estimate
from tracker.core.advice import Advice
from tracker.core.errors import JobNotFoundError
from tracker.core.public import Job
from tracker.core.request import JobFilter
from tracker.core.shared_parameters import Parameters, telling
from tracker.core.states import Reason, State
from tracker.core.text import common_start
from tracker.core.units import count, format_duration
from tracker.status import explain, failures, next_steps, redaction, usage
from tracker.status.last_seen import LastSeen
from tracker.status.next_steps import NextStep
from tracker.store import jobs, queries, sweep_tasks
from tracker.store.sweep_tasks import Task

_MAX_CAUSES = 10
_UNFINISHED = (State.FAILED, State.CANCELLED)


@dataclass(frozen=True, slots=True, kw_only=True)
class Cause:
    """A cause is one way in which some of a sweep's jobs failed or were cancelled."""

    first: Job
    count: int
    why: str
    """This sentence explains the end of the first of those jobs."""
    shared: str | None
    """This sentence names the parameter values that set those jobs apart."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepDetail:
    """A sweep detail holds everything that the web page shows about one sweep."""

    id: int
    name: str
    first: Job
    tasks: Sequence[Task]
    parameters: Mapping[int, Parameters]
    """These are the jobs' parameters by their ids, if they may be shown."""
    states: Counter[str]
    outlook: str | None
    """The outlook is a sentence on the time left. There is none once every job has ended."""
    causes: Sequence[Cause]
    advice: Sequence[Advice]
    next_steps: Sequence[NextStep]


def sweep_detail(context: Context, sweep_id: int) -> SweepDetail:
    """Load a sweep's detail, or raise `JobNotFoundError`."""
    with context.database.read() as connection:
        if not (tasks := sweep_tasks.tasks(connection, sweep_id)):
            raise JobNotFoundError(f"there is no sweep {sweep_id}")
        (first,) = queries.get(connection, [tasks[0].id])
        name = jobs.get_specs(connection, [first.id])[first.id].sweep_name
        is_shown = context.config.web.show_parameters
        parameters = sweep_tasks.parameters(connection, sweep_id) if is_shown else {}
    redaction.hide_secrets_among(parameters.values())
    states, names = Counter(task.state for task in tasks), [task.name for task in tasks]
    advice = usage.advice(context, JobFilter(sweep=(str(sweep_id),)))
    causes = list(_causes(context, tasks, parameters))
    steps = list(_next_steps(context, first, advice)) if states[State.FAILED] else []
    if not steps and (cut := [it.first for it in causes if it.first.reason is Reason.DEPENDENCY]):
        steps += next_steps.after_a_dependency(context, cut[0], "the jobs that need it")
    return SweepDetail(
        id=sweep_id,
        name=name or common_start(min(names), max(names)),
        first=first,
        tasks=tasks,
        parameters=parameters,
        states=states,
        outlook=_outlook(context, first, tasks, states),
        causes=causes,
        advice=advice,
        next_steps=steps,
    )


def _outlook(
    context: Context, first: Job, tasks: Sequence[Task], states: Counter[str]
) -> str | None:
    """Say how long the sweep has still to run, or why that cannot be told."""
    waiting, held = states[State.PENDING] + states[State.SUBMITTED], states[State.HELD]
    if not (waiting or states[State.RUNNING]):
        return "The rest is on hold." if held else None
    now = context.now()
    unseen = LastSeen.read(context).by_cluster
    with context.database.read() as connection:
        live = sweep_tasks.live_states(connection, [first.sweep_id], unseen)
    if live:
        seen, cluster = min((unseen[cluster], cluster) for _, cluster, _ in live)
        return (
            f"These states were last seen {format_duration(now - seen)} ago. "
            f"The cluster {cluster} has no daemon, or does not answer."
        )
    times = [
        t.run_seconds for t in tasks if t.state == State.FINISHED and t.run_seconds is not None
    ]
    if not times:
        return "The time left can be estimated once a job has finished."
    with context.database.read() as connection:
        left = estimate.time_left(
            now=now,
            typical_run=timedelta(seconds=fmean(times)),
            running_since=sweep_tasks.starts_of_the_running(connection, first.sweep_id),
            waiting=waiting,
            latest_starts=sweep_tasks.latest_starts(connection, first.sweep_id),
        )
    if left is None:
        return "None of its jobs is running, so the time left depends on the queue."
    if not left:
        return "The jobs that are still running have taken longer than those that finished."
    apart = f", not counting {count(held, 'job')} on hold" if held else ""
    return f"About {_roughly(left)} left{apart}, judging by the {len(times):,} that finished."


def _roughly(length: timedelta) -> str:
    seconds = length.total_seconds()
    step = 1 if seconds < 120 else 60 if seconds < 2 * 3600 else 900
    return format_duration(timedelta(seconds=max(round(seconds / step), 1) * step))


def _causes(
    context: Context, tasks: Sequence[Task], parameters: Mapping[int, Parameters]
) -> Iterator[Cause]:
    """Yield the commonest causes, with the failures before the cancels."""
    groups = defaultdict(list)
    for task in tasks:
        if task.state in _UNFINISHED:
            code = task.exit_code if task.reason == Reason.EXIT_CODE else None
            groups[task.state, task.reason, code].append(task)
    ordered = sorted(
        groups.values(), key=lambda alike: (alike[0].state != State.FAILED, -len(alike))
    )
    successes = [parameters.get(t.id, {}) for t in tasks if groups and t.state == State.FINISHED]
    for alike in ordered[:_MAX_CAUSES]:
        with context.database.read() as connection:
            (first,) = queries.get(connection, [alike[0].id])
        shared = None
        if first.state is State.FAILED:
            shared = telling([parameters.get(task.id, {}) for task in alike], successes)
        yield Cause(
            first=first,
            count=len(alike),
            why=explain.why(context, first.id, redaction.for_page(context.config.web, first))[0],
            shared=shared
            and failures.describe_shared(shared, len(alike), len(successes), "{}={}".format),
        )


def _next_steps(context: Context, first: Job, advice: Sequence[Advice]) -> Iterator[NextStep]:
    failed = ("--sweep", first.sweep_id, "--state", State.FAILED)
    yield next_steps.step(context, "To see their output", "logs", *failed, "--tail", 5)
    if next_steps.can_be_rerun(context, first):
        options = next_steps.options_after_limit(advice)
        yield next_steps.step(context, "To run them again", "rerun", *failed, *options)
