"""sbatch's patterns for the names of output files, such as `%x-%j.out`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tracker.core.errors import InputError

_FIELD = re.compile(r"%(\d*)([%AaJjNnstux])")
_NOT_AN_ARRAY = "4294967294"


class Field(NamedTuple):
    letter: str
    width: int

    def value(
        self, *, own_id: str, name: str, user: str, hosts: str | None, task: tuple[str, int] | None
    ) -> str:
        """`task` is an array's id and an index."""
        texts = {"%": "%", "x": name, "u": user, "s": "batch", "N": _first_host(hosts or "")}
        if self.letter in texts:
            return texts[self.letter]
        number = own_id.partition(".")[0]  # Of `12.0` or `12.server`.
        array, index = task or (number, _NOT_AN_ARRAY)
        numbers = {"j": own_id, "J": number, "A": array, "a": str(index)}
        return numbers.get(self.letter, "0").zfill(self.width)


def parts(pattern: str) -> Iterator[str | Field]:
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
    """The file that a batch script's output goes to."""
    return "".join(
        part
        if isinstance(part, str)
        else part.value(own_id=own_id, name=name, user=user, hosts=hosts, task=task)
        for part in parts(pattern)
    )


def has_fields(pattern: str) -> bool:
    return "\\" in pattern or _FIELD.search(pattern) is not None


def absolute(pattern: str, directory: str) -> str:
    """Slurm would join the two itself, and then take any `%` in the folder for a field."""
    if pattern.startswith("/"):
        return pattern
    if "\\" not in directory + pattern:
        return f"{literal(directory).rstrip('/')}/{pattern}"
    if "\\" not in pattern and has_fields(pattern):
        raise InputError(f"{pattern!r} cannot be expanded in a folder whose name has a backslash")
    return directory.replace("\\", "\\\\") + f"/{pattern}"


def literal(path: str) -> str:
    """The pattern that expands to this very path."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _first_host(hosts: str) -> str:
    """Of a list such as `n[01-03,7],gpu1`."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", hosts).split(",")[0].split(".")[0]
