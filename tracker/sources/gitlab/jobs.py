"""This module lists GitLab's jobs, which can be done only project by project."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import datetime

from tracker.clients.gitlab import Api, Job, NotFoundError, Place
from tracker.core.errors import RefusedError, TransientError
from tracker.sources.gitlab.registrations import Registrations, refusal
from tracker.sources.gitlab.settings import GitLabSettings
from tracker.sources.runners.service import CiJob, JobRef, Listing, Status

SCOPE = ""
"""All projects share one scope, because a runner takes jobs from every project that it serves."""
_STATUSES = {
    "pending": Status.WAITING,
    **dict.fromkeys(("running", "canceling"), Status.RUNNING),
    "success": Status.PASSED,
    "failed": Status.FAILED,
    **dict.fromkeys(("canceled", "skipped"), Status.CANCELLED),
}


def as_ci_job(project: str, job: Job, profiles: Collection[str], now: datetime) -> CiJob:
    """A job is created with its pipeline, but is queued only once the earlier stages are over."""
    is_timed_out = job.failure_reason == "job_execution_timeout"
    waited = job.queued_duration
    return CiJob(
        ref=JobRef(project, str(job.pipeline.id), str(job.id)),
        status=Status.TIMED_OUT if is_timed_out else _STATUSES.get(job.status, Status.NOT_READY),
        words=f"{job.status} ({job.failure_reason})" if job.failure_reason else job.status,
        name=job.name,
        workflow=job.stage,
        branch=job.ref,
        commit=job.pipeline.sha,
        url=job.web_url,
        profile=next((tag for tag in sorted(job.tag_list) if tag in profiles), None),
        queued_at=job.created_at if waited is None else (job.started_at or now) - waited,
        started_at=job.started_at,
        ended_at=job.finished_at,
    )


class JobLister:
    def __init__(
        self,
        api: Api,
        settings: GitLabSettings,
        registrations: Registrations,
        now: Callable[[], datetime],
    ) -> None:
        self._api, self._settings, self._registrations = api, settings, registrations
        self._now = now
        self._projects = deque(settings.projects)
        self._ever_found: set[str] = set()
        self._refusals: dict[str, str | None] = {}
        """A project stays refused while GitLab gives no answer about it."""

    def list_jobs(self, expected: Collection[JobRef]) -> Listing:
        """List the projects' jobs, as far as `requests_per_minute` allows.

        Each poll begins with another project, so that a large one cannot shut the others out.
        """
        listing = Listing()
        self._projects.rotate()
        self._ever_found |= {ref.repository for ref in expected}
        for path in self._projects:
            try:
                project = self._api.project(path)
                self._ever_found.add(path)
                self._refusals[path] = refusal(project, self._settings)
                if self._refusals[path]:
                    continue
                for job in self._jobs_of(path, project):
                    listing.jobs.append(job)
            except (TransientError, RefusedError) as error:
                is_mistake = isinstance(error, RefusedError)
                if isinstance(error, NotFoundError):  # Any token could see a public project.
                    self._refusals.pop(path, None)
                found = listing.mistakes if is_mistake else listing.errors
                found.append(f"cannot list the jobs of {path}: {error}")
                # A misspelt project has no jobs, and must not keep the others' needless runners.
                if path in self._ever_found or not is_mistake:
                    listing.incomplete.add(SCOPE)
        for why in filter(None, self._refusals.values()):
            listing.blocked |= dict.fromkeys(self._settings.profiles, why)
        return listing

    def _jobs_of(self, path: str, project: Place) -> Iterator[CiJob]:
        protections: dict[tuple[str, bool], bool] = {}

        def is_protected(job: Job) -> bool:
            if (job.ref, job.tag) not in protections:
                protections[job.ref, job.tag] = self._api.is_protected(path, job)
            return protections[job.ref, job.tag]

        def obstacle(job: Job, profile: str) -> str | None:
            runner = self._registrations.latest(profile)
            if set(job.tag_list) != {profile}:
                return f"tags must name {profile} alone"
            if not runner.serves(project):
                return f"the runner of {profile} is not enabled for this project"
            if runner.needs_protected_ref and not is_protected(job):
                return f"the runner of {profile} takes only protected branches and tags"
            return None

        for job in self._api.live_jobs(path):
            found = as_ci_job(path, job, self._settings.profiles, self._now())
            if found.profile and found.status is Status.WAITING:
                found = replace(found, obstacle=obstacle(job, found.profile))
            yield found
