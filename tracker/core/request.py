"""These models validate what users ask for: a new job, a filter, an adoption or new resources.

The values may come from command-line options, from a row of a file, or from Python.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Field,
    InstanceOf,
    model_validator,
)

from tracker.core import globs
from tracker.core.arrays import MAX_JOBS, Array
from tracker.core.errors import InputError
from tracker.core.notifications import When
from tracker.core.policy import RETRIABLE
from tracker.core.public import Job, WholeArray
from tracker.core.scalars import is_scalar, scalar_text
from tracker.core.states import Reason, State
from tracker.core.transfers import check_download
from tracker.core.units import (
    parse_duration,
    parse_memory,
    parse_time_limit,
    refuse_thousands_point,
)
from tracker.core.validation import Strict, suggest, validate

SHELL = ("/bin/bash", "-c")
LONGEST_WORD = 255
MAX_LABEL_LENGTH = 4096
MAX_CHECKS = 100
MAX_CHOICES = 200
MAX_TRANSFERS = 1000
_FAIL_FAST = Field(fail_fast=True)
"""Without this, validation would describe each wrong entry of a long list."""


@lru_cache(maxsize=256)
def option_name(written: str) -> str:
    """Return the field name for a key or a column heading, such as `After OK` or `--label`."""
    name = "_".join(written.lower().replace("-", " ").split())
    return {"label": "labels", "scheduler_option": "scheduler_options"}.get(name, name)


def as_duration(value: timedelta | float | str) -> timedelta:
    """Convert seconds, or text such as `2h`, to a `timedelta`. Raise `InputError` if invalid."""
    try:
        if isinstance(value, str):
            return parse_duration(value)
        return value if isinstance(value, timedelta) else timedelta(seconds=value)
    except (ValueError, OverflowError) as error:
        raise InputError(str(error)) from None
    except TypeError:
        raise InputError(f"{value!r} is not a duration; give a number of seconds") from None


def _as_text(value: object) -> object:
    """Convert a number, boolean or path from JSON or Python to the text that an option has."""
    return value if isinstance(value, str) or not is_scalar(value) else scalar_text(value)


def _as_whole_number(value: object) -> object:
    return refuse_thousands_point(value) if isinstance(value, str) else _as_text(value)


def _check_text(text: str) -> str:
    """Reject text that cannot be passed to a process, because of a NUL or invalid Unicode."""
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    try:
        text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ValueError("is not valid Unicode") from None
    return text


def _one_line(max_length: int) -> AfterValidator:
    """Return a validator that accepts one line of at most `max_length` characters."""

    def check(text: str) -> str:
        if len(text) > max_length:
            raise ValueError(f"must not be longer than {max_length} characters")
        if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
            raise ValueError(f"{text!r} must be one line of UTF-8, with no control characters")
        return text

    return AfterValidator(check)


def _require_nonblank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _matching(pattern: str, rule: str) -> AfterValidator:
    """Return a validator that requires `pattern`, and gives `rule` as its error message."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} {rule}")
        return text

    return AfterValidator(check)


def _parse_time(value: object) -> object:
    if isinstance(value, timedelta) and value < timedelta(0):
        raise ValueError("must not be negative")
    return value if isinstance(value, timedelta) else parse_time_limit(str(value))


def _parse_command(value: object) -> object:
    """Return a command's argument list. A string becomes a command for bash."""
    if isinstance(value, str):
        return (*SHELL, _require_nonblank(value))
    if isinstance(value, list | tuple) and (not value or value[0] == ""):
        raise ValueError("must not be empty")
    return value


def as_tuple(value: object) -> object:
    return (value,) if isinstance(value, str) else value


def _items_of(value: object) -> Iterable[object]:
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _split_words(value: object) -> list[str]:
    """Split a list, or text with commas or spaces, into words. A `Job` becomes its id.

    This accepts both `1,2` and the lines of ids that `tracker submit` prints.
    """
    texts = (str(item.id if isinstance(item, Job) else item) for item in _items_of(value))
    every = (word[0] for text in texts for word in re.finditer(r"[^,\s]+", text))
    if len(words := list(islice(every, MAX_JOBS + 1))) > MAX_JOBS:
        raise ValueError(f"must not have more than {MAX_JOBS:,} entries")
    return words


class Dependencies(NamedTuple):
    """These are the jobs that one of `after_ok` and `after_any` names."""

    typed: tuple[str, ...] = ()
    """These were given as numbers or as text, such as `41-60`."""
    jobs: tuple[int, ...] = ()
    """These were given as `Job` values."""
    later_tasks: tuple[int, ...] = ()
    """These are the other tasks of each `Job` that stands for a whole array."""


