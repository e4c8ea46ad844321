"""This module finds the parameter values that tell a sweep's failures from its successes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

Parameters = Mapping[str, str]

_MAX_VALUES = 3
_FAILURES_FOR_EACH_SUCCESS = 3


class Shared(NamedTuple):
    values: Parameters
    """Every failure has all of these values."""
    successes: int
    """So many successes have all of them too."""


def telling(failures: Sequence[Parameters], successes: Sequence[Parameters]) -> Shared | None:
    """Return the values that all the failures share and the successes lack, or None.

    A few successes may have them too, provided that most do not, and that at least three in four of
    the jobs with these values have failed.
    """
    common = {
        name: value
        for name, value in failures[0].items()
        if all(failure.get(name) == value for failure in failures)
    }
    if not (common and successes):
        return None
    alike = {name: [s for s in successes if s.get(name) == value] for name, value in common.items()}
    unique = [name for name in common if not alike[name]]
    if len(failures) == 1 and len(common) > 1:
        # A lone failure has a value of its own in any column that numbers or names the rows.
        unique = [n for n in unique if len({s.get(n) for s in successes}) < len(successes)]
    if unique:
        return Shared({name: common[name] for name in unique[:_MAX_VALUES]}, 0)
    if len(failures) == 1:  # In a grid, every job has a combination that no other job has.
        return None

    # Add the values that fewest successes have first, as long as each rules out some more.
    chosen: dict[str, str] = {}
    remaining = successes
    for name in sorted(common, key=lambda name: len(alike[name])):
        fewer = [success for success in remaining if success.get(name) == common[name]]
        if len(fewer) < len(remaining) and len(chosen) < _MAX_VALUES:
            chosen[name], remaining = common[name], fewer
    is_rare = 2 * len(remaining) < len(successes)
    mostly_fails = _FAILURES_FOR_EACH_SUCCESS * len(remaining) <= len(failures)
    return Shared(chosen, len(remaining)) if is_rare and mostly_fails else None
