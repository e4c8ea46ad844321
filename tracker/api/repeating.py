"""This module has the methods of `Tracker` that replay jobs, and run them again."""

from collections.abc import Iterable
from datetime import timedelta

from tracker.api.base import Base
from tracker.api.options import Duration, JobRef
from tracker.core.errors import InputError
from tracker.core.public import Replayed
from tracker.core.request import ResourceOverrides, as_duration
from tracker.core.validation import validate
from tracker.operations.replay import replay
from tracker.status.stuck import to_replay


class Repeating(Base):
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
            waiting.confirm(context, changed, began, as_duration(timeout), submit=True)
        return results
