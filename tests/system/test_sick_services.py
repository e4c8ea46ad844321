"""Whatever a server does, a request costs bounded time, memory, threads and sockets."""

import gzip
import socket
import threading
import tracemalloc
from contextlib import closing
from datetime import timedelta

import pytest

from tests.support.raw_server import OK, answering, serving, tunnel_to
from tracker.core.errors import ServiceError, TransientError, UnreachableError
from tracker.system import http as http_module
from tracker.system.http import Http

pytestmark = pytest.mark.usefixtures("plain_network")

HEAD = b"HTTP/1.1 200 OK\r\n"
LONG_BODY = HEAD + b"Content-Length: 100000\r\n\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
MEGABYTE = 2**20
DRIPS = {
    "the status line": answering(b"HTTP/1.1 200 ", then=b"O"),
    "a header": answering(HEAD + b"Slow: ", then=b"x"),
    "interim replies": answering(b"", then=b"HTTP/1.1 100 Continue\r\n\r\n"),
    "a body": answering(LONG_BODY, then=b"x"),
    "a body that ends with the connection": answering(HEAD + b"\r\n", then=b"x"),
    "trailers": answering(CHUNKED + b"0\r\n", then=b"More: x\r\n"),
}


@pytest.fixture
def impatient():
    with closing(Http(timedelta(seconds=0.4))) as http:
        yield http


def assert_given_up_whole(http, url, server):
    with pytest.raises(TransientError, match=r"gave no answer within 0\.4s"):
        http.request("GET", url)
    assert server.ended.acquire(timeout=10), "the socket is still open"
    assert_no_thread_is_left()


def assert_no_thread_is_left():
    for thread in threading.enumerate():
        if thread.name == "request":
            thread.join(10)
            assert not thread.is_alive()


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("part", DRIPS)
def test_a_reply_that_drips_is_hung_up_on(impatient, part):
    with serving(DRIPS[part]) as server:
        assert_given_up_whole(impatient, server.url, server)


def test_so_is_one_on_a_connection_that_was_used_before(impatient):
    with serving(answering(OK, LONG_BODY, then=b"x")) as server:
        assert impatient.request("GET", server.url).body == b"ok"
        assert_given_up_whole(impatient, server.url, server)


def test_so_is_a_tls_handshake_that_drips(impatient, trusted):
    with serving(answering(b"\x16\x03\x03\x40\x00", then=b"\x02")) as server:
        assert_given_up_whole(impatient, server.url.replace("http", "https"), server)


def test_so_is_a_proxy_that_drips(impatient, trusted, monkeypatch):
    with serving(DRIPS["a header"]) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        assert_given_up_whole(impatient, proxy.url.replace("http", "https"), proxy)


def test_stopping_hangs_up_through_tls_and_a_proxy(http, trusted, monkeypatch):
    def stop_the_tracker(client):
        client.recv(2**16)
        with http.aborting():
            answering(then=b"x")(client)

    with serving(stop_the_tracker, trusted) as server, serving(tunnel_to(server)) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        with pytest.raises(UnreachableError, match="the tracker stopped"):
            http.request("GET", server.url)
        assert proxy.ended.acquire(timeout=10)
    assert_no_thread_is_left()


def test_lookups_that_hang_are_few_and_send_nothing_later(hook, monkeypatch):
    answered, look_up = threading.Event(), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a: answered.wait() and look_up(*a))
    with closing(Http(timedelta(seconds=0.01))) as http:
        for expected in ["gave no answer"] * 8 + ["still hang"]:
            with pytest.raises(ServiceError, match=expected):
                http.request("OPTIONS", hook.url)
        answered.set()
        assert_no_thread_is_left()
    assert hook.requests == []


def compressed(times):
    body = bytes(40 * MEGABYTE)
    for _ in range(times):
        body = gzip.compress(body, 1)
    codings = ", ".join(["gzip"] * times)
    return f"Content-Encoding: {codings}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


@pytest.mark.parametrize(
    "talk",
    [
        lambda: answering(HEAD + b"\r\n", then=bytes(2**16), every=0),
        lambda: answering(HEAD + b"Content-Length: 9999999999\r\n\r\n", then=b"x"),
        lambda: answering(HEAD + compressed(1)),
        lambda: answering(HEAD + compressed(2)),
    ],
    ids=["endless", "announced", "compressed", "compressed twice"],
)
def test_a_large_reply_is_refused_at_the_limit(http, monkeypatch, talk):
    monkeypatch.setattr(http_module, "MAX_REPLY_BYTES", MEGABYTE)

    def request():
        with pytest.raises(TransientError, match="sent more than 1 MB"):
            http.request("GET", server.url)

    with serving(talk()) as server:
        assert peak_memory(request) < 10 * MEGABYTE


def test_a_body_that_is_not_needed_is_not_kept(http):
    with serving(answering(HEAD + compressed(1))) as server:
        assert peak_memory(lambda: http.request("GET", server.url, needs_body=False)) < 5 * MEGABYTE


def test_the_body_of_a_redirect_is_not_read(http):
    def talk(client):
        if b"/moved" in client.recv(2**16):
            client.sendall(OK)
        else:
            client.sendall(b"HTTP/1.1 307 Moved\r\nLocation: /moved\r\n\r\n")
            answering(then=b"x")(client)

    with serving(talk) as server:
        assert http.request("GET", server.url).body == b"ok"


def test_json_of_countless_values_is_refused_unparsed(http):
    with serving(answering(HEAD + b"\r\n[" + b"[]," * 5_000_000 + b"[]]")) as server:
        reply = http.request("GET", server.url)
    with pytest.raises(TransientError, match="more than 10,000,000 values"):
        reply.json()
