"""Submissions overlap by default, but only where the jobs still start in their order."""

import threading
from itertools import chain
from pathlib import Path

import pytest

from tests.support import fake_slurm
from tracker.core.records import Accepted, TryLater, Unclear
from tracker.engine import submit as submitting
from tracker.engine import submit_pace

JOBS = 20


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def first_in_first_out(rig, monkeypatch):
    monkeypatch.setattr(submit_pace, "_BATCH_SECONDS", float("inf"))
    monkeypatch.setattr(submit_pace, "_SLOW_SECONDS", float("inf"))
    with rig.slurm.editing() as state:
        state["priority_type"] = "basic"


@pytest.fixture
def paces(rig, monkeypatch):
    """How many commands were allowed at once, for each batch."""
    host, seen = rig.session.cluster.host, []
    overlap = host.overlap
    monkeypatch.setattr(host, "overlap", lambda tasks, n: (seen.append(n), overlap(tasks, n)))
    return seen


def submit(rig, count=JOBS, **options):
    return [job.id for job in rig.api.submit_many([{}] * count, command="true", **options)]


def releases(rig):
    """Return the native ids that each release command named."""
    return [call[1].split(",") for call in rig.slurm.calls("scontrol") if call[0] == "release"]


def released(rig):
    """Return the tracker's ids of the jobs, in the order in which Slurm was to release them."""
    return [int(Path(rig.slurm.job(it)["Command"]).parent.name) for it in chain(*releases(rig))]


def overtake(rig, monkeypatch, instead=None):
    """Let job 6 reach Slurm before job 5. The first time, job 5 does any `instead`."""
    cluster, has_arrived = rig.session.cluster, threading.Event()
    submit_one = cluster.submit

    def in_the_wrong_order(submission):
        if submission.job_id == 5:
            assert has_arrived.wait(60)
            monkeypatch.setattr(cluster, "submit", submit_one)
            return instead() if instead else submit_one(submission)
        result = submit_one(submission)
        if submission.job_id == 6:
            has_arrived.set()
        return result

    monkeypatch.setattr(cluster, "submit", in_the_wrong_order)


def test_jobs_that_arrive_out_of_order_are_released_in_order(rig, monkeypatch):
    overtake(rig, monkeypatch)
    ids = submit(rig)
    rig.poll()
    assert int(rig.api.get(6).native_id) < int(rig.api.get(5).native_id)
    assert released(rig) == ids


def die():
    raise Killed


@pytest.mark.both_engines
@pytest.mark.parametrize(
    "instead",
    [lambda: TryLater("quota"), lambda: TryLater("down", outage=True), lambda: Unclear("?"), die],
    ids=["quota", "outage", "unclear", "crash"],
)
def test_no_job_goes_ahead_of_one_that_did_not_arrive(rig, monkeypatch, instead):
    overtake(rig, monkeypatch, instead)
    ids = submit(rig)
    try:
        rig.poll()
    except Killed:
        rig.restart()
    for _ in range(3):
        rig.poll()
    assert released(rig) == ids
    assert sum(job["State"] == "PENDING" for job in rig.slurm["queue"]) == JOBS


def test_a_backlog_is_released_once_and_in_order_while_it_is_submitted(rig, monkeypatch):
    monkeypatch.setattr(submit_pace, "SMALLEST_BATCH", 2)
    monkeypatch.setattr(submit_pace, "_LARGEST_BATCH", 4)
    rig.restart()
    cluster, submit_one = rig.session.cluster, rig.session.cluster.submit
    monkeypatch.setattr(cluster, "submit", lambda it: (rig.advance(0.4), submit_one(it))[1])
    ids = submit(rig)
    rig.poll()
    assert released(rig) == ids
    assert len(rig.slurm.calls("squeue")) < len(rig.slurm.calls("scontrol"))
    assert max(map(len, releases(rig))) > 2, "the batches have not grown"


@pytest.mark.parametrize(
    ("answers", "seconds", "size"),
    [
        ([Accepted("1")] * 200, 0.5, 200),
        ([Accepted("1")] * 200, 1, 160),
        ([Accepted("1")] * 200, 10, 50),
        ([Accepted("1")] * 199, 0.5, 50),
        ([Accepted("1")] * 199 + [TryLater("quota")], 0.5, 50),
    ],
    ids=["quick", "slower", "slow", "not full", "refused"],
)
def test_the_next_batch_is_as_large_as_fits_its_time(rig, monkeypatch, answers, seconds, size):
    monkeypatch.setattr(submit_pace, "_BATCH_SECONDS", 1)
    pace = submit_pace.SubmitPace(rig.session.cluster)
    assert pace.batch_size == 50
    pace.note([Accepted("1")] * 50, 4, 0.1, rig.now)
    assert pace.batch_size == 200
    pace.note(answers, 4, seconds, rig.now)
    assert pace.batch_size == size


@pytest.mark.parametrize("first", [{"array": "1-2"}, {"scheduler_options": ["--priority=7"]}])
def test_a_job_is_not_released_before_an_earlier_one(rig, monkeypatch, first):
    monkeypatch.setattr(fake_slurm, "SBATCH_FLAGS", f"{fake_slurm.SBATCH_FLAGS} priority")
    rig.poll()
    rig.submit(**first)
    rig.submit()
    for _ in range(3):
        rig.tick(0.1)
    assert ",".join(chain(*releases(rig))) == "101,102"


@pytest.mark.parametrize(
    ("priority_type", "count", "options", "at_once"),
    [
        ("basic", JOBS, (), 4),
        ("multifactor", JOBS, (), 1),
        ("basic", 3, (), 1),
        ("basic", JOBS, ("--dependency=singleton",), 1),
        ("basic", JOBS, ("--priority=5",), 1),
    ],
)
def test_commands_overlap_only_where_ids_decide_nothing(
    rig, paces, priority_type, count, options, at_once
):
    with rig.slurm.editing() as state:
        state["priority_type"] = priority_type
    submit(rig, count, scheduler_options=options)
    rig.poll()
    assert paces == [at_once]


@pytest.mark.cluster(max_submitting=8)
def test_a_singleton_directive_keeps_its_place_whatever_the_settings_say(rig, paces):
    script = rig.site.write("job.sh", "#!/bin/sh\n#SBATCH -d singleton\ntrue\n")
    for rows in ([{"command": "true"}] * 2, [{"command": "true"}, {"script": script}]):
        rig.api.submit_many(rows)
        rig.poll()
    assert paces == [8, 1]


def test_a_slow_controller_gets_one_at_a_time_for_some_minutes(rig, monkeypatch, paces):
    for slow_seconds, later in ((0, 30), (float("inf"), 30), (float("inf"), 300)):
        monkeypatch.setattr(submit_pace, "_SLOW_SECONDS", slow_seconds)
        submit(rig)
        rig.poll(later)
    assert paces == [4, 1, 4]


def test_a_job_that_is_cancelled_at_the_last_moment_holds_up_no_other(rig, monkeypatch):
    begin = submitting._begin_submissions
    monkeypatch.setattr(
        submitting, "_begin_submissions", lambda *its: (rig.ask("cancel", 2), begin(*its))[1]
    )
    submit(rig)
    rig.poll()
    assert len(rig.slurm.calls("sbatch")) == JOBS - 1
