"""This program makes one job's calls on the node, and records what each returns or raises.

A copy of it lies in the directory with the arguments, so the node needs only cloudpickle, and an
upgrade of the tracker does not affect jobs that wait. Python 3.6 must be able to compile it, or it
could not report that the node has such an old version.

The results are a file with one record for each call: a header, and then the content. The file has
the suffix `PARTIAL` until the last call is over, so a job that is killed keeps its earlier results.
"""

import io
import json
import os
import pickle
import struct
import sys
import types
import zlib
from typing import Any

HEADER = struct.Struct("<BQI")
"""A record starts with its kind, and the size and the checksum of its content."""
UNFINISHED, RETURNED, RAISED, PROBLEM = range(4)
"""A problem is a text that says why a call has neither a value nor an exception to show."""
PARTIAL = ".part"
FAILURE_STATUS = 1


def python_version() -> str:
    """Return what two processes must have in common to exchange pickled functions."""
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"


class ProblemError(Exception):
    """The message says why a call has neither a value nor an exception to show."""


class Results:
    """This writes the records. A large value goes straight to the file, without a copy."""

    def __init__(self, file: Any) -> None:
        self._file, self._checksum = file, 0
        self.are_all_values = True

    def write(self, data: Any) -> None:
        self._checksum = zlib.crc32(data, self._checksum)
        self._file.write(data)

    def add(self, kind: int, value: object, pickler: Any = pickle.Pickler) -> None:
        """Append a record, or leave the file as it was if the value cannot be pickled."""
        file, start, self._checksum = self._file, self._file.tell(), 0
        file.write(HEADER.pack(UNFINISHED, 0, 0))
        try:
            pickler(self).dump(value)
        except Exception:
            file.seek(start)
            file.truncate()
            raise
        end = file.tell()
        file.seek(start)
        file.write(HEADER.pack(kind, end - start - HEADER.size, self._checksum))
        file.seek(end)
        file.flush()
        self.are_all_values &= kind == RETURNED

    def add_problem(self, problem: ProblemError) -> None:
        print(f"tracker: {problem}", file=sys.stderr)
        self.add(PROBLEM, str(problem))


def read_private(path: str) -> bytes:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise ProblemError(f"{path} was not loaded, because another user could have written it")
        return file.read()


def load(directory: str, name: str, names: "dict[Any, str]") -> Any:
    """Load a value from its numbered files, and note the names of the program's code in it."""
    blocks = [read_private(f"{directory}/{name}.0")]
    while os.path.exists(f"{directory}/{name}.{len(blocks)}"):
        blocks.append(read_private(f"{directory}/{name}.{len(blocks)}"))
    unpickler = pickle.Unpickler(io.BytesIO(b"".join(blocks)))
    del blocks
    value = unpickler.load()
    names.update(unpickler.load())
    return value


def publish(names: "dict[Any, str]") -> None:
    """Make the script's functions and classes those of `__main__`, where pickle looks for them.

    multiprocessing needs that. A worker that it spawns runs this file, and copies its variables.
    """
    variables = globals()
    if __name__ == "__main__":  # The script's names must not replace those that are in use here.
        sys.modules["__runner__"] = sys.modules["__main__"]
        sys.modules["__main__"] = script = types.ModuleType("__main__")
        script.__file__, variables = __file__, vars(script)
    # If the arguments have a second copy of a function, the one that came first keeps its name.
    for value, name in reversed(list(names.items())):
        if name.startswith("__main__:") and "." not in name:
            variables[name.partition(":")[2]] = value


def find_class(name: str, pickled: bytes) -> Any:
    """Return the class that has this name in the program, or else a copy. The program runs this."""
    import pkgutil

    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        found = None
    return found if isinstance(found, type) else pickle.loads(pickled)


def rebuild_exception(cls: Any, args: Any) -> Any:
    """Make an exception without calling its class's own `__init__`. The program runs this."""
    base: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error = base.__new__(cls, *args)
    base.__init__(error, *args)
    return error


