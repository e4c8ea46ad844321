"""This module reads the overview page's query string, and builds links that change it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Self
from urllib.parse import urlencode

from pydantic import BeforeValidator, Field
from werkzeug.datastructures import MultiDict

from tracker.core.errors import InputError
from tracker.core.request import JobFilter, Word
from tracker.core.validation import Strict, nearest, suggest, validate
from tracker.status import summary
from tracker.store.pages import Criteria
from tracker.web.chart import DEFAULT_SPAN, SPANS

_OF_SINGLE_JOBS = ("search", "state", "ended", "sweep", "reason", "exit_code")
"""These filters ask about a sweep's single jobs, so a list with one of them is not folded."""
_FILTERS = (*_OF_SINGLE_JOBS, "cluster", "group", "label")
_PLACE = ("before", "after")
PARAMETERS = (*_FILTERS, "span", *_PLACE, "keep")
_REPEATABLE = ("state", "reason", "label")
_MAX_KEPT = 100

_Id = Annotated[int, Field(ge=0, lt=2**63)]


class _Plain(Strict):
    """These are the parameters that a `JobFilter` does not check."""

    search: Word | None = None
    exit_code: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    before: _Id | None = None
    after: _Id | None = None
    keep: Annotated[
        tuple[_Id, ...], BeforeValidator(lambda text: text.split(",")), Field(max_length=_MAX_KEPT)
    ] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """A query holds the overview's filters, the span of its chart, and its page of jobs."""

    typed: Mapping[str, Sequence[str]]
    """These are the known parameters as they were given, which the form shows again."""
    problems: Mapping[str, str]
    """This has a message for each parameter that is wrong. No job is listed if there is one."""
    ignored: Sequence[str]
    """These parameters mean nothing to the page. A mail program may have added them to a link."""
    criteria: Criteria
    span: str
    before: int | None
    after: int | None
    keep: Sequence[int]
    """A refresh names the rows that it has here, if they must not move."""

    @classmethod
    def parse(cls, arguments: MultiDict[str, str], now: datetime) -> Self:
        """Read a query string. Empty parameters are left out, since a form sends those too."""
        lists = ((name, list(filter(None, map(str.strip, it)))) for name, it in arguments.lists())
        given = {name: list(dict.fromkeys(values)) for name, values in lists if values}
        problems: dict[str, str] = {}
        for name, values in given.items():
            try:
                _check(name, values, now)
            except InputError as error:
                problems[name] = str(error)
        if all(name in given for name in _PLACE):
            problems["after"] = "give only one of before and after"
        typed = {name: values for name, values in given.items() if name in PARAMETERS}
        good = {name: values for name, values in typed.items() if name not in problems}
        plain, ended = _plain(good), good.get("ended")
        span = SPANS[ended[0]] if ended else None
        return cls(
            typed=typed,
            problems=problems,
            ignored=[name for name in given if name not in typed and name not in problems],
            criteria=Criteria(
                filter=_job_filter(good, now),
                search=plain.search,
                exit_code=plain.exit_code,
                ended_since=summary.start_of_periods(now, span.length, span.step) if span else None,
                is_folded=good.keys().isdisjoint(_OF_SINGLE_JOBS),
            ),
            span=good.get("span", [DEFAULT_SPAN])[0],
            before=plain.before,
            after=plain.after,
            keep=plain.keep,
        )

    @property
    def is_filtered(self) -> bool:
        return not self.typed.keys().isdisjoint(_FILTERS)

    def text(self, name: str) -> str:
        return ",".join(self.typed.get(name, ()))

    def link(self, **changes: object) -> str:
        """Return the URL of this view, with some parameters changed. None removes one."""
        given = {**self.typed, "keep": None, **changes}
        if given.get("span") in (DEFAULT_SPAN, [DEFAULT_SPAN]):
            del given["span"]
        kept = {name: value for name, value in given.items() if value is not None}
        return f"/?{urlencode(kept, doseq=True)}".removesuffix("?")

    def turned(self, **place: int) -> str:
        """Return the URL of another page of this list, by default the first."""
        return self.link(**dict.fromkeys(_PLACE) | place)

    def only(self, **filters: object) -> str:
        """Return the URL of a list with these filters in place of this view's."""
        return self.link(**dict.fromkeys((*_FILTERS, *_PLACE)) | filters)


def _check(name: str, values: Sequence[str], now: datetime) -> None:
    """Raise `InputError` if a parameter's value is wrong, or its name is a misspelling."""
    if name not in PARAMETERS:
        if close := nearest(name, _FILTERS, cutoff=0.8):
            raise InputError(f"unknown parameter {name!r}; did you mean {close!r}?")
    elif values[1:] and name not in _REPEATABLE:
        raise InputError(f"give the parameter {name!r} only once")
    elif name in ("span", "ended") and values[0] not in SPANS:
        raise InputError(f"{name}: there is no span {values[0]!r}; {suggest(values[0], SPANS)}")
    _plain({name: values})
    _job_filter({name: values}, now)


def _plain(given: Mapping[str, Sequence[str]]) -> _Plain:
    own = {name: values[0] for name, values in given.items() if name in _Plain.model_fields}
    return validate(_Plain, own, noun="parameter")


def _job_filter(given: Mapping[str, Sequence[str]], now: datetime) -> JobFilter:
    names = ("state", "reason", "cluster", "group", "sweep")
    criteria = {name: ",".join(given[name]) for name in names if name in given}
    labels = _labels(given.get("label", ()))
    return JobFilter.parse({**criteria, "labels": labels}, lambda: now, noun="parameter")


def _labels(texts: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in texts:
        name, equals, value = map(str.strip, text.partition("="))
        if not (name and equals):
            raise InputError("label: write it as NAME=VALUE")
        if labels.setdefault(name, value) != value:
            raise InputError(f"label: a job has only one value of {name!r}, so give it only once")
    return labels
