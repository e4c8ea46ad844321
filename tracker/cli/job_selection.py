"""This module defines the JOB arguments and the filter options by which commands select jobs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import click

from tracker.cli.completion import CLUSTER, STATE
from tracker.cli.help_layout import option
from tracker.cli.session import Session, duration_option
from tracker.core.errors import InputError
from tracker.core.states import State

LIVE = tuple(state for state in State if not state.ended)

_SECTION = "Filters (a job must match all that you give)"
_filter = partial(option, section=_SECTION)
_FILTERS = (
    _filter(
        "--state",
        multiple=True,
        type=STATE,
        help=f"Select jobs in this state: {', '.join(State)}. Repeat it to allow several.",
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


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the filter options to a command."""
    for add_option in reversed(_FILTERS):
        command = add_option(command)
    return command


def jobs_or_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Add the JOB arguments and the filter options to a command."""
    return click.argument("references", nargs=-1, metavar="[JOB]...")(filter_options(command))


def filter_criteria(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the filter options that were given, as `JobFilter` and `Tracker.list` name them."""
    filters = {name: value for name, value in options.items() if value not in (None, ())}
    if "label" in filters:
        filters["labels"] = parse_labels(filters.pop("label"))
    return filters


def parse_labels(pairs: Sequence[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise InputError("--label: write each as NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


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
        raise click.UsageError("Give either jobs, or a filter such as --group or --state.")
    if references:
        return references
    return [
        job.id for job in session.tracker.list(**{"state": among, **filters}) if job.state in among
    ]