def pickler_for(names: "dict[Any, str]") -> Any:
    """Return a pickler class whose output comes back as the classes that the program knows.

    Left to itself, cloudpickle would give a later run of the program a second copy of each class
    from its `__main__`. And pickle calls an exception's class with the exception's `args`, which
    fails or garbles the message if `__init__` takes other arguments.
    """
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            cls: Any = type(value)
            if isinstance(value, type) and value in names:
                return find_class, (names[value], cloudpickle.dumps(value))
            if (
                isinstance(value, BaseException)
                and isinstance(cls.__init__, types.FunctionType)
                and isinstance(cls.__reduce__, types.MethodDescriptorType)
                and isinstance(cls.__reduce_ex__, types.MethodDescriptorType)
                and cls not in self.dispatch_table
                and not getattr(cls, "__slots__", None)
            ):
                _, args, *state = cls.__reduce__(value)
                return (rebuild_exception, (cls, args), *state)
            return super().reducer_override(value)

    return Pickler


def describe(error: BaseException) -> str:
    """Return the traceback of an exception, without this program's frame."""
    import traceback

    frames = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def prepare(directory: str, about: "dict[str, Any]", task: int) -> "tuple[Any, Any, Any]":
    """Return the function, the arguments of each call and the pickler, or raise `ProblemError`."""
    where = f"{sys.executable} on {os.uname().nodename}"
    if about["python"] != python_version():
        raise ProblemError(
            f"the node has a different Python: {where} is {python_version()}, but the function "
            f"was pickled by {about['python']}; name one of that version with python="
        )
    sys.path[:] = about["path"] + [entry for entry in sys.path[1:] if entry not in about["path"]]
    names: dict[Any, str] = {}
    try:
        pickler = pickler_for(names)
        function = load(directory, "function", names)
        calls = load(directory, str(task), names)
        publish(names)
        return function, calls, pickler
    except ProblemError:
        raise
    except (Exception, SystemExit) as error:
        raise ProblemError(
            f"{where} cannot load the function or its arguments:\n{describe(error)}"
        ) from None


def call(function: Any, arguments: Any, results: Results, pickler: Any) -> None:
    """Make one call and record its value or its exception, or raise `ProblemError`."""
    (args, kwargs), own_id = arguments, os.getpid()
    try:
        value = function(*args, **kwargs)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if os.getpid() != own_id:  # The function has forked, and only the parent has its outcome.
            raise
        if isinstance(error, SystemExit):  # This would end the program without a word.
            raise ProblemError(f"the function called sys.exit({error.code!r})") from None
        text, pickled = describe(error), io.BytesIO()
        try:
            pickler(pickled).dump(error)
        except Exception as cause:
            raise ProblemError(
                f"the function raised an exception that cannot be pickled ({cause}):\n{text}"
            ) from None
        print(text, file=sys.stderr)
        results.add(RAISED, (text, pickled.getvalue()))
        return
    if os.getpid() != own_id:
        sys.exit()
    try:
        results.add(RETURNED, value, pickler)
    except Exception as error:
        verb = "written" if isinstance(error, OSError) else "pickled"
        raise ProblemError(f"the function's result cannot be {verb}: {error}") from None


def find_task(directory: str) -> "tuple[dict[str, Any], int]":
    """Return what `about.json` says, and the number of this job's chunk."""
    try:
        about = json.loads(read_private(f"{directory}/about.json"))
    except ProblemError as problem:
        sys.exit(f"tracker: {problem}")
    # A lone call may have inherited the variable from a task that submitted it.
    return about, int(os.environ["TRACKER_ARRAY_INDEX"]) if about["calls"] > 1 else 0


def run(directory: str, results: Results) -> None:
    about, task = find_task(directory)
    try:
        function, calls, pickler = prepare(directory, about, task)
    except ProblemError as problem:
        for _ in range(min(about["chunksize"], about["calls"] - task * about["chunksize"])):
            results.add_problem(problem)
        return
    for arguments in calls:
        try:
            call(function, arguments, results, pickler)
        except ProblemError as problem:
            results.add_problem(problem)


def main() -> int:
    path = os.environ.pop("TRACKER_RESULTS")
    if os.path.exists(path):  # The job has been requeued.
        os.unlink(path)
    with open(os.open(path + PARTIAL, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        results = Results(file)
        run(os.path.dirname(__file__), results)
    os.replace(path + PARTIAL, path)
    return 0 if results.are_all_values else FAILURE_STATUS


if __name__ == "__main__":
    sys.exit(main())
elif __name__ == "__mp_main__":  # multiprocessing has spawned a worker for the function.
    prepare(os.path.dirname(__file__), *find_task(os.path.dirname(__file__)))
