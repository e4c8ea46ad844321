"""Which of a scheduler's jobs are tracked already."""

from collections.abc import Sequence

import sqlalchemy as sa

from tracker.core.chunks import chunks
from tracker.core.evidence import Listing
from tracker.store.tables import ATTEMPTS, JOBS

_ATTEMPTS = sa.select(ATTEMPTS).join(JOBS).order_by(JOBS.c.id)


def tracked(connection: sa.Connection, cluster: str, listings: Sequence[Listing]) -> dict[str, int]:
    """Their jobs' ids, by native id. An id is someone else's once its attempt has ended."""
    found = {}
    for chunk in chunks(listings):
        records = {listing.native_id: listing.records[0] for listing in chunk}
        same_id = ATTEMPTS.c.native_id.in_(records) & (JOBS.c.cluster == cluster)
        for row in connection.execute(_ATTEMPTS.where(same_id)):
            record = records[row.native_id]
            reused = row.ended_at and record.queued_at and record.queued_at > row.ended_at
            if not reused and (row.realm, row.uid) == (record.realm, record.uid):
                found[row.native_id] = row.job_id
        # A token finds even a submission whose id is not recorded yet.
        tokens = {record.token: native_id for native_id, record in records.items() if record.token}
        for row in connection.execute(_ATTEMPTS.where(ATTEMPTS.c.token.in_(tokens))):
            found[tokens[row.token]] = row.job_id
    return found
