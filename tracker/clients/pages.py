"""This module reads pages of an API conditionally, so that an unchanged one is not sent again."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from tracker.system.http import Reply

_MAX_CACHED = 2000
_NOT_MODIFIED = 304

T = TypeVar("T")
Get = Callable[[str, Mapping[str, str], Collection[int]], Reply]
"""This is given a URL, more headers, and the statuses that must not raise besides a success."""


class Page(NamedTuple, Generic[T]):
    etag: str | None
    content: T
    next_url: str | None


class PageCache:
    """A `PageCache` keeps the pages that were read last, each with its `ETag`."""

    def __init__(self, get: Get) -> None:
        self._get = get
        self._pages: OrderedDict[str, Page[Any]] = OrderedDict()

    def read(self, url: str, parse: Callable[[Reply], T]) -> Page[T]:
        """Fetch and parse a page, unless the server says that it has not changed."""
        page = self._pages.get(url)
        headers = {"If-None-Match": page.etag} if page and page.etag else {}
        reply = self._get(url, headers, [_NOT_MODIFIED] if headers else [])
        if page is None or reply.ok:
            page = Page(reply.headers.get("etag"), parse(reply), reply.next_page)
        self._pages[url] = page
        self._pages.move_to_end(url)
        if len(self._pages) > _MAX_CACHED:
            self._pages.popitem(last=False)
        return page
