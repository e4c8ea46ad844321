"""sbatch's patterns for the names of output files, such as `%x-%j.out`."""

import re

from tracker.core.errors import InputError

_FIELD = re.compile(r"%(\d*)([%AaJjNnstux])")
_NOT_AN_ARRAY = "4294967294"


def expand(
    pattern: str,
    *,
    own_id: str,
    name: str,
    user: str,
    hosts: str | None,
    task: tuple[str, int] | None = None,
) -> str:
    """The file that a batch script's output goes to. `task` is an array's id and an index."""
    if "\\" in pattern:  # A backslash turns all fields off.
        return re.sub(r"\\(.?)", r"\1", pattern)
    texts = {"%": "%", "x": name, "u": user, "s": "batch", "N": _first(hosts or "")}
    array, index = task or (own_id, _NOT_AN_ARRAY)
    numbers = {"j": own_id, "J": own_id, "A": array, "a": str(index)}

    def value(field: re.Match[str]) -> str:
        width, letter = min(int(field[1][:3] or 0), 10), field[2]
        return texts[letter] if letter in texts else numbers.get(letter, "0").zfill(width)

    return _FIELD.sub(value, pattern)


def has_fields(pattern: str) -> bool:
    return "\\" in pattern or _FIELD.search(pattern) is not None


def absolute(pattern: str, folder: str) -> str:
    """Slurm would join the two itself, and then take any `%` in the folder for a field."""
    if pattern.startswith("/"):
        return pattern
    if "\\" not in folder + pattern:
        return f"{literal(folder).rstrip('/')}/{pattern}"
    if "\\" not in pattern and has_fields(pattern):
        raise InputError(f"{pattern!r} cannot be expanded in a folder whose name has a backslash")
    return folder.replace("\\", "\\\\") + f"/{pattern}"


def literal(path: str) -> str:
    """The pattern that expands to this very path."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _first(hosts: str) -> str:
    """Of a list such as `n[01-03,7],gpu1`."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", hosts).split(",")[0].split(".")[0]
