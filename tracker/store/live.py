"""The join and the conditions that many queries about live jobs share."""

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.states import State
from tracker.store.tables import StoredAttempt, StoredIncompleteSubmission, StoredJob

WITH_LATEST_ATTEMPT = sa.outerjoin(
    StoredJob,
    StoredAttempt,
    (col(StoredAttempt.job_id) == StoredJob.id) & (col(StoredAttempt.number) == StoredJob.attempt),
)
# The condition is spelt as in the partial index, so that SQLite uses that index.
IDS_IN_FLIGHT = select(StoredAttempt.job_id).where(sa.text("in_flight")).correlate(None)
IN_FLIGHT = col(StoredJob.id).in_(IDS_IN_FLIGHT)
_INCOMPLETE = StoredIncompleteSubmission
IS_VISIBLE = ~(
    sa.exists()
    .where(col(StoredJob.id).between(_INCOMPLETE.first_id, _INCOMPLETE.last_id))
    .correlate_except(_INCOMPLETE)
)
"""This leaves out the pending jobs of a submission that is still being stored, as the views do."""


def live_on(cluster: str) -> sa.ColumnElement[bool]:
    """Match the jobs of a cluster that have not ended."""
    return (col(StoredJob.cluster) == cluster) & col(StoredJob.ended_at).is_(None)


def polled_on(cluster: str) -> sa.ColumnElement[bool]:
    """Match the live jobs that the cluster has, or may have, and that its polls look for.

    Jobs that a source observes are left out, and so are jobs that wait for verification.
    """
    return sa.and_(
        live_on(cluster),
        (col(StoredJob.state) != State.PENDING) | col(StoredAttempt.in_flight),
        ~col(StoredJob.followed),
        col(StoredAttempt.verdict).is_(None),
    )
