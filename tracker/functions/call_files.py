"""This module pickles a function and its arguments, and writes them where the jobs can load them.

Each submission has a directory of its own, with the runner, `about.json`, the function, and the
arguments of each job.
"""

import io
import json
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from tracker.core.errors import InputError
from tracker.functions import runner
from tracker.functions.calls import Calls
from tracker.hosts.base import Host
from tracker.hosts.operations import Write

BLOCK = 2**24
"""A host is given or asked for at most this many bytes of a file at once, to keep its deadline."""
ABOUT = "about.json"
_RUNNER = "runner.py"
_RUNNER_TEXT = Path(runner.__file__).read_bytes()


def command(python: str | None, directory: PurePath) -> tuple[str, ...]:
    """Return the jobs' command. Its flags let the log show how far a job got that was killed."""
    return (python or sys.executable, "-u", "-X", "faulthandler", str(directory / _RUNNER))


def write(host: Host, directory: PurePath, calls: Calls, python: str | None) -> None:
    """Write all that the jobs need. Raise `InputError` or `OSError` if that is not possible."""
    about = {
        "python": runner.python_version(),
        "path": [""] if host.is_remote else _module_path(python),
        "calls": len(calls.arguments),
        "chunksize": calls.chunksize,
    }
    batch = [
        Write(directory / _RUNNER, _RUNNER_TEXT),
        Write(directory / ABOUT, json.dumps(about).encode()),
    ]
    size = 0
    for name, content in _pickles(calls):
        for number, start in enumerate(range(0, len(content), BLOCK)):
            if size >= BLOCK:
                host.perform(batch).check()
                batch, size = [], 0
            batch.append(Write(directory / f"{name}.{number}", content[start : start + BLOCK]))
            size += len(batch[-1].data)
    host.perform(batch).check()


def _pickles(calls: Calls) -> Iterator[tuple[str, bytes]]:
    """Yield the function and the arguments of each job, each with the name of its files."""
    yield "function", _pickle(calls.function, f"the function {calls.name}")
    for task, chunk in enumerate(calls.chunks):
        where = f" for task {task}" if calls.is_array else ""
        yield str(task), _pickle(list(map(tuple, chunk)), f"the arguments{where}")


def _module_path(python: str | None) -> list[str]:
    """Return where this program finds modules. Another Python has installed packages of its own."""
    paths = [Path(entry).absolute() for entry in sys.path]
    return [str(path) for path in paths if not (python and is_installed(path))]


def is_installed(path: Path) -> bool:
    """Return whether a path belongs to the standard library, or to an installed package."""
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@dataclass(frozen=True)
class _Reduced:
    """This is pickled as the object that has been reduced to it."""

    reduction: tuple[object, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return self.reduction


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """This pickler notes the names of the classes and functions that it copies, as from a script.

    It also keeps the name of each function's file, which cloudpickle drops and a traceback needs.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.names: dict[object, str] = {}

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            code = _Reduced(self.dispatch_table[CodeType](value))
            return methodcaller("replace", co_filename=value.co_filename), (code,)
        reduced = super().reducer_override(value)
        if isinstance(value, type | FunctionType) and reduced is not NotImplemented:
            name = f"{value.__module__}:{value.__qualname__}"
            with suppress(AttributeError, ValueError):
                if value.__module__ in sys.modules and pkgutil.resolve_name(name) is value:
                    self.names[value] = name
        return reduced


def _pickle(value: object, what: str) -> bytes:
    """Return two pickles in a row: the value, and the names of the program's own code in it."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
        pickler.dump(dict(pickler.names))
    except Exception as error:
        raise InputError(f"{what} cannot be pickled: {error}") from error
    return file.getvalue()
