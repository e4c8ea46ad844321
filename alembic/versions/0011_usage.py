"""What each run used."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

BYTES = sa.BigInteger()
TIME = sa.DateTime(timezone=True)
WORD = sa.String(32)


def upgrade() -> None:
    create_table()
    add_earlier_runs()
    create_view()


def create_table() -> None:
    id_type = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    job = sa.ForeignKey("tracker_jobs.id", ondelete="CASCADE")
    op.create_table(
        "tracker_usage",
        sa.Column("job_id", id_type, job, primary_key=True),
        sa.Column("attempt", sa.Integer(), primary_key=True),
        sa.Column("run", sa.Integer(), primary_key=True),
        sa.Column("cluster", sa.String(), nullable=False),
        sa.Column("account", sa.String()),
        sa.Column("outcome", WORD, nullable=False),
        sa.Column("reason", WORD),
        sa.Column("started_at", TIME),
        sa.Column("ended_at", TIME),
        sa.Column("status", WORD, nullable=False),
        sa.Column("note", sa.String()),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", TIME),
        sa.Column("run_seconds", sa.Double()),
        sa.Column("cpu_seconds", sa.Double()),
        sa.Column("max_rss_bytes", BYTES),
        sa.Column("node_rss_bytes", BYTES),
        sa.Column("gpu_utilization", sa.Double()),
        sa.Column("gpu_memory_bytes", BYTES),
        sa.Column("energy_joules", sa.Double()),
        sa.Column("nodes", sa.Integer()),
        sa.Column("cpus", sa.Integer()),
        sa.Column("gpus", sa.Integer()),
        sa.Column("gpu_type", sa.String()),
        sa.Column("memory_bytes", BYTES),
        sa.Column("requested_cpus", sa.Integer()),
        sa.Column("requested_gpus", sa.Integer()),
        sa.Column("requested_memory_bytes", BYTES),
        sa.Column("time_limit_seconds", sa.Integer()),
    )
    only = sa.text("due_at IS NOT NULL")
    op.create_index(
        "ix_tracker_usage_due",
        "tracker_usage",
        ["cluster", "due_at"],
        sqlite_where=only,
        postgresql_where=only,
    )


def add_earlier_runs() -> None:
    """Give a row to each run that has ended. None is due, so no scheduler is asked about them."""
    if op.get_bind().dialect.name == "sqlite":
        length = "round((julianday(ended_at) - julianday(started_at)) * 86400, 3)"
    else:
        length = "extract(epoch FROM ended_at - started_at)"
    op.execute(f"""
        WITH RECURSIVE numbers (job_id, attempt, run) AS (
            SELECT job_id, number, runs FROM tracker_attempts WHERE runs > 0
            UNION ALL
            SELECT job_id, attempt, run - 1 FROM numbers WHERE run > 1
        ), runs AS (
            SELECT a.job_id, a.number, n.run, j.cluster, a.project, a.cpus, a.gpus,
                   a.time_limit_seconds,
                   CASE WHEN n.run = a.runs THEN a.outcome END AS outcome,
                   CASE WHEN n.run = a.runs AND a.outcome = 'failed' THEN (
                       SELECT h.reason FROM tracker_history h
                       WHERE h.job_id = a.job_id AND h.attempt = a.number
                         AND h.event IN ('fail', 'retry') AND h.reason IS NOT NULL
                       ORDER BY h.id DESC LIMIT 1
                   ) END AS reason,
                   CASE WHEN n.run = 1 THEN a.started_at
                        WHEN n.run = a.runs AND a.number = j.attempt THEN j.started_at
                   END AS started_at,
                   CASE WHEN n.run = a.runs THEN a.ended_at END AS ended_at
            FROM numbers n
            JOIN tracker_attempts a ON a.job_id = n.job_id AND a.number = n.attempt
            JOIN tracker_jobs j ON j.id = a.job_id
            WHERE n.run < a.runs OR a.outcome IS NOT NULL OR j.started_at IS NULL
        )
        INSERT INTO tracker_usage (job_id, attempt, run, cluster, account, cpus, gpus,
                                   time_limit_seconds, outcome, reason, started_at, ended_at,
                                   run_seconds, status, note, tries)
        SELECT job_id, number, run, cluster, project, cpus, gpus, time_limit_seconds,
               CASE WHEN outcome IN ('finished', 'failed', 'cancelled') THEN outcome
                    ELSE 'requeued' END,
               reason, started_at, ended_at,
               CASE WHEN ended_at > started_at AND coalesce(reason, '') <> 'lost' THEN {length} END,
               'unavailable', 'the tracker did not record usage at the time', 0
        FROM runs
    """)


def create_view() -> None:
    cpus, gpus = "coalesce(cpus, requested_cpus)", "coalesce(gpus, requested_gpus)"
    memory = "coalesce(requested_memory_bytes, memory_bytes)"
    op.execute(f"""
        CREATE VIEW usage AS
        SELECT job_id, attempt, run, cluster, account, outcome, reason, status, note, started_at,
               ended_at, run_seconds, cpu_seconds, max_rss_bytes,
               coalesce(node_rss_bytes, CASE WHEN coalesce(nodes, 1) = 1 THEN max_rss_bytes END)
                   AS node_rss_bytes,
               gpu_utilization, gpu_memory_bytes, energy_joules, nodes, cpus, gpus, gpu_type,
               memory_bytes, requested_cpus, requested_gpus, requested_memory_bytes,
               time_limit_seconds,
               cpu_seconds / nullif(run_seconds * {cpus}, 0) AS cpu_efficiency,
               CAST(max_rss_bytes AS double precision) / nullif({memory}, 0) AS memory_efficiency,
               run_seconds / nullif(time_limit_seconds, 0) AS time_efficiency,
               run_seconds * {cpus} / 3600 AS core_hours,
               run_seconds * {gpus} / 3600 AS gpu_hours
        FROM tracker_usage
    """)
