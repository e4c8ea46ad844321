"""Describes any number of ids by a few ranges, at the price of including some others."""

from collections.abc import Iterable

Ranges = tuple[tuple[int, int], ...]
"""Each range has its first and its last id."""

MOST_RANGES = 50


def covering(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Return at most `MOST_RANGES` ranges that cover these. The narrowest gaps are filled in."""
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    if len(merged) <= MOST_RANGES:
        return tuple(merged)
    widest_first = sorted(range(1, len(merged)), key=lambda n: merged[n - 1][1] - merged[n][0])
    starts = [0, *sorted(widest_first[: MOST_RANGES - 1])]
    ends = [*starts[1:], len(merged)]
    return tuple((merged[s][0], merged[e - 1][1]) for s, e in zip(starts, ends, strict=True))
