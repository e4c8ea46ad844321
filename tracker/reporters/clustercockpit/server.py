"""This module calls the job API of cc-backend 1.0 to 1.5.

The versions use different status codes, so a reply is classified by the text of its error.
"""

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
"""Version 1.5 gives this error for a duplicate of a new record.

It keeps new records in a cache for two minutes, where its own check for duplicates misses them.
"""
_UNKNOWN = "finding job failed"
_NOT_RUNNING = ("already been stopped", "only running jobs", "must be larger")
_OTHER_VERSION = ("unknown field", "job state")
_NOT_THE_API = (403, 404, 405)


class Key(NamedTuple):
    """A key identifies one record on the server."""

    cluster: str
    number: int
    start: int | None
    """The start time is in seconds since the epoch. None selects the newest record."""

    def fields(self) -> dict[str, Any]:
        start = {} if self.start is None else {"startTime": self.start}
        return {"cluster": self.cluster, "jobId": self.number, **start}


class Server:
    def __init__(self, http: Http, settings: CockpitSettings, now: Callable[[], datetime]) -> None:
        self._http, self._settings, self._now = http, settings, now
        self._detected: bool | None = None

    def is_recent(self) -> bool:
        """Return True if the server is 1.5 or later. Ask it, unless `api_version` is set."""
        if self._settings.api_version:
            return self._settings.api_version >= (1, 5)
        if self._detected is None:
            self._detected = self.detect()
        return self._detected

    def detect(self) -> bool:
        """Ask the server whether it is version 1.5 or later.

        The server does not report its version, but only 1.5 and later know the state `node_fail`.
        """
        reply = self._list({"state": "node_fail", "start-time": "1-2"})
        if reply.status == 400 and "state" in _error_text(reply):
            return False
        if _parse_jobs(reply) is None:
            raise UnreachableError(_describe_bad_reply(reply), reply.retry_after(self._now()))
        return True

    def start(self, key: Key, sharing: Sharing, run: Mapping[str, Any]) -> bool:
        """Open a record. Return False if one with that number exists, which may be this run's."""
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
        """Stop a record, or return False if it does not exist. A stopped record is not changed."""
        if state == "node_fail" and not self.is_recent():
            state = "failed"
        # Up to version 1.4.2, the stop must be later than the start.
        stop = max(int(at.timestamp()), (key.start or 0) + 1)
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
        """Return the number and start time of each matching record, newest first."""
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
        """Return the names of the server's clusters, or None if it is too old to list them."""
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
