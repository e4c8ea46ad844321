"""This module has what all parts of `Tracker` share: the context, and finding named jobs."""

from collections.abc import Callable, Iterable, Sequence
from typing import overload

from tracker.api.options import JobRef
from tracker.context import Context
from tracker.core.errors import InputError
from tracker.core.public import Job
from tracker.store import queries, references


class Base:
    """Each part of `Tracker` is a subclass of this one."""

    def __init__(self, context: Context) -> None:
        """Wrap an open context. This constructor is not public; use `Tracker.open`."""
        self._context = context

    @overload
    def get(self, jobs: JobRef, /) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def get(self, jobs: Iterable[JobRef], /) -> list[Job]: ...
    def get(self, jobs: JobRef | Iterable[JobRef], /) -> Job | list[Job]:
        """Return the present state of one job, or of several.

        A range, `"last"` and the native id of an array may stand for several jobs, and must then be
        given in a list. Given alone, they raise `InputError`.
        """
        if not isinstance(jobs, Job | int | str):
            return self._load(self._resolve_ids(jobs))
        first, *others = self._resolve_ids([jobs])
        if others:
            what = "an array" if ":" in str(jobs) else f"{len(others) + 1:,} jobs"
            raise InputError(f"{jobs} is {what}; name one, such as job {first}")
        return self._load([first])[0]

    def _apply(
        self,
        jobs: JobRef | Iterable[JobRef],
        operation: Callable[[Sequence[int]], list[Job]],
    ) -> Job | list[Job]:
        """Call `operation` with the jobs' ids, after checking that all the jobs exist.

        Return one job if one was given, and otherwise a list.
        """
        if isinstance(jobs, Job | int | str):
            return operation([self.get(jobs).id])[0]
        return operation([job.id for job in self._load(self._resolve_ids(jobs))])

    def _resolve_ids(self, jobs: Iterable[JobRef]) -> list[int]:
        with self._context.database.read() as connection:
            named = (job.id if isinstance(job, Job) else job for job in jobs)
            return [id_ for name in named for id_ in references.resolve(connection, name)]

    def _load(self, ids: Sequence[int]) -> list[Job]:
        with self._context.database.read() as connection:
            return queries.get(connection, ids)
