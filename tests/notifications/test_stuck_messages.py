"""What a notifier says about jobs and components that need a person."""

import pytest

pytestmark = pytest.mark.cluster(stuck_after="10m")


@pytest.fixture(autouse=True)
def wants_to_know(person):
    person.configure(stuck=True)


def news_after(person, minutes):
    """Let time pass with a poll at its end, so that the cluster's worker has not stalled."""
    person.rig.poll(60 * minutes)
    return person.news()


@pytest.mark.both_engines
def test_many_jobs_share_one_message_which_is_sent_once_for_each_episode(rig, person):
    rig.submit(array="1-3", hold=True)
    assert news_after(person, 1) == []
    assert news_after(person, 10) == ["Stuck: 3 jobs"]
    assert person.got[0].body.startswith("3 jobs (held): 1-3\n  Job 1: held by a user for 10m")
    person.restart()
    assert news_after(person, 60) == []
    rig.ask("release", 2)
    assert news_after(person, 1) == []
    rig.ask("hold", 2)
    assert news_after(person, 1) == []
    assert news_after(person, 10) == ["Stuck: job 2"]


def test_jobs_that_follow_each_other_wait_for_the_next_message(rig, person):
    titles = []
    for minute in range(25):
        if minute < 4:
            rig.submit(hold=True)
        titles += news_after(person, 1)
    assert titles == ["Stuck: job 1", "Stuck: 3 jobs"]


def test_only_an_outage_that_lasts_is_told_and_without_the_schedulers_own_words(rig, person):
    rig.queued()
    rig.slurm.fail("squeue", "hunter2: Unable to contact slurm controller")
    assert news_after(person, 1) == []
    rig.slurm.clear_faults()
    assert news_after(person, 1) == []
    rig.slurm.fail("squeue", "hunter2: Unable to contact slurm controller")
    assert news_after(person, 9) + news_after(person, 9) == []
    assert news_after(person, 1) + news_after(person, 60) == ["Stuck: cluster hpc"]
    assert "(unreachable): `Unable to contact slurm controller`" in person.got[0].body
    assert "hunter2" not in person.got[0].body


@pytest.mark.parametrize("settings", [{}, {"stuck": True, "labels": {"team": "bio"}}])
def test_nothing_is_told_without_the_setting_or_past_the_filters(rig, person, settings):
    person.configure(**settings)
    rig.submit(hold=True)
    assert news_after(person, 1) + news_after(person, 60) == []
    assert (1, "held") in rig.stuck()


def test_a_digest_that_was_given_up_is_told_and_can_still_be_replayed(rig, person):
    person.is_away = True
    rig.ask("cancel", rig.submit(notify="end"))
    news_after(person, 1)
    news_after(person, 25 * 60)
    person.is_away = False
    assert news_after(person, 10) == ["Stuck: job 1"]
    rig.replay(1)
    assert news_after(person, 1) == ["Job 1 `true` was cancelled (user)"]
