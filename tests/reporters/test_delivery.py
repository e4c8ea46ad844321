"""The outbox's promises to any reporter, shown with a webhook."""

import logging
from datetime import timedelta

import pytest

from tests.support.fake_hook import PATH, FakeHook
from tests.support.server import DROP, HANG, Answer
from tracker.intake import subscriptions
from tracker.status import health, stuck

DAY = 86400


@pytest.fixture
def rig(rig, hook, monkeypatch):
    monkeypatch.setenv("HOOK_URL", hook.address)
    rig.reconfigure(reporters={"chat": {"kind": "webhook", "url_env": "HOOK_URL"}})
    return rig


def cancelled(rig):
    """A job with one report."""
    job = rig.submit()
    rig.ask("cancel", job)
    return job


def reports(rig, job):
    return [status for kind, status in rig.effects(job) if kind != "release"]


def status(rig):
    (it,) = health.services(rig.context)
    return it


def test_an_outage_is_waited_out_ever_more_slowly_and_caught_up_in_order(rig, hook):
    hook.stop()
    first, second = rig.running(), rig.queued()
    pauses = []
    for _ in range(10):
        pauses.append((rig.report("chat") - rig.now).total_seconds())
        rig.advance(pauses[-1])
    assert pauses == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert (status(rig).waiting, status(rig).health) == (3, "unreachable")
    assert "Connection refused" in status(rig).error
    rig.slurm.end("COMPLETED")
    rig.poll()
    hook.start()
    assert rig.report("chat") is None
    assert hook.events == [
        (first, "submit"),
        (first, "start"),
        (second, "submit"),
        (first, "finish"),
    ]
    assert [request.json["job"]["state"] for request in hook.taken[:2]] == ["submitted", "running"]
    assert (status(rig).health, rig.stuck()) == ("idle", [])


def test_a_report_whose_reply_is_lost_is_repeated_as_it_was(rig, hook):
    cancelled(rig), cancelled(rig)
    hook.fail(DROP, times=1, takes_effect=True)
    rig.report("chat")
    rig.restart()
    rig.advance(2)
    rig.report("chat")
    first, again, other = hook.taken
    assert first.body == again.body
    assert first.json["delivery_id"] != other.json["delivery_id"]


@pytest.mark.both_engines
@pytest.mark.parametrize("header", ["600", "Sun, 01 Mar 2026 12:10:00 GMT"])
def test_a_pause_that_is_asked_for_holds_for_all_jobs_and_outlasts_a_restart(rig, hook, header):
    jobs = cancelled(rig), cancelled(rig)
    hook.fail(Answer(429, headers={"Retry-After": header}), times=1)
    assert rig.report("chat") == rig.now + timedelta(minutes=10)
    rig.restart()
    rig.advance(599)
    rig.report("chat")
    assert hook.events == []
    rig.advance(1)
    rig.report("chat")
    assert hook.events == [(job, "cancel") for job in jobs]


@pytest.mark.both_engines
def test_reports_die_after_a_day_and_a_replay_revives_them(rig, hook):
    job = rig.running()
    hook.fail(Answer(503))
    for seconds in (0, DAY - 300):
        rig.advance(seconds)
        rig.report("chat")
    assert reports(rig, job) == ["waiting"] * 2
    rig.advance(300)
    rig.report("chat")
    assert reports(rig, job) == ["dead"] * 2
    assert (job, "dead_effect") in rig.stuck()
    hook.clear_faults()
    assert rig.replay(job)[0].actions == ("revive its reports to chat",)
    rig.report("chat")
    assert hook.events == [(job, "submit"), (job, "start")]
    assert (job, "dead_effect") not in rig.stuck()


@pytest.mark.parametrize("answer", [Answer(500), Answer(503)])
def test_a_hiccup_while_catching_up_on_a_long_outage_kills_nothing(rig, hook, answer):
    _, second, third = cancelled(rig), cancelled(rig), cancelled(rig)
    hook.fail(Answer(503), times=1)
    rig.report("chat")
    rig.advance(DAY)
    hook.answers_by_job[second] = answer
    rig.report("chat")
    assert reports(rig, second) == ["waiting"]
    assert reports(rig, third) != ["dead"]


