"""This module makes all of the tracker's HTTP requests.

Each request has a time limit and a size limit, and its credentials go to one origin only.
"""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urljoin, urlsplit

from pydantic import AfterValidator

from tracker.core.errors import RefusedError, TransientError, UnreachableError
from tracker.core.units import format_duration
from tracker.system.abortable import Abortable

if TYPE_CHECKING:
    import requests

MAX_REPLY_BYTES = 256 * 2**20
_MAX_WAIT_SECONDS = 2 * 3600
_MAX_MESSAGE_LENGTH = 300
_MAX_REDIRECTS = 3
_POLL_SECONDS = 0.1


def check_url(url: str) -> str:
    """Return the URL if it is a valid HTTP or HTTPS URL, and otherwise raise `ValueError`.

    The message does not quote the URL, because a URL can be a secret.
    """
    try:
        scheme, host, _ = _origin(url)
        (host or "").encode("idna")  # This rejects a label that is empty or too long.
    except ValueError:
        scheme = host = ""
    if scheme not in ("http", "https") or not host or re.search(r"\s", url):
        raise ValueError("must be an http:// or https:// URL")
    return url


Url = Annotated[str, AfterValidator(check_url)]


@dataclass(frozen=True, slots=True)
class Reply:
    """A `Reply` is a complete HTTP response, of any status."""

    status: int
    headers: Mapping[str, str]
    """The header names are in lower case."""
    body: bytes = field(repr=False)
    host: str
    next_page: str | None
    """This is the URL of the next page, from the `Link` header of a reply to a GET.

    The URL always has the request's origin: `Http.request` raises an error for any other.
    """
    secrets: tuple[str, ...] = field(repr=False)
    """These parts of the request are masked wherever a message quotes the body."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        """Parse the body as JSON. Raise `TransientError` if it is not valid."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise TransientError(f"{self.host} did not answer in JSON: {self._excerpt()}") from None

    @property
    def complaint(self) -> str:
        """Return a one-line error message with the host, the status and an excerpt of the body."""
        return f"{self.host} answered {self.status}: {self._excerpt()}".removesuffix(": ")

    def seconds(self, header: str) -> timedelta | None:
        """Return a header's number of seconds, up to two hours, or None if it has no number."""
        text = self.headers.get(header, "").strip()
        return (
            _clamp_wait(float(text)) if re.fullmatch(r"\d{1,12}(\.\d+)?", text, re.ASCII) else None
        )

    def retry_after(self, now: datetime) -> timedelta | None:
        """Return the wait that `Retry-After` asks for, as a date or in seconds, or else None."""
        try:
            until = parsedate_to_datetime(self.headers.get("retry-after", ""))
            return _clamp_wait((until - now).total_seconds())
        except (ValueError, TypeError):
            return self.seconds("retry-after")

    def check(self, now: datetime) -> Reply:
        """Return this reply if it is a success, and otherwise raise the error for its status.

        `UnreachableError` means that the service cannot be used at all just now, `TransientError`
        that this request may work on another try, and `RefusedError` that it will not.
        """
        if self.ok:
            return self
        if self.status in (401, 407, 408, 429, 502, 503, 504):
            raise UnreachableError(self.complaint, self.retry_after(now))
        raise (TransientError if self.status >= 500 else RefusedError)(self.complaint)

    def _excerpt(self) -> str:
        """Return the body's error message, or else its first words, without markup or secrets."""
        text = self.body[: 20 * _MAX_MESSAGE_LENGTH].decode(errors="replace")
        for secret in self.secrets:
            text = text.replace(secret, "***")
        message = re.search(r'"(?:message|error)"\s*:\s*"((?:[^"\\]|\\.)*)"', text)
        words = (message[1] if message else re.sub(r"<[^>]*>", " ", text)).split()
        return "".join(filter(str.isprintable, " ".join(words)))[:_MAX_MESSAGE_LENGTH]


@dataclass(frozen=True, slots=True, repr=False)
class _Request:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None
    follow: bool
    deadline: float

    @property
    def secrets(self) -> tuple[str, ...]:
        """Return the parts of the request that may be secret, in case the reply echoes them.

        If the request has no token, any long word in the URL may be the credential.
        """
        parts = urlsplit(self.url)
        token = self.headers.get("Authorization", "").rpartition(" ")[2]
        words = [] if token else re.findall(r"[^/&=]{12,}", f"{parts.path}&{parts.query}")
        path = parts.path if len(parts.path) > 1 else None
        return tuple(filter(None, (token, parts.query, parts.password, path, *words)))


