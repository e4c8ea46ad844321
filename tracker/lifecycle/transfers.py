"""The rules for a job that waits for its files: before its submission, or before its end."""

from collections.abc import Iterable

from tracker.core.job import JobSnapshot
from tracker.core.states import Reason, Stage
from tracker.core.transfers import Direction
from tracker.lifecycle import rules
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate


def awaits(job: JobSnapshot) -> Direction | None:
    """Return the kind of transfer that the job waits for, if any."""
    if job.stage is Stage.UPLOADING:
        return Direction.UPLOAD
    return Direction.DOWNLOAD if job.verdict and job.verdict.is_verified else None


def still_awaits(job: JobSnapshot, as_read: JobSnapshot) -> bool:
    """Return whether a transfer that began with the job `as_read` is the one that it waits for.

    The job may have been cancelled meanwhile, and even run again with other files.
    """
    facts = [(awaits(it), it.changed_at, it.verdict) for it in (job, as_read)]
    return facts[0] == facts[1]


def go_on(update: JobUpdate) -> None:
    """Let a job be submitted now that its uploads are in place, or end it after its downloads."""
    if verdict := update.job.verdict:
        rules.conclude(update, verdict, verdict)
    else:
        update.fire(Event("uploaded"))


def refuse(update: JobUpdate, why: str) -> None:
    update.fire(Event("fail", Reason.REJECTED, why))


def note(update: JobUpdate, texts: Iterable[str]) -> None:
    for text in texts:
        update.fire(Event("note", detail=text))
