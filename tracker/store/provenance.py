"""Stores provenance. The jobs that one command has asked for share its rows."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.provenance import Provenance
from tracker.store import bulk, journal
from tracker.store.tables import PROVENANCE, StoredEarlierSpec, StoredJob, StoredProvenance

_ID = col(StoredProvenance.id)


def add(connection: sa.Connection, records: Iterable[Provenance | None]) -> None:
    """Store those of the records that are new. Do so in a transaction that makes use of them."""
    new = {record.id: record for record in records if record}
    for ids in chunks(list(new)):
        for known in connection.scalars(select(_ID).where(_ID.in_(ids))):
            del new[known]
    bulk.insert(connection, PROVENANCE, Provenance._fields, list(new.values()))
    journal.record(connection, "provenance", list(new.values()))


def get(connection: sa.Connection, provenance_id: str | None) -> Provenance | None:
    row = connection.execute(PROVENANCE.select().filter_by(id=provenance_id)).first()
    return Provenance(**row._mapping) if row else None


def delete_unused(connection: sa.Connection) -> set[str]:
    """Delete the records that no job uses any more, and return their ids."""
    used = (select(StoredJob.provenance_id), select(StoredEarlierSpec.provenance_id))
    unused = list(connection.scalars(select(_ID).except_(*used)))
    for ids in chunks(unused):
        connection.execute(sa.delete(StoredProvenance).where(_ID.in_(ids)))
    return set(unused)
