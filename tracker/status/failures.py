"""This module sums up the failures among many jobs, and says how to run those jobs again.

The terminal and notifications show the same lines, but may quote less or more of users' text.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tracker.context import Context
from tracker.core.arrays import as_ranges
from tracker.core.public import Job
from tracker.core.request import JobFilter
from tracker.core.shared_parameters import Shared, telling
from tracker.core.states import Reason, State
from tracker.core.units import count
from tracker.status import explain
from tracker.store import queries

_MAX_CAUSES = 10
_MAX_RANGES_SHOWN = 8
_MAX_SWEEPS_NAMED = 3
_LONGEST_DETAIL = 200
_EXPLAINED_BY_DETAIL = (Reason.REJECTED, Reason.CHECK_FAILED, Reason.SCHEDULER, Reason.SIGNAL)


class Quoting(NamedTuple):
    """These functions return what is shown of text that is not the tracker's own."""

    detail: Callable[[str], str | None]
    parameter: Callable[[str, str], str]
    """This is given a parameter's name and its value."""


def by_cause(jobs: Iterable[Job], state: State = State.FAILED) -> list[list[Job]]:
    """Group the jobs in a state by cause, the commonest first, and each group in order of id."""
    groups = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.id):
        if job.state is state:
            groups[explain.summary(job)].append(job)
    return sorted(groups.values(), key=len, reverse=True)


def headline(alike: Sequence[Job]) -> str:
    ids = some_ids(job.id for job in alike)
    return f"{count(len(alike), 'job')} {explain.summary(alike[0])}: {ids}"


def describe(jobs: Sequence[Job], quoting: Quoting) -> Iterator[str]:
    """Yield a line for each cause of failure, and below it what its jobs have in common."""
    causes, finished = by_cause(jobs), defaultdict(list)
    for job in jobs:
        if job.state is State.FINISHED:
            finished[job.sweep_id].append(job.parameters)
    for alike in causes[:_MAX_CAUSES]:
        first = alike[0]
        yield headline(alike)
        detail = first.detail if first.reason in _EXPLAINED_BY_DETAIL else None
        if quoted := detail and quoting.detail(detail[:_LONGEST_DETAIL]):
            whose = "" if all(job.detail == detail for job in alike) else f"Job {first.id}: "
            yield f"  {whose}{quoted}"
        peers = [own for sweep in {job.sweep_id for job in alike} for own in finished[sweep]]
        if shared := telling([job.parameters for job in alike], peers):
            yield f"  {describe_shared(shared, len(alike), len(peers), quoting.parameter)}"
    if others := sum(map(len, causes[_MAX_CAUSES:])):
        yield f"{count(others, 'job')} failed in other ways."


def next_commands(
    context: Context,
    jobs: Sequence[Job],
    config_file: str | None,
    *,
    by_parameter: bool = True,
    rerun_options: Sequence[str] = (),
) -> Iterator[str]:
    """Yield the commands that show the failed jobs' output, and that run them again.

    Without `by_parameter`, no command has the value of a parameter.
    """
    failed = sorted((job for job in jobs if job.state is State.FAILED), key=lambda job: job.id)
    if not failed:
        return
    selection = _selection(context, failed, by_parameter)
    if any(job.started_at for job in failed):
        yield f"To see why:    {command(config_file, 'logs', *selection, '--tail', '5')}"
    if submitted := [job for job in failed if job.source == "submit"]:
        if len(submitted) < len(failed):
            selection = _selection(context, submitted, by_parameter)
        yield f"To run again:  {command(config_file, 'rerun', *selection, *rerun_options)}"


def command(config_file: str | None, *words: str) -> str:
    return shlex.join(["tracker", *(("--config", config_file) if config_file else ()), *words])


def some_ids(ids: Iterable[int]) -> str:
    ranges = as_ranges(ids).split(",")
    more = " and others" if ranges[_MAX_RANGES_SHOWN:] else ""
    return ", ".join(ranges[:_MAX_RANGES_SHOWN]) + more


def describe_shared(
    shared: Shared, failures: int, successes: int, quote: Callable[[str, str], str]
) -> str:
    """Say which values some failures share. `quote` is given each one's name and value."""
    values = " and ".join(quote(*pair) for pair in shared.values.items())
    subject = "It has" if failures == 1 else "They all have"
    if not shared.successes:
        return f"{subject} {values}, unlike every job that finished."
    return f"{subject} {values}, like only {shared.successes:,} of the {successes:,} that finished."


def _selection(context: Context, failed: Sequence[Job], by_parameter: bool) -> list[str]:
    """Return arguments that select exactly these jobs: a filter if one does, or else their ids."""
    ids, sweeps = [job.id for job in failed], sorted({job.sweep_id for job in failed})
    if len(sweeps) <= _MAX_SWEEPS_NAMED and len(sweeps) < len(ids):
        common = set.intersection(*(set(job.parameters.items()) for job in failed))
        for parameters in ({}, dict(sorted(common))) if by_parameter else ({},):
            criteria = {"sweep": sweeps, "state": "failed", "parameters": parameters}
            with context.database.read() as connection:
                matching = queries.find(connection, JobFilter.parse(criteria, context.now))
            if [job.id for job in matching] == ids:
                return [
                    *(word for sweep in sweeps for word in ("--sweep", str(sweep))),
                    *(word for pair in parameters.items() for word in ("--param", "=".join(pair))),
                    *("--state", "failed"),
                ]
    return as_ranges(ids).split(",")
