"""A runner as one poll sees it: its job, its files, and the CI job that it has taken."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from tracker.core.job import Verdict
from tracker.core.public import Job
from tracker.core.states import Action, State
from tracker.sources.runners import labels
from tracker.sources.runners.files import Notes, Order
from tracker.sources.runners.service import CiJob, JobRef, Pool, RunnerFacts

LAG = timedelta(minutes=15)
"""How long a service may take to say what became of the CI job of a runner that has exited."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Runner:
    job: Job
    verdict: Verdict | None
    """The scheduler's verdict, while the job waits for verification."""
    pool: Pool
    notes: Notes
    taken: CiJob | None = None
    is_in_doubt: bool = False
    """True if the service failed to answer about this runner, so that nothing can be concluded."""

    @property
    def name(self) -> str:
        return str(self.job.key)

    @property
    def started_for(self) -> JobRef:
        run, _, id_ = self.job.labels[labels.STARTED_FOR].partition(" ")
        return JobRef(self.job.labels[labels.REPOSITORY], run, id_)

    @property
    def bound_to(self) -> JobRef | None:
        """Return the CI job that an earlier poll has bound the runner's job to."""
        own = self.job.labels
        if labels.JOB not in own:
            return None
        return JobRef(own[labels.REPOSITORY], own[labels.RUN], own[labels.JOB])

    @property
    def facts(self) -> RunnerFacts:
        job = self.job
        return RunnerFacts(self.name, self.pool, self.started_for, job.created_at, self.notes.job)

    @property
    def is_bound(self) -> bool:
        return bool(self.taken or self.bound_to)

    @property
    def has_worked(self) -> bool:
        """Return whether the runner has taken a CI job, even if it is not known yet which."""
        return self.is_bound or self.notes.job is not None

    @property
    def has_exited(self) -> bool:
        return bool(self.job.state.ended or self.verdict or self.notes.end)

    @property
    def is_dismissed(self) -> bool:
        return self.job.wish is Action.CANCEL or self.notes.order == Order.STOP

    @property
    def has_started(self) -> bool:
        return self.notes.exist or self.job.state is State.RUNNING

    def is_overdue(self, now: datetime) -> bool:
        """Return whether the runner exited so long ago that the service will say no more of it."""
        since = self.verdict.heard_at if self.verdict else self.job.ended_at
        return since is not None and now - since >= LAG
