"""This module finds the jobs that a call names, and gives its result the same form."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import cast

from tracker.api import remarks
from tracker.api.options import JobRef, Jobs
from tracker.core.public import Job, WholeArray
from tracker.functions.executor import MapResults
from tracker.functions.future import JobFuture
from tracker.store import queries, references
from tracker.store.database import Database


def without_futures(jobs: Jobs) -> Iterator[Job | int | str]:
    """Yield each name, with a future's job in its place.

    What `map` returns stands for its jobs. Iterating over it would give the calls' results, and
    numbers among those would pass for ids.
    """
    is_one = isinstance(jobs, str | MapResults) or not isinstance(jobs, Iterable)
    for job in cast("Iterable[JobRef]", [jobs] if is_one else jobs):
        if isinstance(job, MapResults):
            yield from {future.job.id: future.job for future in job.futures}.values()
        else:
            yield job.job if isinstance(job, JobFuture) else job


class Selection:
    """A selection is one job or several, as a program has named them."""

    def __init__(self, database: Database, jobs: Jobs) -> None:
        self._database = database
        self.is_one = isinstance(jobs, str) or not isinstance(jobs, Iterable)
        self._named = list(without_futures(jobs))
        self._arrays: dict[int, WholeArray] = {}
        """These values from `submit` were given, each at this position of `ids`."""

    @cached_property
    def ids(self) -> list[int]:
        """Return the jobs' ids in the order given. A job that was named by its id may not exist."""
        ids: list[int] = []
        with self._database.read() as connection:
            for job in self._named:
                if isinstance(job, WholeArray):
                    self._arrays[len(ids)] = job
                ids += [job.id] if isinstance(job, Job) else references.resolve(connection, job)
        if self.is_one:
            references.require_one(self._named[0], ids)
        return ids

    def warn_about_arrays(self) -> None:
        """Warn about each value from `submit` whose other tasks are not selected too."""
        selected = set(self.ids)
        remarks.warn(
            f"job {job.id} is only the first of the {len(job.tasks):,} tasks of its array, and "
            "this call leaves the others out. For them all, give job.tasks; for the first alone, "
            "job.tasks[0]."
            for job in dict.fromkeys(self._arrays.values())
            if not selected.issuperset(task.id for task in job.tasks)
        )

    def as_named(self, jobs: Sequence[Job]) -> Job | list[Job]:
        """Take a job for each of `ids`, and return them as they were named: alone or in a list.

        A job that stood for its whole array does so again, with its tasks as they are now.
        """
        results = list(jobs)
        for position, array in self._arrays.items():
            with self._database.read() as connection:
                _, *others = queries.with_its_tasks(connection, array.id)
            results[position] = WholeArray.of([jobs[position], *others])
        return results[0] if self.is_one else results
