"""This module finds the jobs that wait in Slurm, by `--dependency`, for a job that runs again.

Such a job names an attempt that has failed, so Slurm does not start it when the next one succeeds.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.errors import InputError, JobNotFoundError
from tracker.core.public import Job
from tracker.core.states import Reason, State
from tracker.schedulers.slurm import dependencies, options
from tracker.schedulers.slurm.adapter import Slurm
from tracker.schedulers.slurm.dependencies import Condition
from tracker.store import dependents, jobs, queries, references


class Dependency(NamedTuple):
    """The conditions in a job's `--dependency`, each with the tracker's jobs that must succeed."""

    needs: dict[Condition, Sequence[Job]]

    @property
    def obstacle(self) -> int | None:
        """Return a job that has yet to succeed, and whose success Slurm would not see."""
        for needed in self.needs.values():
            left = [job for job in needed if job.state is not State.FINISHED]
            # Slurm has had each of them, so one that is pending is between two attempts.
            has_failed = any(job.state.ended or job.state is State.PENDING for job in left)
            if left and (has_failed or any(job.attempt > 1 for job in needed)):
                return left[0].id
        return None

    @property
    def flags(self) -> tuple[str, ...]:
        """Return the flag that leaves out the conditions which have been met, if there are any."""
        unmet = [
            str(condition)
            for condition, needed in self.needs.items()
            if not needed or any(job.state is not State.FINISHED for job in needed)
        ]
        return (f"--dependency={','.join(unmet)}",) if len(unmet) < len(self.needs) else ()


def of_jobs(context: Context, ids: Collection[int]) -> dict[int, Dependency]:
    """Return the dependency of each of these jobs that has one."""
    with context.database.read() as connection:
        given = dependents.with_native_dependency(connection, after=min(ids, default=0) - 1)
        return _read(context, connection, [job_id for job_id in given if job_id in ids])


def left_behind(context: Context, again: Collection[int]) -> list[int]:
    """Return the jobs that Slurm was to start once an earlier attempt had succeeded."""
    if not again:
        return []
    with context.database.read() as connection:
        given = dependents.with_native_dependency(connection, after=min(again))
        unstarted = [job.id for job in queries.get(connection, given) if _still_waits(job)]
        found = _read(context, connection, unstarted)
    return [
        job_id
        for job_id, dependency in found.items()
        if any(job.id in again for needed in dependency.needs.values() for job in needed)
    ]


def _still_waits(job: Job) -> bool:
    return job.started_at is None and job.reason is not Reason.USER


def _read(context: Context, connection: sa.Connection, ids: Sequence[int]) -> dict[int, Dependency]:
    specs, found = jobs.get_specs(connection, ids), dict[int, Dependency]()
    known: dict[tuple[str, str], Dependency] = {}
    for job in queries.get(connection, ids):
        if isinstance(context.clusters.get(job.cluster), Slurm):
            text = options.read((), specs[job.id].scheduler_options, {}).get("dependency", "")
            if (key := (job.cluster, text)) not in known:
                known[key] = _resolve(connection, *key)
            found[job.id] = known[key]
    return found


def _resolve(connection: sa.Connection, cluster: str, text: str) -> Dependency:
    """Find the jobs behind each `afterok`. A list of alternatives is left to Slurm."""
    needs: dict[Condition, Sequence[Job]] = {}
    with suppress(InputError):  # sbatch will judge a form that the tracker does not know.
        needs = dict.fromkeys(dependencies.parse(text) if "?" not in text else (), ())
    for condition in needs:
        if condition.kind == "afterok":
            with suppress(JobNotFoundError):
                ids = references.resolve(connection, f"{cluster}:{condition.job}")
                needs[condition] = queries.get(connection, ids)
    return Dependency(needs)
