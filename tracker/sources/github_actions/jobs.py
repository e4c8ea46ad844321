"""This module finds GitHub's jobs, which can be listed only run by run."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta

from tracker.clients.github import NoPermissionError
from tracker.clients.github_actions import Actions, Run, WorkflowJob
from tracker.core.errors import RefusedError, TransientError
from tracker.sources.github_actions.runs_on import RunsOn
from tracker.sources.github_actions.settings import GitHubActionsSettings
from tracker.sources.runners.service import CiJob, JobRef, Listing, Pool, RunnerFacts, Status

_LIVE_RUNS = ("queued", "waiting", "in_progress")
"""A run has one status for all its jobs, so a run with any of these may have a queued job."""
_STATUSES = {
    "queued": Status.WAITING,
    "in_progress": Status.RUNNING,
    **dict.fromkeys(("success", "neutral"), Status.PASSED),
    **dict.fromkeys(("cancelled", "skipped"), Status.CANCELLED),
    "timed_out": Status.TIMED_OUT,
}
_LONGEST_WAIT = timedelta(days=1)
_CLOCK_SKEW = timedelta(minutes=5)


def refusal(repository: str) -> str:
    return f"{repository} is public, and is not served unless allow_public is true"


class JobFinder:
    def __init__(
        self, api: Actions, settings: GitHubActionsSettings, now: Callable[[], datetime]
    ) -> None:
        self._api, self._settings, self._now = api, settings, now
        self._runs_on = defaultdict[str, RunsOn](lambda: RunsOn(settings.profiles))
        """This has what the last listing of each repository asked for, by its scope."""
        self._last_waiting: set[JobRef] = set()
        self._dead_runs: set[Run] = set()
        """Some runs stay queued for ever with no jobs. They are asked about only once."""
        self._turn = 0

    def list_jobs(
        self, expected: Collection[JobRef], scope_of: Callable[[str], str], architecture: str | None
    ) -> Listing:
        """List the jobs of all live runs, as far as `requests_per_minute` allows.

        Each poll begins with another repository, so that a large one cannot shut the others out.
        """
        listing, names = Listing(), self._settings.repositories
        self._turn = first = (self._turn + 1) % len(names)
        expected = {*expected, *self._last_waiting}
        for repository in (*names[first:], *names[:first]):
            scope = scope_of(repository)
            own_runs = {int(ref.run) for ref in expected if scope_of(ref.repository) == scope}
            jobs = list[WorkflowJob]()
            try:
                if self._settings.allow_public or self._api.repository(repository).private:
                    for job in self._jobs_of(repository, own_runs):
                        jobs.append(job)
                else:
                    listing.refused[scope] = refusal(repository)
            except (TransientError, RefusedError) as error:
                listing.incomplete.add(scope)
                is_mistake = isinstance(error, RefusedError | NoPermissionError)
                found = listing.mistakes if is_mistake else listing.errors
                found.append(f"cannot list the jobs of {repository}: {error}")
            self._runs_on[scope] = runs_on = RunsOn(self._settings.profiles, jobs, architecture)
            listing.jobs += (_as_ci_job(repository, job, runs_on) for job in jobs)
        self._last_waiting = {
            j.ref for j in listing.jobs if j.profile and j.status is Status.WAITING
        }
        return listing

    def labels_for(self, pool: Pool) -> list[str]:
        return self._runs_on[pool.scope].labels_for(pool.profile)

    def fetch(self, ref: JobRef) -> CiJob | None:
        found = self._api.job(ref.repository, int(ref.id))
        return _as_ci_job(ref.repository, found, RunsOn(self._settings.profiles)) if found else None

    def taken_by(self, runner: RunnerFacts) -> CiJob | None:
        """Search the run that the runner was started for, and then all that have changed since."""
        assert runner.started_for is not None
        assert runner.created_at is not None
        repository, likeliest, _ = runner.started_for
        since = runner.created_at - _CLOCK_SKEW

        def candidates() -> Iterator[int]:
            yield int(likeliest)
            for run in self._api.runs(repository):
                if run.status != "completed" or run.updated_at >= since:
                    yield run.id

        jobs = (j for run in candidates() for j in self._api.jobs(repository, run, attempts="all"))
        taken = next(
            (j for j in jobs if j.runner_name == runner.name and j.status != "queued"), None
        )
        return _as_ci_job(repository, taken, RunsOn(self._settings.profiles)) if taken else None

    def _jobs_of(self, repository: str, expected: set[int]) -> Iterator[WorkflowJob]:
        """Yield the jobs of the live runs, oldest first.

        A run can move between two listings, so those that had waiting jobs are asked about anyway.
        """
        live = {run.id: run for status in _LIVE_RUNS for run in self._api.runs(repository, status)}
        for run_id in sorted(live.keys() | expected):
            if (run := live.get(run_id)) in self._dead_runs:
                continue
            jobs = list(self._api.jobs(repository, run_id))
            if run and not jobs and self._now() - run.updated_at > _LONGEST_WAIT:
                self._dead_runs.add(run)
            yield from jobs


def _as_ci_job(repository: str, job: WorkflowJob, runs_on: RunsOn) -> CiJob:
    has_ended = job.status == "completed"
    words = job.conclusion or "unknown" if has_ended else job.status
    status = _STATUSES.get(words, Status.FAILED if has_ended else Status.NOT_READY)
    return CiJob(
        ref=JobRef(repository, str(job.run_id), str(job.id)),
        status=status,
        words=words,
        name=job.name,
        workflow=job.workflow_name,
        branch=job.head_branch,
        commit=job.head_sha,
        url=job.html_url,
        profile=runs_on.profile_of(job),
        obstacle=runs_on.obstacle(job),
        runner=job.runner_name,
        queued_at=job.created_at,
        started_at=job.started_at,
        ended_at=job.completed_at,
    )
