"""What users ask for, by options, by a row of a file or from Python: a job, or some jobs."""

import re
from collections.abc import Iterable
from datetime import timedelta
from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from tracker.core.states import State
from tracker.core.units import parse_memory, parse_time_limit
from tracker.core.validation import Strict, suggest

NO_ARRAYS = "job arrays are not supported yet; submit the tasks as rows of a --from file"
SHELL = ("/bin/bash", "-c")
LONGEST_WORD = 255
LONGEST_LABEL = 4096


def _as_text(value: object) -> object:
    """JSON and Python have more kinds of value than a command line has."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | PurePath) else value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    try:
        text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ValueError("is not valid Unicode") from None
    return text


def _one_line(longest: int) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > longest:
            raise ValueError(f"must not be longer than {longest} characters")
        if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
            raise ValueError(f"{text!r} must be one line of UTF-8, with no control characters")
        return text

    return AfterValidator(check)


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} {rule}")
        return text

    return AfterValidator(check)


def _time_limit(value: object) -> object:
    if isinstance(value, timedelta) and value < timedelta(0):
        raise ValueError("must not be negative")
    return value if isinstance(value, timedelta) else parse_time_limit(str(value))


def _command(value: object) -> object:
    if isinstance(value, str):
        return (*SHELL, _filled(value))
    if isinstance(value, list | tuple) and (not value or value[0] == ""):
        raise ValueError("must not be empty")
    return value


def _listed(value: object) -> object:
    return (value,) if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_without_nul)]
PathText = Annotated[Text, AfterValidator(_filled)]
Word = Annotated[str, BeforeValidator(_as_text), AfterValidator(_filled), _one_line(LONGEST_WORD)]
Count = Annotated[int, BeforeValidator(_as_text), Field(ge=1, lt=2**31)]
Gpus = Annotated[Word, _matching(r"([\w.-]+:)?\d{1,9}", "must be a count, or TYPE:COUNT")]
Megabytes = Annotated[int, BeforeValidator(lambda value: parse_memory(str(value)))]
TimeLimit = Annotated[timedelta, BeforeValidator(_time_limit)]
Command = Annotated[tuple[Text, ...], BeforeValidator(_command)]
VariableName = Annotated[str, _matching(r"[A-Za-z_]\w*", "is not the name of a variable")]
LabelName = Annotated[str, _matching(r"[\w./-]{1,100}", "may hold only letters, digits and _./-")]
LabelValue = Annotated[str, BeforeValidator(_as_text), _one_line(LONGEST_LABEL)]


class Request(Strict):
    script: PathText | None = None
    args: tuple[Text, ...] = ()
    command: Command | None = None
    cluster: Word | None = None
    name: Word | None = None
    key: Word | None = None
    workdir: PathText | None = None
    output: PathText | None = None
    error: PathText | None = None
    env: dict[VariableName, Text] = Field(default_factory=dict)
    export: Literal["all", "none"] | None = None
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
    scheduler_options: Annotated[tuple[PathText, ...], BeforeValidator(_listed)] = ()

    @model_validator(mode="before")
    @classmethod
    def _no_array(cls, data: dict[str, object]) -> dict[str, object]:
        if "array" in data:
            raise ValueError(NO_ARRAYS)
        return data

    @model_validator(mode="after")
    def _one_thing_to_run(self) -> Self:
        if (self.script is None) == (self.command is None):
            raise ValueError("a job needs either a script or a command")
        if self.args and self.script is None:
            raise ValueError("args go with a script; put a command's arguments in its list")
        return self


def _states(value: object) -> object:
    words = (value,) if isinstance(value, str) else value if isinstance(value, Iterable) else ()
    names = [name.strip().lower() for word in words for name in str(word).split(",")]
    for name in names:
        if name not in tuple(State):
            raise ValueError(f"there is no state {name!r}; {suggest(name, State)}")
    return names


class Selection(Strict):
    """Which jobs are meant. They must match all that is given."""

    state: Annotated[tuple[State, ...], BeforeValidator(_states)] = ()
    cluster: Word | None = None
    group: Word | None = None
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)
    key: Word | None = None
    since: AwareDatetime | None = None
    limit: Count | None = None
