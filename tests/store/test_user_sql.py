import pytest

from tracker.core.errors import TrackerError
from tracker.store import user_sql

PROMISED = {
    "jobs": "id key name cluster source group_name owner state reason detail exit_code native_id "
    "attempt labels created_at started_at ended_at queue_seconds run_seconds wish "
    "stage array_id array_index sweep_id parameters",
    "job_parameters": "job_id sweep_id name value",
    "history": "id job_id event from_state to_state reason detail actor occurred_at recorded_at",
    "attempts": "job_id attempt native_id runs hosts outcome exit_code submitted_at started_at "
    "ended_at project cpus gpus",
    "effects": "id job_id target kind status tries last_error next_try_at",
    "ci_jobs": "job_id source cluster profile repository workflow name ci_id url branch commit_sha "
    "state reason created_at ended_at queue_seconds batch_queue_seconds run_seconds",
    "usage": "job_id attempt run cluster account outcome reason status note started_at ended_at "
    "run_seconds cpu_seconds max_rss_bytes node_rss_bytes gpu_utilization gpu_memory_bytes "
    "energy_joules nodes cpus gpus gpu_type memory_bytes requested_cpus requested_gpus "
    "requested_memory_bytes time_limit_seconds cpu_efficiency memory_efficiency time_efficiency "
    "core_hours gpu_hours",
}


def ask(database, text):
    with user_sql.query(database, text) as rows:
        return [dict(zip(rows.columns, row, strict=True)) for row in rows.values]


def test_the_views_have_the_promised_columns(database):
    for view, columns in PROMISED.items():
        with user_sql.query(database, f"SELECT * FROM {view}") as rows:
            assert set(rows.columns) == set(columns.split())


def test_whole_rows_of_each_view_can_be_compared(database):
    for view in PROMISED:
        assert ask(database, f"SELECT DISTINCT * FROM {view}") == []


def test_values_are_the_same_on_both_engines(rig):
    job = rig.running(name="100% :done", labels={"a": "b"})
    rig.slurm.end("FAILED", exit_code=768)
    rig.poll()
    query = """
        SELECT name, state, exit_code, native_id, labels, started_at, run_seconds
        FROM jobs WHERE name LIKE '100% :done' AND labels ->> 'a' = 'b';  -- a comment
    """
    assert ask(rig.database, query) == [
        {
            "name": "100% :done",
            "state": "failed",
            "exit_code": 3,
            "native_id": "101",
            "labels": {"a": "b"},
            "started_at": rig.api.get(job).started_at,
            "run_seconds": 30,
        }
    ]


def test_nothing_can_be_written(rig, tmp_path):
    rig.submit()
    for text in (
        "DELETE FROM tracker_jobs",
        "UPDATE tracker_jobs SET name = 'x' RETURNING id",
        "WITH gone AS (DELETE FROM tracker_jobs RETURNING id) SELECT * FROM gone",
        "DROP VIEW jobs",
        "CREATE TABLE mine (x int)",
        "SELECT 1; DELETE FROM tracker_jobs",
        "SELECT 1; COMMIT; DELETE FROM tracker_jobs",
        "SELECT nextval('tracker_jobs_id_seq')",
        "PRAGMA user_version = 5",
        f"ATTACH '{tmp_path}/copy.db' AS other",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        f"COPY tracker_jobs TO '{tmp_path}/copy.db'",
    ):
        with pytest.raises(TrackerError, match="the query failed"):
            ask(rig.database, text)
    assert ask(rig.database, "SELECT name FROM jobs") == [{"name": "true"}]
    assert not (tmp_path / "copy.db").exists()


def test_a_mistake_is_reported_in_the_databases_words(database):
    with pytest.raises(TrackerError, match=r"column.*stat"):
        ask(database, "SELECT stat FROM jobs")
