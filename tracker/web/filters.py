"""These Jinja filters format values for the templates."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from markupsafe import Markup, escape

from tracker.core.public import Job
from tracker.core.units import format_duration


def number(value: int) -> str:
    return f"{value:,}"


def brief(value: int) -> str:
    """Abbreviate a number for an axis label, such as `500`, `20k` or `1M`."""
    for size, suffix in ((10**6, "M"), (10**3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return str(value)


def duration(value: timedelta | float) -> str:
    return format_duration(value if isinstance(value, timedelta) else timedelta(seconds=value))


def utc(moment: datetime, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return moment.astimezone(UTC).strftime(form)


def spaced(word: str) -> str:
    return word.replace("_", " ")


def full_name(job: Job) -> str:
    return job.name if job.array_index is None else f"{job.name}[{job.array_index}]"


def prose(sentence: str) -> Markup:
    """Escape a sentence for HTML, and mark the text between backticks as code."""
    pieces = enumerate(sentence.split("`"))
    return Markup().join(Markup("<code>%s</code>") % s if n % 2 else escape(s) for n, s in pieces)


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (number, brief, duration, utc, spaced, full_name, prose)
}
