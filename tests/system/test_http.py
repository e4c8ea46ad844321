import pytest

from tests.support.raw_server import OK, answering, certify, serving, tunnel_to
from tests.support.server import Answer
from tracker.core.errors import UnreachableError
from tracker.system import transport

pytestmark = pytest.mark.usefixtures("plain_network")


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


def test_netrc_is_never_used_and_a_login_in_the_url_is(http, hook, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login ada password hunter2\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    hook.fail(Answer(307, headers={"Location": "/moved"}), times=1)
    hook.fail(Answer(200))
    with_login = hook.url.replace("//", "//a:b@")
    http.request("POST", hook.url, body={})
    http.request("GET", with_login)
    http.request("GET", with_login, headers={"Authorization": "Bearer t"})
    sent = [request.headers["Authorization"] for request in hook.requests]
    assert sent == [None, None, "Basic YTpi", "Bearer t"]


def test_a_303_is_followed_only_to_fetch_something(http, hook):
    hook.fail(Answer(200), only_if="/result")
    hook.fail(Answer(303, headers={"Location": "/result"}))
    assert http.request("POST", hook.url, body={}).ok
    assert http.request("GET", hook.url).status == 200
    assert [request.method for request in hook.requests] == ["POST", "GET", "GET"]


def test_a_proxy_is_used_unless_the_host_is_exempt(http, hook, monkeypatch):
    hook.fail(Answer(200, b"direct"))
    with serving(answering(OK)) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert http.request("GET", hook.url).body == b"ok"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert http.request("GET", hook.url).body == b"direct"


@pytest.mark.parametrize("place", ["system", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_sites_own_authority_is_trusted_once_it_is_installed(http, tmp_path, monkeypatch, place):
    tls = certify(authority := tmp_path / "site.pem")
    with serving(answering(OK), tls) as server, serving(tunnel_to(server), tls) as proxy:
        with pytest.raises(UnreachableError, match="certificate verify failed"):
            http.request("GET", server.url)
        if place == "system":
            monkeypatch.setattr(transport, "_SYSTEM_BUNDLES", (tmp_path / "none", authority))
        else:
            monkeypatch.setenv(place, str(authority))
        assert http.request("GET", server.url).body == b"ok"
        monkeypatch.setenv("https_proxy", proxy.url)
        assert http.request("GET", server.url).body == b"ok"


def test_a_chosen_bundle_replaces_the_systems_and_must_exist(http, trusted, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "site.pem"))
    with serving(answering(OK), certify(tmp_path / "site.pem")) as server:
        with pytest.raises(UnreachableError, match="certificate verify failed"):
            http.request("GET", server.url)
        (tmp_path / "trusted.pem").unlink()
        with pytest.raises(UnreachableError, match=r"invalid path: .*trusted\.pem"):
            http.request("GET", server.url)
