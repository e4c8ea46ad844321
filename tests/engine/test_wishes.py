"""Cancels, holds and releases are wishes until a poll confirms them."""

import pytest

from tracker.core.job import Wish
from tracker.core.states import Action, Reason
from tracker.lifecycle.events import Event
from tracker.store import jobs, queries
from tracker.system.processes import user_name

TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
DOWN = "Unable to contact slurm controller (connect failure)"


def in_flight(rig, *, landed):
    rig.slurm.fail("sbatch", TIMED_OUT, takes_effect=landed)
    rig.slurm.fail("squeue", DOWN)
    job = rig.submit()
    rig.poll()
    rig.slurm.clear_faults()
    return job


def test_a_pending_job_is_cancelled_without_the_scheduler(rig):
    job = rig.submit()
    rig.ask("cancel", job)
    rig.poll()
    assert rig.where(job) == ("cancelled", "user")
    assert not rig.slurm.calls("sbatch")


@pytest.mark.real_exec
def test_a_cancel_is_noticed_within_a_second_and_names_who_asked(rig):
    job = rig.running()
    rig.ask("cancel", job)
    assert (rig.api.get(job).state, rig.api.get(job).wish) == ("running", "cancel")
    rig.tick()
    assert rig.slurm.calls("scancel") == [["101"]]
    assert rig.where(job) == ("running", None), "it is not confirmed yet"
    rig.tick()
    assert rig.where(job) == ("cancelled", "user")
    assert rig.api.history(job)[-1].actor == user_name()
    assert rig.effects(job)[-1] == ("cancel", "done")


@pytest.mark.both_engines
def test_a_job_that_finished_first_is_finished(rig):
    job = rig.running()
    rig.ask("cancel", job)
    rig.slurm.end("COMPLETED")
    rig.poll()
    assert rig.where(job) == ("finished", None)
    assert rig.effects(job)[-1] == ("cancel", "superseded")


def test_a_job_cancelled_in_flight_is_never_released(rig):
    job = in_flight(rig, landed=True)
    rig.ask("cancel", job)
    rig.poll()
    assert rig.events(job) == ["submit", "hold", "cancel"]
    assert rig.effects(job) == [("cancel", "done")]
    assert not rig.slurm.calls("scontrol")


@pytest.mark.both_engines
@pytest.mark.parametrize("is_in_flight", [False, True])
def test_a_sources_cancel_keeps_its_cause_if_the_job_moves_on_first(rig, is_in_flight):
    job = in_flight(rig, landed=True) if is_in_flight else rig.queued()
    wish = Event(
        "wish", detail="its build is gone", wish=Wish(Action.CANCEL, Reason.UPSTREAM, "ci")
    )
    jobs.update_locked(rig.session.lease, [job], rig.now, lambda update: update.fire(wish))
    if not is_in_flight:
        rig.slurm.start()
    rig.poll()
    assert rig.events(job)[-2:] == ["hold" if is_in_flight else "start", "cancel"]
    assert (rig.where(job), rig.api.get(job).detail) == (("cancelled", "upstream"), wish.detail)


def test_a_job_cancelled_in_flight_that_never_landed_is_not_submitted_again(rig):
    job = in_flight(rig, landed=False)
    rig.ask("cancel", job)
    rig.poll()
    assert rig.where(job) == ("cancelled", "user")
    assert len(rig.slurm.calls("sbatch")) == 1


def test_a_cancel_supersedes_a_waiting_release(rig):
    rig.slurm.fail("scontrol", DOWN)
    job = rig.submit()
    rig.poll()
    assert DOWN in rig.why(job)
    rig.slurm.clear_faults()
    rig.ask("cancel", job)
    rig.poll()
    assert rig.effects(job) == [("release", "superseded"), ("cancel", "done")]
    assert rig.slurm.job()["Reason"] == "JobHeldUser"


