"""This module is the base of the fake services: an HTTP server on loopback with settable faults."""

import json
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

HANG, DROP = "hang", "drop"
"""These replace an answer. `HANG` sends nothing until the server stops, and `DROP` hangs up."""


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)


@dataclass
class Answer:
    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Fault:
    answer: object
    times: float
    only_if: str
    takes_effect: bool


class FakeServer:
    """Use a `FakeServer` in a `with` block, which re-raises any error from `answer` at its end."""

    def __init__(self):
        self.requests = []
        self.lock = threading.RLock()
        self._faults, self._errors, self._over = [], [], threading.Event()
        self._port = 0
        self.start()
        self.url = f"http://127.0.0.1:{self._port}"

    def answer(self, request):
        raise NotImplementedError

    def fail(self, answer, *, times=float("inf"), only_if="", takes_effect=False):
        """Give this answer to requests whose `METHOD /path` contains `only_if`.

        With `takes_effect`, the request is still carried out, and only its reply is replaced.
        """
        self._faults.append(Fault(answer, times, only_if, takes_effect))

    def clear_faults(self):
        self._faults.clear()

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._server.fake, self._port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        """Refuse connections until `start` is called."""
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._over.set()
        self.stop()
        if self._errors:
            raise self._errors[0]

    def _respond(self, request):
        with self.lock:
            self.requests.append(request)
            line = f"{request.method} {request.path}"
            fault = next((f for f in self._faults if f.times and f.only_if in line), None)
            try:
                answer = self.answer(request) if not fault or fault.takes_effect else None
            except Exception as error:
                self._errors.append(error)
                answer = Answer(500, {"message": repr(error)})
            if fault:
                fault.times -= 1
                answer = fault.answer
        if answer == HANG:
            self._over.wait()
        return None if answer in (HANG, DROP) else answer


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url, length = urlsplit(self.path), int(self.headers["Content-Length"] or 0)
        query = parse_qs(url.query, keep_blank_values=True)
        request = Request(self.command, url.path, query, self.headers, self.rfile.read(length))
        if len(request.body) < length:
            return  # The tracker was killed while it sent this, so a real server would not act.
        if answer := self.server.fake._respond(request):
            body = answer.body
            body = (
                body
                if isinstance(body, bytes)
                else b""
                if body is None
                else json.dumps(body).encode()
            )
            try:
                self.send_response(answer.status)
                for name, value in (answer.headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)
            except ConnectionError:
                pass  # The tracker was killed, or gave up.

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = serve  # noqa: N815

    def log_message(self, *_):
        pass
