"""This module puts jobs' warnings in sentences, for a wait and for `show`."""

from collections.abc import Callable, Sequence

from tracker.context import Context
from tracker.store import job_warnings

_MAX_SHOWN = 10


def of_jobs(context: Context, ids: Sequence[int]) -> list[str]:
    """Return the first few warnings of these jobs."""
    with context.database.read() as connection:
        found = list(job_warnings.of_latest_attempts(connection, ids))
    sentences = [f"in the {topic} of job {id_}, {text}." for id_, topic, text in found[:_MAX_SHOWN]]
    if more := found[_MAX_SHOWN:]:
        sentences.append(
            f"there are {len(more):,} more like these; see `tracker show {more[0][0]}`."
        )
    return sentences


def of_job(context: Context, job_id: int, redact: Callable[[str | None], str | None]) -> list[str]:
    with context.database.read() as connection:
        found = list(job_warnings.of_latest_attempts(connection, [job_id]))
    return [f"In its {topic}, {shown}." for _, topic, text in found if (shown := redact(text))]
