"""This module waits in the background for the jobs of futures, and completes the futures.

The wait is the one that commands make, so it does the daemon's work if there is no daemon.
"""

import os
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tracker.context import Context
from tracker.core.arrays import as_ranges
from tracker.core.errors import CallError, InputError, TrackerError
from tracker.core.public import Job
from tracker.core.states import Action, Stage, State
from tracker.daemon import waiting
from tracker.functions import endings
from tracker.functions.future import FollowedJob
from tracker.operations.control import request_action
from tracker.operations.rerun import rerun
from tracker.status.obstacles import ObstacleWatch
from tracker.store.database import DatabaseError

_LOOK_AGAIN_SECONDS = 0.5
"""Results that are late are looked for this often."""
_HAND_OVER_SECONDS = 30
"""Handing jobs over to the scheduler is given up after this long without progress."""
_STOP_SECONDS = 30


class Watcher:
    """A watcher follows the jobs of one tracker's futures. It has a thread while there are any.

    Whatever ends that thread early becomes the error of every open future, so none can hang.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self._changed = threading.Condition()
        self._followed: dict[int, list[FollowedJob]] = {}
        self._joining: set[int] = set()
        """The wait has yet to take up the jobs with these ids."""
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._pid = os.getpid()
        self._next_late_look = 0.0
        self._obstacles = ObstacleWatch(context)

    def require_open(self) -> None:
        if self._is_closed:
            raise TrackerError("the tracker has been closed")
        if os.getpid() != self._pid:
            raise TrackerError("this executor is the parent process's; make a new one here")

    def follow(self, jobs: Iterable[FollowedJob]) -> None:
        with self._changed:
            for followed in jobs:
                followed.cancel_jobs = self._cancel
                self._followed.setdefault(followed.job.id, []).append(followed)
                self._joining.add(followed.job.id)
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="tracker-futures", daemon=True)
                thread.start()
                self._thread = thread

    def wait_for(self, jobs: Iterable[FollowedJob]) -> None:
        """Wait until these jobs are over, and their futures are done."""
        if (thread := self._thread) is threading.current_thread():
            raise RuntimeError("a future's callback cannot wait for other futures")
        for followed in jobs:
            followed.is_over.wait()
        if thread and not self._followed:
            thread.join(_LOOK_AGAIN_SECONDS)  # It is giving its leases back.

    def hand_over(self) -> None:
        """Wait until the scheduler has the jobs and the cancels, so that it can go on alone.

        If the jobs are all over, wait for their reports, so that one that fails can be warned of.
        """
        if (thread := self._thread) is threading.current_thread():
            return
        with self._changed:
            everything = self._all()  # The thread may fail meanwhile, and drop them.
            while left := self._count_not_handed_over():
                if not self._changed.wait_for(
                    lambda: self._count_not_handed_over() != left, _HAND_OVER_SECONDS
                ):
                    break
            pending = {it.job.id for it in everything if _needs_a_tracker(it.job)}
            is_over = all(waiting.is_over(it.job) for it in self._all())
        if thread and is_over and self.context.reporters:
            thread.join(_STOP_SECONDS)
        if pending:
            warnings.warn(
                f"the scheduler does not have job {as_ranges(pending)} yet, or has not confirmed "
                "its cancel; that goes on only while `tracker run` or `tracker wait` is running",
                stacklevel=1,
            )

    def close(self) -> None:
        """Stop following the jobs, which go on. Each open future gets an error that says so."""
        self._is_closed = True
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join(_STOP_SECONDS)

    def _all(self) -> list[FollowedJob]:
        with self._changed:
            return [followed for same in self._followed.values() for followed in same]

    def _count_not_handed_over(self) -> int:
        """Count the jobs that the scheduler will soon have, or will soon be told to cancel."""
        return sum(
            it.job.id in self._joining
            or (it.rerun is not None and it.job.state.ended)
            or (not it.job.state.ended and it.is_unwanted)
            or (_needs_a_tracker(it.job) and it.job.stage is not Stage.WAITING)
            for it in self._all()
        )

    def _run(self) -> None:
        try:
            while ids := self._ids_or_retire():
                self.require_open()
                patience = waiting.Patience(None, self.require_open)
                waiting.work_until_done(
                    self.context, ids, list, patience, self._notice, joining=self._take_joining
                )
                with self._changed:
                    if self._followed and not self._joining:  # Their results are late.
                        self._changed.wait(_LOOK_AGAIN_SECONDS)
        except BaseException as cause:
            self._fail_all(cause)

    def _ids_or_retire(self) -> list[int]:
        with self._changed:
            self._joining.clear()
            if not self._followed:
                self._thread = None
            return list(self._followed)

    def _take_joining(self) -> list[int]:
        with self._changed:
            joining, self._joining = self._joining, set()
        return list(joining)

    def _fail_all(self, cause: BaseException) -> None:
        with self._changed:
            everything, self._followed, self._thread = self._all(), {}, None
            self._changed.notify_all()
        why = str(cause) if isinstance(cause, TrackerError) else repr(cause)
        for followed in everything:
            job = followed.job
            error = CallError(
                f"job {job.id} is no longer followed: {why}. The job is not affected, and "
                f"future({job.id}) gives a new future for it",
                job,
            )
            error.__cause__ = cause
            with suppress(BaseException):  # A callback may raise anything.
                followed.fail(error)
            self._release(followed)

    def _notice(self, jobs: Sequence[Job]) -> None:
        """Act on the jobs' states. Only the wait calls this, and it tries again after an outage."""
        with self._changed:
            seen = [
                (followed, job)
                for job in jobs
                if job.id not in self._joining
                for followed in self._followed.get(job.id, ())
            ]
        for followed, job in seen:
            followed.job = job
        for warning in self._obstacles.news([job for it, job in seen if not it.is_unwanted]):
            warnings.warn(warning, stacklevel=1)
        live = [it.job for it, job in seen if it.is_unwanted and not job.state.ended]
        self._cancel([job for job in live if job.wish is not Action.CANCEL])
        self._end(self._without_reruns([it for it, job in seen if waiting.is_over(job)]))
        with self._changed:
            self._changed.notify_all()

    def _cancel(self, jobs: Sequence[Job]) -> None:
        """Store the wish to cancel the jobs. After an outage, `_notice` does so again."""
        if jobs:
            with suppress(DatabaseError):
                request_action(self.context, Action.CANCEL, [job.id for job in jobs])

    def _without_reruns(self, over: Sequence[FollowedJob]) -> list[FollowedJob]:
        """Run again what an earlier run of the program left undone, and return the other jobs."""
        others, again = [], defaultdict(list)
        for followed in over:
            job, wanted = followed.job, followed.rerun
            is_undone = job.state is not State.FINISHED and not followed.is_unwanted
            if wanted and is_undone and job.ended_at and job.ended_at <= wanted[0]:
                again[repr(wanted[1])].append((followed, wanted[1]))
            else:
                others.append(followed)
        for alike in again.values():
            ids = [followed.job.id for followed, _ in alike]
            try:
                problems = rerun(self.context, ids, alike[0][1]).problems
            except InputError as error:
                problems = dict.fromkeys(ids, str(error))
            with self._changed:
                self._joining.update(ids)
            for followed, _ in alike:
                followed.note_rerun(problems.get(followed.job.id))
        return others

    def _end(self, over: Sequence[FollowedJob]) -> None:
        """Complete the futures of jobs that are over, unless their results may still show up."""
        now, due = time.monotonic(), defaultdict(list)
        for followed in over:
            if followed.is_unwanted:
                self._release(followed)
            elif followed.gives_up_at is None or now >= self._next_late_look:
                due[followed.job.id].append(followed)
        for ending in endings.of(self.context, [same[0].job for same in due.values()]):
            for followed in due[ending.job.id]:
                if followed.gives_up_at is None:
                    followed.gives_up_at = now + ending.patience.total_seconds()
                if ending.patience and now < followed.gives_up_at:
                    self._next_late_look = time.monotonic() + _LOOK_AGAIN_SECONDS
                else:
                    followed.end(ending.outcome)
                    self._release(followed)

    def _release(self, followed: FollowedJob) -> None:
        with self._changed:
            if followed in (same := self._followed.get(followed.job.id, [])):
                same.remove(followed)
                if not same:
                    del self._followed[followed.job.id]
        followed.cancel_jobs = None
        followed.is_over.set()


def _needs_a_tracker(job: Job) -> bool:
    """Return whether the job cannot go on until a daemon or a waiting command works on it."""
    return job.state is State.PENDING or (not job.state.ended and job.wish is not None)
