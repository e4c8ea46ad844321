"""This module calls GitLab's REST API for projects, their jobs, and runners."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from pydantic import (
    AliasChoices,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    ValidationError,
)

from tracker.clients.pages import Page, PageCache
from tracker.clients.rate_limit import Share
from tracker.core.errors import InputError, RefusedError, TransientError, UnreachableError
from tracker.system.http import Http, Reply

API_PATH = "/api/v4"
_LIVE_JOBS = "scope[]=pending&scope[]=running&per_page=100&pagination=keyset&order_by=id&sort=desc"
"""With numbered pages, a job that ends between two requests would hide another."""
_MAX_PAGES = 50
_MAX_DESCRIPTION_LENGTH = 255
_UNAUTHORIZED, _FORBIDDEN, _NOT_FOUND, _TOO_MANY = 401, 403, 404, 429
_LIMIT_PERIOD = timedelta(minutes=1)
"""GitLab's limits on single endpoints last this long, and may come without `Retry-After`."""
_SYSTEM_ID = "s_tracker00000"
"""GitLab lists the tracker under this id among the machines that use a runner's token."""
_NO_COMMIT = "0" * 40

_Word = Annotated[str, Field(pattern=r"^[a-z_]{1,60}$")]
M = TypeVar("M", bound=BaseModel)


class NotFoundError(RefusedError):
    """The thing does not exist, or the token may not know of it."""


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Place(_Model):
    """A project or a group."""

    path: str = Field(validation_alias=AliasChoices("path_with_namespace", "full_path"))
    visibility: _Word


class Pipeline(_Model):
    id: int
    sha: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
    source: str | None = None


class Job(_Model):
    id: int
    status: _Word
    failure_reason: _Word | None = None
    name: str
    stage: str | None
    ref: str
    tag: bool
    """True if `ref` is a tag of git. This has nothing to do with `tag_list`."""
    tag_list: tuple[str, ...]
    pipeline: Pipeline
    web_url: str
    created_at: AwareDatetime
    started_at: AwareDatetime | None
    finished_at: AwareDatetime | None
    queued_duration: timedelta | None


class _Jobs(RootModel[tuple[Job, ...]]):
    model_config = ConfigDict(defer_build=True)


class _Identified(_Model):
    id: int


class _RunnersProject(_Identified):
    path_with_namespace: str


class Runner(_Identified):
    runner_type: _Word
    status: _Word
    paused: bool
    tag_list: tuple[str, ...]
    run_untagged: bool
    access_level: _Word
    projects: tuple[_RunnersProject, ...] = ()
    """These and the groups are only those of which the token's user is a member."""
    groups: tuple[_Identified, ...] = ()


class _Ref(_Model):
    protected: bool


class Server:
    """One GitLab server. After it has reported a rate limit, nothing is sent until that is over."""

    def __init__(
        self, url: str, token: Callable[[], str], http: Http, now: Callable[[], datetime]
    ) -> None:
        self.api_url = url + API_PATH
        self._token, self._http, self._now = token, http, now
        self._limited_until: datetime | None = None

    def request(
        self,
        url: str,
        headers: Mapping[str, str],
        expected: Collection[int],
        body: Mapping[str, Any] | None = None,
    ) -> Reply:
        """Send a GET, or a POST with a body. Raise unless it succeeds or its status is expected."""
        now = self._now()
        if self._limited_until and now < self._limited_until:
            raise UnreachableError("waiting for GitLab's rate limit", self._limited_until - now)
        headers = {"Authorization": f"Bearer {self._token()}", **headers}
        reply = self._http.request("POST" if body else "GET", url, headers=headers, body=body)
        if body and "token" in body:
            reply = replace(reply, secrets=(body["token"], *reply.secrets))
        if reply.status in expected:
            return reply
        if reply.status == _TOO_MANY:
            self._limited_until = now + (reply.retry_after(now) or _LIMIT_PERIOD)
        if reply.status == _UNAUTHORIZED:
            raise InputError(f"the API token is wrong, expired or revoked: {reply.complaint}")
        if reply.status == _NOT_FOUND:
            raise NotFoundError(reply.complaint)
        return reply.check(now)


