"""This module checks users' settings and requests against a model, and explains any problem."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from tracker.core.errors import InputError
from tracker.core.units import parse_duration

_END_OF_A_MESSAGE = 500


class Strict(BaseModel):
    """A `Strict` model is immutable, and refuses any key that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _as_duration(value: object) -> object:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


def _check_positive(value: timedelta) -> timedelta:
    if value <= timedelta(0):
        raise ValueError("must be more than zero")
    return value


def _check_full_path(path: str) -> str:
    if not path.startswith(("/", "~/")):
        raise ValueError(f"give {path!r} as a full path")
    return str(Path(path).expanduser())


def _check_secret_file(path: str) -> str:
    """Require a full path. The error does not quote the value, which may be the secret itself."""
    if not path.startswith(("/", "~/")) or not path.isprintable() or "://" in path:
        raise ValueError("must be the full path of a file")
    return str(Path(path).expanduser())


def _as_argv(value: object) -> object:
    return (value,) if isinstance(value, str) else value


def _check_argv(argv: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse a NUL, and a relative path, which would name another program in each directory."""
    if "/" in argv[0] and not argv[0].startswith(("/", "~")):
        raise ValueError(f"give {argv[0]!r} as a full path, or as a name on PATH")
    if any("\0" in argument for argument in argv):
        raise ValueError("must not hold a NUL")
    return argv


Argv = Annotated[
    tuple[str, ...], BeforeValidator(_as_argv), Field(min_length=1), AfterValidator(_check_argv)
]
"""An `Argv` setting is a program and its arguments. A string is a program with no arguments."""
FullPath = Annotated[str, AfterValidator(_check_full_path)]
SecretFile = Annotated[str, AfterValidator(_check_secret_file)]
Duration = Annotated[timedelta, BeforeValidator(_as_duration)]
PositiveDuration = Annotated[Duration, AfterValidator(_check_positive)]

M = TypeVar("M", bound=BaseModel)


def validate(
    model: type[M], data: Mapping[str, Any], *, noun: str, where: str = "", prefix: str = ""
) -> M:
    """Return the data as a model, or raise `InputError` with its first problem in plain words.

    In the message, `noun` is what a key is called, `where` names the file, and `prefix` names the
    table in that file.
    """
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # An unknown key is reported first, because it tends to cause the other problems.
        problems = sorted(error.errors(), key=lambda p: p["type"] != "extra_forbidden")
        message = _describe_problem(model, problems[0], noun, prefix)
        if len(message) > 2 * _END_OF_A_MESSAGE:  # It quotes a huge value.
            message = f"{message[:_END_OF_A_MESSAGE]}...{message[-_END_OF_A_MESSAGE:]}"
        raise InputError(f"{where}: {message}" if where else message) from None


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice that a mistyped word probably means, or None if none is close."""
    known, word = sorted(map(str, choices)), word.lower()
    close = difflib.get_close_matches(word, known, n=1, cutoff=cutoff)
    return next(
        iter(close or [choice for choice in known if len(word) > 2 and word in choice]), None
    )


def suggest(word: str, choices: Collection[str]) -> str:
    """Return a hint for an unknown word: the nearest choice, or else a list of all the choices."""
    close = nearest(word, choices)
    return f"did you mean {close!r}?" if close else f"choose from: {', '.join(sorted(choices))}"


def _describe_problem(model: type[BaseModel], problem: ErrorDetails, noun: str, prefix: str) -> str:
    path = [str(part) for part in problem["loc"] if part != "[key]"]
    key = prefix + ".".join(path)
    if problem["type"] == "extra_forbidden":
        return f"unknown {noun} {key!r}; {suggest(path[-1], _keys_at(model, path[:-1]))}"
    if problem["type"] == "missing":
        return f"{noun} {key!r} is required"
    if problem["type"] in ("dict_type", "model_type"):
        return f"{key}: should be a table of names and values"
    if problem["type"] == "too_short" and path and not problem["input"]:
        return f"{key}: must not be empty"
    text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    text = text.replace("a valid tuple", "a list")
    return f"{key.removesuffix('.')}: {text}" if key else text


def _keys_at(model: type[BaseModel], path: list[str]) -> Collection[str]:
    """Return the keys that are allowed in the nested table at this path."""
    keys = iter(path)
    for key in keys:
        annotation = model.model_fields[key].annotation
        if get_origin(annotation) is dict:  # The next key is the name of one of its tables.
            annotation, _ = get_args(annotation)[1], next(keys, None)
        for inner in get_args(annotation) if isinstance(annotation, UnionType) else [annotation]:
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                model = inner
    return model.model_fields
