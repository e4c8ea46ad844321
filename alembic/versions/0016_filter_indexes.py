"""Indexes for the filters by name, age, label, parameter and group."""

from hashlib import blake2b

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

JOBS_AT_ONCE = 5000


def upgrade() -> None:
    op.create_index("ix_tracker_jobs_name", "tracker_jobs", ["name"])
    op.create_index("ix_tracker_jobs_created_at", "tracker_jobs", ["created_at"])
    job_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    terms = op.create_table(
        "tracker_terms",
        sa.Column("term", sa.BigInteger(), primary_key=True),
        sa.Column("job_id", job_id, primary_key=True),
        sqlite_with_rowid=False,
    )
    add_terms_of_stored_jobs(op.get_bind(), terms)


def add_terms_of_stored_jobs(connection: sa.Connection, terms: sa.Table) -> None:
    query = sa.text(
        "SELECT id, labels, parameters, group_name FROM tracker_jobs "
        f"WHERE id > :last ORDER BY id LIMIT {JOBS_AT_ONCE}"
    ).columns(labels=sa.JSON(), parameters=sa.JSON())
    last = 0
    while jobs := connection.execute(query, {"last": last}).all():
        rows = {
            (term_of(kind, name, value), job.id)
            for job in jobs
            for kind, pairs in (
                ("label", job.labels),
                ("parameter", job.parameters or {}),
                ("group", {} if job.group_name is None else {"": job.group_name}),
            )
            for name, value in pairs.items()
        }
        if rows:
            values = [{"term": term, "job_id": job_id} for term, job_id in sorted(rows)]
            connection.execute(terms.insert(), values)
        last = jobs[-1].id


def term_of(kind: str, name: str, value: str) -> int:
    digest = blake2b(ascii((kind, name, value)).encode(), digest_size=6).digest()
    return int.from_bytes(digest, signed=True)
