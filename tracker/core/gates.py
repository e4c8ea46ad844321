"""Who gets a group's free slots."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping


def admit(
    line: Iterable[tuple[int, str | None]],
    taken: Mapping[str, int],
    limit_of: Callable[[str], int | None],
) -> list[int]:
    """`line` has the jobs that wait for nothing else, in order, each with its group."""
    held, admitted = Counter(taken), []
    for job_id, group in line:
        if group is not None:
            limit = limit_of(group)
            if limit is not None and held[group] >= limit:
                continue
            held[group] += 1
        admitted.append(job_id)
    return admitted