class Api:
    """The calls to a server, which all count against one share of the rate limit."""

    def __init__(self, server: Server, share: Share) -> None:
        self._server, self.share = server, share
        self._cache = PageCache(self._request)

    def project(self, project: str) -> Place:
        return self._get(Place, _project(project))

    def group(self, group_id: int) -> Place:
        return self._get(Place, f"/groups/{group_id}?with_projects=false")

    def live_jobs(self, project: str) -> Iterator[Job]:
        """Yield the pending and running jobs, newest first, with those of child pipelines."""
        url = f"{self._server.api_url}{_project(project)}/jobs?{_LIVE_JOBS}"
        for _ in range(_MAX_PAGES):
            page = self._page(_Jobs, url)
            yield from page.content.root
            if page.next_url is None:
                return
            url = page.next_url
        raise TransientError(f"it has more than {_MAX_PAGES} pages of pending and running jobs")

    def job(self, project: str, job_id: str) -> Job | None:
        with suppress(NotFoundError):
            return self._get(Job, f"{_project(project)}/jobs/{job_id}")
        return None

    def is_protected(self, project: str, job: Job) -> bool:
        """Return whether a job is for a protected branch or tag. A merge request is neither."""
        kind, name = "tags" if job.tag else "branches", quote(job.ref, safe="")
        with suppress(NotFoundError):
            return self._get(_Ref, f"{_project(project)}/repository/{kind}/{name}").protected
        return False

    def verify(self, runner_token: str) -> int | None:
        """Return the id of the runner with this token, if any. GitLab counts this as a contact."""
        body = {"token": runner_token, "system_id": _SYSTEM_ID}
        reply = self._post("/runners/verify", body, _FORBIDDEN)
        return _parse(_Identified, reply).id if reply.ok else None

    def runner(self, runner_id: int) -> Runner:
        return self._get(Runner, f"/runners/{runner_id}")

    def set_status(self, project: str, pipeline: Pipeline, name: str, state: str, why: str) -> None:
        """Add an external job to a pipeline, in the place of any that has this name.

        GitLab does not find a child pipeline by its id, and may make a new pipeline instead. With
        no id it takes the commit's newest pipeline that is not a child.
        """
        body = {"name": name, "state": state, "description": why[:_MAX_DESCRIPTION_LENGTH]}
        where = {} if pipeline.source == "parent_pipeline" else {"pipeline_id": pipeline.id}
        self._post(f"{_project(project)}/statuses/{pipeline.sha}", body | where)

    def try_to_set_status(self, project: str) -> None:
        """Raise if the token may not set commit statuses. The request names no real commit."""
        self._post(f"{_project(project)}/statuses/{_NO_COMMIT}", {"state": "pending"}, _NOT_FOUND)

    def _get(self, model: type[M], path: str) -> M:
        return self._page(model, self._server.api_url + path).content

    def _page(self, model: type[M], url: str) -> Page[M]:
        return self._cache.read(url, partial(_parse, model))

    def _post(self, path: str, body: Mapping[str, Any], *expected: int) -> Reply:
        return self._request(self._server.api_url + path, {}, expected, body)

    def _request(
        self,
        url: str,
        headers: Mapping[str, str],
        expected: Collection[int],
        body: Mapping[str, Any] | None = None,
    ) -> Reply:
        self.share.spend()
        return self._server.request(url, headers, expected, body)


def _project(path: str) -> str:
    return f"/projects/{quote(path, safe='')}"


def _parse(model: type[M], reply: Reply) -> M:
    """Parse a reply, or raise `TransientError` without quoting it, because it may hold a token."""
    try:
        return model.model_validate(reply.json())
    except (TransientError, ValidationError):
        raise TransientError(f"{reply.host} does not answer as GitLab's API does") from None