def _parse_dependencies(value: object) -> Dependencies:
    """Return the jobs that a dependency names, and reject an empty string.

    An empty string is more likely an unset shell variable than a request to wait for nothing.
    """
    items = list(islice(_items_of(value), MAX_JOBS + 1))
    if "" in items:
        raise ValueError("must name a job")
    if len(words := _split_words(items)) and max(map(len, words)) > LONGEST_WORD:
        raise ValueError(f"must not be longer than {LONGEST_WORD} characters")
    jobs = [item for item in items if isinstance(item, Job)]
    arrays = {job.id: job.tasks for job in jobs if isinstance(job, WholeArray)}
    return Dependencies(
        tuple(_split_words(item for item in items if not isinstance(item, Job))),
        tuple(job.id for job in jobs),
        tuple(task.id for tasks in arrays.values() for task in tasks[1:]),
    )


def _one_of(choices: Collection[str], problem: str) -> Callable[[object], list[str]]:
    """Return a validator for a list of words from `choices`. `problem` formats its error."""

    def check(value: object) -> list[str]:
        words = [
            word.lower().replace("-", "_") for word in _split_words(() if value is None else value)
        ]
        for word in words:
            if word not in choices:
                raise ValueError(f"{problem.format(repr(word))}; {suggest(word, choices)}")
        return words

    return check


_parse_states = _one_of(tuple(State), "there is no state {}")
_parse_retry_reasons = _one_of(RETRIABLE, "a job cannot be retried on {}")


def _parse_reasons(value: object) -> list[str]:
    """Return the reasons. An empty string is refused, because it would select every job."""
    reasons = _one_of(tuple(Reason), "there is no reason {}")(value)
    if value not in ((), []) and not reasons:
        raise ValueError("must not be empty")
    return reasons


def _one_or_many(value: object) -> object:
    if isinstance(value, Job):
        return (value.id,)
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (value,)
    return tuple(item.id if isinstance(item, Job) else item for item in value)


def check_regex(text: str) -> str:
    if re.search(r"\[:[a-z]+:]", text):
        raise ValueError(f"{text!r} has a POSIX class; write it as Python does, such as \\d or \\s")
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


