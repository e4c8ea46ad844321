"""This module makes a misspelt keyword argument name the nearest one that a method has."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from tracker.core.errors import InputError
from tracker.core.validation import suggest


class UnknownKeywordError(InputError, TypeError):
    """This is a `TypeError` too, as Python itself would raise."""


def check_keywords(cls: type) -> None:
    """Have each public method of a class refuse an unknown keyword with a suggestion.

    A method that takes `**options` is left alone, because those are checked with their values.
    """
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(cls, name, _checking(method))


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    _, *parameters = inspect.signature(method).parameters.values()
    known = {it.name for it in parameters if it.kind is not it.POSITIONAL_ONLY}
    if not known or any(it.kind is it.VAR_KEYWORD for it in parameters):
        return method

    @wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords.keys() - known:
            raise UnknownKeywordError(f"unknown option {name!r}; {suggest(name, known)}")
        return method(*arguments, **keywords)

    return checked
