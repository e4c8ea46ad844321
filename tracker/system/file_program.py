"""This program works on files for the tracker, which kills it if a file system stops answering.

A request is a list of calls, each the name of a function below with its arguments. The calls of one
request run in threads of their own, so one that hangs delays no other. Each reply has the index of
its call, and either a result or an error. Messages are in `marshal`'s format, and a reply is
preceded by its length. The program uses only the standard library, so that it starts quickly.
"""

import errno
import marshal
import os
import pwd
import stat
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFIFO: "pipe"}
_NOTHING_THERE = (FileNotFoundError, NotADirectoryError)
_owners: dict[int, str] = {}

Outcome = tuple[bool, object]
"""Either True and a result, or False and the arguments of an `OSError`."""


def status_of(path: str) -> tuple[str, bool, str] | None:
    try:
        kind = _KINDS.get(stat.S_IFMT(os.stat(path).st_mode), "other")
    except _NOTHING_THERE:
        return None
    return kind, os.access(path, os.X_OK), os.path.realpath(path)


def read(path: str, limit: int, offset: int = 0) -> tuple[bytes, int, float, str, str, int]:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not (stat.S_ISREG(status.st_mode) or os.path.samestat(status, os.stat(os.devnull))):
        raise OSError(errno.EINVAL, "Not a regular file")
    with open(path, "rb") as file:
        # Opening the file has made a network file system fetch its attributes anew.
        status = os.fstat(file.fileno())
        file.seek(offset)
        data = file.read(min(limit, max(status.st_size - offset, 0) + 1))
    revision = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
    owner, mode = _owner(status.st_uid), stat.S_IMODE(status.st_mode)
    return data, status.st_size, status.st_mtime, owner, revision, mode


def collect(path: str, pattern: str, limit: int) -> dict[str, Outcome]:
    import fnmatch

    try:
        names = fnmatch.filter(os.listdir(path), pattern)
    except _NOTHING_THERE:
        return {}
    return {name: _attempt(read, os.path.join(path, name), limit) for name in names}


def write(path: str, data: bytes, is_executable: bool) -> None:
    directory = os.path.dirname(path)
    make_directory(directory)
    draft = os.path.join(directory, f".draft-{os.urandom(6).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            os.fchmod(file.fileno(), 0o700 if is_executable else 0o600)
            file.write(data)
        os.replace(draft, path)
    except OSError as error:
        remove(draft)
        raise OSError(error.errno, error.strerror) from None


def make_directory(path: str, is_private: bool = True) -> None:
    if not os.path.isdir(path):
        make_directory(os.path.dirname(path), is_private)
        os.makedirs(path, 0o700 if is_private else 0o777, exist_ok=True)


def link(path: str, target: str) -> None:
    make_directory(os.path.dirname(path))
    if os.path.lexists(path):
        os.unlink(path)
    os.symlink(target, path)


def remove(path: str, only_if_empty: bool = False) -> None:
    try:
        os.unlink(path)
    except _NOTHING_THERE:
        pass
    except IsADirectoryError:
        import shutil

        if only_if_empty:
            os.rmdir(path)
        else:
            shutil.rmtree(path)


def find_program(name: str, search_path: str) -> str | None:
    candidates = (os.path.join(directory, name) for directory in search_path.split(os.pathsep))
    return next((p for p in candidates if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def _owner(uid: int) -> str:
    if uid not in _owners:
        try:
            _owners[uid] = pwd.getpwuid(uid).pw_name
        except KeyError:
            _owners[uid] = str(uid)
    return _owners[uid]


def _attempt(function: Callable[..., object], path: str, *arguments: object) -> Outcome:
    try:
        return True, function(path, *arguments)
    except OSError as error:
        return False, (error.errno, error.strerror, path)
    except (ValueError, OverflowError, RecursionError) as error:  # The path may have a null byte.
        return False, (errno.EINVAL, str(error), path)


def _answer(lock: threading.Lock, index: int, call: tuple[str, ...]) -> None:
    name, path, *arguments = call
    reply = marshal.dumps((index, _attempt(globals()[name], path, *arguments)))  # type: ignore[arg-type]
    with lock:
        sys.stdout.buffer.write(len(reply).to_bytes(8) + reply)
        sys.stdout.buffer.flush()


def serve() -> None:
    """Answer requests until the tracker closes the connection."""
    calls: SimpleQueue[tuple[int, tuple[str, ...]]] = SimpleQueue()
    lock = threading.Lock()

    def work() -> None:
        while True:
            _answer(lock, *calls.get())

    while True:
        try:
            request = marshal.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # A thread that hangs must not delay the exit.
        if len(request) == 1:  # Handing a lone call to a thread would only take time.
            _answer(lock, 0, request[0])
            continue
        for _ in range(len(request) - (threading.active_count() - 1)):
            threading.Thread(target=work, daemon=True).start()
        for index, call in enumerate(request):
            calls.put((index, call))


if __name__ == "__main__":
    serve()