def parse_array(value: object) -> Array:
    """Return the array that a text or the indices themselves describe, or raise `ValueError`."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        value = ",".join(map(str, islice(value, MAX_JOBS + 1)))
    return Array.parse(str(value))


Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_check_text)]
PathText = Annotated[Text, AfterValidator(_require_nonblank)]
Word = Annotated[
    str, BeforeValidator(_as_text), AfterValidator(_require_nonblank), _one_line(LONGEST_WORD)
]
After = Annotated[InstanceOf[Dependencies], BeforeValidator(_parse_dependencies)]
Count = Annotated[int, BeforeValidator(_as_whole_number), Field(ge=1, lt=2**31)]
Gpus = Annotated[Word, _matching(r"([\w.-]+:)?\d{1,9}", "must be a count, or TYPE:COUNT")]
Megabytes = Annotated[int, BeforeValidator(lambda value: parse_memory(str(value)))]
TimeLimit = Annotated[timedelta, BeforeValidator(_parse_time)]
Export = Literal["all", "none"]
Factor = Annotated[float, Field(gt=1, le=100)]
Command = Annotated[tuple[Text, ...], _FAIL_FAST, BeforeValidator(_parse_command)]
VariableName = Annotated[str, _matching(r"[A-Za-z_]\w*", "is not the name of a variable")]
LabelName = Annotated[str, _matching(r"[\w./-]{1,100}", "may hold only letters, digits and _./-")]
LabelValue = Annotated[str, BeforeValidator(_as_text), _one_line(MAX_LABEL_LENGTH)]
Pattern = Annotated[LabelValue, AfterValidator(_require_nonblank)]
Regex = Annotated[Pattern, AfterValidator(check_regex)]
Download = Annotated[Pattern, AfterValidator(check_download)]
_ANY_OF = (BeforeValidator(_one_or_many), Field(min_length=1, max_length=MAX_CHOICES))
"""A criterion with these takes one value, or several of which a job must match one."""
Glob = Annotated[Word, AfterValidator(globs.check)]
StorableText = Annotated[Text, _matching(r"[^\ud800-\udfff]*", "is not valid UTF-8")]


class Request(Strict):
    """A request describes one job, or one array, as the user submitted it."""

    script: PathText | None = None
    args: Annotated[tuple[Text, ...], _FAIL_FAST] = ()
    command: Command | None = None
    cluster: Word | None = None
    name: Word | None = None
    key: Word | None = None
    workdir: PathText | None = None
    output: PathText | None = None
    error: PathText | None = None
    env: dict[VariableName, Text] = Field(default_factory=dict)
    export: Export | None = None
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)
    hold: bool = False
    cpus: Count | None = None
    ntasks: Count | None = None
    nodes: Count | None = None
    gpus: Gpus | None = None
    memory: Megabytes | None = None
    time: TimeLimit | None = None
    partition: Word | None = None
    account: Word | None = None
    scheduler_options: Annotated[tuple[PathText, ...], _FAIL_FAST, BeforeValidator(as_tuple)] = ()
    array: Annotated[InstanceOf[Array], BeforeValidator(parse_array)] | None = None
    group: Word | None = None
    prepare: PathText | None = None
    cleanup: PathText | None = None
    retries: Annotated[int, BeforeValidator(_as_whole_number), Field(ge=0, le=1000)] = 0
    retry_on: Annotated[tuple[Reason, ...], BeforeValidator(_parse_retry_reasons)] = ()
    retry_memory_factor: Factor | None = None
    retry_memory_cap: Annotated[Megabytes, Field(gt=0)] | None = None
    retry_time_factor: Factor | None = None
    retry_time_cap: Annotated[TimeLimit, Field(gt=timedelta(0))] | None = None
    notify: When | None = None
    after_ok: After = Dependencies()
    after_any: After = Dependencies()
    require_line: Annotated[tuple[Regex, ...], _FAIL_FAST, Field(max_length=MAX_CHECKS)] = ()
    require_file: Annotated[tuple[Pattern, ...], _FAIL_FAST, Field(max_length=MAX_CHECKS)] = ()
    upload: Annotated[tuple[PathText, ...], _FAIL_FAST, Field(max_length=MAX_TRANSFERS)] = ()
    download: Annotated[tuple[Download, ...], _FAIL_FAST, Field(max_length=MAX_TRANSFERS)] = ()

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.script is None) == (self.command is None):
            raise ValueError("a job needs either a script or a command")
        if self.args and self.script is None:
            raise ValueError("args go with a script; put a command's arguments in its list")
        if self.retry_on and not self.retries:
            raise ValueError("retry_on needs retries, to say how many times to retry")
        for what, factor, cap, amount in (
            ("memory", self.retry_memory_factor, self.retry_memory_cap, self.memory),
            ("time", self.retry_time_factor, self.retry_time_cap, self.time),
        ):
            if factor and not self.retries:
                raise ValueError(f"retry_{what}_factor needs retries, to say how often to retry")
            if cap and not factor:
                raise ValueError(f"retry_{what}_cap needs retry_{what}_factor")
            if cap and amount and cap < amount:  # type: ignore[operator]
                raise ValueError(f"retry_{what}_cap is less than the {what} of the first attempt")
        return self


class JobFilter(Strict):
    """A filter selects the jobs that match all of its criteria."""

    state: Annotated[tuple[State, ...], BeforeValidator(_parse_states)] = ()
    cluster: Word | None = None
    group: Word | None = None
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)
    key: Word | None = None
    reason: Annotated[tuple[Reason, ...], BeforeValidator(_parse_reasons)] = ()
    name: Annotated[tuple[Glob, ...], *_ANY_OF] = ()
    sweep: Annotated[tuple[Word, ...], *_ANY_OF] = ()
    """Each names jobs as a user does, and stands for all that was submitted together with them."""
    parameters: dict[Word, Annotated[tuple[StorableText, ...], *_ANY_OF]] = Field(
        default_factory=dict, max_length=MAX_CHOICES
    )
    since: AwareDatetime | None = None
    limit: Count | None = None

    @property
    def conditions(self) -> set[str]:
        """Return the names of the fields that leave any job out."""
        return {name for name, value in self if value not in (None, (), {})}

    @classmethod
    def parse(
        cls, criteria: Mapping[str, Any], now: Callable[[], datetime], *, noun: str = "filter"
    ) -> Self:
        """Build a filter from a user's criteria, or raise `InputError`.

        A criterion whose value is None is left out. `since` is a time, or a duration that is
        counted back from `now()`. Error messages call a criterion `noun`.
        """
        values = {name: value for name, value in criteria.items() if value is not None}
        if "since" in values and not isinstance(values["since"], datetime):
            values["since"] = now() - as_duration(values["since"])
        return validate(cls, values, noun=noun)


class AdoptRequest(Strict):
    """An adopt request holds the options for tracking a job that someone else submitted."""

    key: Word | None = None
    group: Word | None = None
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)
    output: PathText | None = None
    error: PathText | None = None
    scheduler_log: PathText | None = None
    cleanup: PathText | None = None
    read_only: bool = False


class LogRequest(Strict):
    """A log request says which part of jobs' output a program wants."""

    tail: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    grep: Text | None = None
    attempt: Count | None = None
    hooks: bool = False
    only: Literal["output", "error"] | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.hooks and (self.attempt or self.only):
            raise ValueError("hooks does not go with attempt or only")
        return self


class ResourceOverrides(Strict):
    """These resources replace a job's own when a replay submits the job again."""

    memory: Megabytes | None = None
    time: TimeLimit | None = None


class RerunRequest(ResourceOverrides):
    """A rerun request says what is to be different when jobs run again."""

    cpus: Count | None = None
    ntasks: Count | None = None
    nodes: Count | None = None
    gpus: Gpus | None = None
    partition: Word | None = None
    account: Word | None = None
    scheduler_options: Annotated[tuple[PathText, ...], BeforeValidator(as_tuple)] = ()
    env: dict[VariableName, Text] = Field(default_factory=dict)
    script: PathText | None = None
    """This file takes the place of the one that the jobs were submitted with."""
    same_script: bool = False

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.script and self.same_script:
            raise ValueError("give either script or same_script")
        return self

    def __hash__(self) -> int:
        return hash((self.memory, self.time, *self.env.values()))
