"""This module calls GitHub's REST API for comments and commit statuses. Gitea has the same API."""

import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AliasPath,
    AwareDatetime,
    BaseModel,
    FailFast,
    Field,
    RootModel,
    ValidationError,
)

from tracker.clients.github_access import Access
from tracker.core.backoff import Backoff
from tracker.core.errors import RefusedError, TransientError, UnreachableError
from tracker.system.http import Http, Reply

LONGEST_COMMENT = 65_536
_MAX_DESCRIPTION_LENGTH = 140
_MAX_CONTEXT_LENGTH = 255
_MAX_PAGES = 100
_REFRESH_AHEAD = timedelta(minutes=5)
_SECONDARY_LIMIT = Backoff(first=timedelta(minutes=1), longest=timedelta(hours=1))
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
REPOSITORY = r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+"
_TOO_FAST = re.compile(rb'rate limit|submitted too quickly|abuse detection|"abuse"', re.IGNORECASE)
"""Only these words in its body tell some limits on the rate from a refusal."""
_NO_PERMISSION = re.compile(
    r"resource (not accessible|protected) by|IP allow list|required scope", re.IGNORECASE
)
"""A 403 with these words is about the credentials, and not about what was sent."""

Status = Literal["pending", "success", "failure", "error"]
M = TypeVar("M", bound=BaseModel)


class NotFoundError(RefusedError):
    """There is no such thing, or the credentials may not see it."""


class NoPermissionError(TransientError):
    """The credentials lack a permission. They may have it elsewhere, or be given it later."""


@dataclass(frozen=True, slots=True)
class Pull:
    """This names a pull request. It is validated, because it comes from a job's labels."""

    repo: str
    number: str

    def __post_init__(self) -> None:
        _check_repo(self.repo)
        _check(self.number, r"[1-9]\d{0,9}", "the number of a pull request")

    def __str__(self) -> str:
        return f"{self.repo}#{self.number}"


class Comment(BaseModel):
    id: int
    body: str = ""
    author: str = Field("", validation_alias=AliasPath("user", "login"))
    html_url: str | None = None


class _Comments(RootModel[Annotated[list[Comment], FailFast()]]):
    pass


class _User(BaseModel):
    login: str


class _App(BaseModel):
    slug: str


class _Grant(BaseModel):
    """A grant is the short-lived access token of an App's installation."""

    token: str = Field(pattern=r"^[!-~]+$", repr=False)
    expires_at: AwareDatetime


