"""This module formats a transition as a line of chat, for Slack and compatible webhooks."""

import html
import json
from datetime import timedelta

from tracker.core.public import Job
from tracker.core.states import Reason, State
from tracker.core.units import format_duration
from tracker.reporters.base import Delivery

_MAX_TEXT_LENGTH = 300
_VERBS = {
    "submit": "was submitted",
    "hold": "is held",
    "release": "was released",
    "start": "is running",
    "requeue": "was requeued",
    "finish": "finished",
    "fail": "failed",
    "cancel": "was cancelled",
    "retry": "will be tried again",
}


def as_json(delivery: Delivery) -> bytes:
    job = delivery.job
    text = f"Job {job.id} {_code_span(job.name)}{_place(job)} on {job.cluster}"
    text += f" {_VERBS[delivery.report.event]}"
    if job.run_seconds is not None:
        text += f" after {format_duration(timedelta(seconds=job.run_seconds))}"
    if job.exit_code:
        text += f" with exit code {job.exit_code}"
    if job.reason and job.reason is not Reason.EXIT_CODE:
        text += f" ({job.reason.replace('_', ' ')})"
    if job.detail and job.state in (State.HELD, State.FAILED):
        text += f": {_code_span(job.detail)}"
    return json.dumps({"text": text}).encode()


def _place(job: Job) -> str:
    """Return the words that say where the job stands among those that were submitted with it."""
    if job.array_index is None:
        return f" (in sweep {job.sweep_id})" if job.sweep_id not in (0, job.id) else ""
    array = "" if job.array_id == job.sweep_id else f"array {job.array_id} in "
    return f" (task {job.array_index} of {array}sweep {job.sweep_id})"


def _code_span(text: str) -> str:
    """Return the text in a code span that it cannot close, and where it cannot link or mention."""
    line = " ".join(text.split())[:_MAX_TEXT_LENGTH].replace("`", "'")
    return f"`{html.escape(line, quote=False)}`".replace("@", "@\N{ZERO WIDTH SPACE}")
