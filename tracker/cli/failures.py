"""This module sums up the failures among many jobs, and says how to run those jobs again."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from tracker.cli.output import one_line
from tracker.cli.session import Session, count, say
from tracker.core.arrays import as_ranges
from tracker.core.public import Job
from tracker.core.shared_parameters import Shared, telling
from tracker.core.states import Reason, State
from tracker.status import explain

_MAX_CAUSES = 10
_MAX_RANGES_SHOWN = 8
_MAX_SWEEPS_NAMED = 3
_LONGEST_DETAIL = 200
_EXPLAINED_BY_DETAIL = (Reason.REJECTED, Reason.CHECK_FAILED, Reason.SCHEDULER, Reason.SIGNAL)


def report(session: Session, jobs: Sequence[Job]) -> None:
    """Print the failed jobs by cause, the commonest first, and the commands to go on with."""
    failed = sorted((job for job in jobs if job.state is State.FAILED), key=lambda job: job.id)
    if not failed:
        return
    by_cause, finished = defaultdict(list), defaultdict(list)
    for job in failed:
        by_cause[explain.summary(job)].append(job)
    for job in jobs:
        if job.state is State.FINISHED:
            finished[job.sweep_id].append(job.parameters)
    causes = sorted(by_cause.items(), key=lambda item: -len(item[1]))
    for cause, alike in causes[:_MAX_CAUSES]:
        say(f"{count(len(alike), 'job')} {cause}: {_some_ids(alike)}")
        details = {job.detail for job in alike}
        if alike[0].reason in _EXPLAINED_BY_DETAIL and (detail := alike[0].detail):
            whose = "" if len(details) == 1 else f"Job {alike[0].id}: "
            say(f"  {whose}{one_line(detail[:_LONGEST_DETAIL])}")
        peers = [own for sweep in {job.sweep_id for job in alike} for own in finished[sweep]]
        if shared := telling([job.parameters for job in alike], peers):
            say(f"  {_describe(shared, len(alike), len(peers))}")
    if others := sum(len(alike) for _, alike in causes[_MAX_CAUSES:]):
        say(f"{count(others, 'job')} failed in other ways.")
    _suggest_commands(session, failed)


def _describe(shared: Shared, failures: int, successes: int) -> str:
    values = " and ".join(one_line(f"{name}={value}") for name, value in shared.values.items())
    subject = "It has" if failures == 1 else "They all have"
    if not shared.successes:
        return f"{subject} {values}, unlike every job that finished."
    return f"{subject} {values}, like only {shared.successes:,} of the {successes:,} that finished."


def _suggest_commands(session: Session, failed: Sequence[Job]) -> None:
    program = ["tracker", *(("--config", session.config_file) if session.config_file else ())]
    selection = _selection(session, failed)
    if any(job.started_at for job in failed):
        say(f"To see why:    {shlex.join([*program, 'logs', *selection, '--tail', '5'])}")
    if submitted := [job for job in failed if job.source == "submit"]:
        selection = selection if len(submitted) == len(failed) else _selection(session, submitted)
        say(f"To run again:  {shlex.join([*program, 'rerun', *selection])}")


def _selection(session: Session, failed: Sequence[Job]) -> list[str]:
    """Return arguments that select exactly these jobs: a filter if one does, or else their ids."""
    ids, sweeps = [job.id for job in failed], sorted({job.sweep_id for job in failed})
    if len(sweeps) <= _MAX_SWEEPS_NAMED and len(sweeps) < len(ids):
        common = set.intersection(*(set(job.parameters.items()) for job in failed))
        for parameters in ({}, dict(sorted(common))):
            matching = session.tracker.list(sweep=sweeps, state="failed", parameters=parameters)
            if [job.id for job in matching] == ids:
                return [
                    *(word for sweep in sweeps for word in ("--sweep", str(sweep))),
                    *(word for pair in parameters.items() for word in ("--param", "=".join(pair))),
                    *("--state", "failed"),
                ]
    return as_ranges(ids).split(",")


def _some_ids(jobs: Sequence[Job]) -> str:
    ranges = as_ranges(job.id for job in jobs).split(",")
    more = " and others" if ranges[_MAX_RANGES_SHOWN:] else ""
    return ", ".join(ranges[:_MAX_RANGES_SHOWN]) + more
