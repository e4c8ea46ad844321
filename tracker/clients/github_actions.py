"""This module calls GitHub's REST API for workflow runs, their jobs, and runners."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlencode

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from tracker.clients.github import Client, NotFoundError, parse_reply
from tracker.clients.pages import PageCache
from tracker.clients.rate_limit import Share
from tracker.core.errors import TransientError
from tracker.system.http import Reply

_MAX_PAGES = 10
"""GitHub lists at most 1,000 runs with a status."""
_CONFLICT, _INVALID = 409, 422
_DEFAULT_GROUP = 1
_NO_COMMIT = "0" * 40


class NameInUseError(TransientError):
    """The repository already has a runner of this name."""


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


M = TypeVar("M", bound=_Model)


class Repository(_Model):
    private: bool


class Run(_Model):
    id: int
    status: str | None
    updated_at: AwareDatetime


class WorkflowJob(_Model):
    id: int
    run_id: int
    status: Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")]
    conclusion: Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")] | None
    name: str
    workflow_name: str | None = None
    head_branch: str | None = None
    head_sha: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
    html_url: str | None
    labels: tuple[str, ...]
    runner_name: str | None = None
    created_at: AwareDatetime
    started_at: AwareDatetime | None
    completed_at: AwareDatetime | None


class _Runs(_Model):
    workflow_runs: tuple[Run, ...]


class _Jobs(_Model):
    jobs: tuple[WorkflowJob, ...]


class _Runner(_Model):
    id: int
    name: str


class _Runners(_Model):
    runners: tuple[_Runner, ...]


class _Registration(_Model):
    encoded_jit_config: str = Field(pattern=r"^[!-~]+$", repr=False)


class _Support(_Model):
    runtime_deprecates_at: AwareDatetime | None = None


class Actions:
    """Each read is conditional, since GitHub does not count one that finds no change."""

    def __init__(self, client: Client, share: Share) -> None:
        self._client, self.share = client, share
        self._cache = PageCache(self._get)

    def repository(self, repository: str) -> Repository:
        return next(self._pages(Repository, f"/repos/{repository}"))

    def runs(self, repository: str, status: str | None = None) -> Iterator[Run]:
        """Yield the runs that have a status, or else the latest 1,000, newest first."""
        query = {"exclude_pull_requests": "true", "per_page": 100}
        query |= {"status": status} if status else {}
        path = f"/repos/{repository}/actions/runs?{urlencode(query)}"
        return (run for page in self._pages(_Runs, path) for run in page.workflow_runs)

    def jobs(
        self, repository: str, run_id: int, attempts: Literal["latest", "all"] = "latest"
    ) -> Iterator[WorkflowJob]:
        """Yield a run's jobs. A run that has been deleted has none."""
        path = f"/repos/{repository}/actions/runs/{run_id}/jobs?filter={attempts}&per_page=100"
        with suppress(NotFoundError):
            yield from (job for page in self._pages(_Jobs, path) for job in page.jobs)

    def job(self, repository: str, job_id: int) -> WorkflowJob | None:
        with suppress(NotFoundError):
            return next(self._pages(WorkflowJob, f"/repos/{repository}/actions/jobs/{job_id}"))
        return None

    def end_of_support(self, repository: str, version: str) -> datetime | None:
        """Return when runners of this version stop getting jobs, if the server says so."""
        path = f"/repos/{repository}/actions/runners/deprecations/{version}"
        with suppress(NotFoundError):
            return next(self._pages(_Support, path)).runtime_deprecates_at
        return None

    def register(self, repository: str, name: str, labels: list[str]) -> bytes:
        """Register a runner for one job, and return its configuration, which is a secret."""
        body = {"name": name, "runner_group_id": _DEFAULT_GROUP, "labels": labels}
        reply = self._call("POST", _registrations(repository), body, _CONFLICT)
        if reply.status == _CONFLICT:
            raise NameInUseError(reply.complaint)
        return parse_reply(_Registration, reply).encoded_jit_config.encode()

    def remove_runner(self, repository: str, name: str) -> bool:
        """Remove the runner of this name, if there is one. Return False if it is busy."""
        path = f"/repos/{repository}/actions/runners"
        with suppress(NotFoundError):
            listed = self._call("GET", f"{path}?{urlencode({'name': name})}", None)
            for runner in parse_reply(_Runners, listed).runners:
                if runner.name == name:
                    return self._call("DELETE", f"{path}/{runner.id}", None, _INVALID).ok
        return True

    def try_to_register(self, repository: str) -> None:
        """Raise as `register` would for a lack of permission. The request itself is invalid."""
        self._call("POST", _registrations(repository), {}, _INVALID)

    def try_to_set_status(self, repository: str) -> None:
        """Raise if the token may not set commit statuses. The request names no real commit."""
        path = f"/repos/{repository}/statuses/{_NO_COMMIT}"
        self._call("POST", path, {"state": "pending"}, _INVALID)

    def _call(
        self, method: str, path: str, body: Mapping[str, Any] | None, *expected: int
    ) -> Reply:
        self.share.spend()
        return self._client.request(method, self._client.url(path), body, expected=expected)

    def _pages(self, model: type[M], path: str) -> Iterator[M]:
        url: str | None = self._client.url(path)
        for _ in range(_MAX_PAGES):
            if url is None:
                return
            page = self._cache.read(url, partial(parse_reply, model))
            yield page.content
            url = page.next_url

    def _get(self, url: str, headers: Mapping[str, str], expected: Collection[int]) -> Reply:
        self.share.spend()
        return self._client.request("GET", url, None, headers=headers, expected=expected)


def _registrations(repository: str) -> str:
    return f"/repos/{repository}/actions/runners/generate-jitconfig"
