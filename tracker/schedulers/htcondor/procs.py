"""This module lets tasks be the procs of one cluster, each with values of its own.

HTCondor numbers the procs from 0, whatever the tasks' indices are. So each value that differs
between them is a macro that depends on `$(Process)`.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import count

from tracker.core.arrays import as_progression
from tracker.schedulers.htcondor.description import Description
from tracker.schedulers.htcondor.syntax import nesting

_SETS_ENVIRONMENT = ("env", "my.env", "my.environment")


class NotAlikeError(Exception):
    """The tasks differ in a way that one description cannot express. The message says how."""


def can_share_cluster(description: Description, indices: Sequence[int], *, is_sweep: bool) -> bool:
    """Return whether one `queue` statement can give these jobs of a description what they need."""
    return all(
        (
            queue_statement(description, indices),
            # Each new executable begins another cluster.
            "executable" not in description or description.get("executable"),
            # The procs of a cluster in the parallel universe are one job.
            "universe" not in description
            or (description.get("universe") or "parallel").lower() != "parallel",
            _own_environment(description) is not None,
            # An `if` is decided once for all the procs, although it may depend on a row's macro.
            not (is_sweep and any(map(nesting, description.lines))),
        )
    )


def queue_statement(description: Description, indices: Sequence[int]) -> str | None:
    """Return a statement that queues the jobs with these indices in order, if there is one.

    The indices count the jobs of all the items, including those that a slice leaves out.
    """
    queue = description.queue
    if not description.is_only_queue:
        return None
    if not queue.kind:
        return f"queue {len(indices)}"
    if not (each := queue.jobs_per_item):
        return None
    rows = sorted({index // each for index in indices})
    if len(rows) * each != len(indices) or not (span := as_progression(rows)):
        return None
    return queue.for_rows(span)


def number(name: str, values: Sequence[int]) -> dict[str, object]:
    """Return the commands that give a macro one of these values in each proc."""
    if len(set(values)) == 1:
        return {name: values[0]}
    if span := as_progression(values):
        return {f"{name}Sum": f"{span.start} + {span.step} * $(Process)", name: f"$INT({name}Sum)"}
    return {name: f"$CHOICE(Process, {','.join(map(str, values))})"}


def environment_command(description: Description, variables: Mapping[str, str]) -> str:
    """Return a value for `environment` that has these variables, and then the description's own."""
    own = _own_environment(description) or '""'
    if own.startswith('"'):
        doubled = (value.replace("'", "''").replace('"', '""') for value in variables.values())
        words = " ".join(map("{}='{}'".format, variables, doubled))
        return f'"{words} {own[1:]}'
    if any(re.search(r'[;"]', value) for value in variables.values()):
        raise NotAlikeError("the old syntax of `environment` cannot hold a row's variable")
    return ";".join([*map("{}={}".format, variables, variables.values()), own])


class RowValues:
    """A `RowValues` collects the texts that differ between the rows of a sweep, as macros."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names = (f"TrackerValue{number}_" for number in count())

    def reference(self, values: Sequence[object]) -> object:
        """Return what stands for these values, of which there is one for each row."""
        if len(set(values)) == 1:
            return values[0]
        if None in values:
            raise NotAlikeError("the rows need different commands")
        name = next(self._names)
        self.definitions += (f"{name}{row} = {value}" for row, value in enumerate(values))
        return f"$({name}$(Process))"


def _own_environment(description: Description) -> str | None:
    """Return the description's `environment`, or None if no variable can be added to that."""
    own = description.as_written("environment")
    if own is None or own.startswith("$") or any(map(description.__contains__, _SETS_ENVIRONMENT)):
        return None
    return own
