"""The jobs of one submission between their checks and their storing. There may be very many."""

import weakref
from collections.abc import Iterator
from itertools import chain

from tracker.core.chunks import BATCH
from tracker.core.sizes import SubmissionSize, room_of_job
from tracker.store.new_jobs import NewJob
from tracker.system.spill import Spilled


class PreparedJobs:
    """Only the latest jobs are kept in memory, and the others in a temporary file."""

    def __init__(self, *jobs: NewJob) -> None:
        self.size = SubmissionSize()
        self._count = 0
        self._latest: list[NewJob] = []
        self._earlier: Spilled[NewJob] = Spilled()
        self._kinds: dict[object, NewJob] = {}
        weakref.finalize(self, self._earlier.close)
        for job in jobs:
            self.add(job)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[NewJob]:
        return chain(self._earlier, self._latest)

    @property
    def kinds(self) -> list[NewJob]:
        """Return one job for each combination of cluster, policy and reporters.

        Jobs of one kind are also alike in having dependencies or a group, and share a group if they
        have hooks. These few can stand for all, where only such things matter.
        """
        return list(self._kinds.values())

    def add(self, job: NewJob, shared_text: int = 0) -> None:
        """Add a job, or raise `InputError` if the submission has become too large."""
        text = room_of_job(job.spec, job.labels)
        self.size.add(
            len(job.indices), dependencies=len(job.after), text=text, shared_text=shared_text
        )
        if len(self._latest) == 4 * BATCH:
            self._earlier.extend(self._latest)
            self._latest = []
        self._latest.append(job)
        self._count += 1
        group = job.group if job.policy.prepare or job.policy.cleanup else bool(job.group)
        kind = (job.cluster, job.policy, tuple(job.targets or ()), bool(job.after), group)
        self._kinds.setdefault(kind, job)
