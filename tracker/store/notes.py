"""Adds notes to jobs' histories, about things that change no job's state."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.lifecycle.events import Event
from tracker.store import jobs
from tracker.store.leases import Lease
from tracker.store.tables import StoredHistoryEntry


class Note(NamedTuple):
    job_id: int
    text: str


def add(lease: Lease, notes: Collection[Note], now: datetime) -> None:
    """Add each note that its job's history does not have yet, so that every poll may repeat it."""
    new = defaultdict(list)
    for job_id, text in sorted(_missing(lease, notes)):
        new[job_id].append(text)
    for batch in lease.batches(list(new)):
        with lease.write() as connection:
            updates = jobs.begin_updates(connection, batch, now)
            for update in updates:
                for text in new[update.job.id]:
                    update.fire(Event("note", detail=text))
            jobs.write(connection, updates)


def _missing(lease: Lease, notes: Collection[Note]) -> set[Note]:
    missing = set(notes)
    query = select(StoredHistoryEntry.job_id, StoredHistoryEntry.detail)
    query = query.where(StoredHistoryEntry.event == "note")
    for ids in chunks(list({note.job_id for note in notes})):
        with lease.database.read() as connection:
            rows = connection.execute(query.where(col(StoredHistoryEntry.job_id).in_(ids)))
            missing.difference_update(map(Note._make, rows))
    return missing
