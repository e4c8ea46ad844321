from datetime import timedelta

import pytest

from tests.support.server import Answer
from tracker.core.errors import UnreachableError
from tracker.system.http import Http


@pytest.fixture
def http():
    http = Http(timedelta(seconds=10))
    yield http
    http.close()


def test_the_next_page_must_be_of_the_same_origin(http, hook):
    hook.fail(Answer(200, headers={"Link": '</jobs?page=2>; rel="next"'}), times=1)
    assert http.request("GET", hook.url).next_page == f"{hook.url}/jobs?page=2"
    hook.fail(Answer(200, headers={"Link": '<http://127.0.0.1:1/jobs>; rel="next"'}))
    with pytest.raises(UnreachableError, match="points to another host"):
        http.request("GET", hook.url)


def test_redirects_have_an_end(http, hook):
    hook.fail(Answer(302, headers={"Location": "/again"}))
    with pytest.raises(UnreachableError, match="redirects again and again"):
        http.request("GET", hook.url)


def test_a_complaint_is_one_line_without_the_credentials(http, hook):
    hook.fail(Answer(401, b"<h1>No:</h1>\n\x1b0123456789abcdef is wrong"))
    for reply in (
        http.request("GET", hook.url, headers={"Authorization": "Bearer 0123456789abcdef"}),
        http.request("GET", f"{hook.url}/jobs?page=1&key=0123456789abcdef"),
    ):
        assert reply.complaint.endswith("answered 401: No: *** is wrong")
