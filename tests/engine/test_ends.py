"""Each job gets its true end, and success needs evidence."""

from datetime import timedelta

import pytest

RAN = ["submit", "hold", "release", "start"]
DISABLED = "Slurm accounting storage is disabled"


@pytest.mark.real_exec
def test_a_run_between_two_polls_gets_its_start_with_slurms_times(rig):
    job = rig.queued()
    rig.advance(5)
    rig.slurm.start()
    started = rig.now
    rig.advance(7)
    rig.slurm.end("COMPLETED")
    rig.poll()
    ended = rig.api.get(job)
    assert rig.events(job) == [*RAN, "finish"]
    assert (ended.started_at, ended.ended_at) == (started, started + timedelta(seconds=7))
    assert (ended.queue_seconds, ended.run_seconds, ended.exit_code) == (6, 7, 0)
    assert rig.api.history(job)[-2].occurred_at == started


@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("word", "reason"), [("NODE_FAIL", "node_failure"), ("PREEMPTED", "preempted")]
)
def test_an_interruption_that_is_requeued_is_a_second_run(rig, word, reason):
    job = rig.running()
    rig.slurm.end(word)
    rig.poll()
    assert "may yet be requeued" in rig.why(job)
    rig.slurm.set(State="PENDING", RestartCnt=1, NodeList="", SubmitTime=rig.slurm["now"])
    rig.poll()
    assert rig.where(job) == ("submitted", reason)
    rig.slurm.start(NodeList="n2")
    rig.poll(3600)
    rig.slurm.end("COMPLETED")
    rig.poll()
    assert rig.events(job) == [*RAN, "requeue", "start", "finish"]
    assert [(a.runs, a.hosts, a.outcome) for a in rig.attempts(job)] == [(2, "n2", "finished")]
    assert len(rig.slurm.calls("sbatch")) == 1


@pytest.mark.parametrize("then", ["stays listed", "is accounted", "vanishes"])
def test_an_interruption_that_is_not_requeued_is_the_end(rig, then):
    job = rig.running()
    rig.slurm.end("NODE_FAIL")
    rig.poll()
    if then != "stays listed":
        rig.slurm.purge()
    if then == "is accounted":
        rig.slurm.account("NODE_FAIL")
    rig.poll(30 if then == "is accounted" else 300)
    assert rig.end(job) == ("failed", "node_failure", None)


def test_a_whole_run_that_no_poll_saw_is_dated_by_its_exit_file(rig):
    job = rig.queued()
    rig.advance(20)
    rig.leave_exit_file(job, status=143, signal="TERM", lasted=8)
    first_end = rig.now
    rig.advance(5)
    rig.slurm.start(RestartCnt=1)
    rig.poll()
    assert rig.events(job) == [*RAN, "requeue", "start"]
    assert [t.occurred_at for t in rig.api.history(job)[3:5]] == [
        first_end - timedelta(seconds=8),
        first_end,
    ]


@pytest.mark.real_exec
def test_runs_are_counted_from_accounting_and_a_resize_is_not_one(rig):
    job = rig.queued()
    rig.slurm.purge()
    for state in ("REQUEUED", "RESIZING", "COMPLETED"):
        rig.slurm.account(state)
    rig.poll()
    assert rig.events(job) == [*RAN, "requeue", "start", "finish"]


def test_a_timed_out_job_that_lingers_ends_once(rig):
    job = rig.running()
    for state in ("COMPLETING", "TIMEOUT", "COMPLETING", "RUNNING"):
        rig.slurm.end(state)
        rig.poll()
    assert rig.events(job) == [*RAN, "fail"]
    assert rig.end(job) == ("failed", "timeout", None)
    assert not rig.slurm.calls("scancel")


def test_a_resume_is_not_another_run(rig):
    job = rig.running()
    started = rig.api.get(job).started_at
    rig.slurm.set(State="SUSPENDED")
    rig.poll()
    assert rig.where(job) == ("held", "suspended")
    rig.slurm.set(State="RUNNING")
    rig.poll()
    assert rig.events(job) == [*RAN, "hold", "start"]
    assert (rig.attempts(job)[0].runs, rig.api.get(job).started_at) == (1, started)


def test_an_unknown_state_is_shown_and_not_guessed_at(rig):
    job = rig.running()
    rig.slurm.set(State="HIBERNATING")
    rig.poll(3600)
    rig.poll(3600)
    assert (rig.where(job), rig.api.get(job).detail) == (("running", None), "HIBERNATING")
    assert "HIBERNATING" in rig.why(job)


@pytest.mark.parametrize("start", ["Unknown", "None"])
def test_a_job_cancelled_by_someone_before_it_ran_has_no_start(rig, start):
    job = rig.queued()
    rig.slurm.purge()
    rig.slurm.account("CANCELLED by 1000", Start=start, NodeList="None assigned")
    rig.poll()
    ended = rig.api.get(job)
    assert rig.end(job) == ("cancelled", "scheduler", None)
    assert (ended.started_at, ended.detail) == (None, "CANCELLED by 1000")


