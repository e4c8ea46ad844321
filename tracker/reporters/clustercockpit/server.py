"""The job API of cc-backend 1.0 to 1.5. Their status codes differ, so their words decide."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlencode

from tracker.core.errors import TransientError, UnreachableError
from tracker.core.states import Sharing
from tracker.reporters.clustercockpit.settings import CockpitSettings
from tracker.system.http import Http, Reply

_PAGE_SIZE = 500
_EXCLUSIVE = {Sharing.SHARED: 0, Sharing.EXCLUSIVE: 1, Sharing.USER: 2}
_SHARED = {Sharing.SHARED: "multi_user", Sharing.EXCLUSIVE: "none", Sharing.USER: "single_user"}

_TAKEN = "already exists"
_JUST_TAKEN = "UNIQUE constraint failed"
"""1.5 keeps new records in a cache for two minutes, where its check for duplicates misses them."""
_UNKNOWN = "finding job failed"
_NOT_RUNNING = ("already been stopped", "only running jobs", "must be larger")
_OTHER_VERSION = ("unknown field", "job state")
_NOT_THE_API = (403, 404, 405)


class Key(NamedTuple):
    """What names a record."""

    cluster: str
    number: int
    start: int | None
    """In seconds since the epoch. None means the newest."""

    def fields(self) -> dict[str, Any]:
        start = {} if self.start is None else {"startTime": self.start}
        return {"cluster": self.cluster, "jobId": self.number, **start}


class Server:
    def __init__(self, http: Http, settings: CockpitSettings, now: Callable[[], datetime]) -> None:
        self._http, self._settings, self._now = http, settings, now
        self._detected: bool | None = None

    def is_recent(self) -> bool:
        """Whether it is 1.5 or later."""
        if self._settings.api_version:
            return self._settings.api_version >= (1, 5)
        if self._detected is None:
            self._detected = self.detect()
        return self._detected

    def detect(self) -> bool:
        """It does not tell its version, but only a recent one knows this state."""
        reply = self._list({"state": "node_fail", "start-time": "1-2"})
        if reply.status == 400 and "state" in _error_text(reply):
            return False
        if _parse_jobs(reply) is None:
            raise UnreachableError(_describe_bad_reply(reply), reply.retry_after(self._now()))
        return True

    def start(self, key: Key, sharing: Sharing, run: Mapping[str, Any]) -> bool:
        """False if a record with that number is in the way, which may be this very one."""
        how = (
            {"shared": _SHARED[sharing]} if self.is_recent() else {"exclusive": _EXCLUSIVE[sharing]}
        )
        reply = self._call("POST", "jobs/start_job/", {**key.fields(), **run, **how})
        if reply.status == 201 or _JUST_TAKEN in _error_text(reply):
            return True
        if _TAKEN not in _error_text(reply):
            self._fail(reply)
        return False

    def stop(self, key: Key, at: datetime, state: str) -> bool:
        """False if there is no such record. One that is stopped already stays as it is."""
        if state == "node_fail" and not self.is_recent():
            state = "failed"
        stop = max(int(at.timestamp()), (key.start or 0) + 1)  # Up to 1.4.2, it must be later.
        reply = self._call(
            "POST", "jobs/stop_job/", key.fields() | {"stopTime": stop, "jobState": state}
        )
        if _UNKNOWN in _error_text(reply):
            return False
        is_stopped = reply.ok and "jobId" in _content(reply)
        if not is_stopped and not any(words in _error_text(reply) for words in _NOT_RUNNING):
            self._fail(reply)
        return True

    def records(
        self, cluster: str, *, running: bool = False, starting: tuple[int, int] | None = None
    ) -> list[tuple[int, int]]:
        """Their numbers and their starts, newest first."""
        query: dict[str, object] = {"cluster": cluster, "items-per-page": _PAGE_SIZE}
        query |= {"state": "running"} if running else {}
        query |= {"start-time": "{}-{}".format(*starting)} if starting else {}
        found: dict[tuple[int, int], None] = {}
        for page in count(1):
            reply, known = self._list(query | {"page": page}), len(found)
            if (jobs := _parse_jobs(reply)) is None:
                self._fail(reply)
            found |= dict.fromkeys(jobs)
            if len(jobs) < _PAGE_SIZE or len(found) == known:
                break
        return list(found)

    def clusters(self) -> set[str] | None:
        """None if it does not say, as the oldest do not."""
        reply = self._call("GET", "clusters/", None)
        try:
            return {str(cluster["name"]) for cluster in _content(reply)["clusters"]}
        except (KeyError, TypeError):
            return None

    def _list(self, query: Mapping[str, object]) -> Reply:
        return self._call("GET", f"jobs/?{urlencode(query)}", None)

    def _call(self, method: str, path: str, body: Mapping[str, Any] | None) -> Reply:
        url = f"{self._settings.url.rstrip('/')}/api/{path}"
        headers = {"Authorization": f"Bearer {self._settings.token()}"}
        return self._http.request(method, url, headers=headers, body=body)

    def _fail(self, reply: Reply) -> NoReturn:
        if reply.status == 400 and any(words in _error_text(reply) for words in _OTHER_VERSION):
            self._detected = None
            hint = "check api_version" if self._settings.api_version else "was it upgraded?"
            raise UnreachableError(f"{reply.complaint}; {hint}")
        if reply.status not in _NOT_THE_API:
            reply.check(self._now())
        raise UnreachableError(_describe_bad_reply(reply))


def _content(reply: Reply) -> Mapping[str, Any]:
    with suppress(TransientError):
        if isinstance(content := reply.json(), dict):
            return content
    return {}


def _error_text(reply: Reply) -> str:
    return str(_content(reply).get("error", ""))


def _parse_jobs(reply: Reply) -> list[tuple[int, int]] | None:
    try:
        return [(int(job["jobId"]), int(job["startTime"])) for job in _content(reply)["jobs"]]
    except (KeyError, TypeError, ValueError):
        return None


def _describe_bad_reply(reply: Reply) -> str:
    if reply.ok or reply.status in (404, 405):
        return f"{reply.complaint}; is url that of a ClusterCockpit with its REST API on?"
    return reply.complaint
