"""GitLab as a CI service. A person registers one runner for each profile, and its jobs share it."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from importlib import resources
from urllib.parse import urlsplit

from tracker.clients.gitlab import Api, Server
from tracker.clients.rate_limit import RateLimiter, Share
from tracker.core.errors import RefusedError, TransientError
from tracker.hosts.base import Host
from tracker.sources.gitlab import health, jobs, program
from tracker.sources.gitlab.registrations import Registrations
from tracker.sources.gitlab.settings import PROJECT, GitLabSettings
from tracker.sources.runners.service import CiJob, CiService, JobRef, Listing, RunnerFacts
from tracker.system.http import Http

_BETWEEN_CHECKS = timedelta(minutes=5)
"""This is how often the program's version and each runner's settings in GitLab are checked."""
_RECENTLY = timedelta(minutes=1)
"""No node gets a token unless its runner's settings have been checked within this time."""


class GitLabService(CiService):
    title = "GitLab"
    tells_each_run = True
    functions = (resources.files(__package__) / "functions.sh").read_text()

    def __init__(self, settings: GitLabSettings, host: Host, now: Callable[[], datetime]) -> None:
        self.http = Http(settings.timeout)
        self._settings, self._host, self._now = settings, host, now
        server = Server(settings.server_url, settings.token, self.http, now)
        rate_limiter = RateLimiter(settings.requests_per_minute, now)
        self._api = Api(server, Share(rate_limiter, "runners"))
        self._listings = Api(server, Share(rate_limiter, "listings"))
        self._registrations = Registrations(self._api, settings, now)
        self._lister = jobs.JobLister(self._listings, settings, self._registrations, now)
        self._found: tuple[program.Program, datetime] | None = None

    def scope_of(self, repository: str) -> str:
        return jobs.SCOPE

    def arguments(self, profile: str) -> Sequence[str]:
        return [(self._found[0] if self._found else self._find_program()).path]

    def version(self) -> str:
        if self._found and abs(self._now() - self._found[1]) < _BETWEEN_CHECKS:
            return self._found[0].version
        return self._find_program().version

    def list_jobs(self, expected: Collection[JobRef]) -> Listing:
        errors = []
        for profile in self._settings.profiles:
            try:
                self._registrations.check(profile, _BETWEEN_CHECKS)
            except TransientError as error:
                errors.append(f"cannot check the runner of {profile}: {error}")
        listing = self._lister.list_jobs(expected)
        listing.errors += errors
        for profile in self._settings.profiles:
            if not (fault := self._registrations.latest(profile).fault):
                continue
            # A proxy that refuses every request says nothing about the runner, so no job changes.
            if listing.incomplete:
                listing.mistakes.append(f"cannot use the runner of {profile}: {fault}")
            else:
                listing.blocked.setdefault(profile, fault)
        return listing

    def can_spare_a_poll(self) -> bool:
        return self._listings.share.has_requests_to_spare

    def fetch(self, ref: JobRef) -> CiJob | None:
        return self._fetch(ref.repository, ref.id)

    def find_taken(self, runner: RunnerFacts) -> CiJob | None:
        said = self._read_log(runner)
        return self._fetch(*said) if said else None

    def has_taken_another(self, runner: RunnerFacts, first: JobRef) -> bool:
        """A job that is cancelled as the runner takes it does not count as the runner's one job."""
        said = self._read_log(runner)
        return said is not None and said[1] != first.id

    def register(self, runner: RunnerFacts) -> bytes:
        profile = runner.pool.profile
        if fault := self._registrations.check(profile, _RECENTLY).fault:
            raise RefusedError(fault)
        token = self._settings.profiles[profile].runner_token()
        return program.configuration(self._settings, self._host, token)

    def tell(self, job: JobRef, commit: str, profile: str, problem: str | None) -> None:
        """Add an external job to the pipeline, since only a runner can write in a job's log."""
        if found := self._api.job(job.repository, job.id):
            self._api.set_status(
                job.repository,
                found.pipeline,
                f"tracker/tags {profile}",
                "failed" if problem else "success",
                f"No runner: {problem}" if problem else "Nothing holds up its runners now",
            )

    def check_health(self) -> str:
        return health.check(self._api, self._settings, self._registrations, self.version())

    def _find_program(self) -> program.Program:
        found = program.find(self._settings, self._host)
        self._found = found, self._now()
        return found

    def _fetch(self, project: str, job_id: str) -> CiJob | None:
        found = self._api.job(project, job_id)
        if found is None:
            return None
        return jobs.as_ci_job(project, found, self._settings.profiles, self._now())

    def _read_log(self, runner: RunnerFacts) -> tuple[str, str] | None:
        """Return the project and the id of the job that a runner's log names last.

        The log has the URL of the repository, which may be of a project that the settings lack.
        """
        root = re.escape(urlsplit(self._settings.server_url).path)
        pattern = rf"(\d{{1,19}}) https?://[^/]+{root}/({PROJECT})\.git"
        said = re.fullmatch(pattern, runner.said_job or "", re.ASCII)
        return (self._settings.listed_as(said[2]) or said[2], said[1]) if said else None
