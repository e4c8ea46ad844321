"""This module holds the limits on one submission, in which small inputs may multiply."""

from collections.abc import Mapping
from dataclasses import dataclass

from tracker.core.arrays import MAX_JOBS
from tracker.core.errors import InputError
from tracker.core.spec import Spec

MAX_TEXT = 512 * 2**20
"""The commands, variables and labels of all the jobs may take this much room together."""
_ROOM_OF_AN_ENTRY = 32
"""Each word, variable or label takes about this much room beside its text."""


@dataclass(slots=True)
class SubmissionSize:
    """This adds up a submission row by row, so that it is refused as soon as it is too large."""

    jobs: int = 0
    dependencies: int = 0
    text: int = 0

    def add(self, jobs: int, *, dependencies: int = 0, text: int = 0, shared_text: int = 0) -> None:
        """Add the jobs of one row, or raise `InputError`.

        Each of the jobs has `dependencies` and `text`, and they have `shared_text` between them.
        """
        self.jobs += jobs
        self.dependencies += jobs * dependencies
        self.text += jobs * text + shared_text
        if self.jobs > MAX_JOBS:
            raise InputError(f"one submission may have at most {MAX_JOBS:,} jobs")
        if self.dependencies > MAX_JOBS:
            raise InputError(
                f"one submission may have at most {MAX_JOBS:,} dependencies; let one small "
                "job wait for all of them, and the other jobs wait for that one"
            )
        if self.text > MAX_TEXT:
            raise InputError(
                f"one submission may have at most {MAX_TEXT >> 20} MB of commands, variables and "
                "labels, counted again for each job; put what the jobs share in a script"
            )


def room_of_job(spec: Spec, labels: Mapping[str, str]) -> int:
    """Return about how much room the texts take that are stored for each job or task."""
    lists: tuple[object, ...] = (
        spec.argv,
        spec.scheduler_options,
        spec.require_line,
        spec.require_file,
    )
    lists += (spec.upload, spec.upload_digests, spec.download)
    return room_of(
        labels, *lists, spec.prepare, spec.cleanup, spec.workdir, spec.output, spec.error
    )


def room_of(*values: object) -> int:
    """Return about how much room these texts, lists of texts and tables of texts take."""
    room = 0
    for value in filter(None, values):
        if isinstance(value, Mapping):
            room += room_of(list(value)) + sum(map(len, map(str, value.values())))
        elif isinstance(value, list | tuple):
            room += _ROOM_OF_AN_ENTRY * len(value) + sum(map(len, map(str, value)))
        else:
            room += len(str(value))
    return room
