"""What the tracker asks of a scheduler does not grow with the number of jobs."""

import threading

import pytest

from tracker.engine.reconcile import reconcile
from tracker.engine.send_actions import send_actions
from tracker.engine.submit import submit_batch
from tracker.engine.submit_pace import SubmitPace
from tracker.store import jobs
from tracker.store.tables import JOBS


def rows_of_jobs(connection):
    return connection.execute(JOBS.select()).all()


def test_two_hundred_jobs_cost_a_few_commands_and_no_writes(rig):
    ids = [job.id for job in rig.api.submit_many([{}] * 200, command="true")]
    rig.poll()
    assert len(rig.api.list(state="submitted")) == 200

    def commands_in_a_poll():
        before = len(rig.slurm["calls"])
        rig.poll()
        return [call[0] for call in rig.slurm["calls"][before:]]

    stored = rig.read(rows_of_jobs)
    assert commands_in_a_poll() == ["squeue"]
    assert rig.read(rows_of_jobs) == stored

    rig.ask("cancel", *ids[:100])
    assert commands_in_a_poll() == ["squeue", "scancel", "squeue"]

    with rig.slurm.editing() as state:
        state["queue"].clear()
    assert commands_in_a_poll() == ["squeue", "sacct"]


def test_releases_are_sent_together(rig):
    rig.api.submit_many([{}] * 3, command="true")
    rig.poll()
    assert rig.slurm.calls("scontrol") == [["release", "101,102,103"]]


@pytest.mark.cluster(min_query_interval="120s")
def test_polls_keep_their_distance_while_new_work_goes_in_at_once(rig):
    first = rig.submit()
    rig.tick()
    second = rig.submit()
    rig.tick()
    assert len(rig.slurm.calls("sbatch")) == 2
    for _ in range(118):
        rig.tick()
    assert len(rig.slurm.calls("squeue")) == 1
    assert rig.slurm.calls("scontrol") == [["release", "101"], ["release", "102"]]
    rig.tick()
    assert (rig.where(first), rig.where(second)) == (("submitted", None), ("submitted", None))


def test_nothing_is_asked_between_polls_when_nothing_waits(rig):
    rig.running()
    before = rig.slurm["calls"]
    for _ in range(25):
        rig.tick()
    assert rig.slurm["calls"] == before


def test_a_cancel_for_a_job_that_is_missing_causes_no_storm_of_polls(rig):
    job = rig.running()
    rig.slurm.purge()
    rig.ask("cancel", job)
    before = len(rig.slurm.calls("squeue"))
    for _ in range(25):
        rig.tick()
    assert len(rig.slurm.calls("squeue")) - before == 1


@pytest.fixture
def read_whole(monkeypatch):
    """The ids of the jobs that have been read for the rules."""
    ids, several = [], jobs.get_many

    def noting(connection, wanted):
        ids.extend(wanted)
        return several(connection, wanted)

    monkeypatch.setattr(jobs, "get_many", noting)
    return ids


def test_a_poll_reads_only_the_jobs_whose_row_or_record_has_changed(rig, read_whole):
    _, started, held, _ = (job.id for job in rig.api.submit_many([{}] * 4, command="true"))
    for _ in range(2):
        rig.poll()
    rig.slurm.set(101, PriorityLong=1234)  # It grows with a job's age, and means nothing to us.
    rig.slurm.start(102)
    rig.ask("hold", held)
    read_whole.clear()
    rig.poll()
    assert set(read_whole) == {started, held}
    assert (rig.where(started), rig.where(held)) == (("running", None), ("held", "user"))

    rig.poll()
    read_whole.clear()
    rig.poll()
    assert read_whole == []


def test_a_job_that_was_passed_over_is_missed_when_it_goes(rig):
    job = rig.running()
    rig.poll()
    rig.slurm.purge()
    rig.slurm.account("COMPLETED")
    rig.poll()
    assert rig.end(job) == ("finished", None, 0)


def test_a_job_that_is_written_during_the_query_is_not_judged_by_its_answer(rig, monkeypatch):
    job, cluster = rig.queued(), rig.session.cluster
    queue = cluster.queue

    def overtaken_by_a_replay(*arguments):
        monkeypatch.setattr(cluster, "queue", queue)
        answer = queue(*arguments)
        rig.slurm.start()
        rig.replay(job)
        return answer

    monkeypatch.setattr(cluster, "queue", overtaken_by_a_replay)
    rig.poll()
    assert rig.events(job) == ["submit", "hold", "release", "start"]


