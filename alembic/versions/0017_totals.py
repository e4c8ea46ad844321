"""Totals of the jobs' outcomes and times, so that `stats` need not read the whole history."""

from collections import Counter

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    totals = op.create_table(
        "tracker_totals",
        sa.Column("cluster", sa.String(), primary_key=True),
        sa.Column("measure", sa.String(), primary_key=True),
        sa.Column("seconds", sa.Double(), primary_key=True),
        sa.Column("jobs", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    counts: Counter[tuple[str, str, float]] = Counter()
    query = sa.text("SELECT cluster, state, reason, queue_seconds, run_seconds FROM jobs")
    jobs = op.get_bind().execute(query.execution_options(yield_per=5000))
    for cluster, state, reason, waited, ran in jobs:
        if state in ("finished", "failed", "cancelled"):
            counts[cluster, f"{state}:{reason or ''}", 0.0] += 1
        for measure, seconds in (("queue", waited), ("run", ran)):
            if seconds is not None:
                counts[cluster, measure, float(f"{seconds:.4g}")] += 1
    names = totals.columns.keys()
    op.bulk_insert(totals, [dict(zip(names, (*key, n), strict=True)) for key, n in counts.items()])
