"""This module calls Buildkite's REST API, and its Stacks API to fail a step that has no agent."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tracker.clients.rate_limit import RateLimiter
from tracker.core.errors import TransientError, UnreachableError
from tracker.system import log
from tracker.system.http import Http, Reply

ID = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
"""Ids and slugs must match this pattern, because they are used in paths, names and commands."""

_MAX_DETAIL_BYTES = 4000
_DEFAULT_PAUSE = timedelta(minutes=1)

Id = Annotated[str, Field(pattern=f"^{ID}$")]


class _Lenient(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


M = TypeVar("M", bound=_Lenient)


class Agent(_Lenient):
    name: str | None = None


class Pipeline(_Lenient):
    slug: Id


class Build(_Lenient):
    id: Id
    number: int
    state: str
    pipeline: Pipeline
    branch: str | None = None


class Queue(_Lenient):
    id: Id
    key: str
    dispatch_paused: bool | None = None


class _Cluster(_Lenient):
    default_queue_id: Id | None = None


class Step(_Lenient):
    """A step is what Buildkite's API calls a job. A retry is another step, with another id."""

    id: Id
    state: str
    web_url: Annotated[str, Field(pattern=r"^https?://[!-~]{1,900}$")]
    name: str | None = None
    agent_query_rules: list[str] | None = None
    agent: Agent | None = None
    exit_status: int | None = None
    soft_failed: bool | None = None
    cluster_id: Id | None = None
    build: Build | None = None

    @property
    def tags(self) -> dict[str, str]:
        pairs = (rule.partition("=") for rule in self.agent_query_rules or ())
        return {name: value for name, equals, value in pairs if equals}


@dataclass(frozen=True, slots=True)
class Rest:
    """This client calls the REST API for one organization, and keeps within the rate limit."""

    http: Http
    url: str
    """This is the API's URL for the organization."""
    token: Callable[[], str]
    rate_limiter: RateLimiter
    caller: str
    """The rate limiter counts this client's requests under this name."""
    now: Callable[[], datetime]

    @property
    def requests_left(self) -> int:
        return self.rate_limiter.left(self.caller)

    def pages(
        self, states: Sequence[str], since: datetime, *, include_paused: bool = True
    ) -> Iterator[list[Step]]:
        """Yield the steps on each page of builds, newest first, until the rate limit is used up.

        A step may appear twice.
        """
        query = {"state[]": states, "created_from": f"{since:%Y-%m-%dT%H:%M:%SZ}", "per_page": 100}
        query |= {} if include_paused else {"include_paused": "false"}
        for builds in self._list(f"builds?{urlencode(query, doseq=True)}", "builds"):
            yield [step for build in builds for step in _parse_steps(build)]

    def queue(self, cluster_id: str, key: str) -> Queue | None:
        """Fetch a cluster's queue, or return None if it has none with this key."""
        return next((queue for queue in self._queues(cluster_id) if queue.key == key), None)

    def default_queue(self, cluster_id: str) -> Queue | None:
        """Fetch a cluster's default queue, or return None if it has none."""
        found = self._call("GET", f"{self.url}/clusters/{cluster_id}").check(self.now()).json()
        if (queue_id := _parse(_Cluster, found).default_queue_id) is None:
            return None
        return next((queue for queue in self._queues(cluster_id) if queue.id == queue_id), None)

    def step(self, step_id: str) -> Step | None:
        """Fetch one step, or return None if Buildkite does not know it."""
        found = self._get(f"jobs/{step_id}")
        step = None if found is None else _parse_step(found, None)
        if found is not None and (step is None or step.id != step_id):
            raise TransientError(f"the answer about job {step_id} cannot be read")
        return step

    def steps_of(self, pipeline: str, number: str) -> list[Step]:
        """Fetch a build's steps, including retried ones. An unknown build has none."""
        found = self._get(f"pipelines/{pipeline}/builds/{number}?include_retried_jobs=true")
        return [] if found is None else list(_parse_steps(found))

    def annotate(self, pipeline: str, number: str, context: str, html: str) -> None:
        """Add an error annotation to a build, replacing any that has the same context."""
        url = f"{self.url}/pipelines/{pipeline}/builds/{number}/annotations"
        body = {"body": html, "style": "error", "context": context}
        self._call("POST", url, body).check(self.now())

    def _queues(self, cluster_id: str) -> Iterator[Queue]:
        pages = self._list(f"clusters/{cluster_id}/queues?per_page=100", "queues")
        return (_parse(Queue, found) for page in pages for found in page)

    def _list(self, path: str, noun: str) -> Iterator[list[Any]]:
        """Yield the pages of a listing, until the rate limit is used up."""
        url: str | None = f"{self.url}/{path}"
        seen: set[str] = set()
        while url and url not in seen and (self.requests_left or not seen):
            seen.add(url)
            reply = self._call("GET", url).check(self.now())
            if not isinstance(page := reply.json(), list):
                raise TransientError(f"{reply.host} did not answer with a list of {noun}")
            yield page
            url = reply.next_page

    def _get(self, path: str) -> Any:
        reply = self._call("GET", f"{self.url}/{path}")
        return None if reply.status == 404 else reply.check(self.now()).json()

    def _call(self, method: str, url: str, body: Mapping[str, Any] | None = None) -> Reply:
        headers = {"Authorization": f"Bearer {self.token()}"}
        self.rate_limiter.spend(self.caller)
        reply = self.http.request(method, url, headers=headers, body=body)
        pauses = [
            reply.seconds(f"{limit}-reset") or _DEFAULT_PAUSE
            for limit in ("ratelimit", "ratelimit-user")
            if reply.headers.get(f"{limit}-remaining", "").strip() == "0"
        ]
        if reply.status == 429:
            pause = max(pauses, default=reply.retry_after(self.now()) or _DEFAULT_PAUSE)
            self.rate_limiter.pause(pause)
            raise UnreachableError(reply.complaint, pause)
        if pauses:
            self.rate_limiter.pause(max(pauses))
        return reply


