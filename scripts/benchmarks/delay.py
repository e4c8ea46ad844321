"""This module stands in for a distant network, with a proxy on loopback that delays every byte."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

_LOOPBACK = "127.0.0.1"


@contextmanager
def delaying_proxy(port: int, round_trip_seconds: float) -> Iterator[int]:
    """Yield a port that leads to the given one, with half of the delay in each direction."""

    def accept() -> None:
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection((_LOOPBACK, port))
                for source, target in (ends, ends[::-1]):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    _pass_on(source, target, round_trip_seconds / 2)

    with socket.create_server((_LOOPBACK, 0)) as listener:
        _in_background(accept)
        yield listener.getsockname()[1]


def _pass_on(source: socket.socket, target: socket.socket, seconds: float) -> None:
    """Copy bytes in one direction. Blocks follow each other closely, as they do on a wire."""
    under_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def receive() -> None:
        with suppress(OSError):
            while block := source.recv(2**16):
                under_way.put((time.monotonic() + seconds, block))
        under_way.put((0, b""))

    def send() -> None:
        with suppress(OSError):
            for due, block in iter(under_way.get, (0, b"")):
                time.sleep(max(due - time.monotonic(), 0))
                target.sendall(block)
            target.shutdown(socket.SHUT_WR)

    _in_background(receive)
    _in_background(send)


def _in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()
