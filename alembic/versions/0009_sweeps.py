"""Which jobs were submitted together, and each job's parameters."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    id_type = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("tracker_jobs", sa.Column("sweep_id", id_type))
    # On PostgreSQL this is json and not jsonb, which would lose the order of the names.
    op.add_column("tracker_jobs", sa.Column("parameters", sa.JSON()))
    op.execute("UPDATE tracker_jobs SET sweep_id = coalesce(array_id, id)")
    op.create_index("ix_tracker_jobs_sweep_id", "tracker_jobs", ["sweep_id"])
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    widen_the_jobs_view(is_sqlite)
    op.execute(f"""
        CREATE VIEW job_parameters AS
        SELECT j.id AS job_id, j.sweep_id, p.key AS name, p.value
        FROM tracker_jobs j, {"json_each" if is_sqlite else "json_each_text"}(j.parameters) p
    """)


def widen_the_jobs_view(is_sqlite: bool) -> None:
    """PostgreSQL replaces it in place, which keeps users' grants and their views over it."""
    if is_sqlite:
        op.execute("DROP VIEW jobs")
        create, length = "CREATE", "round((julianday({1}) - julianday({0})) * 86400, 3)"
    else:
        create = "CREATE OR REPLACE"
        length = "CAST(round(CAST(extract(epoch FROM {1} - {0}) AS numeric), 3) AS float8)"
    # With a json column, PostgreSQL would refuse a DISTINCT or a UNION over the whole view.
    parameters = "j.parameters" if is_sqlite else "CAST(j.parameters AS jsonb)"
    seconds = f"CASE WHEN {{1}} < {{0}} THEN 0.0 ELSE {length} END".format
    op.execute(f"""
        {create} VIEW jobs AS
        SELECT j.id, j.key, j.name, j.cluster, j.source, j.group_name, j.owner, j.state, j.reason,
               j.detail, j.wish, j.exit_code, a.native_id, j.attempt, j.labels, j.created_at,
               j.started_at, j.ended_at,
               {seconds("coalesce(a.queued_at, a.submitted_at)", "a.started_at")} AS queue_seconds,
               {seconds("j.started_at", "j.ended_at")} AS run_seconds,
               j.stage, j.array_id, j.array_index,
               j.sweep_id, coalesce({parameters}, '{{}}') AS parameters
        FROM tracker_jobs j
        LEFT JOIN tracker_attempts a ON a.job_id = j.id AND a.number = j.attempt
    """)
