"""Health is judged by evidence of progress, in the same way by every command that shows it."""

from contextlib import contextmanager
from unittest import mock

import pytest

from tests.support.world import OVER_QUOTA
from tracker.daemon.workers import AdmissionWorker
from tracker.operations import doctor
from tracker.status import health, stuck
from tracker.system import log
from tracker.web import app
from tracker.web.access import AccessControl


def judgements(rig):
    """Return whether `status`, `stuck`, `doctor` and `/healthz` each say that all is well."""
    components = [*health.clusters(rig.context), *health.services(rig.context)]
    page = app.create(
        rig.context, AccessControl(rig.context.config.web, "127.0.0.1", on_loopback=True)
    )
    return [
        all(component.health == "ok" for component in components),
        not stuck.find(rig.context),
        not list(doctor.check_progress(rig.context)),
        page.test_client().get("/healthz").status_code == 200,
    ]


@contextmanager
def crashing(name):
    """Make a function raise. The crash is kept from the log, where the rig would object to it."""
    with mock.patch(name, side_effect=KeyError("a bug")), mock.patch.object(log, "crash") as crash:
        yield
    assert crash.called


@pytest.mark.parametrize("part", ["submit_batch", "reconcile", "send_actions"])
def test_a_cluster_whose_every_pass_crashes_is_failing(rig, part):
    job = rig.submit()
    with crashing(f"tracker.daemon.cluster_worker.{part}"):
        rig.poll()
        assert judgements(rig) == [False, True, True, True]
        rig.restart()  # A new daemon that fails too does not start the count again.
        for _ in range(3):
            rig.poll(130)
        assert judgements(rig) == [False] * 4
        (item,) = [item for item in stuck.find(rig.context) if item.job_id is None]
        assert (item.cluster, item.cause) == ("hpc", "failing")
        assert "KeyError('a bug')" in item.explanation
    rig.poll(130)
    rig.poll()
    assert (rig.where(job), judgements(rig)) == (("submitted", None), [True] * 4)


def test_admission_is_shown_only_while_it_is_failing(rig):
    rig.poll()
    worker = AdmissionWorker(rig.context, rig.admission_lease)
    with crashing("tracker.daemon.workers.admit"):
        for _ in range(2):
            rig.poll(300)
            worker.work()
    assert [(s.name, s.health) for s in health.services(rig.context)] == [("admission", "failing")]
    assert [(i.service, i.cause) for i in stuck.find(rig.context)] == [
        ("worker admission", "failing")
    ]
    worker.work()
    assert (health.services(rig.context), judgements(rig)) == ([], [True] * 4)


@pytest.mark.both_engines
def test_a_worker_that_holds_its_lease_and_makes_no_pass_has_stalled(rig):
    rig.running()
    rig.advance(300)
    assert judgements(rig) == [True] * 4
    rig.advance(40)
    assert (rig.stuck(), judgements(rig)) == ([(None, "stalled")], [False] * 4)
    rig.poll()
    assert judgements(rig) == [True] * 4


def test_a_new_daemon_has_not_stalled_for_the_time_in_which_none_ran(rig):
    rig.queued()
    rig.advance(86400)
    rig.restart()
    assert judgements(rig) == [True] * 4


def test_a_job_on_which_every_poll_crashes_is_listed(rig):
    job = rig.running()
    rig.slurm.end("COMPLETED")
    with crashing("tracker.lifecycle.rules.follow"):
        rig.poll()
        rig.poll(300)
    assert (rig.stuck(), judgements(rig)) == ([(job, "skipped")], [False] * 4)
    rig.poll()
    assert (rig.where(job), judgements(rig)) == (("finished", None), [True] * 4)


def test_a_job_that_cannot_be_submitted_while_the_queue_answers_is_listed(rig):
    rig.slurm.fail(
        "sbatch", "sbatch: error: Batch job submission failed: System submissions disabled"
    )
    job = rig.submit()
    rig.poll()
    rig.poll(300)
    assert rig.stuck() == [(job, "skipped")]


@pytest.mark.both_engines
def test_a_job_that_alone_exceeds_a_quota_is_listed(rig):
    rig.running(partition="other")
    rig.slurm.fail("sbatch", OVER_QUOTA)
    job, _behind = rig.submit(), rig.submit()
    rig.poll()
    assert rig.stuck() == []
    rig.poll(300)
    (item,) = stuck.find(rig.context)
    assert (item.job_id, item.cause) == (job, "refused")
    assert "AssocMaxSubmitJobLimit" in item.explanation
    assert judgements(rig) == [True, False, True, True]
    rig.ask("cancel", job)
    assert rig.stuck() == []


@pytest.mark.parametrize(
    ("directive", "is_listed"),
    [
        ("#SBATCH -p other", True),
        ("#SBATCH -p batch --account=other", True),
        ("#SBATCH -p batch -q other", True),
        ("#PBS -q other", True),
        ("#SBATCH --partition=batch --job-name=other --exclusive", False),
    ],
)
def test_directives_decide_whether_a_refused_job_has_a_turn(rig, directive, is_listed):
    rig.queued(partition="batch")
    rig.slurm.fail("sbatch", OVER_QUOTA)
    job = rig.api.submit(rig.site.write("job.sh", f"#!/bin/sh\n{directive}\ntrue\n")).id
    rig.poll()
    rig.poll(300)
    assert rig.stuck() == [(job, "refused")] * is_listed


def test_a_job_that_waits_for_room_under_a_quota_is_not_listed(rig):
    rig.queued()
    rig.slurm.fail("sbatch", OVER_QUOTA)
    rig.submit()
    rig.poll()
    rig.poll(86400)
    assert rig.stuck() == []
