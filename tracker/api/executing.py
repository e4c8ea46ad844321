"""This module has the part of the API that runs Python functions as jobs."""

from __future__ import annotations

import os
import sys
import weakref
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

from tracker import config as settings
from tracker.api import remarks
from tracker.api.base import Base
from tracker.api.options import JobOptions, JobRef, PathLike
from tracker.api.requests import checked_options
from tracker.core.arrays import MAX_JOBS
from tracker.core.errors import InputError
from tracker.functions.executor import JobExecutor
from tracker.functions.future import JobFuture
from tracker.intake.catching_up.check import caught_up
from tracker.reconfigure import last_good

if TYPE_CHECKING:
    from tracker.functions.watcher import Watcher

_own_watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()
"""These belong to no `Tracker`. Each closes its database once no executor or future needs it."""
os.register_at_fork(after_in_child=_own_watchers.clear)


class Executing(Base):
    def executor(
        self,
        *,
        python: PathLike | None = None,
        array_limit: int | None = None,
        **options: Unpack[JobOptions],
    ) -> JobExecutor:
        """Return a `concurrent.futures.Executor` that runs each call as a job with these options.

        With a `key`, a later run of the program attaches to the same jobs. `python` is the
        interpreter on the nodes, and is this program's own by default. `array_limit` is the
        most tasks of each `map` that run at once.
        """
        from tracker.functions import watchers
        from tracker.functions.submission import Submitter

        if python is not None and not (isinstance(python, str | os.PathLike) and python):
            raise InputError("python must be the path or the name of an interpreter")
        if array_limit is not None and not (
            isinstance(array_limit, Integral) and 0 < array_limit <= MAX_JOBS
        ):
            raise InputError(f"array_limit must be a whole number from 1 to {MAX_JOBS:,}")
        interpreter = None if python is None else os.fspath(python)
        submitter = Submitter(
            self._context,
            checked_options(options),
            interpreter,
            array_limit and int(array_limit),
            remarks.warn,
            self._unsent.add,
        )
        return JobExecutor(watchers.of(self._context), submitter)

    def future(self, job: JobRef, /) -> JobFuture[Any]:
        """Return a future for a job that an executor has submitted, in this process or another.

        If the job is a task of a `map` with a `chunksize` above 1, the result is a list.
        """
        from tracker.functions import attaching, watchers

        return attaching.future_of(watchers.of(self._context), self.get(job))

    def _close_futures(self) -> None:
        if watchers := sys.modules.get("tracker.functions.watchers"):
            watchers.close(self._context)


def executor(
    *, python: PathLike | None = None, array_limit: int | None = None, **options: Unpack[JobOptions]
) -> JobExecutor:
    """Do what `Tracker.executor` does, with the settings that the command would find."""
    watcher = _own_watcher()
    return Executing(watcher.context).executor(python=python, array_limit=array_limit, **options)


def future(job: JobRef, /) -> JobFuture[Any]:
    """Do what `Tracker.future` does, with the settings that the command would find."""
    watcher = _own_watcher()
    return Executing(watcher.context).future(job)


def _own_watcher() -> Watcher:
    """Return a watcher for the present settings, so that many futures share one thread."""
    from tracker.functions import watchers

    config = settings.load(None)
    for watcher in list(_own_watchers):
        if watcher.context.config == config:
            return watcher
    context = caught_up(last_good.open_context(config))
    _own_watchers.add(watcher := watchers.of(context))
    weakref.finalize(watcher, context.close).atexit = False
    return watcher
