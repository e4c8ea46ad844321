"""This module corrects what qstat says about the subjobs of an array.

The server stores a subjob only from its start, and only until its end unless it keeps a history.
For any other subjob, qstat prints some of the array's attributes with another `job_state`.
"""

import re
from collections.abc import Iterator, Mapping

from tracker.schedulers.pbs import records
from tracker.schedulers.pbs.output import Attributes

_INDEX = re.compile(r"\[[0-9]+\]")
_WHY_IT_WAITS = ("job_state", "substate", "Hold_Types", "comment")


def array_of(native_id: str) -> str | None:
    """Return `7[].server` for the subjob `7[2].server`, and None for anything but a subjob."""
    array, count = _INDEX.subn("[]", native_id)
    return array if count else None


def completed(jobs: Mapping[str, Attributes]) -> Iterator[tuple[str, Attributes]]:
    """Yield the jobs, and give each subjob what only its array has.

    That is the arguments of qsub, and the reason for a wait: the subjobs of a held array show `Q`.
    """
    for native_id, job in jobs.items():
        array = jobs.get(array_of(native_id) or "", {})
        is_kept_waiting = job["job_state"] == "Q" and array.get("job_state") in ("H", "W")
        names = ("Submit_arguments", *(_WHY_IT_WAITS if is_kept_waiting else ()))
        yield native_id, job | {name: array[name] for name in names if name in array}


def in_queue(jobs: Mapping[str, Attributes]) -> Iterator[tuple[str, Attributes]]:
    """Yield the jobs as `completed` does, without any task of ours that the server has forgotten.

    Such a task has left the queue, so its exit file can tell how it ended.
    """
    for native_id, job in completed(jobs):
        if not (records.is_invented(job) and records.token_of(native_id, job)):
            yield native_id, job


def without_invented(jobs: Mapping[str, Attributes]) -> dict[str, Attributes]:
    return {native_id: job for native_id, job in jobs.items() if not records.is_invented(job)}
