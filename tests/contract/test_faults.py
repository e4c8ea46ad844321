"""The handshake, the three answers, and the cost of a poll."""

import pytest

from tests.support.site import eventually

pytestmark = pytest.mark.not_local
CANCELS = ("scancel", "condor_rm", "qdel", "bkill")


def test_a_submission_whose_reply_is_lost_is_found_and_runs_once(site, backend):
    submit = next(iter(backend.commands))
    site.fault("lost-reply", submit)
    job = site.api.wait(site.api.submit(command="echo ran >> runs"), timeout="2m")
    assert (job.state, job.attempt) == ("finished", 1)
    assert site.take_calls().count(submit) == 1
    assert (site.folder / "runs").read_text() == "ran\n"


@pytest.mark.filterwarnings("ignore:jobs wait until hpc can be reached")
def test_an_outage_changes_no_job_and_loses_no_submission(site, backend):
    site.use(backend, lost_after="0s", command_timeout="5s")
    queued = site.drive(site.api.submit(command="true", **backend.never_starts), "submitted")
    with backend.outage():
        new = site.api.submit(command="echo ran >> runs")
        site.api.run_once()
        assert site.api.get(queued) == queued
        assert site.api.get(new).state == "pending"
        assert "unreachable" in site.run("stuck").stdout
    assert site.api.wait(new, timeout="2m").state == "finished"
    assert (site.folder / "runs").read_text() == "ran\n"
    assert site.api.get(queued).state == "submitted"


def test_an_answer_that_is_not_recognised_changes_no_job(site, backend):
    site.use(backend, lost_after="0s")
    job = site.drive(site.api.submit(command="true", **backend.never_starts), "submitted")
    for fault in ("strange-error", "error-beside-success", "not-an-answer"):
        job = site.api.get(job)
        site.fault(fault, *backend.commands)
        site.api.run_once()
        assert site.api.get(job) == job, fault
        assert "unreachable" in site.run("stuck").stdout, fault
        site.fault("", *backend.commands)
        site.api.run_once()
        assert "unreachable" not in site.run("stuck").stdout


def test_a_poll_and_a_cancel_cost_the_same_for_many_jobs_as_for_two(site, backend):
    def costs(number):
        jobs = site.api.submit_many([{"command": "true"}] * number, **backend.never_starts)
        for job in jobs:
            site.drive(job, "submitted")
        site.take_calls()
        site.api.run_once()
        poll = site.take_calls()
        site.api.cancel(jobs, timeout=0)
        site.api.run_once()
        cancels = [name for name in site.take_calls() if name in CANCELS]
        site.api.wait(jobs, timeout="1m")
        eventually(lambda: not backend.live_ids())
        return poll, cancels

    poll, cancels = costs(2)
    assert len(poll) <= 2
    assert len(cancels) == 1
    assert costs(12) == (poll, cancels)


def test_doctor_tells_a_working_scheduler_from_a_broken_one(site, backend):
    assert "ok      cluster hpc" in site.run("doctor").stdout
    site.fault("strange-error", *backend.commands)
    assert "flux is out of phase" in site.run("doctor", status=1).stdout
