"""This module explains what a job's uploads and downloads are doing."""

from collections.abc import Collection

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.transfers import NO_MATCH_YET, Transfer, format_size
from tracker.lifecycle.transfers import awaits
from tracker.store import transfers


def running(context: Context, ids: Collection[int] | None = None) -> list[Transfer]:
    """Return the transfers in progress, or those of them that serve one of these jobs."""
    with context.database.read() as connection:
        found = transfers.running(connection)
    return [it for it in found if ids is None or any(job_id in ids for job_id in it.job_ids)]


def explain_wait(context: Context, job: JobSnapshot) -> str | None:
    """Return a sentence about the transfer that a live job waits for, if there is one."""
    if awaits(job) is None:
        return None
    how_far = "".join(
        f" ({format_size(it.done)} of {format_size(it.total)} so far)"
        for it in running(context, {job.id})
    )
    if job.verdict is None:
        why = f": {job.detail}" if job.detail and not (job.reason or how_far) else ""
        return f"It waits for its uploads{how_far}{why}."
    what = "its downloads" if job.policy.downloads else "a copy of its output"
    why = f": {job.detail}" if lacks_a_match(job.detail) and not how_far else how_far
    return f"The scheduler is done with it ({job.verdict.detail}); it waits for {what}{why}."


def lacks_a_match(detail: str | None) -> bool:
    """Return whether a live job with this detail waits for a file to download to appear."""
    return (detail or "").startswith(NO_MATCH_YET)
