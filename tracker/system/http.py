"""This module makes all of the tracker's HTTP requests.

Each request has a time limit and a size limit, and its credentials go to one origin only. A request
that is given up leaves neither a thread nor a socket behind.
"""

from __future__ import annotations

import io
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
    from tracker.system.transport import Response, Transport

MAX_REPLY_BYTES = 256 * 2**20
_MAX_JSON_VALUES = 10_000_000
"""A reply of tiny values would otherwise take 25 times its size in memory."""
_PIECE_BYTES = 2**16
_MAX_THREADS = 8
"""This bounds the requests that were given up while they looked up a name, and still do so."""
_SEE_OTHER = 303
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
    """Only the start is kept of the body of a failure, or of one that is not needed."""
    host: str
    next_page: str | None
    """This is the URL of the next page, from the `Link` header of a reply to a GET.

    The URL always has the request's origin: `Http.request` raises an error for any other.
    """
    secrets: tuple[str, ...] = field(repr=False)
    """These parts of the request are masked wherever a message quotes the body."""

    @property
    def ok(self) -> bool:
        """Return whether the request was carried out, which a 303 says too."""
        return 200 <= self.status < 300 or self.status == _SEE_OTHER

    def json(self) -> Any:
        """Parse the body as JSON. Raise `TransientError` if it is not valid, or too large."""
        if sum(map(self.body.count, (b",", b"[", b"{"))) > _MAX_JSON_VALUES:
            raise TransientError(f"{self.host} sent more than {_MAX_JSON_VALUES:,} values")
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
        """Return the body's error messages, or else its first words, without markup or secrets."""
        text = self.body[: 20 * _MAX_MESSAGE_LENGTH].decode(errors="replace")
        for secret in self.secrets:
            text = text.replace(secret, "***")
        messages = re.findall(r'"(?:message|errors?)"\s*:[\s[]*"((?:[^"\\]|\\.)+)"', text)
        words = (": ".join(dict.fromkeys(messages)) or re.sub(r"<[^>]*>", " ", text)).split()
        return "".join(filter(str.isprintable, " ".join(words)))[:_MAX_MESSAGE_LENGTH]


@dataclass(frozen=True, slots=True, repr=False)
class _Request:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None
    follow: bool
    needs_body: bool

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
        self._idle: list[Transport] = []
        self._threads = threading.Semaphore(_MAX_THREADS)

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
        needs_body: bool = True,
    ) -> Reply:
        """Make a request and return the reply, whatever its status. Send a mapping as JSON.

        With `follow`, follow redirects within the origin, and treat any other as an error. Raise
        `UnreachableError` if the host cannot be reached, and `TransientError` if the reply is too
        slow or too large. Error messages name only the host, never the path or a header.

        The request runs in its own thread, because the `requests` library cannot limit the time of
        a whole exchange.
        """
        content = json.dumps(body).encode() if isinstance(body, Mapping) else body
        content_type = {} if body is None else {"Content-Type": "application/json"}
        all_headers = {**(headers or {}), **content_type}
        transport = self._take_transport()
        try:
            outgoing = _Request(method, url, all_headers, content, follow, needs_body)
            reply = self._await(self._start(transport, outgoing), url)
        except BaseException:
            transport.interrupt()
            transport.close()
            raise
        self._idle.append(transport)
        return reply

    def _take_transport(self) -> Transport:
        from tracker.system.transport import Transport  # Most commands can spare this import.

        try:
            return self._idle.pop()
        except IndexError:
            return Transport()

    def _start(self, transport: Transport, outgoing: _Request) -> Future[Reply]:
        future: Future[Reply] = Future()

        def exchange() -> None:
            try:
                future.set_result(self._exchange(transport, outgoing))
            except Exception as error:
                future.set_exception(error)
            finally:
                self._threads.release()

        if not self._threads.acquire(blocking=False):
            host = _host(outgoing.url)
            raise UnreachableError(f"cannot reach {host}: earlier tries to find it still hang")
        try:
            threading.Thread(target=exchange, name="request", daemon=True).start()
        except RuntimeError as error:  # The user has reached the limit on processes.
            self._threads.release()
            raise UnreachableError(f"cannot reach {_host(outgoing.url)}: {error}") from None
        return future

    def _await(self, future: Future[Reply], url: str) -> Reply:
        deadline = time.monotonic() + self._timeout.total_seconds()
        while not wait([future], min(_POLL_SECONDS, deadline - time.monotonic())).done:
            if self._aborted.is_set():
                raise UnreachableError("the request was interrupted because the tracker stopped")
            if time.monotonic() >= deadline:
                raise self._timeout_error(url)
        return future.result()

    def _exchange(self, transport: Transport, outgoing: _Request) -> Reply:
        from tracker.system.transport import FailedError, NoAnswerError

        url, timeout = outgoing.url, self._timeout.total_seconds()
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                with transport.open(
                    outgoing.method, url, outgoing.headers, outgoing.body, timeout
                ) as response:
                    if not (target := _redirect_to_follow(response, url, outgoing)):
                        return _read(response, url, outgoing)
                    url = target
        except NoAnswerError:
            raise self._timeout_error(url) from None
        except FailedError as error:
            raise UnreachableError(f"cannot reach {_host(url)}: {error}") from None
        raise UnreachableError(f"{_host(url)} redirects again and again")

    def _timeout_error(self, url: str) -> TransientError:
        return TransientError(
            f"{_host(url)} gave no answer within {format_duration(self._timeout)}"
        )


def _redirect_to_follow(response: Response, url: str, outgoing: _Request) -> str | None:
    """Return the URL at which the request is to be repeated, or None if the response is final.

    A request that changes something is never repeated after a 303.
    """
    if not (outgoing.follow and response.is_redirect):
        return None
    location = response.headers["location"]
    if response.status_code != _SEE_OTHER or outgoing.method == "GET":
        return _resolve_within_origin(url, location)
    try:
        _resolve_within_origin(url, location)
    except UnreachableError:
        raise RefusedError(
            f"{_host(url)} answered 303 and points to another host, perhaps for a login, "
            "so it is not known whether the request arrived"
        ) from None
    return None


def _read(response: Response, url: str, outgoing: _Request) -> Reply:
    link = response.links.get("next", {}).get("url") if outgoing.method == "GET" else None
    is_wanted = outgoing.needs_body and 200 <= response.status_code < 300
    return Reply(
        status=response.status_code,
        headers={name.lower(): value for name, value in response.headers.items()},
        body=_read_body(response, url, MAX_REPLY_BYTES if is_wanted else _PIECE_BYTES),
        host=_host(url),
        next_page=_resolve_within_origin(url, link) if link else None,
        secrets=outgoing.secrets,
    )


def _read_body(response: Response, url: str, keep: int) -> bytes:
    """Read a body and return its first `keep` bytes. The size limit applies after decompression."""
    size = 0
    with io.BytesIO() as kept:
        pieces = response.iter_content(_PIECE_BYTES)
        # The length that remains is known if the response has announced it.
        while size + (response.raw.length_remaining or 0) <= MAX_REPLY_BYTES:
            if not (piece := next(pieces, None)):
                return kept.getvalue()
            kept.write(piece[: keep - kept.tell()])
            size += len(piece)
    raise TransientError(f"{_host(url)} sent more than {MAX_REPLY_BYTES >> 20} MB")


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


def _clamp_wait(seconds: float) -> timedelta:
    return timedelta(seconds=min(max(seconds, 0), _MAX_WAIT_SECONDS))