def test_a_cancel_is_repeated_for_as_long_as_it_takes(rig):
    job = rig.running()
    rig.slurm.fail(
        "scancel", "scancel: error: Kill job error on job id 101: Access/permission denied"
    )
    rig.ask("cancel", job)
    for _ in range(15):
        rig.poll(86400)
    assert rig.effects(job)[-1] == ("cancel", "waiting")
    rig.slurm.clear_faults()
    rig.poll(300)
    rig.poll()
    assert rig.where(job) == ("cancelled", "user")


def test_a_job_that_vanishes_after_its_cancel_is_cancelled(rig):
    job = rig.queued()
    rig.ask("cancel", job)
    rig.tick()
    rig.slurm.purge()
    rig.tick()
    assert rig.where(job) == ("cancelled", "user")


def test_a_release_that_never_works_backs_off_then_dies_after_a_day(rig):
    rig.slurm.fail("scontrol", status=0)
    job = rig.submit()
    for _ in range(20):
        rig.tick()
    assert len(rig.slurm.calls("scontrol")) == 4, "tries at 0, 2, 6 and 14 seconds"
    for _ in range(23):
        rig.poll(3600)
    assert rig.effects(job) == [("release", "waiting")]
    rig.poll(3600)
    assert rig.effects(job) == [("release", "dead")]

    rig.slurm.clear_faults()
    rig.ask("release", job)
    rig.poll()
    assert rig.where(job) == ("submitted", None)


def test_a_job_submitted_on_hold_stays_held_until_released(rig):
    job = rig.submit(hold=True)
    rig.poll()
    rig.poll(3600)
    assert (rig.where(job), rig.effects(job)) == (("held", "user"), [])
    assert not rig.read(queries.can_progress, "hpc", rig.now)
    rig.ask("release", job)
    rig.poll()
    assert rig.events(job) == ["submit", "hold", "release"]


def test_a_queued_job_is_held_and_released(rig):
    job = rig.queued()
    rig.ask("hold", job)
    rig.poll()
    assert rig.where(job) == ("held", "user")
    rig.ask("release", job)
    rig.poll()
    assert rig.where(job) == ("submitted", None)
    assert rig.effects(job) == [("release", "done"), ("hold", "done"), ("release", "done")]


def test_a_hold_during_the_handshake_wins_though_the_release_was_sent(rig):
    job = rig.submit()
    rig.tick()
    assert (rig.where(job), rig.slurm.job()["Reason"]) == (("held", "handshake"), "Priority")
    rig.ask("hold", job)
    rig.poll()
    assert (rig.where(job), rig.slurm.job()["Reason"]) == (("held", "user"), "JobHeldUser")


@pytest.mark.both_engines
def test_a_release_undoes_a_hold_that_was_sent_and_not_confirmed(rig):
    job = rig.queued()
    rig.ask("hold", job)
    rig.tick()
    rig.ask("release", job)
    rig.poll()
    assert (rig.where(job), rig.slurm.job()["Reason"]) == (("submitted", None), "Priority")


@pytest.mark.both_engines
def test_a_hold_comes_too_late_for_a_job_that_starts(rig):
    job = rig.queued()
    rig.ask("hold", job)
    rig.slurm.start()
    rig.poll()
    assert (rig.where(job), rig.effects(job)[-1]) == (("running", None), ("hold", "superseded"))


def test_someone_elses_hold_is_not_lifted(rig):
    job = rig.queued()
    rig.slurm.set(Reason="JobHeldUser", PriorityLong=0)
    rig.poll()
    rig.poll(3600)
    assert rig.where(job) == ("held", "user")
    assert len(rig.slurm.calls("scontrol")) == 1


@pytest.mark.both_engines
def test_an_administrators_hold_is_not_lifted_and_a_refused_release_dies_at_once(rig):
    job = in_flight(rig, landed=True)
    rig.slurm.set(Reason="JobHeldAdmin")
    rig.poll(3600)
    assert rig.where(job) == ("held", "scheduler")
    assert not rig.slurm.calls("scontrol")
    rig.ask("release", job)
    rig.poll()
    assert rig.effects(job) == [("release", "superseded"), ("release", "dead")]
    assert "permission denied" in rig.why(job)