class Client:
    """The client sends one request at a time, as GitHub asks. Threads may share it."""

    def __init__(self, access: Access, http: Http, now: Callable[[], datetime]) -> None:
        self.http, self.now = http, now
        self._access = access
        self._lock = threading.RLock()
        self._grant: _Grant | None = None
        self._limits_in_a_row = 0
        self._pause: tuple[datetime, str] | None = None
        self._next_write = 0.0

    def comment(self, pull: Pull, comment_id: int) -> Comment | None:
        """Fetch a comment, or return None if it has been deleted."""
        try:
            return parse_reply(
                Comment, self._call("GET", f"/repos/{pull.repo}/issues/comments/{comment_id}")
            )
        except NotFoundError:
            return None

    def own_comment(self, pull: Pull, is_wanted: Callable[[str], object]) -> Comment | None:
        """Return the latest comment by the tracker's account whose body is wanted, or None.

        The author is checked because anyone can write a comment that looks the same.
        """
        if not (
            matching := [
                comment for comment in self._list_comments(pull) if is_wanted(comment.body)
            ]
        ):
            return None
        login = self.login()
        own = [c for c in matching if (c.author == login if login else c.author.endswith("[bot]"))]
        return own[-1] if own else None

    def post(self, pull: Pull, body: str) -> Comment:
        path = f"/repos/{pull.repo}/issues/{pull.number}/comments"
        return parse_reply(Comment, self._call("POST", path, {"body": body}))

    def edit(self, pull: Pull, comment: Comment, body: str) -> None:
        try:
            self._call("PATCH", f"/repos/{pull.repo}/issues/comments/{comment.id}", {"body": body})
        except NotFoundError:
            raise TransientError(f"the comment on {pull} was deleted just now") from None

    def set_status(
        self,
        repo: str,
        sha: str,
        status: Status,
        *,
        context: str,
        description: str,
        url: str | None,
    ) -> None:
        _check_repo(repo)
        _check(sha, r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", "the whole hash of a commit")
        fields = {
            "state": status,
            "context": _clean_status_text(context, _MAX_CONTEXT_LENGTH),
            "description": _clean_status_text(description, _MAX_DESCRIPTION_LENGTH),
            "target_url": url,
        }
        self._call("POST", f"/repos/{repo}/statuses/{sha}", {k: v for k, v in fields.items() if v})

    def login(self) -> str | None:
        """Return the login of the account that the tracker writes as.

        Return None if the settings give an App's token directly, as in a workflow, because GitHub
        does not tell such a token whose it is.
        """
        if self._access.app_id:
            return f"{parse_reply(_App, self._call_as_app('GET', '/app')).slug}[bot]"
        try:
            return parse_reply(_User, self._call("GET", "/user")).login
        except NoPermissionError as error:
            if "integration" in str(error):
                return None
            raise

    def check_health(self) -> str:
        self._token()
        return f"it answers, and knows the tracker as {self.login() or 'an App'}"

    def _list_comments(self, pull: Pull) -> Iterator[Comment]:
        """Yield the comments on a pull request, oldest first.

        Only the `Link` header leads to the next page, because Gitea ignores the page number and
        returns all the comments every time.
        """
        url = self.url(f"/repos/{pull.repo}/issues/{pull.number}/comments?per_page=100")
        for _ in range(_MAX_PAGES):
            try:
                reply = self.request("GET", url, None)
            except NotFoundError as error:
                raise RefusedError(f"there is no {pull}, or no access to it ({error})") from None
            yield from parse_reply(_Comments, reply).root
            if not reply.next_page:
                return
            url = reply.next_page
        raise RefusedError(f"{pull} has more than {_MAX_PAGES} pages of comments")

    def _call(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Reply:
        return self.request(method, self.url(path), body)

    def request(
        self,
        method: str,
        url: str,
        body: Mapping[str, Any] | None,
        *,
        headers: Mapping[str, str] | None = None,
        expected: Collection[int] = (),
    ) -> Reply:
        """Return the reply if it is a success or has an `expected` status, and otherwise raise."""
        with self._lock:
            if body is not None:
                time.sleep(max(self._next_write - time.monotonic(), 0))
            try:
                return self._send(method, url, self._token(), body, headers, expected)
            finally:
                if body is not None:
                    self._next_write = (
                        time.monotonic() + self._access.write_interval.total_seconds()
                    )

    def _token(self) -> str:
        if not self._access.app_id:
            return self._access.token()
        if self._grant is None or self._grant.expires_at - self.now() < _REFRESH_AHEAD:
            path = f"/app/installations/{self._access.installation_id}/access_tokens"
            self._grant = parse_reply(_Grant, self._call_as_app("POST", path))
        return self._grant.token

    def _call_as_app(self, method: str, path: str) -> Reply:
        try:
            with self._lock:
                return self._send(method, self.url(path), self._access.signature(self.now()), None)
        except (RefusedError, NoPermissionError) as error:
            # The fault is in the settings, not in one job's report.
            raise UnreachableError(f"check app_id and installation_id: {error}") from None

    def _send(
        self,
        method: str,
        url: str,
        token: str,
        body: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None = None,
        expected: Collection[int] = (),
    ) -> Reply:
        if self._pause and (left := self._pause[0] - self.now()) > timedelta(0):
            raise UnreachableError(self._pause[1], left)
        headers = {**_HEADERS, **(headers or {}), "Authorization": f"Bearer {token}"}
        reply = self.http.request(method, url, headers=headers, body=body)
        if wait := self._rate_limit_pause(reply):
            self._limits_in_a_row += 1
            self._pause = (self.now() + wait, reply.complaint)
            raise UnreachableError(reply.complaint, wait)
        if reply.ok and body is not None:  # Only a write shows that a limit on writes is over.
            self._limits_in_a_row = 0
        if reply.status == 401:
            self._grant = None
        if reply.status == 403 and _NO_PERMISSION.search(reply.complaint):
            self._grant = None  # A token keeps the permissions that the App had when it was made.
            raise NoPermissionError(reply.complaint)
        if reply.status == 404:
            raise NotFoundError(reply.complaint)
        return reply if reply.status in expected else reply.check(self.now())

    def _rate_limit_pause(self, reply: Reply) -> timedelta | None:
        """Return how long to wait if the reply reports a rate limit, and otherwise None."""
        is_too_fast = reply.status in (403, 422) and _TOO_FAST.search(reply.body)
        if not (is_too_fast or reply.status in (403, 429)):
            return None
        if wait := reply.retry_after(self.now()):
            return wait
        is_used_up = reply.headers.get("x-ratelimit-remaining") == "0"
        reset = reply.headers.get("x-ratelimit-reset", "")
        if is_used_up and re.fullmatch(r"\d{1,11}", reset, re.ASCII):
            wait = timedelta(seconds=int(reset) + 1 - self.now().timestamp())
            if wait > timedelta(0):
                return min(wait, _SECONDARY_LIMIT.longest)
        if is_too_fast or is_used_up or reply.status == 429 or "retry-after" in reply.headers:
            return _SECONDARY_LIMIT.after(self._limits_in_a_row + 1)
        return None

    def url(self, path: str) -> str:
        return self._access.api_url.rstrip("/") + path


def parse_reply(model: type[M], reply: Reply) -> M:
    """Parse a reply, or raise `TransientError` without quoting it, because it may hold a token."""
    try:
        return model.model_validate(reply.json())
    except (TransientError, ValidationError):
        raise TransientError(f"{reply.host} does not answer as GitHub's API does") from None


def _check_repo(repo: str) -> None:
    _check(repo, REPOSITORY, "a repository, as OWNER/NAME")


def _check(text: str, pattern: str, what: str) -> None:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise RefusedError(f"{text!r} is not {what}")


def _clean_status_text(text: str, max_length: int) -> str:
    """Return the text as one short line without four-byte characters, such as emoji.

    GitHub refuses those characters in a commit status.
    """
    text = "".join(c if c.isprintable() and ord(c) < 2**16 else "?" for c in " ".join(text.split()))
    return text if len(text) <= max_length else f"{text[: max_length - 1]}\N{HORIZONTAL ELLIPSIS}"
