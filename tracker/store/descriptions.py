"""Gives jobs the names and labels that their source learns only once they run."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlmodel import col

from tracker.core.records import Description
from tracker.store import journal, terms
from tracker.store.tables import StoredJob


def put(connection: sa.Connection, descriptions: Sequence[Description]) -> None:
    """Apply the descriptions, in order, to those jobs that exist."""
    ids = sorted({description.job_id for description in descriptions})
    terms.remove(connection, ids)
    for job_id, name, labels, _ in descriptions:
        values = {StoredJob.name: name, StoredJob.labels: dict(labels)}
        connection.execute(sa.update(StoredJob).where(col(StoredJob.id) == job_id).values(values))
    terms.add(connection, terms.stored(connection, ids))
    journal.record(connection, "descriptions", descriptions)
