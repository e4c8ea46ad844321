"""This module handles sbatch's patterns for the names of output files, such as `%x-%j.out`."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from tracker.core.errors import InputError

_FIELD = re.compile(r"%(\d*)([%AaJjNnstux])")
_ANY_FIELD = re.compile(r"%\d*[%A-Za-z]")
_NOT_AN_ARRAY = "4294967294"
"""Slurm expands `%a` to this number for a job that is not part of an array."""


class Field(NamedTuple):
    """A `Field` is one placeholder of a pattern, such as `%j`, or `%4a` with a width of 4."""

    letter: str
    width: int

    def value(
        self, *, own_id: str, name: str, user: str, hosts: str | None, task: tuple[str, int] | None
    ) -> str:
        """Return the field's text for one job. `task` is the array's id and the task's index."""
        texts = {"%": "%", "x": name, "u": user, "s": "batch", "N": _first_host(hosts or "")}
        if self.letter in texts:
            return texts[self.letter]
        number = own_id.partition(".")[0]  # This is the 12 of `12.0` or `12.server`.
        array, index = task or (number, _NOT_AN_ARRAY)
        numbers = {"j": own_id, "J": number, "A": array, "a": str(index)}
        return numbers.get(self.letter, "0").zfill(self.width)


def parts(pattern: str) -> Iterator[str | Field]:
    """Yield the pattern's literal texts and its fields, in order."""
    if "\\" in pattern:  # A backslash turns all fields off.
        yield re.sub(r"\\(.?)", r"\1", pattern)
        return
    start = 0
    for field in _FIELD.finditer(pattern):
        yield pattern[start : field.start()]
        yield Field(field[2], min(int(field[1][:3] or 0), 10))
        start = field.end()
    yield pattern[start:]


def expand(
    pattern: str,
    *,
    own_id: str,
    name: str,
    user: str,
    hosts: str | None,
    task: tuple[str, int] | None = None,
) -> str:
    """Return the path that the pattern gives for one job's batch script."""
    return "".join(
        part
        if isinstance(part, str)
        else part.value(own_id=own_id, name=name, user=user, hosts=hosts, task=task)
        for part in parts(pattern)
    )


def for_lone_task(pattern: str, array_id: int | None, index: int) -> str:
    """Fill in `%A` and `%a`, which the scheduler cannot do for a task that is submitted alone."""
    if "\\" in pattern:
        return pattern

    def fill(found: re.Match[str]) -> str:
        (field,) = (part for part in parts(found[0]) if isinstance(part, Field))
        if field.letter not in "Aa":
            return found[0]
        return field.value(own_id="", name="", user="", hosts=None, task=(str(array_id), index))

    return _FIELD.sub(fill, pattern)


def letters(pattern: str) -> set[str]:
    """Return the letters of the pattern's fields."""
    return {part.letter for part in parts(pattern) if isinstance(part, Field)}


def known_start(pattern: str, name: str, user: str, index: int) -> tuple[str, bool]:
    """Expand as much of a task's pattern as is known before its submission, and say if that is all.

    The expansion stops at the first field that depends on the native id or on the node.
    """
    start = ""
    for part in parts(pattern):
        if isinstance(part, str):
            start += part
        elif part.letter in "AJjN":
            return start, False
        else:
            start += part.value(own_id="", name=name, user=user, hosts=None, task=("", index))
    return start, True


def directory_of(start: str) -> PurePath:
    """Return the deepest directory that is complete in the start of an absolute path."""
    return PurePath(start.rpartition("/")[0] or "/")


def has_fields(pattern: str) -> bool:
    """Return whether the pattern has a field or an escape, and so is more than a plain path."""
    return "\\" in pattern or _ANY_FIELD.search(pattern) is not None


def has_unknown_fields(*patterns: str | None) -> bool:
    """Return whether a pattern has a field that `expand` does not know, such as `%b`, `%r` or `%S`.

    Only newer releases of Slurm expand these, so the name cannot be worked out from the pattern.
    `%N` counts too: it is the node's host name, which need not be the name that squeue shows.
    """
    fields = (field for pattern in patterns for field in _ANY_FIELD.findall(pattern or ""))
    return any(field.endswith("N") or not _FIELD.fullmatch(field) for field in fields)


def unknown_fields(pattern: str) -> list[str]:
    """Return the fields that only newer releases of Slurm can expand."""
    fields = () if "\\" in pattern else _ANY_FIELD.findall(pattern)
    return [field for field in fields if not _FIELD.fullmatch(field)]


def absolute(pattern: str, directory: str) -> str:
    """Return the pattern as an absolute one, with the directory's name escaped.

    Slurm could join the two itself, but would then take any `%` in the directory for a field. Raise
    `InputError` if the directory has a backslash, which would turn the pattern's fields off.
    """
    if pattern.startswith("/"):
        return pattern
    if "\\" not in directory + pattern:
        return f"{literal(directory).rstrip('/')}/{pattern}"
    if "\\" not in pattern and has_fields(pattern):
        raise InputError(
            f"{pattern!r} cannot be expanded in a directory whose name has a backslash"
        )
    return directory.replace("\\", "\\\\") + f"/{pattern}"


def in_task_directory(pattern: str) -> str:
    """Return a pattern for an array whose tasks each have a directory, named by the task's index.

    A relative pattern then starts there. Raise `InputError` if a backslash would prevent that.
    """
    if pattern.startswith(("/", "~/")):
        return pattern
    if "\\" in pattern:
        raise InputError(f"{pattern!r} has a backslash, so it cannot be in each task's directory")
    return f"%a/{pattern}"


def literal(path: str) -> str:
    """Return the pattern that expands to exactly this path."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _first_host(hosts: str) -> str:
    """Return the short name of the first host in a list such as `n[01-03,7],gpu1`."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", hosts).split(",")[0].split(".")[0]