class Http(Abortable):
    """An `Http` is a client that reuses connections, and can be shared between threads."""

    def __init__(self, timeout: timedelta) -> None:
        super().__init__()
        self._timeout = timeout
        self._idle: list[requests.Session] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | Mapping[str, Any] | None = None,
        follow: bool = True,
    ) -> Reply:
        """Make a request and return the reply, whatever its status. Send a mapping as JSON.

        With `follow`, follow redirects within the origin, and treat any other as an error. Raise
        `UnreachableError` if the host cannot be reached, and `TransientError` if the reply is too
        slow or too large. Error messages name only the host, never the path or a header.

        The request runs in its own thread, because the `requests` library cannot limit the time of
        a whole exchange.
        """
        content = json.dumps(body).encode() if isinstance(body, Mapping) else body
        all_headers = {"User-Agent": "hpc-job-tracker", **(headers or {})}
        all_headers |= {} if body is None else {"Content-Type": "application/json"}
        deadline = time.monotonic() + self._timeout.total_seconds()
        outgoing = _Request(method, url, all_headers, content, follow, deadline)
        future: Future[Reply] = Future()

        def exchange() -> None:
            try:
                future.set_result(self._exchange(outgoing))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=exchange, daemon=True).start()
        while not wait([future], _POLL_SECONDS).done:
            if self._aborted.is_set():
                raise UnreachableError("the request was interrupted because the tracker stopped")
            if time.monotonic() > deadline + _POLL_SECONDS:
                raise self._timeout_error(url)
        return future.result()

    def _exchange(self, outgoing: _Request) -> Reply:
        import requests

        try:
            session = self._idle.pop()
        except IndexError:
            session = requests.Session()
        url = outgoing.url
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                with session.request(
                    outgoing.method,
                    url,
                    headers=outgoing.headers,
                    data=outgoing.body,
                    # Without an `auth`, credentials in ~/.netrc would replace the header.
                    auth=(lambda request: request) if "Authorization" in outgoing.headers else None,
                    timeout=(self._timeout.total_seconds() / 2, self._timeout.total_seconds()),
                    allow_redirects=False,  # The library would turn a POST into a GET.
                    stream=True,
                ) as response:
                    if not (outgoing.follow and response.is_redirect):
                        return self._read(response, url, outgoing)
                    url = _resolve_within_origin(url, response.headers["location"])
            raise UnreachableError(f"{_host(url)} redirects again and again")
        except requests.ReadTimeout:
            raise self._timeout_error(url) from None
        except (requests.RequestException, ValueError) as error:
            # A malformed `Location` header causes the `ValueError`.
            raise UnreachableError(f"cannot reach {_host(url)}: {_describe_cause(error)}") from None
        finally:
            self._idle.append(session)

    def _read(self, response: requests.Response, url: str, outgoing: _Request) -> Reply:
        body = bytearray()
        for piece in response.iter_content(2**16):
            body += piece
            if len(body) > MAX_REPLY_BYTES:
                raise TransientError(f"{_host(url)} sent more than {MAX_REPLY_BYTES >> 20} MB")
            if time.monotonic() > outgoing.deadline:
                raise self._timeout_error(url)
        link = response.links.get("next", {}).get("url") if outgoing.method == "GET" else None
        return Reply(
            status=response.status_code,
            headers={name.lower(): value for name, value in response.headers.items()},
            body=bytes(body),
            host=_host(url),
            next_page=_resolve_within_origin(url, link) if link else None,
            secrets=outgoing.secrets,
        )

    def _timeout_error(self, url: str) -> TransientError:
        return TransientError(
            f"{_host(url)} gave no answer within {format_duration(self._timeout)}"
        )


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _resolve_within_origin(url: str, target: str) -> str:
    """Resolve `target` against `url`. Raise `UnreachableError` if it leads to another origin."""
    try:
        if _origin(joined := urljoin(url, target)) == _origin(url):
            return joined
    except ValueError:
        pass
    raise UnreachableError(f"{_host(url)} points to another host, which is not followed")


def _describe_cause(error: BaseException) -> str:
    """Describe the innermost cause of an error, because the outer ones quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    is_plain = isinstance(error, OSError) and not type(error).__module__.startswith("requests")
    return str(getattr(error, "strerror", None) or error) if is_plain else type(error).__name__


def _clamp_wait(seconds: float) -> timedelta:
    return timedelta(seconds=min(max(seconds, 0), _MAX_WAIT_SECONDS))
