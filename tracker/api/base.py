"""This module has what all parts of `Tracker` share: the context, and finding named jobs."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, overload
from weakref import WeakSet

from tracker.api.keywords import check_keywords
from tracker.api.options import JobRef, Jobs
from tracker.api.selection import Selection
from tracker.api.unsent import Unsent
from tracker.context import Context
from tracker.core.public import Job
from tracker.store import queries

if TYPE_CHECKING:
    from tracker.daemon.background_wait import BackgroundWait


class Base:
    """Each part of `Tracker` is a subclass of this one."""

    def __init__(self, context: Context) -> None:
        """Wrap an open context. This constructor is not public; use `Tracker.open`."""
        self._context = context
        self._watches: WeakSet[BackgroundWait[list[Job]]] = WeakSet()
        self._unsent = Unsent(context)

    def __init_subclass__(cls) -> None:
        check_keywords(cls)

    @overload
    def get(self, jobs: JobRef, /) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def get(self, jobs: Iterable[JobRef], /) -> list[Job]: ...
    def get(self, jobs: Jobs, /) -> Job | list[Job]:
        """Return the present state of one job, or of several.

        A range, `"last"` and the native id of an array may stand for several jobs, and must then be
        given in a list. Given alone, they raise `InputError`.
        """
        selection = Selection(self._context.database, jobs)
        return selection.as_named(self._load(selection.ids))

    def _select(self, jobs: Jobs) -> Selection:
        """Return the jobs to act on, and warn if that leaves out the other tasks of an array."""
        selection = Selection(self._context.database, jobs)
        selection.warn_about_arrays()
        return selection

    def _jobs(self, jobs: Jobs) -> list[Job]:
        """Return each of the jobs to act on once, or raise `JobNotFoundError`."""
        return self._load(list(dict.fromkeys(self._select(jobs).ids)))

    def _apply(
        self, jobs: Jobs, operation: Callable[[Sequence[int]], list[Job]]
    ) -> Job | list[Job]:
        """Call `operation` with the jobs' ids, after checking that all the jobs exist.

        Return one job if one was given, and otherwise a list.
        """
        selection = self._select(jobs)
        return selection.as_named(operation([job.id for job in self._load(selection.ids)]))

    def _load(self, ids: Sequence[int]) -> list[Job]:
        with self._context.database.read() as connection:
            return queries.get(connection, ids)
