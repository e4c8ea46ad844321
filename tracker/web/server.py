"""This module opens the listening socket, and runs the HTTP server on it."""

import errno
import ipaddress
import logging
import os
import socket

from flask import Flask
from waitress.server import create_server

from tracker.core.errors import InputError, TrackerError

_THREADS = 8
_MAX_REQUEST_BYTES = 2**16


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket.

    Raise `InputError` for a host that is not this machine's, and `TrackerError` if the port cannot
    be used.
    """
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise InputError(f"--host: {host!r} is not an address or a known name") from None
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            raise InputError(f"--host: {host} is not an address of this machine") from None
        why = os.strerror(error.errno or 0)
        raise TrackerError(
            f"cannot listen on port {port} of {host}: {why}; choose another with --port"
        ) from None


def is_on_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def run(application: Flask, listener: socket.socket) -> None:
    """Serve the application until a `KeyboardInterrupt`."""
    # Waitress would warn whenever a request has to wait for a thread, however briefly.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    create_server(
        application,
        sockets=[listener],
        threads=_THREADS,
        ident="tracker",
        max_request_header_size=_MAX_REQUEST_BYTES,
        max_request_body_size=_MAX_REQUEST_BYTES,
    ).run()
