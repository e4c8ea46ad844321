"""These Jinja filters format values for the templates."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from markupsafe import Markup, escape

from tracker.core.public import Job
from tracker.core.states import Action, Stage, State
from tracker.core.text import escape_controls
from tracker.core.units import count, format_bytes, format_duration
from tracker.status import explain, job_links
from tracker.store.pages import JobName

_NAMED_JOBS = re.compile(r"\b((?:needed|end of|busy with|after) jobs? )(\d+(?:, \d+)*)", re.ASCII)
"""This matches the words with which the tracker says that a job waits for others, or needed one."""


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


def index(job: Job | JobName) -> str:
    return "" if job.array_index is None else f"[{job.array_index}]"


def qualifier(job: Job) -> str:
    """Return the words to show beside a job's state."""
    words = explain.qualifier(job)
    if job.state is State.PENDING and job.wish is Action.HOLD:
        return "on hold"
    if words == Stage.WAITING:
        return "until its turn"
    return explain.reason_words(words) if words == job.reason else spaced(words)


def prose(sentence: str) -> Markup:
    """Escape a sentence for HTML. Mark the text between backticks as code, and link other jobs."""
    pieces = enumerate(re.split("`([^`]*)`", escape_controls(sentence)))
    return Markup().join(Markup("<code>%s</code>") % s if n % 2 else _linked(s) for n, s in pieces)


def _linked(text: str) -> Markup:
    def link(match: re.Match[str]) -> str:
        return match[1] + re.sub(r"\d+", r'<a href="/jobs/\g<0>">\g<0></a>', match[2])

    return Markup(_NAMED_JOBS.sub(link, escape(text)))


FILTERS: dict[str, Callable[..., Any]] = {
    "size": format_bytes,
    "counted": count,
    "plain": escape_controls,
    **{
        function.__name__: function
        for function in (
            *(number, brief, duration, utc, spaced),
            *(index, explain.reason_words, qualifier, prose),
        )
    },
}
TESTS: dict[str, Callable[..., bool]] = {
    "web_address": job_links.is_web_address,
    "job": lambda row: isinstance(row, Job),
}
