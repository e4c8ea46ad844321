"""A large submission is stored in parts, and the views hide its jobs until all are there."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

IS_VISIBLE = """
    NOT EXISTS (
        SELECT 1 FROM tracker_incomplete_submissions i WHERE j.id BETWEEN i.first_id AND i.last_id)
"""


def upgrade() -> None:
    op.create_table(
        "tracker_incomplete_submissions",
        sa.Column("first_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
    )
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    replace_the_jobs_view(is_sqlite)
    if is_sqlite:
        op.execute("DROP VIEW job_parameters")
    op.execute(f"""
        {"CREATE" if is_sqlite else "CREATE OR REPLACE"} VIEW job_parameters AS
        SELECT j.id AS job_id, j.sweep_id, p.key AS name, p.value
        FROM tracker_jobs j, {"json_each" if is_sqlite else "json_each_text"}(j.parameters) p
        WHERE {IS_VISIBLE}
    """)


def replace_the_jobs_view(is_sqlite: bool) -> None:
    """PostgreSQL replaces the view in place, which keeps users' grants and their views over it."""
    if is_sqlite:
        op.execute("DROP VIEW jobs")
        create, parameters = "CREATE", "j.parameters"
        length = "round((julianday({1}) - julianday({0})) * 86400, 3)"
    else:
        create, parameters = "CREATE OR REPLACE", "CAST(j.parameters AS jsonb)"
        length = "CAST(round(CAST(extract(epoch FROM {1} - {0}) AS numeric), 3) AS float8)"
    seconds = f"CASE WHEN {{1}} < {{0}} THEN 0.0 ELSE {length} END".format
    op.execute(f"""
        {create} VIEW jobs AS
        SELECT j.id, j.key, j.name, j.cluster, j.source, j.group_name, j.owner, j.state, j.reason,
               j.detail, j.wish, j.exit_code, a.native_id, j.attempt, j.labels, j.created_at,
               j.started_at, j.ended_at,
               {seconds("coalesce(a.queued_at, a.submitted_at)", "a.started_at")} AS queue_seconds,
               CASE WHEN j.reason = 'lost' THEN NULL
                    ELSE {seconds("j.started_at", "j.ended_at")} END AS run_seconds,
               j.stage, j.array_id, j.array_index,
               j.sweep_id, coalesce({parameters}, '{{}}') AS parameters
        FROM tracker_jobs j
        LEFT JOIN tracker_attempts a ON a.job_id = j.id AND a.number = j.attempt
        WHERE {IS_VISIBLE}
    """)
