"""This module handles job arrays, in sbatch's notation: `0-99`, `1,3,10-20:5` or `0-999%10`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Self

MAX_JOBS = 500_000
"""One submission may have at most this many jobs, whether they come from rows or from arrays."""

_TOO_MANY = f"an array may have at most {MAX_JOBS:,} tasks"
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Array:
    indices: tuple[int, ...]
    limit: int | None = None
    """The limit is the maximum number of tasks that may run at once."""
    stepped: str | None = field(default=None, compare=False)
    """These are the ranges as the user wrote them, if one has a step, such as `0-20:10`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if re.search(r"\d +\d", text):
            raise ValueError(f"{text[:50]!r} has a space between digits; use a comma, or nothing")
        ranges, _, limit = text.replace(" ", "").partition("%")
        parts = ranges.strip("[]").split(",", MAX_JOBS)
        if len(parts) > MAX_JOBS:
            raise ValueError(_TOO_MANY)
        if not all(map(_RANGE.fullmatch, parts)) or not re.fullmatch(r"\d{0,9}", limit, re.ASCII):
            raise ValueError(f"{text[:50]!r} is not an array; write it like 0-99, 1,3,5 or 0-99%10")
        spans = []
        for match in filter(None, map(_RANGE.fullmatch, parts)):
            first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
            if last < first or not step:
                raise ValueError(f"the range {match[0]} has no tasks")
            spans.append(range(first, last + 1, step))
        if sum(map(len, spans)) > MAX_JOBS:
            raise ValueError(_TOO_MANY)
        stepped = ranges.strip("[]") if ":" in ranges else None
        return cls(tuple(sorted(set().union(*spans))), int(limit or 0) or None, stepped)

    @property
    def notation(self) -> str:
        """Return the text for sbatch, which reads SLURM_ARRAY_TASK_STEP from it."""
        return (self.stepped or as_ranges(self.indices)) + (f"%{self.limit}" if self.limit else "")

    def __str__(self) -> str:
        """Return the indices and the limit. This text is part of a key's stored fingerprint."""
        return as_ranges(self.indices) + (f"%{self.limit}" if self.limit else "")


def step_of(stepped: str | None) -> int:
    """Return the step that Slurm tells an array's tasks, which is the first one that is written."""
    return int(stepped.split(":")[1].partition(",")[0]) if stepped else 1


def end_of(stepped: str | None) -> int | None:
    """Return where a single range is written to end. That is 7 for `2-7:4`, which has no task 7."""
    match = _RANGE.fullmatch(stepped or "")
    return int(match[2]) if match and match[2] else None


def as_progression(numbers: Sequence[int]) -> range | None:
    """Return the numbers as a range, if each is larger than the last by the same step."""
    step = numbers[1] - numbers[0] if numbers[1:] else 1
    span = range(numbers[0], numbers[-1] + 1, max(step, 1))
    return span if len(span) == len(numbers) and list(span) == list(numbers) else None


def as_ranges(indices: Iterable[int]) -> str:
    """Format numbers as sorted ranges, such as `1-3,7`."""
    runs = groupby(enumerate(sorted(indices)), key=lambda pair: pair[1] - pair[0])
    spans = ([index for _, index in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def spans_by_array(native_ids: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    """Yield each plain job's id with None, and each array's id with each run of its tasks."""
    arrays = defaultdict(list)
    for whole, index in map(split_task, native_ids):
        if index is None:
            yield whole, None
        else:
            arrays[whole].append(index)
    for whole, indices in arrays.items():
        yield from ((whole, span) for span in as_ranges(indices).split(","))


def of_task(whole: str, index: int | None) -> str:
    """Return a task's token or native id, which is its submission's with the index appended."""
    return whole if index is None else f"{whole}_{index}"


def whole_of(task: str) -> str:
    """Return the token or native id of the submission that a task belongs to."""
    return split_task(task)[0]


def split_task(task: str) -> tuple[str, int | None]:
    """Split a task's token or native id into its submission's part and its index.

    The index is None for a range such as `7_[1-5]`. An id that is not a task's, such as `7.pbs_2`,
    is returned whole, with None.
    """
    whole, _, index = task.partition("_")
    if whole.isalnum() and (index.isdecimal() or index.startswith("[")):
        return whole, int(index) if index.isdecimal() else None
    return task, None