@dataclass(frozen=True, slots=True)
class Stack:
    """This client calls the Stacks API, which takes an agent token."""

    http: Http
    url: str
    token: str
    key: str
    now: Callable[[], datetime]

    def fail(self, queue: str, step_id: str, why: str) -> None:
        """Register the stack, then fail a step that no agent has taken, and say why."""
        registration = {"key": self.key, "type": "custom", "queue_key": queue, "metadata": {}}
        self._post("register", registration)
        detail = why.encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")
        self._post(f"{self.key}/jobs/{step_id}/finish", {"exit_status": -1, "detail": detail})

    def _post(self, path: str, body: Mapping[str, Any]) -> None:
        headers = {"Authorization": f"Token {self.token}"}
        url = f"{self.url}/stacks/{path}"
        self.http.request("POST", url, headers=headers, body=body).check(self.now())


def _parse(model: type[M], found: Any) -> M:
    try:
        return model.model_validate(found)
    except ValidationError:
        raise TransientError("the answer about a cluster or its queues cannot be read") from None


def _parse_steps(found: Any) -> Iterator[Step]:
    """Yield the steps of a build that run a script. Log and skip any that cannot be read."""
    try:
        build = Build.model_validate(found)
    except ValidationError as error:
        log.warning("build_unreadable", field=error.errors()[0]["loc"])
        return
    jobs = found.get("jobs")
    for job in jobs if isinstance(jobs, list) else ():
        if (
            isinstance(job, dict)
            and job.get("type") == "script"
            and (step := _parse_step(job, build))
        ):
            yield step


def _parse_step(found: Any, build: Build | None) -> Step | None:
    try:
        return Step.model_validate({**found, "build": build} if isinstance(found, dict) else found)
    except ValidationError as error:
        log.warning("step_unreadable", build=build and build.id, field=error.errors()[0]["loc"])
        return None
