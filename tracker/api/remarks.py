"""This module gives a program, as Python's warnings, what the command line would say on stderr."""

import inspect
import warnings
from collections.abc import Iterable
from itertools import takewhile


def warn(messages: Iterable[str]) -> None:
    """Issue each message as a warning about the line that called the tracker."""
    for message in messages:
        own_frames = takewhile(_is_ours, inspect.stack(context=0))
        warnings.warn(message, stacklevel=len(list(own_frames)) + 1)


def _is_ours(record: inspect.FrameInfo) -> bool:
    return str(record.frame.f_globals.get("__name__")).startswith("tracker.")
