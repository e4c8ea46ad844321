"""This module defines the JOB arguments and the filter options by which commands select jobs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import click

from tracker.cli.completion import CLUSTER, REASON, STATE
from tracker.cli.help_layout import option, together
from tracker.cli.session import Session, duration_option, say
from tracker.core.errors import InputError
from tracker.core.states import State

LIVE = tuple(state for state in State if not state.ended)

_JOBS_SAMPLED = 1000
_MAX_SUGGESTED = 10
_SECTION = "Filters (a job must match all that you give)"
_filter = partial(option, section=_SECTION)
_FILTERS = (
    _filter(
        "--sweep",
        multiple=True,
        metavar="JOB",
        help="Select all the jobs that were submitted together with JOB, which may be `last`. "
        "Repeat it to allow several.",
    ),
    _filter(
        "--state",
        multiple=True,
        type=STATE,
        help=f"Select jobs in this state: {', '.join(State)}. Repeat it to allow several.",
    ),
    _filter(
        "--reason",
        multiple=True,
        type=REASON,
        help="Select jobs that are in their state for this reason, such as timeout or "
        "out_of_memory. Repeat it to allow several.",
    ),
    _filter(
        "--param",
        multiple=True,
        metavar="NAME=VALUE",
        help="Select jobs whose parameter NAME is exactly VALUE. Repeat it for other parameters, "
        "or to allow several values of one.",
    ),
    _filter(
        "--name",
        multiple=True,
        metavar="GLOB",
        help="Select jobs whose name matches, such as 'train-*'. Repeat it to allow several.",
    ),
    _filter("--cluster", type=CLUSTER, help="Select jobs on this cluster."),
    _filter("--group", metavar="NAME", help="Select jobs in this group."),
    _filter(
        "--label", multiple=True, metavar="K=V", help="Select jobs with this label. Repeatable."
    ),
    _filter("--key", metavar="KEY", help="Select the job with this key."),
    duration_option(
        "--since",
        section=_SECTION,
        help="Select jobs created at most this long ago, such as 2h or 7d.",
    ),
)

filter_options = together(_FILTERS)
"""This decorator adds the filter options to a command."""


def jobs_or_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Add the JOB arguments and the filter options to a command."""
    return click.argument("references", nargs=-1, metavar="[JOB]...")(filter_options(command))


def filter_criteria(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the filter options that were given, as `JobFilter` and `Tracker.list` name them."""
    filters = {name: value for name, value in options.items() if value not in (None, ())}
    if "label" in filters:
        filters["labels"] = parse_labels(filters.pop("label"))
    if "param" in filters:
        filters["parameters"] = _parse_parameters(filters.pop("param"))
    return filters


def parse_labels(pairs: Sequence[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise InputError("--label: write each as NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


def _parse_parameters(pairs: Sequence[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise InputError("--param: write each as NAME=VALUE")
        values.setdefault(name, []).append(value)
    return values


def select_jobs(
    session: Session,
    references: Sequence[str],
    options: Mapping[str, Any],
    among: Sequence[State] = tuple(State),
) -> Sequence[int | str]:
    """Return the jobs that the user named, or else the ids of those that match the filters.

    Filters select only jobs whose state is in `among`, the states in which the command has
    something to do. Raise `click.UsageError` if both jobs and filters are given, or neither.
    """
    filters = filter_criteria(options)
    if bool(references) == bool(filters):
        raise click.UsageError("Give either jobs, or a filter such as --sweep or --state.")
    if references:
        return references
    found = session.tracker.list(**{"state": among, **filters})
    if not found:
        _suggest_parameters(session, filters)
    return [job.id for job in found if job.state in among]


def no_match(criteria: Mapping[str, Any]) -> str:
    return "No job matches." if criteria else "There are no jobs yet."


def report_no_match(session: Session, criteria: Mapping[str, Any]) -> None:
    """Say that there is nothing to print. Empty output would hide a misspelt filter."""
    _suggest_parameters(session, criteria)
    say(no_match(criteria))


def _suggest_parameters(session: Session, criteria: Mapping[str, Any]) -> None:
    """Say what the jobs have instead, if a parameter is why no job matches the criteria."""
    wanted = criteria.get("parameters", {})
    if not wanted:
        return
    wider = {k: v for k, v in criteria.items() if k not in ("state", "reason", "parameters")}
    jobs = session.tracker.list(**wider, limit=_JOBS_SAMPLED)
    for name, values in wanted.items():
        if session.tracker.list(**wider, parameters={name: values}, limit=1):
            continue
        if others := [job.parameters[name] for job in jobs if name in job.parameters]:
            say(f"Note: values are compared as text, and those of {name} include {_some(others)}.")
        elif names := [known for job in jobs for known in job.parameters]:
            say(f"Note: the latest jobs have no parameter {name!r}, but {_some(names)}.")


def _some(texts: Sequence[str]) -> str:
    return ", ".join(map(repr, list(dict.fromkeys(texts))[:_MAX_SUGGESTED]))
