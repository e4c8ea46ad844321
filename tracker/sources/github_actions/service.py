"""GitHub Actions as a CI service. Each runner is registered with one repository and one profile."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from importlib import resources
from pathlib import PurePath

from tracker.clients.github import Client, NoPermissionError
from tracker.clients.github_actions import Actions, NameInUseError
from tracker.clients.rate_limit import RateLimiter, Share
from tracker.core.errors import InputError, RefusedError
from tracker.hosts.base import Host
from tracker.hosts.operations import Read
from tracker.sources.github_actions import health
from tracker.sources.github_actions.jobs import JobFinder
from tracker.sources.github_actions.settings import GitHubActionsSettings
from tracker.sources.runners.service import CiJob, CiService, JobRef, Listing, RunnerFacts
from tracker.system.http import Http

_VERSION = re.compile(rb'"Runner\.Listener/(\d+(?:\.\d+)+)')
_ARCHITECTURE = re.compile(rb'/linux-(x64|arm64|arm)"')


class GitHubService(CiService):
    title = "GitHub"
    functions = (resources.files(__package__) / "functions.sh").read_text()

    def __init__(
        self, settings: GitHubActionsSettings, host: Host, now: Callable[[], datetime]
    ) -> None:
        self.http = Http(settings.timeout)
        self._settings, self._host = settings, host
        self._client = Client(settings, self.http, now)
        # Listings have their own share of the requests, so that they cannot hold up a runner.
        rate_limiter = RateLimiter(settings.requests_per_minute, now)
        self._api = Actions(self._client, Share(rate_limiter, "runners"))
        self._listings = Actions(self._client, Share(rate_limiter, "listings"))
        self._finder = JobFinder(self._api, settings, now)
        self._lister = JobFinder(self._listings, settings, now)
        self._architecture: str | None = None

    def scope_of(self, repository: str) -> str:
        return repository.lower()

    def arguments(self, profile: str) -> Sequence[str]:
        return [self._runner_dir]

    def version(self) -> str:
        """Read the version from a file, because `--version` would write a log in `runner_dir`."""
        if not (found := _VERSION.search(self._read_manifest())):
            raise InputError(f"runner_dir: {self._runner_dir} does not hold an unpacked runner")
        return found[1].decode()

    def list_jobs(self, expected: Collection[JobRef]) -> Listing:
        with suppress(InputError):  # `version` reports that.
            if found := _ARCHITECTURE.search(self._read_manifest()):
                self._architecture = found[1].decode()
        return self._lister.list_jobs(expected, self.scope_of, self._architecture)

    def can_spare_a_poll(self) -> bool:
        return self._listings.share.has_requests_to_spare

    def fetch(self, ref: JobRef) -> CiJob | None:
        return self._finder.fetch(ref)

    def find_taken(self, runner: RunnerFacts) -> CiJob | None:
        return self._finder.taken_by(runner)

    def register(self, runner: RunnerFacts) -> bytes:
        repository, labels = runner.pool.scope, self._lister.labels_for(runner.pool)
        try:
            try:
                return self._api.register(repository, runner.name, labels)
            except NameInUseError:  # An earlier reply was lost, and cannot be fetched again.
                self.withdraw(runner)
                return self._api.register(repository, runner.name, labels)
        except (NoPermissionError, RefusedError) as error:
            raise RefusedError(f"{error}; {health.NEEDS_ADMINISTRATION}") from None

    def withdraw(self, runner: RunnerFacts) -> bool:
        return self._api.remove_runner(runner.pool.scope, runner.name)

    def tell(self, job: JobRef, commit: str, profile: str, problem: str | None) -> None:
        """Set a commit status, since no call fails one job or writes on its page."""
        self._api.share.spend()
        self._client.set_status(
            job.repository,
            commit,
            "error" if problem else "success",
            context=f"tracker/runs-on {profile}",
            description=f"No runner: {problem}" if problem else "Nothing holds up its runners now",
            url=None,
        )

    def check_health(self) -> str:
        return health.check(self._api, self._settings, self.version(), self._client.now())

    def _read_manifest(self) -> bytes:
        """Return the start of the file that describes the runner, or nothing if there is none."""
        path = PurePath(self._runner_dir, "bin", "Runner.Listener.deps.json")
        try:
            return self._host.do(Read(path, 2**14)).data
        except (FileNotFoundError, NotADirectoryError):
            return b""
        except OSError as error:
            raise InputError(f"runner_dir: cannot read {path}: {error.strerror}") from None

    @property
    def _runner_dir(self) -> str:
        return self._host.expand_home(self._settings.runner_dir)
