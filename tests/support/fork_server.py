"""Starts `tracker` commands by forking a server that has already imported the tracker.

A fresh interpreter spends about a second on imports. A forked command skips them, and is otherwise
an ordinary child of the test: it has its own arguments, environment, working directory and pipes,
receives signals, joins its threads and runs its exit handlers.

This file is also the server's program: fork_server.py SOCKET_DESCRIPTOR
"""

import atexit
import ctypes
import gc
import json
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib import import_module

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
_LAZY_IMPORTS = ("alembic.command", "alembic.config", "psycopg", "requests")
"""The tracker imports these libraries only inside functions."""
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
"""Variables with these prefixes take effect only when an interpreter starts."""
_MAX_REQUEST = 2**20
_PR_SET_CHILD_SUBREAPER = 36


class ForkServer:
    """The test's handle on the server, which starts at the first `fork`."""

    def __init__(self):
        self._environment = dict(os.environ)
        self._lock = threading.Lock()
        self._process = self._socket = None

    def can_fork(self, environment):
        """Return whether a fork would behave like a fresh interpreter in this environment."""
        differences = environment.items() ^ self._environment.items()
        return not any(name.startswith(_READ_AT_START) for name, _ in differences)

    def fork(self, arguments, environment, directory, descriptors):
        """Start a command as a child of this process, and return its process id."""
        request = json.dumps([arguments, environment, directory], default=os.fspath)
        with self._lock:
            if self._process is None:
                self._start()
            with _adopting_orphans():
                socket.send_fds(self._socket, [request.encode()], descriptors)
                reply = self._socket.recv(64)
        assert reply, f"the fork server has died: {self._process.stderr.read().decode()}"
        return int(reply)

    def close(self):
        if self._process:
            self._socket.close()
            self._process.communicate()
            self._process = None

    def _start(self):
        self._socket, server_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with server_end:
            # The server has pipes too, so that its `sys.stdout` and the others suit its children.
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(server_end.fileno())],
                env=self._environment,
                pass_fds=[server_end.fileno()],
                **PIPES,
            )


SERVER = ForkServer()


class ForkedCommand(subprocess.Popen):
    """A `Popen` for a `tracker` command. It takes the arguments without the program's name."""

    def _execute_child(self, arguments, _program, _preexec, _close, _pass, cwd, env, *rest):
        stdin, _, _, stdout, _, stderr = rest[3:9]
        try:
            self.pid = SERVER.fork(arguments, env, cwd, [stdin, stdout, stderr])
            self._child_created = True
        finally:
            self._close_pipe_fds(*rest[3:9])


@contextmanager
def _adopting_orphans():
    """Make this process the new parent of any descendant whose own parent exits meanwhile."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _import_tracker():
    for module in pkgutil.walk_packages(import_module("tracker").__path__, "tracker."):
        if module.name != "tracker.__main__":
            import_module(module.name)
    for name in _LAZY_IMPORTS:
        import_module(name)
    _do_first_use_work()
    gc.freeze()  # A collection in a child would otherwise copy all of the shared memory.


def _do_first_use_work():
    """Do once what each command would otherwise do when it first uses a model."""
    import_module("sqlalchemy.orm").configure_mappers()
    models = [import_module("tracker.core.validation").Strict]
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild()


def _serve(connection):
    """Fork for each request, and return that request in the new process. The server never returns.

    The server forks twice and the process in the middle exits, so the test adopts the command.
    """
    while True:
        request, descriptors, _, _ = socket.recv_fds(connection, _MAX_REQUEST, 3)
        if not request:
            os._exit(0)
        reading, writing = os.pipe()
        if (middle := os.fork()) == 0:
            if pid := os.fork():
                os.write(writing, str(pid).encode())
                os._exit(0)
            for number, descriptor in enumerate(descriptors):
                os.dup2(descriptor, number)
        else:
            os.waitpid(middle, 0)
            connection.send(os.read(reading, 64))
        for descriptor in (*descriptors, reading, writing):
            os.close(descriptor)
        if middle == 0:
            return json.loads(request)


def _exit_early(statuses):
    """End a command without taking its modules apart, which would copy all of the shared memory.

    That is a third of a short command's time. The usual shutdown deals with anything unusual.
    """
    with suppress(OSError, ValueError):
        for status in statuses:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)


def main():
    atexit.register(_exit_early, statuses := [])  # Being the first, it runs after all the others.
    _import_tracker()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        sys.argv[1:], environment, directory = _serve(connection)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    try:
        runpy.run_module("tracker", run_name="__main__", alter_sys=True)
    except SystemExit as end:
        statuses += [end.code] if isinstance(end.code, int) else []
        raise


if __name__ == "__main__":
    main()
