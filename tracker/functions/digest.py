"""This module decides whether two runs of a program make the same calls.

Pickles cannot be compared for that. Those of equal values differ with the order of a set, with
which objects are shared, with the file and the line of a function, and with cloudpickle's random
ids for classes. And a function from a module is pickled by name, whatever its body has become.
"""

import dis
import hashlib
import inspect
import io
import pickle
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from tracker.core.errors import InputError
from tracker.functions.call_files import is_installed

_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray, pickle.PickleBuffer)
_METHODS = (FunctionType, classmethod, staticmethod, property)
_DEEPEST_CONSTANT = 16


def of_value(value: object) -> str:
    """Return a digest that is the same for equal values of the same types, in any process."""
    try:
        return _Digests().of(value).hex()[:16]
    except Exception as error:
        raise InputError(f"the call cannot be pickled, or compared for its key: {error}") from error


class _Digests:
    """This walks through a value as pickle would, and digests each object once."""

    def __init__(self) -> None:
        self._pickler = cloudpickle.Pickler(io.BytesIO())
        self._depths: dict[int, int] = {}
        self._known: dict[int, tuple[bytes, object]] = {}
        """Each object is kept with its digest, so that no other can get its id."""

    def of(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return _of_plain(value)
        if id(value) in self._depths:  # The value contains itself.
            return _hash("cycle", [str(len(self._depths) - self._depths[id(value)]).encode()])
        if id(value) not in self._known:
            self._depths[id(value)] = len(self._depths)
            digest = _hash(type(value).__name__, list(self._parts(value)))
            self._known[id(value)] = digest, value
            del self._depths[id(value)]
        return self._known[id(value)][0]

    def _parts(self, value: Any) -> Iterable[bytes]:
        if type(value) in (list, tuple):
            return map(self.of, value)
        if type(value) is dict:
            return self._unordered(value.items())
        if isinstance(value, set | frozenset):
            own = self.of((type(value), getattr(value, "__dict__", None)))
            return [own, *sorted(map(self.of, value))]
        return map(self.of, self._contents(value))

    def _unordered(self, items: Iterable[tuple[object, object]]) -> Iterator[bytes]:
        by_key = sorted(((self.of(key), value) for key, value in items), key=lambda item: item[0])
        return (key + self.of(value) for key, value in by_key)

    def _contents(self, value: Any) -> Iterable[object]:
        match value:
            case FunctionType():
                return self._of_function(value)
            case MethodType():
                return value.__func__, value.__self__
            case CodeType():
                return _of_code(value)
            case CellType():
                with suppress(ValueError):  # The cell may be empty.
                    return [value.cell_contents]
                return []
            case ModuleType():
                return [value.__name__]
            case type():
                return self._of_class(value)
            case Enum():
                return type(value), value.name, value.value
        return self._reduced(value)

    def _is_copied(self, value: FunctionType | type) -> bool:
        """Return whether the node gets a copy of it, and does not import it."""
        return self._pickler.reducer_override(value) is not NotImplemented

    def _of_function(self, function: FunctionType) -> Iterable[object]:
        """Return a function's code, and the values that it uses."""
        if self._is_copied(function):
            used, defaults = self._used_by(function), _defaults_of(function)
            return function.__code__, used, defaults, function.__closure__, vars(function)
        if not _is_users(function.__module__):
            return _name_of(function), _wrapped_code(function)
        return _name_of(function), function.__code__, *self._of_imported(function)

    def _of_imported(self, decorated: Any) -> tuple[object, ...]:
        """Return the code beneath the decorators of a user's function, and the values that it uses.

        The node gives an imported function its values itself, and here they may be caches or the
        like. So of those, only constants and the user's own functions and classes count.
        """
        if not isinstance(function := inspect.unwrap(decorated), FunctionType):
            return ()
        used, defaults = self._used_by(function), _defaults_of(function)
        return (
            function.__code__,
            {name: it for name, it in used.items() if self._is_code_or_constant(name, it)},
            {name: it for name, it in defaults.items() if _is_data(it, mutable=False)},
        )

    def _used_by(self, function: FunctionType) -> dict[str, object]:
        """Return the global variables that a function reads, also through the user's modules."""
        variables, attributes = _names_in(function.__code__)
        used = {name: value for name, value in function.__globals__.items() if name in variables}
        return used | {
            f"{name}.{attribute}": value
            for name, module in used.items()
            if isinstance(module, ModuleType) and _is_users(module.__name__)
            for attribute, value in vars(module).items()
            if attribute in attributes and self._is_code_or_constant(attribute, value)
        }

    def _is_code_or_constant(self, name: str, value: object) -> bool:
        if isinstance(value, FunctionType | type):
            return _is_users(value.__module__) and not self._is_copied(value)
        return _is_constant(name.rpartition(".")[2], value)

    def _of_class(self, cls: type) -> Iterable[object]:
        """Return a class's name, and what a copied one defines, or the code of the user's own.

        What Python and libraries keep under names such as `__slotnames__` changes as they run.
        """
        if not self._is_copied(cls):
            if not _is_users(cls.__module__):
                return [_name_of(cls)]
            methods = {name: it for name, it in vars(cls).items() if isinstance(it, _METHODS)}
            code = {n: self._of_imported(getattr(it, "fget", it)) for n, it in methods.items()}
            constants = {name: it for name, it in vars(cls).items() if _is_constant(name, it)}
            return _name_of(cls), cls.__bases__, code, constants
        defined = {
            name: value
            for name, value in vars(cls).items()
            if isinstance(value, _METHODS)
            or not (
                name.startswith("_abc_")
                or name[0] == name[-1] == "_"
                or inspect.ismemberdescriptor(value)
            )
        }
        return cls.__name__, cls.__bases__, defined

    def _reduced(self, value: Any) -> Iterable[object]:
        """Return what pickle would store of an object."""
        reducer = self._pickler.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return getattr(value, "__module__", None), reduced, _wrapped_code(value)
        build, args, state, items, pairs = (*reduced, None, None, None)[:5]
        if isinstance(build, FunctionType) and not self._is_copied(build):
            build = _name_of(build)
        pairs = (list if isinstance(value, OrderedDict) else dict)(pairs or ())
        return build, args, state, list(items or ()), pairs


def _of_plain(value: Any) -> bytes:
    match value:
        case bytes() | bytearray():
            content = value
        case pickle.PickleBuffer():
            return _hash("buffer", [value.raw()])
        case int():
            content = hex(value).encode()  # Python refuses to write a huge one in decimal.
        case _:
            content = str(value).encode(errors="surrogatepass")
    return _hash(type(value).__name__, [content])


def _of_code(code: CodeType) -> Iterable[object]:
    """Return what code does, without where it was written."""
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    names = (code.co_names, code.co_varnames, code.co_freevars)
    return code.co_code, code.co_consts, code.co_exceptiontable, counts, stars, names


def _defaults_of(function: FunctionType) -> dict[object, object]:
    return dict([*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()])


def _is_constant(name: str, value: object) -> bool:
    """Return whether a variable of a module or a class is a setting, and not its state."""
    may_be_a_cache = name.startswith("_") or "CACHE" in name
    return name.isupper() and _is_data(value, mutable=not may_be_a_cache)


def _is_data(value: Any, *, mutable: bool, depth: int = 0) -> bool:
    """Return whether a value is made only of numbers, text and the like."""
    if type(value) in _PLAIN or isinstance(value, PurePath | Enum | range):
        return True
    is_container = type(value) in (tuple, frozenset) or (
        mutable and type(value) in (list, set, dict)
    )
    if not is_container or depth == _DEEPEST_CONSTANT:
        return False
    parts = value.items() if type(value) is dict else value
    return all(_is_data(part, mutable=mutable, depth=depth + 1) for part in parts)


def _wrapped_code(function: Any) -> CodeType | None:
    """Return the code beneath a function's decorators."""
    return getattr(inspect.unwrap(function), "__code__", None)


def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """Return the global variables that code reads, and all its names, such as attributes."""
    steps = dis.get_instructions(code)
    variables = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    inner = [_names_in(it) for it in code.co_consts if isinstance(it, CodeType)]
    return variables.union(*(it[0] for it in inner)), set(code.co_names).union(
        *(it[1] for it in inner)
    )


def _is_users(module: str) -> bool:
    """Return whether a module is the user's own, and was not installed."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return file is not None and not is_installed(Path(file))


def _name_of(value: FunctionType | type) -> str:
    return f"{value.__module__}:{value.__qualname__}"


def _hash(kind: str, parts: Iterable[bytes | bytearray | memoryview]) -> bytes:
    digest = hashlib.sha256(f"{kind}\0".encode())
    for part in parts:
        digest.update(part)
    return digest.digest()
