"""Without accounting, a cancel explains a job's end only if it may have got through."""

import pytest

pytestmark = pytest.mark.cluster(accounting=False)

ABOUT_THE_JOB = "scancel: error: Kill job error on job id 101: "
DENIED = ABOUT_THE_JOB + "Access/permission denied"
UNREACHABLE = ABOUT_THE_JOB + "Unable to contact slurm controller (connect failure)"
TIMED_OUT = ABOUT_THE_JOB + "Socket timed out on send/recv operation"
OWN_WORDS = "Ask the help desk to end your jobs."


def exits_0_unseen(rig, job):
    rig.leave_exit_file(job, status=0)
    rig.slurm.purge()
    rig.poll()


@pytest.mark.parametrize("answer", [DENIED, UNREACHABLE, OWN_WORDS])
def test_a_job_that_outlives_its_refused_cancels_finishes_and_its_dependent_runs(rig, answer):
    job = rig.running()
    dependent = rig.submit(after_ok=job)
    rig.slurm.fail("scancel", answer)
    rig.ask("cancel", job)
    rig.poll()
    rig.poll()
    rig.restart()
    exits_0_unseen(rig, job)
    rig.poll()
    assert len(rig.slurm.calls("scancel")) == 2
    assert (rig.end(job), rig.where(dependent)) == (("finished", None, 0), ("submitted", None))
    assert rig.effects(job)[-1] == ("cancel", "superseded")


def test_a_cancel_whose_command_is_missing_was_not_sent(rig):
    job = rig.running()
    rig.cluster_settings["commands"] = rig.slurm.commands | {"scancel": ["no-such-scancel"]}
    rig.reconfigure()
    rig.ask("cancel", job)
    rig.poll()
    exits_0_unseen(rig, job)
    assert rig.where(job) == ("finished", None)


@pytest.mark.parametrize("answers", [(TIMED_OUT, DENIED), (DENIED, TIMED_OUT)])
def test_one_try_that_may_have_got_through_counts(rig, answers):
    job = rig.running()
    rig.ask("cancel", job)
    for answer in answers:
        rig.slurm.fail("scancel", answer)
        rig.poll()
    exits_0_unseen(rig, job)
    assert rig.where(job) == ("cancelled", "user")


def test_unknown_words_are_no_refusal_if_the_job_is_being_cancelled(rig):
    job = rig.running()
    rig.slurm.fail("scancel", OWN_WORDS, takes_effect=True)
    rig.ask("cancel", job)
    rig.tick()
    exits_0_unseen(rig, job)
    assert rig.where(job) == ("cancelled", "user")


def test_a_cancel_counts_if_the_tracker_died_before_its_answer(rig):
    def die(*_):
        raise KeyboardInterrupt

    job = rig.running()
    rig.ask("cancel", job)
    rig.session.cluster.act = die
    with pytest.raises(KeyboardInterrupt):
        rig.tick()
    rig.slurm.fail("scancel", DENIED)
    rig.reconfigure()
    rig.poll()
    exits_0_unseen(rig, job)
    assert (len(rig.slurm.calls("scancel")), rig.where(job)) == (1, ("cancelled", "user"))
