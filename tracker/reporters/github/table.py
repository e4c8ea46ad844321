"""This module formats the comment about one job.

Hidden marks identify the job that the comment is about, and the report that each row shows.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC

from tracker.clients.github import LONGEST_COMMENT
from tracker.core.public import Job
from tracker.core.states import State
from tracker.core.units import format_duration
from tracker.reporters.base import Delivery
from tracker.reporters.markdown import code

Rows = Mapping[str, str]
"""The rows of a comment are keyed by delivery id, oldest first."""

_ROW = re.compile(r"^(\| .* <!-- ([0-9a-f-]{36}) --> \|)\r?$", re.MULTILINE)
_HEADER = "| Time (UTC) | Step | Details |\n|---|---|---|\n"
_LEFT_OUT = "\nEarlier steps are left out; `tracker show` has them all.\n"
_STEPS = {"release": "released", "requeue": "requeued", "retry": "to be retried"}


def mark(job: Job) -> str:
    """Return the hidden mark that identifies a job's comment.

    The mark includes the job's creation time, because another database would use the same ids.
    """
    return f"<!-- hpc-job-tracker job {job.id} of {job.created_at.timestamp():.6f} -->"


def row(delivery: Delivery) -> str:
    job, report = delivery.job, delivery.report
    details = []
    if report.event == "submit" and job.native_id:
        details.append(f"as {code(job.native_id)}")
    if job.state is State.RUNNING and report.hosts:
        details.append(f"on {code(report.hosts)}")
    if job.run_seconds is not None and job.started_at and job.ended_at:
        details.append(f"after {format_duration(job.ended_at - job.started_at)}")
    if job.detail and job.reason:
        details.append(code(job.detail))
    time = f"{report.at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
    return f"| {time} | {step(delivery)} | {', '.join(details)} <!-- {delivery.delivery_id} --> |"


def step(delivery: Delivery) -> str:
    """Describe a transition, as in `failed (exit code 3)`, without any text that a user wrote."""
    job = delivery.job
    words = _STEPS.get(delivery.report.event, job.state)
    why = f"exit code {job.exit_code}" if job.exit_code else job.reason
    return f"{words} ({why.replace('_', ' ')})" if why else words


def rows_in(body: str) -> Rows:
    return {delivery_id: line for line, delivery_id in _ROW.findall(body)}


def body(job: Job, rows: Iterable[str]) -> str:
    """Return the whole comment, leaving out the oldest rows if it would be too long for GitHub."""
    title = f"{mark(job)}\n\nJob {job.id}, {code(job.name)}, on {code(job.cluster)}\n"
    lines = [f"{line}\n" for line in rows]
    excess = len(f"{title}{_LEFT_OUT}\n{_HEADER}") + sum(map(len, lines)) - LONGEST_COMMENT
    note = _LEFT_OUT if excess > 0 else ""
    while excess > 0:
        excess -= len(lines.pop(0))
    return f"{title}{note}\n{_HEADER}{''.join(lines)}".rstrip()