def test_a_bad_job_holds_up_only_its_own_reports_and_dies_alone(rig, hook):
    bad, good = rig.running(), cancelled(rig)
    hook.answers_by_job[bad] = Answer(500, {"error": "no such name"})
    assert rig.report("chat") is None
    assert (hook.events, len(hook.requests)) == ([(good, "cancel")], 2)
    rig.advance(2)
    rig.report("chat")
    assert status(rig).error.endswith("answered 500: no such name")
    rig.advance(DAY)
    later = cancelled(rig)
    rig.report("chat")
    assert (reports(rig, bad)[0], reports(rig, later)) == ("dead", ["done"])


def test_a_service_that_fails_every_job_gets_each_report_once_and_then_a_breather(rig, hook):
    for _ in range(15):
        cancelled(rig)
    hook.fail(Answer(500))
    assert (rig.report("chat"), len(hook.requests)) == (None, 15)
    rig.advance(2)
    assert rig.report("chat") == rig.now + timedelta(seconds=10)
    assert len(hook.requests) == 25


def test_many_bad_jobs_do_not_delay_a_good_one_among_them(rig, hook):
    jobs = [cancelled(rig) for _ in range(31)]
    good = jobs.pop(15)
    hook.answers_by_job = dict.fromkeys(jobs, Answer(500))
    rig.report("chat")
    rig.advance(2)
    later = cancelled(rig)
    rig.report("chat")
    assert hook.events == [(good, "cancel"), (later, "cancel")]


def test_many_bad_jobs_do_not_starve_the_second_try_of_a_good_one(rig, hook):
    hook.answers_by_job = {cancelled(rig): Answer(500) for _ in range(15)}
    good = cancelled(rig)
    hook.fail(Answer(500))
    rig.report("chat")
    hook.clear_faults()
    rig.advance(300)
    rig.report("chat")
    assert hook.events == [(good, "cancel")]


def test_slow_failures_do_not_delay_a_report_that_comes_meanwhile(rig, hook, monkeypatch):
    hook.answers_by_job = {cancelled(rig): Answer(500) for _ in range(8)}
    answer, good = hook.answer, []

    def answer_slowly(request):
        rig.advance(30)
        if len(hook.requests) == 3:
            good.append(cancelled(rig))
        return answer(request)

    monkeypatch.setattr(hook, "answer", answer_slowly)
    rig.report("chat")
    assert hook.requests[3].json["job"]["id"] == good[0]


@pytest.mark.parametrize("answer", [Answer(502), Answer(403), DROP])
def test_one_report_that_looks_like_an_outage_holds_up_no_other(rig, hook, answer):
    bad, good = cancelled(rig), cancelled(rig)
    hook.answers_by_job[bad] = answer
    rig.now = rig.report("chat")
    assert (rig.report("chat"), hook.events) == (None, [(good, "cancel")])
    rig.advance(DAY)
    later = cancelled(rig)
    assert rig.report("chat") is None
    assert (reports(rig, bad), reports(rig, later)) == (["dead"], ["done"])


def test_a_refused_report_is_shown_until_a_replay_even_if_later_ones_arrive(rig, hook):
    job = rig.running()
    hook.fail(Answer(400, {"error": "too long"}), times=1)
    rig.report("chat")
    assert reports(rig, job) == ["dead", "done"]
    (item,) = stuck.find(rig.context)
    assert item.explanation.startswith("its report to chat (submit) was given up: ")
    assert item.next_step.endswith(f"`tracker replay {job}` dismisses it")
    assert "report to chat (submit) was given up" in rig.why(job)
    assert "400: too long" in rig.why(job)


def test_a_replay_sends_no_report_out_of_order(rig, hook):
    job = rig.running()
    hook.fail(Answer(400), times=1)
    rig.report("chat")
    rig.slurm.end("COMPLETED")
    rig.poll()
    hook.fail(Answer(400), times=1)
    rig.report("chat")
    assert rig.replay(job)[0].actions == (
        "dismiss its reports to chat that later ones have overtaken",
        "revive its reports to chat",
    )
    rig.report("chat")
    assert (hook.events, rig.stuck()) == ([(job, "start"), (job, "finish")], [])