@pytest.mark.parametrize(
    ("accounted", "in_file", "true_code"),
    [("9:0", 137, 137), ("0:0", 128, 128), ("137:0", 137, 137), ("9:0", 9, 9), ("3:0", 0, 3)],
)
def test_the_exit_file_restores_only_the_bit_that_accounting_drops(
    rig, accounted, in_file, true_code
):
    job = rig.running()
    rig.leave_exit_file(job, status=in_file)
    rig.slurm.purge()
    rig.slurm.account("FAILED", ExitCode=accounted)
    rig.poll()
    assert rig.end(job) == ("failed", "exit_code", true_code)


def test_slurms_verdict_outranks_an_exit_file_even_when_it_comes_late(rig):
    job = rig.running()
    rig.leave_exit_file(job, status=0)
    rig.slurm.purge()
    rig.slurm.account("RUNNING", End="Unknown")
    rig.poll()
    assert rig.where(job) == ("running", None)
    with rig.slurm.editing() as state:
        state["accounts"][0]["State"] = "OUT_OF_MEMORY"
    rig.poll()
    assert rig.end(job) == ("failed", "out_of_memory", None)


@pytest.mark.parametrize(
    ("file", "end"),
    [
        ({"status": 0}, ("finished", None, 0)),
        ({"status": 137}, ("failed", "exit_code", 137)),
        ({"status": 137, "killed": 1}, ("failed", "signal", 137)),
        ({"status": 0, "signal": "TERM", "lasted": 610}, ("failed", "timeout", None)),
        ({"status": 0, "lasted": 610}, ("failed", "timeout", None)),
        ({"status": 0, "lasted": 590}, ("finished", None, 0)),
        ({"signal": "TERM", "lasted": 610}, ("failed", "timeout", None)),
        ({"status": 0, "signal": "TERM"}, ("failed", "signal", None)),
        ({}, ("failed", "lost", None)),
        ({"status": "zero"}, ("failed", "lost", None)),
    ],
    ids=str,
)
def test_without_accounting_the_exit_file_decides(rig, file, end):
    job = rig.running()
    rig.slurm.fail("sacct", DISABLED)
    rig.advance(file.get("lasted", 35) - 30)
    rig.leave_exit_file(job, **file)
    rig.slurm.purge()
    rig.poll()
    rig.poll(300)
    assert rig.end(job) == end
    assert rig.health().word == "ok"


@pytest.mark.both_engines
def test_an_earlier_runs_success_proves_nothing(rig):
    job = rig.running()
    rig.leave_exit_file(job, status=0)
    rig.slurm.set(State="PENDING", RestartCnt=1, NodeList="")
    rig.poll()
    rig.slurm.purge()
    rig.poll()
    rig.poll(300)
    assert rig.where(job) == ("failed", "lost")


def test_a_late_record_does_not_reopen_an_ended_job(rig):
    job = rig.running()
    rig.slurm.end("COMPLETED")
    rig.poll()
    rig.slurm.set(State="PENDING", RestartCnt=1, NodeList="")
    rig.poll()
    assert rig.events(job) == [*RAN, "finish", "note"]
    assert not rig.slurm.calls("scancel"), "a person requeued it"


def test_an_account_whose_state_has_come_ahead_of_its_exit_code_is_waited_for(rig):
    """Slurm 22.05 shows this for some seconds after slurmdbd is back."""
    job = rig.running()
    rig.slurm.purge()
    rig.slurm.account("FAILED", ExitCode="0:0", End="Unknown")
    rig.poll()
    assert rig.where(job) == ("running", None)

    with rig.slurm.editing() as state:
        state["accounts"].clear()
    rig.slurm.account("FAILED", ExitCode="3:0")
    rig.poll()
    assert rig.end(job) == ("failed", "exit_code", 3)


@pytest.mark.parametrize(
    ("state", "in_file", "end"),
    [
        ("FAILED", 3, ("failed", "exit_code", 3)),
        ("FAILED", 0, ("failed", "exit_code", None)),
        ("OUT_OF_MEMORY", 0, ("failed", "out_of_memory", None)),
        ("CANCELLED by 1000", 0, ("cancelled", "scheduler", None)),
        ("COMPLETED", 0, ("finished", None, 0)),
    ],
)
def test_an_account_that_never_gets_its_end_is_still_the_verdict(rig, state, in_file, end):
    job = rig.running()
    rig.leave_exit_file(job, status=in_file)
    left_at = rig.now
    rig.slurm.purge()
    rig.slurm.account(state, ExitCode="0:0", End="Unknown")
    rig.poll()
    rig.poll(300)
    assert rig.end(job) == end
    assert rig.api.get(job).ended_at == left_at
