"""JOB... or FILTER: the options by which commands choose their jobs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from tracker.cli.completion import CLUSTER, STATE
from tracker.cli.session import Session, duration_option
from tracker.core.errors import InputError
from tracker.core.states import State

LIVE = tuple(state for state in State if not state.ended)

_FILTERS = (
    click.option("--state", multiple=True, type=STATE, help="In any of these states."),
    click.option("--cluster", type=CLUSTER, help="On this cluster."),
    click.option("--group", metavar="NAME", help="In this group."),
    click.option("--label", multiple=True, metavar="K=V", help="With all of these labels."),
    click.option("--key", metavar="KEY", help="With this key."),
    duration_option("--since", help="Created in the last 2h, say."),
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTERS):
        command = option(command)
    return command


def jobs_or_filter(command: Callable[..., None]) -> Callable[..., None]:
    return click.argument("references", nargs=-1, metavar="[JOB]...")(filter_options(command))


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The filters that were given, as `Tracker.list` takes them."""
    filters = {name: value for name, value in options.items() if value not in (None, ())}
    if "label" in filters:
        filters["labels"] = labels(filters.pop("label"))
    return filters


def labels(pairs: Sequence[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise InputError("--label: write each as NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


def chosen(
    session: Session,
    references: Sequence[str],
    options: Mapping[str, Any],
    among: Sequence[State] = tuple(State),
) -> Sequence[int | str]:
    """A filter picks only from `among`: the states in which the command has something to do."""
    filters = given(options)
    if bool(references) == bool(filters):
        raise click.UsageError("Give either jobs, or a filter such as --group or --state.")
    if references:
        return references
    return [
        job.id for job in session.tracker.list(**{"state": among, **filters}) if job.state in among
    ]
