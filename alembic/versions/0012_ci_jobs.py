"""The view of CI jobs, and what kind of trouble a source's error is."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("tracker_clusters", sa.Column("trouble", sa.String()))
    is_sqlite = op.get_bind().dialect.name == "sqlite"

    def label(name: str) -> str:
        return f"json_extract(labels, '$.ci_{name}')" if is_sqlite else f"(labels ->> 'ci_{name}')"

    def seconds(name: str) -> str:
        if is_sqlite:
            return f"CAST({label(name)} AS REAL)"
        # Any other text in a label of that name must not make the whole query fail.
        return f"CAST(substring({label(name)} FROM '^[0-9]{{1,15}}$') AS double precision)"

    op.execute(f"""
        CREATE VIEW ci_jobs AS
        SELECT id AS job_id, source, cluster, {label("profile")} AS profile,
               {label("repository")} AS repository, {label("workflow")} AS workflow, name,
               {label("job")} AS ci_id, {label("url")} AS url, {label("branch")} AS branch,
               {label("commit")} AS commit_sha, state, reason, created_at, ended_at,
               {seconds("queue_seconds")} AS queue_seconds,
               queue_seconds AS batch_queue_seconds,
               COALESCE({seconds("run_seconds")}, run_seconds) AS run_seconds
        FROM jobs
        WHERE {label("job")} IS NOT NULL AND {label("started_for")} IS NOT NULL
    """)