def test_a_cancel_that_comes_during_the_query_goes_out_with_it(rig, monkeypatch):
    job, cluster = rig.running(), rig.session.cluster
    queue = cluster.queue
    monkeypatch.setattr(cluster, "queue", lambda *its: (queue(*its), rig.ask("cancel", job))[0])
    send_actions(rig.session, reconcile(rig.session))
    assert rig.slurm.calls("scancel") == [["101"]]


def in_threes(rig, monkeypatch):
    """No sbatch goes ahead until three are under way. The fake takes one at a time."""
    cluster, together, turn = rig.session.cluster, threading.Barrier(3), threading.Lock()
    submit = cluster.submit

    def wait_for_the_others(submission):
        together.wait(timeout=60)
        with turn:
            return submit(submission)

    monkeypatch.setattr(cluster, "submit", wait_for_the_others)
    monkeypatch.setattr("tracker.engine.submit_pace._BATCH_SECONDS", float("inf"))


@pytest.mark.cluster(max_submitting=3)
def test_several_submissions_can_be_under_way_at_once(rig, monkeypatch):
    in_threes(rig, monkeypatch)
    rig.api.submit_many([{}] * 6, command="true")
    rig.poll()
    queued = rig.api.list(state="submitted")
    assert len(queued) == len(rig.slurm["queue"]) == 6
    for job in queued:
        assert f"/{job.id}/tracker-" in rig.slurm.job(job.native_id)["Command"]


@pytest.mark.cluster(max_submitting=3)
def test_an_outage_stops_all_of_them(rig, monkeypatch):
    in_threes(rig, monkeypatch)
    rig.api.submit_many([{}] * 9, command="true")
    timed_out = (
        "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    )
    rig.slurm.fail("sbatch", timed_out, takes_effect=True)
    submit_batch(rig.session, rig.now, SubmitPace(rig.session.cluster))
    assert len(rig.slurm.calls("sbatch")) == 3

    rig.slurm.clear_faults()
    for _ in range(3):
        rig.poll()
    assert len(rig.api.list(state="submitted")) == len(rig.slurm["queue"]) == 9


@pytest.mark.cluster(min_query_interval="1s")
def test_slow_polls_do_not_crowd_out_a_backlog_yet_a_cancel_is_heard(rig, monkeypatch):
    monkeypatch.setattr("tracker.engine.submit_pace.SMALLEST_BATCH", 1)
    monkeypatch.setattr("tracker.engine.submit_pace._LARGEST_BATCH", 1)
    rig.restart()
    cluster, sbatch_calls_at_each_poll = rig.session.cluster, []
    queue, submit = cluster.queue, cluster.submit

    def slow_queue(*arguments):
        sbatch_calls_at_each_poll.append(len(rig.slurm.calls("sbatch")))
        rig.advance(1)
        return queue(*arguments)

    def slow_submit(submission):
        rig.advance(1)
        if submission.job_id == 14:
            rig.ask("cancel", 1)
            rig.worker.wakeups += 1
        return submit(submission)

    monkeypatch.setattr(cluster, "queue", slow_queue)
    monkeypatch.setattr(cluster, "submit", slow_submit)
    rig.api.submit_many([{}] * 20, command="true")
    rig.tick()
    assert sbatch_calls_at_each_poll == [1, 11, 15, 20]


def test_a_new_daemon_reads_no_job_that_agrees_with_its_record(rig, read_whole):
    rig.api.submit_many([{}] * 3, command="true")
    rig.poll()
    rig.slurm.start(102)
    rig.poll()
    rig.reconfigure()
    read_whole.clear()
    rig.poll()
    assert read_whole == []


@pytest.mark.both_engines
def test_a_job_that_lacks_its_digest_is_read_only_once(rig, read_whole):
    job = rig.running()
    with rig.database.write() as connection:
        connection.execute(JOBS.update().values(record_digest=0))
    read_whole.clear()
    for _ in range(3):
        rig.poll()
    assert read_whole == [job]
