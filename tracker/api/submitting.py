"""This module has the methods of `Tracker` that submit jobs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from tracker.api.base import Base
from tracker.api.options import Options, PathLike
from tracker.core.public import Job
from tracker.intake import create, job_list


class Submitting(Base):
    def submit(
        self,
        script: PathLike | None = None,
        args: Sequence[PathLike] = (),
        **options: Unpack[Options],
    ) -> Job:
        """Store a job that runs either `script` with `args`, or `command`, and return it.

        This method does not contact the scheduler. A daemon, or a call to `wait`, submits the job
        there. For an array, only the first task is returned; `submit_many` returns them all.
        """
        request = job_list.to_request({"script": script, "args": args, **options}, {})
        return self._load(create.create_jobs(self._context, [("", request)]).ids[:1])[0]

    def submit_many(
        self, jobs: Iterable[Mapping[str, Any]], **defaults: Unpack[Options]
    ) -> list[Job]:
        """Store a job for each mapping, and return every job, including each task of an array.

        A mapping has the same keys as a row of a `tracker submit --from` file, and `defaults` apply
        to every row. If any row is invalid, no job is stored.
        """
        numbered = ((f"row {number}", row) for number, row in enumerate(jobs, start=1))
        requests = ((where, job_list.to_request(row, defaults, where)) for where, row in numbered)
        return self._load(create.create_jobs(self._context, requests).ids)
