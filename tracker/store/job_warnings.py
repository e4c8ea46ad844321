"""Finds the warnings among the notes in jobs' histories."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.job_warnings import Topic
from tracker.store.tables import StoredHistoryEntry, StoredJob


def of_latest_attempts(
    connection: sa.Connection, ids: Sequence[int]
) -> Iterator[tuple[int, Topic, str]]:
    """Yield the job, the topic and the text of each warning."""
    entry = StoredHistoryEntry
    query = select(entry.job_id, col(entry.detail)).join(StoredJob).order_by(col(entry.id))
    query = query.where(
        entry.attempt == StoredJob.attempt,
        entry.event == "note",
        sa.or_(*(col(entry.detail).startswith(topic.note("")) for topic in Topic)),
    )
    for some in chunks(ids):
        for job_id, detail in connection.execute(query.where(col(entry.job_id).in_(some))):
            topic, _, text = str(detail).partition(": ")
            yield job_id, Topic(topic.lower()), text
