"""This module parses the overview page's query string, and builds links that change it."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Self
from urllib.parse import urlencode

from pydantic import Field, field_validator, model_validator
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import BadRequest

from tracker.core.errors import InputError
from tracker.core.request import JobFilter, Word
from tracker.core.validation import Strict, suggest, validate
from tracker.web.chart import SPANS

FILTERS = ("search", "state", "cluster", "group", "label")

JobId = Annotated[int, Field(ge=0, lt=2**63)]


class Query(Strict):
    """A query holds the overview's filters, the span of its chart, and its page of jobs."""

    search: Word | None = None
    state: str | None = None
    cluster: str | None = None
    group: str | None = None
    label: str | None = None
    span: str = "24h"
    before: JobId | None = None
    after: JobId | None = None

    @classmethod
    def parse(
        cls, arguments: MultiDict[str, str], now: Callable[[], datetime]
    ) -> tuple[Self, JobFilter]:
        """Return the query and the job filter that it describes, or raise `BadRequest`.

        Empty parameters are ignored, because a form sends its empty fields too.
        """
        given = {}
        for name, texts in arguments.lists():
            values = [text.strip() for text in texts if text.strip()]
            if len(values) > 1 and name != "state":
                raise BadRequest(f"give the parameter {name!r} only once")
            if values:
                given[name] = ",".join(values)
        try:
            query = validate(cls, given, noun="parameter")
            criteria = query.model_dump(include={"state", "cluster", "group"})
            criteria["labels"] = dict([query.label.split("=", 1)] if query.label else [])
            return query, JobFilter.parse(criteria, now, noun="parameter")
        except InputError as error:
            raise BadRequest(str(error)) from None

    @field_validator("label")
    @classmethod
    def _check_label(cls, label: str) -> str:
        if "=" not in label:
            raise ValueError("write it as NAME=VALUE")
        return label

    @field_validator("span")
    @classmethod
    def _check_span(cls, span: str) -> str:
        if span not in SPANS:
            raise ValueError(f"there is no span {span!r}; {suggest(span, SPANS)}")
        return span

    @model_validator(mode="after")
    def _check_direction(self) -> Self:
        if self.before is not None and self.after is not None:
            raise ValueError("give only one of before and after")
        return self

    @property
    def is_filtered(self) -> bool:
        return any(getattr(self, name) for name in FILTERS)

    def link(self, **changes: object) -> str:
        """Return the URL of this view's first page, with the given parameters changed."""
        kept = self.model_dump(exclude_defaults=True, exclude={"before", "after"})
        given = {name: value for name, value in (kept | changes).items() if value is not None}
        return f"/?{urlencode(given)}".removesuffix("?")

    def unfiltered(self) -> str:
        """Return the URL of this view without its filters."""
        return self.link(**dict.fromkeys(FILTERS))
