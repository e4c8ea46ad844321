"""These values describe calls of a function, and what one came to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tracker.core.chunks import chunks


class Outcome(NamedTuple):
    """A call has either a value or an error."""

    value: object = None
    error: BaseException | None = None


class Arguments(NamedTuple):
    args: tuple[object, ...]
    kwargs: Mapping[str, object]


@dataclass(frozen=True)
class Calls:
    """These calls of one function are submitted together. Each job makes `chunksize` of them."""

    function: Callable[..., object]
    arguments: Sequence[Arguments]
    chunksize: int = 1
    is_array: bool = False

    @property
    def chunks(self) -> list[Sequence[Arguments]]:
        return list(chunks(self.arguments, self.chunksize))

    @property
    def name(self) -> str:
        """Return the function's name, which is the default name of its jobs."""
        function = self.function
        while isinstance(function, partial):
            function = function.func
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
