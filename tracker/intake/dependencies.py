"""This module finds the jobs that the `after_ok` and `after_any` of one submission name."""

from collections.abc import Iterable
from functools import cache

from tracker.core.chunks import chunks
from tracker.core.errors import InputError, JobNotFoundError
from tracker.core.public import Job
from tracker.core.request import Dependencies, Request
from tracker.core.sizes import SubmissionSize
from tracker.store import queries, references
from tracker.store.database import Database

_MAX_NOTES = 5


class DependencyFinder:
    """A finder remembers what it has found, because many rows tend to name the same jobs."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._find = cache(self._existing_jobs)
        self._awaited: set[int] = set()
        self._first_tasks: dict[int, Job] = {}
        """These were named by a bare id, which is also that of their array."""

    def of(self, request: Request, *, whole_arrays: bool = True) -> dict[int, bool]:
        """Return the jobs that must end first, each with whether it must succeed.

        Without `whole_arrays`, a `Job` that stands for an array is taken as its first task alone.
        Raise `InputError` if a job does not exist.
        """
        after: dict[int, bool] = {}
        for named, must_succeed in ((request.after_any, False), (request.after_ok, True)):
            wanted = named if whole_arrays else named._replace(later_tasks=())
            after |= dict.fromkeys(self._find(wanted), must_succeed)
        return after

    def notes(self) -> list[str]:
        """Return a sentence for each array whose id was given, although it names only one task.

        An array is passed over if the submission also waits for another of its tasks.
        """
        if not self._first_tasks:
            return []
        notes: list[str] = []
        with self._database.read() as connection:
            for first in self._first_tasks.values():
                if len(notes) == _MAX_NOTES:
                    break
                others = queries.task_ids(connection, first.id)[1:]
                if others and self._awaited.isdisjoint(others):
                    whole = "of its sweep" if first.parameters else "task of its array"
                    notes.append(
                        f"job {first.id} is only the first {whole}. To wait for all, write "
                        f"{references.of_array(connection, [first.id, *others])}."
                    )
        return notes

    def _existing_jobs(self, named: Dependencies) -> Iterable[int]:
        if not any(named):
            return ()
        ids, typed = dict.fromkeys((*named.jobs, *named.later_tasks)), dict.fromkeys(named.typed)
        with self._database.read() as connection:
            try:
                for text in typed:
                    ids |= dict.fromkeys(references.resolve(connection, text))
                    SubmissionSize().add(1, dependencies=len(ids))
                for chunk in chunks(list(ids)):
                    self._first_tasks |= {
                        job.id: job
                        for job in queries.get(connection, chunk)
                        if job.array_id == job.id and str(job.id) in typed
                    }
            except JobNotFoundError as error:
                raise InputError(f"{error} to wait for") from None
        self._awaited.update(ids)
        return ids.keys()
