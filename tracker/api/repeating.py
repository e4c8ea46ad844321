"""This module has the methods of `Tracker` that replay jobs, and run them again."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Unpack, overload

from tracker.api import remarks, requests
from tracker.api.base import Base
from tracker.api.options import Duration, JobRef, Jobs, RerunOptions
from tracker.core.errors import InputError, TrackerError
from tracker.core.public import Job, Replayed
from tracker.core.request import RerunRequest, ResourceOverrides, as_duration
from tracker.core.validation import validate
from tracker.operations.replay import replay
from tracker.status.stuck import to_replay


class Repeating(Base):
    @overload
    def rerun(  # type: ignore[overload-overlap]
        self,
        jobs: JobRef,
        /,
        *,
        finished: bool = ...,
        dry_run: bool = ...,
        **options: Unpack[RerunOptions],
    ) -> Job: ...
    @overload
    def rerun(
        self,
        jobs: Iterable[JobRef],
        /,
        *,
        finished: bool = ...,
        dry_run: bool = ...,
        **options: Unpack[RerunOptions],
    ) -> list[Job]: ...
    def rerun(
        self,
        jobs: Jobs,
        /,
        *,
        finished: bool = False,
        dry_run: bool = False,
        **options: Unpack[RerunOptions],
    ) -> Job | list[Job]:
        """Run failed and cancelled jobs again, with their scripts as they are now.

        `finished` includes the jobs that have succeeded. The options replace the jobs' own. As
        after `submit`, a daemon or a call to `wait` takes the jobs to the scheduler.

        Given several jobs, return those that run again, with the dependents that wait for them
        again, and warn about any that cannot. Given one, return it, or raise `TrackerError` if it
        does not run again. `dry_run` changes nothing, and returns the same jobs as they are.
        """
        from tracker.operations import rerun_report
        from tracker.operations.rerun import rerun

        given, selection = requests.as_written(options, RerunRequest), self._select(jobs)
        ids = list(dict.fromkeys(selection.ids))
        result = rerun(self._context, ids, given, finished=finished, dry_run=dry_run)
        if selection.is_one and not result.again:
            cause = result.problems.get(ids[0], "it has finished; give finished=True")
            raise TrackerError(f"job {ids[0]} is not run again: {cause}")
        if result.finished and not (result.again or result.problems):
            left = rerun_report.jobs(result.finished)
            remarks.warn([f"Left as finished: {left}. To run those too, give finished=True."])
        remarks.warn(
            [*rerun_report.some(sorted(result.cautions)), *rerun_report.shortfalls(result)]
        )
        if selection.is_one:
            return selection.as_named(self._load(ids))
        return self._load(sorted([*result.again, *result.dependents]))

    def replay(
        self,
        jobs: JobRef | Iterable[JobRef] | None = None,
        /,
        *,
        stuck: bool = False,
        dry_run: bool = False,
        resubmit: bool = False,
        memory: int | str | None = None,
        time: timedelta | str | None = None,
        timeout: Duration = 60,
    ) -> list[Replayed]:
        """Ask the scheduler about the jobs, apply missed transitions, and retry dead effects.

        `stuck` keeps only the given jobs that are stuck, or selects all stuck jobs if none are
        given. `resubmit` runs failed and cancelled jobs again, with a new `memory` or `time` if
        given. `dry_run` only reports what would be done.

        The method waits up to `timeout` for the scheduler to confirm its actions, and returns one
        `Replayed` for each job.
        """
        from tracker.daemon import waiting
        from tracker.daemon.background_wait import in_background

        context, began = self._context, self._context.now()
        overrides = validate(ResourceOverrides, {"memory": memory, "time": time}, noun="option")
        if not resubmit and overrides != ResourceOverrides():
            raise InputError("more memory or time needs resubmit")
        if jobs is None and not stuck:
            raise InputError("say which jobs to replay, or ask for those that are stuck")
        ids = [] if jobs is None else [job.id for job in self._jobs(jobs)]
        found = to_replay(context) if stuck else {}
        if stuck:
            ids = sorted(found if jobs is None else found.keys() & ids)
        results = replay(
            context,
            ids,
            resubmit=overrides if resubmit else None,
            dry_run=dry_run,
            bystanders=[job for job, at_fault in found.items() if not at_fault],
        )
        if not dry_run:
            changed = [result.id for result in results if result.actions]
            confirm = partial(waiting.confirm, context, changed, began, submit=True)
            in_background(confirm, as_duration(timeout))
        return results