def test_a_reporter_that_refuses_is_not_shown_as_well_until_it_takes_a_report(rig, hook):
    job = cancelled(rig)
    hook.fail(Answer(400), times=1)
    rig.report("chat")
    assert (status(rig).health, "answered 400" in status(rig).error) == ("degraded", True)
    assert rig.stuck() == [(job, "dead_effect")]
    cancelled(rig)
    rig.report("chat")
    assert (status(rig).health, status(rig).error) == ("idle", None)


def test_a_request_that_hangs_is_given_up_and_tried_again(rig, hook):
    rig.reconfigure(reporters={"chat": {"kind": "webhook", "url": hook.address, "timeout": "0.5s"}})
    job = cancelled(rig)
    hook.fail(HANG, times=1)
    rig.report("chat")
    assert status(rig).error.endswith("gave no answer within 0.5s")
    rig.advance(2)
    rig.report("chat")
    assert hook.events == [(job, "cancel")]


def test_a_redirect_is_followed_only_within_the_origin(rig, hook):
    job = cancelled(rig)
    with FakeHook() as other:
        hook.fail(Answer(307, headers={"Location": other.address}), times=1)
        rig.report("chat")
        assert other.requests == []
    assert "points to another host" in status(rig).error
    rig.advance(2)
    hook.fail(Answer(302, headers={"Location": PATH}), times=1)
    rig.report("chat")
    assert hook.events == [(job, "cancel")]


@pytest.mark.parametrize(("location", "end"), [("/thanks", "done"), ("//127.0.0.1:1/in", "dead")])
def test_a_report_that_gets_a_303_is_not_posted_again(rig, hook, location, end):
    job = cancelled(rig)
    hook.fail(Answer(303, headers={"Location": location}))
    rig.report("chat")
    assert (len(hook.requests), reports(rig, job)) == (1, [end])


def test_a_link_in_the_answer_to_a_report_is_of_no_concern(rig, hook):
    job = cancelled(rig)
    hook.fail(Answer(200, headers={"Link": '<http://127.0.0.1:1/2>; rel="next"'}))
    rig.report("chat")
    assert reports(rig, job) == ["done"]


ECHO = {"error": f"no hook at {PATH}, nor called {PATH.rpartition('/')[2]}"}


@pytest.mark.parametrize(
    "answers",
    [
        [DROP],
        [Answer(404, ECHO)],
        [Answer(307, headers={"Location": "/moved"}), Answer(500, ECHO)],
        [Answer(307, headers={"Location": f"http://[{PATH}"})],
    ],
)
def test_a_secret_url_is_in_no_log_and_no_table(rig, hook, caplog, answers):
    caplog.set_level(logging.INFO, "tracker")
    cancelled(rig)
    for answer in answers:
        hook.fail(answer, times=1)
    rig.report("chat")
    assert hook.url.removeprefix("http://") in status(rig).error
    assert "s3cr3t" not in f"{caplog.text} {rig.everything()}"


def test_a_missing_secret_is_an_outage_that_names_it(rig, hook, monkeypatch):
    job = cancelled(rig)
    for value, words in (("", "there is no URL in $HOOK_URL"), ("s3cr3t", "must be an http://")):
        monkeypatch.setenv("HOOK_URL", value)
        rig.now = rig.report("chat")
        assert words in status(rig).error
        assert "s3cr3t" not in status(rig).error
    monkeypatch.setenv("HOOK_URL", hook.address)
    rig.report("chat")
    assert hook.events == [(job, "cancel")]


@pytest.mark.both_engines
def test_changed_settings_reach_live_jobs_and_a_removed_reporters_reports_die(rig, hook):
    job = rig.queued()
    rig.reconfigure(reporters={"other": {"kind": "webhook", "url": hook.address}})
    subscriptions.refresh(rig.context)
    rig.slurm.start()
    rig.poll()
    rig.report("other")
    assert hook.events == [(job, "start")]
    assert (None, "no_daemon") in rig.stuck()
    rig.advance(DAY)
    subscriptions.refresh(rig.context)
    assert reports(rig, job)[0] == "dead"
