"""This module writes Python's numbers, booleans and paths as the text that a job is given."""

from numbers import Number
from pathlib import PurePath


def is_scalar(value: object) -> bool:
    return isinstance(value, str | Number | PurePath) or _is_boolean(value)


def scalar_text(value: object) -> str:
    """Return a scalar as Python prints it, but a boolean as `true` or `false`, as in JSON."""
    return str(value).lower() if _is_boolean(value) else str(value)


def _is_boolean(value: object) -> bool:
    """Return whether this is a boolean of Python's, or one of numpy's, which is not a number."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return isinstance(value, bool) or (kind == "b" and not getattr(value, "shape", ()))
