"""This module makes wide named tuples quicker to copy. A transition copies a job several times."""

from typing import Any, NamedTuple, TypeVar

N = TypeVar("N", bound=NamedTuple)


def quick_to_copy(cls: type[N]) -> type[N]:
    """Give a named tuple a `_replace` that looks up only the fields which change, and not all."""
    positions = {name: position for position, name in enumerate(cls._fields)}

    def replace(self: N, /, **changes: Any) -> N:
        values = list(self)
        for name, value in changes.items():
            values[positions[name]] = value
        return tuple.__new__(cls, values)

    cls._replace = replace  # type: ignore[method-assign, assignment, misc]
    return cls
