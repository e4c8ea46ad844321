"""This module formats a transition as a line of chat, for Slack and compatible webhooks."""

import html
import json
from datetime import timedelta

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
    text = f"Job {job.id} {_code_span(job.name)} on {job.cluster} {_VERBS[delivery.report.event]}"
    if job.run_seconds is not None:
        text += f" after {format_duration(timedelta(seconds=job.run_seconds))}"
    if job.exit_code:
        text += f" with exit code {job.exit_code}"
    if job.reason and job.reason is not Reason.EXIT_CODE:
        text += f" ({job.reason.replace('_', ' ')})"
    if job.detail and job.state in (State.HELD, State.FAILED):
        text += f": {_code_span(job.detail)}"
    return json.dumps({"text": text}).encode()


def _code_span(text: str) -> str:
    """Return the text in a code span that it cannot close, and where it cannot link or mention."""
    line = " ".join(text.split())[:_MAX_TEXT_LENGTH].replace("`", "'")
    return f"`{html.escape(line, quote=False)}`".replace("@", "@\N{ZERO WIDTH SPACE}")
