"""This module makes a method's errors name its keywords, such as the nearest to a misspelt one."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

from tracker.core.errors import InputError
from tracker.core.python_spelling import errors_in_python
from tracker.core.request import option_name
from tracker.core.validation import suggest

_ELSEWHERE = {
    **dict.fromkeys(("each", "grid", "param", "params"), "call submit_sweep with each or grid"),
    **dict.fromkeys(("wait", "timeout", "cancel_on_exit"), "give the job to wait"),
    "follow": "give the job to follow",
    "confirm": "give the job to wait_submitted",
    "dry_run": "call preview",
}
"""In Python, these options of `tracker submit` are the work of other methods."""
_IN_OTHER_TOOLS = {
    "timeout_min": 'time="5m"',
    "mem_gb": 'memory="2G"',
    "cpus_per_task": "cpus=4",
    "gpus_per_node": "gpus=1, which counts those of the whole job",
    "job_name": 'name="train"',
    "chdir": 'workdir="runs"',
    "additional_parameters": 'scheduler_options=["--qos=long"]',
    **{
        name: f'scheduler_options=["--{name.replace("_", "-")}=..."]'
        for name in ("qos", "constraint", "gres", "exclude", "mem_per_cpu", "mem_per_gpu")
    },
}
"""These keywords of submitit and options of sbatch are written in another way here."""
_USED_BY_COMMANDS = ("adopt", "replay")
"""The command line shows these methods' errors, so they keep its spelling."""
_OF_EXECUTORS = {
    "timeout": "a job's limit is time, and map and result take a timeout",
    **dict.fromkeys(
        ("max_workers", "array_parallelism", "array"),
        "array_limit=4 runs four tasks of each map at a time, and a group limits all its jobs",
    ),
}


class UnknownKeywordError(InputError, TypeError):
    """This is a `TypeError` too, as Python itself would raise."""


def check_keywords(cls: type) -> None:
    """Have each public method of a class refuse an unknown keyword with a suggestion."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(cls, name, _checking(method))


@cache
def keywords_of(method: Callable[..., Any]) -> set[str]:
    """Return the keywords that a method takes, including those of its typed `**options`."""
    _, *parameters = inspect.signature(method).parameters.values()
    names = {it.name for it in parameters if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)}
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        # Only this annotation is evaluated, since the others may name types that are not imported.
        alone = SimpleNamespace(__annotations__={"options": parameters[-1].annotation})
        (options,) = get_args(get_type_hints(alone, inspect.unwrap(method).__globals__)["options"])
        names.update(options.__annotations__)
    return names


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    has_options = bool(method.__code__.co_flags & inspect.CO_VARKEYWORDS)
    is_reworded = method.__name__ not in _USED_BY_COMMANDS

    @wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name, value in keywords.items():
            known = keywords_of(method)
            # Options are read as in a row of a file: `label` is `labels`, and None is no option.
            is_like_a_row = has_options and (value is None or option_name(name) in known)
            if known and not (name in known or is_like_a_row):
                raise UnknownKeywordError(f"unknown option {name!r}; {_hint(name, known)}")
        if not is_reworded:
            return method(*arguments, **keywords)
        with errors_in_python():
            return method(*arguments, **keywords)

    return checked


def _hint(name: str, known: set[str]) -> str:
    if "after_ok" not in known:
        return suggest(name, known)
    if example := _IN_OTHER_TOOLS.get(name.removeprefix("slurm_")):
        return f"write it like {example}"
    if "array_limit" in known and (hint := _OF_EXECUTORS.get(name.removeprefix("slurm_"))):
        return hint
    return _ELSEWHERE.get(name) or suggest(name, known)
