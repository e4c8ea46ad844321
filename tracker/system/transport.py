"""This module sends one HTTP request at a time with `requests`, so that another thread can stop it.

It uses the library's adapter, and not a `Session`. A session would send the logins in `~/.netrc`,
collect cookies without end, and read the whole body of a redirect.
"""

import os
import socket
import ssl
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError
from urllib3.util import create_urllib3_context

Response = requests.Response

_DEFAULT_HEADERS = {
    "Accept": "*/*",
    "Accept-Encoding": "gzip, deflate",
    "User-Agent": "hpc-job-tracker",
}
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat
    "/etc/ssl/ca-bundle.pem",  # SUSE
)
"""A Python that brings its own OpenSSL, as conda's does, would not look in these places."""


class NoAnswerError(Exception):
    """The server accepted the connection, and then said nothing for too long."""


class FailedError(Exception):
    """The request could not be made, or its response broke off. The message holds no URL."""


class Transport(HTTPAdapter):
    """A transport keeps its connection for the next request, unless it has been interrupted."""

    def __init__(self) -> None:
        super().__init__(pool_maxsize=1)
        self._is_interrupted = False
        self._lock = threading.Lock()
        self._duplicate: socket.socket | None = None

    @contextmanager
    def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
    ) -> Iterator[Response]:
        """Send a request, and provide the response with its body unread.

        Raise `NoAnswerError` or `FailedError`, also for a failure while the body is being read.
        """
        # Without an `auth`, a login in the URL would replace the header.
        auth = (lambda request: request) if "Authorization" in headers else None
        request = requests.Request(
            method, url, _DEFAULT_HEADERS | {**headers}, data=body, auth=auth
        )
        try:
            with self.send(
                request.prepare(),
                stream=True,
                timeout=(timeout / 2, timeout),
                verify=_chosen_bundle() or True,
                proxies=requests.utils.get_environ_proxies(url),
            ) as response:
                yield response
        except requests.ReadTimeout:
            raise NoAnswerError from None
        except (OSError, HTTPError, ValueError) as error:
            raise FailedError(_describe_cause(error)) from None
        finally:
            with self._lock:
                self._forget_socket()

    def interrupt(self) -> None:
        """Make the present request fail at once, whatever it waits for, and any later one too.

        Only the lookup of a name and a connection attempt go on, and nothing is sent after them.
        """
        with self._lock, suppress(OSError):
            self._is_interrupted = True
            if self._duplicate:
                self._duplicate.shutdown(socket.SHUT_RDWR)

    def watch(self, connected: socket.socket) -> None:
        """Remember the socket that `interrupt` is to shut down.

        It is duplicated, because TLS takes the descriptor away from the original, and because the
        library may close that at any moment.
        """
        with self._lock:
            if self._is_interrupted:
                connected.close()
                raise ConnectionAbortedError
            self._forget_socket()
            self._duplicate = socket.socket(fileno=os.dup(connected.fileno()))

    def _forget_socket(self) -> None:
        if self._duplicate:
            self._duplicate.close()
            self._duplicate = None

    # The library calls the next three methods.

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _watched(type(pool).ConnectionCls)
        pool.conn_kw["transport"] = weakref.proxy(self)
        return pool

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if host["scheme"] == "https" and verify is True:
            return host, {**options, "ssl_context": self._system_trust}
        return host, options

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if proxy.lower().startswith("https:") and not _chosen_bundle():
            options["proxy_ssl_context"] = self._system_trust
        return super().proxy_manager_for(proxy, **options)

    @cached_property
    def _system_trust(self) -> ssl.SSLContext:
        """Return a context that trusts the system's certificate authorities and the library's."""
        context = create_urllib3_context()
        context.load_default_certs()  # This obeys SSL_CERT_FILE and SSL_CERT_DIR.
        for bundle in (*_SYSTEM_BUNDLES, requests.utils.DEFAULT_CA_BUNDLE_PATH):
            with suppress(OSError):
                context.load_verify_locations(bundle)
        return context


@cache
def _watched(connection_class: Any) -> type:
    """Return a subclass of a connection class of urllib3 that shows its socket to the transport."""

    class Watched(connection_class):  # type: ignore[misc]
        def __init__(self, *args: Any, transport: Transport, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._transport = transport

        def _new_conn(self) -> socket.socket:
            connected: socket.socket = super()._new_conn()
            self._transport.watch(connected)
            return connected

        def request(self, *args: Any, **kwargs: Any) -> None:
            if self.sock:  # The connection may be one that an earlier request made.
                self._transport.watch(self.sock)
            super().request(*args, **kwargs)

    return Watched


def _chosen_bundle() -> str | None:
    """Return the certificate authorities that the user has chosen in place of all others."""
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")


def _describe_cause(error: BaseException) -> str:
    """Describe the innermost cause of an error, because the outer ones quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    is_plain = isinstance(error, OSError) and not isinstance(error, requests.RequestException)
    return str(getattr(error, "strerror", None) or error) if is_plain else type(error).__name__
