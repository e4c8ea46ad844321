"""This module explains what a job's uploads and downloads are doing, and what came of them."""

from collections.abc import Callable, Collection, Sequence

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.states import State, Step
from tracker.core.transfers import Transfer, format_size
from tracker.lifecycle.transfers import awaits
from tracker.store import faults, transfers
from tracker.store.faults import Fault

_MAX_WARNINGS = 10


def running(context: Context, ids: Collection[int] | None = None) -> list[Transfer]:
    """Return the transfers in progress, or those of them that serve one of these jobs."""
    with context.database.read() as connection:
        found = transfers.running(connection)
    return [it for it in found if ids is None or any(job_id in ids for job_id in it.job_ids)]


def failing(context: Context, ids: Collection[int]) -> list[Fault]:
    """Return the faults that hold up the transfers of these jobs."""
    with context.database.read() as connection:
        found = faults.current(connection)
    return [it for it in found if it.step in (Step.UPLOAD, Step.DOWNLOAD) and it.job_id in ids]


def warnings(context: Context, ids: Sequence[int]) -> list[str]:
    """Return sentences about what did not go as expected in the downloads of these jobs."""
    with context.database.read() as connection:
        found = transfers.warnings(connection, ids)
    sentences = [f"in the download of job {id_}, {text}." for id_, text in found[:_MAX_WARNINGS]]
    if more := found[_MAX_WARNINGS:]:
        sentences.append(
            f"there are {len(more):,} more like these; see `tracker show {more[0][0]}`."
        )
    return sentences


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
    return f"The scheduler is done with it ({job.verdict.detail}); it waits for {what}{how_far}."


def explain_downloads(
    context: Context, job: JobSnapshot, redact: Callable[[str | None], str | None]
) -> list[str]:
    """Return a sentence for each thing that did not go as expected in the job's downloads."""
    if job.state is State.CANCELLED and job.started_at:
        return ["A cancel stops its downloads, so its files are left in its directory."]
    with context.database.read() as connection:
        texts = (redact(text) for _, text in transfers.warnings(connection, [job.id]))
        return [f"In its download, {text}." for text in texts if text]
