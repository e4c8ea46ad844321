"""A lost job has no run time, because its `ended_at` is only when the tracker gave up on it."""

from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    """PostgreSQL replaces the view in place, which keeps users' grants and their views over it."""
    if op.get_bind().dialect.name == "sqlite":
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
    """)
