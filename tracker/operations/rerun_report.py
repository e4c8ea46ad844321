"""This module puts into words what a rerun has not done."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tracker.core.arrays import as_ranges
from tracker.operations.rerun import Rerun

_MAX_LINES = 10
_MAX_RANGES = 10


def shortfalls(result: Rerun) -> Iterator[str]:
    """Yield sentences about the jobs that one might expect to run again, but that will not."""
    if result.outdated:
        yield f"Not run again, though dependent on an earlier attempt: {jobs(result.outdated)}."
    if behind := result.left_behind:
        words = " ".join(as_ranges(behind).split(","))
        yield (
            f"Warning: Slurm will not start {jobs(behind)}, whose --dependency names an earlier "
            f"attempt. Once these have finished, run `tracker cancel {words}` and "
            f"`tracker rerun {words}`. With --after-ok, a job goes on by itself."
        )
    blocked = {id_: f"job {other} must succeed too" for id_, other in result.blocked.items()}
    yield from _by_cause("Still cancelled", blocked)
    yield from _by_cause("Not run again", result.problems)


def some(lines: Sequence[str]) -> Iterator[str]:
    """Yield the first lines, and one that counts the rest."""
    yield from lines[:_MAX_LINES]
    if more := len(lines[_MAX_LINES:]):
        yield f"(This leaves out {more:,} such line{'s' if more > 1 else ''}.)"


def jobs(ids: Sequence[int]) -> str:
    return f"job{'s' if ids[1:] else ''} {ranges(ids)}"


def ranges(ids: Iterable[int]) -> str:
    found = as_ranges(ids).split(",")
    return ", ".join(found[:_MAX_RANGES]) + (" and others" if found[_MAX_RANGES:] else "")


def _by_cause(heading: str, causes: Mapping[int, str]) -> Iterator[str]:
    ids_of = defaultdict(list)
    for job_id, cause in causes.items():
        ids_of[cause].append(job_id)
    return some([f"{heading}: {jobs(ids)}: {cause.rstrip('.')}." for cause, ids in ids_of.items()])
