"""The `buildkite` source, against a fake Buildkite and the fake Slurm."""

from datetime import timedelta

import pytest

from tests.support.fake_buildkite import AGENT_TOKEN, cycle, error
from tests.support.server import DROP, HANG, Answer
from tracker.engine.poll_source import has_news
from tracker.operations.dry_run import dry_run


def agent_exits(rig, job, code):
    native_id = rig.api.get(job).native_id
    rig.slurm.start(native_id)
    rig.slurm.end("FAILED" if code else "COMPLETED", native_id, exit_code=code << 8)
    rig.poll()


def test_each_scheduled_step_on_our_queue_is_one_job_for_ever(rig, ci, caplog):
    ours, nowhere = ci.step(), ci.step(queue=None)
    ci.step(queue="other")
    ci.step(state="waiting")
    ci.step(build=ci.build(age=timedelta(hours=97)))
    ci.step(id="../../etc")
    assert next(dry_run(rig.context)).startswith(f"ci: would submit solver-1 ({ours['id']})")
    caplog.clear()
    cycle(rig)
    rig.ask("cancel", 1)
    ci.fail(Answer(500), only_if="finish")  # So it stays scheduled.
    for _ in range(3):
        cycle(rig)
        ci.configure()
    assert [(job.key, job.group_name) for job in rig.api.list()] == [(ours["id"], "solver")]
    assert len(rig.slurm.calls("sbatch")) == 1
    assert rig.slurm.job()["Comment"].startswith(f"{ours['web_url']} tracker:")
    assert caplog.text.count(nowhere["id"]) == 1
    assert "step_unreadable" in caplog.text


def test_pages_that_shift_neither_repeat_nor_lose_a_step(rig, ci):
    steps = [ci.step(build=ci.build(f"p{number}")) for number in range(250)]
    ci.after_each_page = ci.build
    rig.poll_source("ci")
    assert [job.key for job in rig.api.list()] == [step["id"] for step in steps]


@pytest.mark.parametrize(
    ("agent", "step", "end"),
    [
        (0, 0, ("finished", None, 0)),
        (0, 3, ("failed", "exit_code", 3)),
        (27, 27, ("failed", "exit_code", 27)),  # An agent that passes on its step's status.
        (28, 28, ("failed", "exit_code", 28)),
    ],
)
def test_the_jobs_state_is_the_steps_result(rig, ci, agent, step, end):
    job = ci.step()
    cycle(rig)
    ci.ran(job, step)
    agent_exits(rig, 1, agent)
    assert rig.where(1) == ("running", None)
    assert "its result is being checked" in rig.why(1)
    cycle(rig)
    assert rig.end(1) == end
    assert (ci.finishes, ci.annotations) == ({}, {})


def test_the_end_of_a_step_waits_for_no_routine_poll(rig, ci):
    step, source = ci.step(), rig.context.sources["ci"]
    cycle(rig)
    ci.ran(step, 0)
    assert not has_news(rig.context, source)
    rig.slurm.start()
    rig.slurm.end("COMPLETED")
    rig.tick(2)
    assert [has_news(rig.context, source) for _ in range(2)] == [True, False]
    rig.poll_source("ci")
    assert rig.where(1) == ("finished", None)


def test_an_agent_that_is_refused_ends_as_cancelled(rig, ci):
    job = ci.step()
    cycle(rig)
    agent_exits(rig, 1, 27)
    ci.ran(job, 0, agent="elsewhere")
    cycle(rig)
    assert rig.end(1) == ("cancelled", "upstream", 27)
    assert not ci.annotations


def test_an_agent_that_came_too_early_is_tried_again_but_not_for_ever(rig, ci):
    job = ci.step()
    cycle(rig)
    for attempt in range(1, 12):
        assert (rig.api.get(1).attempt, job["state"]) == (attempt, "scheduled")
        agent_exits(rig, 1, 28)
        cycle(rig, seconds=1800)
    assert rig.end(1) == ("failed", "upstream", 28)
    assert "dependencies" in ci.finishes[job["id"]]


def test_an_exit_0_is_no_success_until_buildkite_says_so(rig, ci):
    job = ci.step()
    cycle(rig)
    job.update(state="running", agent={"name": f"central-{job['id']}"})
    agent_exits(rig, 1, 0)
    cycle(rig, seconds=600)
    assert rig.where(1) == ("running", None)
    cycle(rig)
    assert rig.where(1) == ("failed", "lost")


def test_a_result_that_never_comes_is_stuck_and_can_be_cancelled(rig, ci):
    ci.step()
    cycle(rig)
    agent_exits(rig, 1, 0)
    ci.fail(Answer(503))
    cycle(rig, seconds=3600)
    assert rig.stuck() == [(None, "unreachable"), (1, "unsettled")]
    rig.ask("cancel", 1)
    assert rig.where(1) == ("cancelled", "user")


def test_what_buildkite_calls_off_is_cancelled_in_one_batch(rig, ci):
    changes = [{"state": state} for state in ("canceled", "canceling", "timed_out", "expired")]
    changes += [{"state": "running", "agent": {"name": "elsewhere"}}]
    changes += [{"state": "canceled", "retried": True}]
    steps, in_a_build = [ci.step() for _ in changes], ci.step()
    ours, unheard_of, unlisted, deleted = (ci.step() for _ in range(4))
    cycle(rig)
    for step, change in zip(steps, changes, strict=True):
        step.update(change)
    ci.cancel(ci.build_of(in_a_build))
    ours.update(state="running", agent={"name": f"central-{ours['id']}"})
    unheard_of.update(state="pondering")
    ci.build_of(unlisted)["state"] = ci.build_of(deleted)["state"] = "passed"
    del ci.jobs[deleted["id"]]
    cycle(rig)
    assert [rig.where(job) for job in range(1, 12)] == [
        *[("cancelled", "upstream")] * 7,
        *[("submitted", None)] * 4,
    ]
    assert len(rig.slurm.calls("scancel")) == 1
    assert rig.api.history(1)[-1].actor == "ci"
    assert rig.api.get(4).detail == "Buildkite: the job is expired"
    assert not ci.annotations


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Answer(500), "500"),
        (Answer(502, b"<html>Bad <b>Gateway</b></html>"), "Bad Gateway"),
        (Answer(200, b"[{"), "JSON"),
        (Answer(200, {"message": "hello"}), "list of builds"),
        (Answer(403, {"message": "needs read_builds"}), "read_builds"),
        (Answer(200, [], {"Link": '<http://localhost:1/v2/builds>; rel="next"'}), "another host"),
        (DROP, "cannot reach"),
        (HANG, "no answer within"),
    ],
)
def test_a_failed_poll_cancels_nothing(rig, ci, fault, words):
    step = ci.step()
    cycle(rig)
    ci.configure(timeout="0.5s" if fault == HANG else "30s")
    ci.cancel(ci.build_of(step))
    ci.fail(fault)
    cycle(rig)
    assert rig.where(1) == ("submitted", None)
    assert words in error(rig)
    ci.clear_faults()
    ci.configure()
    cycle(rig)
    assert (rig.where(1), error(rig)) == (("cancelled", "upstream"), None)


def test_a_bad_token_is_named_and_never_shown(rig, ci, monkeypatch, caplog):
    monkeypatch.setenv("BK_API", "bkua_wrong")
    cycle(rig)
    assert "401" in error(rig)
    assert "bkua_wrong" not in error(rig) + caplog.text
    monkeypatch.delenv("BK_API")
    cycle(rig)
    assert error(rig) == "there is no Buildkite API token in $BK_API"


@pytest.mark.parametrize("limit", ["RateLimit", "RateLimit-User"])
@pytest.mark.parametrize("status", [200, 429])
def test_a_spent_rate_limit_is_waited_out(rig, ci, limit, status):
    ci.fail(Answer(status, [], {f"{limit}-Remaining": 0, f"{limit}-Reset": 100}), times=1)
    ci.step()
    for _ in range(4):
        cycle(rig)
    assert (len(ci.requests), rig.api.list()) == (1, [])
    cycle(rig)
    assert rig.where(1) == ("submitted", None)


@pytest.mark.cluster(max_active=1)
@pytest.mark.parametrize(("end", "minutes"), [("canceled", 1), ("passed", 25)])
def test_500_live_jobs_stay_within_the_rate_limit_however_they_end(rig, ci, end, minutes):
    steps = [ci.step() for _ in range(500)]
    for _ in range(8):
        rig.poll_source("ci")
        rig.advance(15)
    assert len(rig.api.list()) == 500
    for step in steps:
        ci.cancel(ci.build_of(step)) if end == "canceled" else ci.ran(step, 0, agent="elsewhere")
    for _ in range(minutes * 2 + 1):
        rig.poll_source("ci")
        rig.advance(30)
    assert len(rig.api.list(state="cancelled")) == 500
    assert ci.busiest_minute < 50


def test_a_rejected_job_fails_there_once_with_the_schedulers_words(rig, ci):
    step = ci.step(name="<b>@all</b>")
    said = "sbatch: error: Batch job submission failed: Invalid partition name specified"
    rig.slurm.fail("sbatch", said)
    ci.fail(DROP, times=1, only_if="finish", takes_effect=True)
    cycle(rig)
    cycle(rig)
    assert said in ci.finishes[step["id"]]
    assert sum("finish" in request.path for request in ci.requests) == 1
    (annotation,) = ci.annotations.values()
    assert annotation.startswith(
        "<pre>&lt;b&gt;@all&lt;/b&gt;: On hpc, its job was rejected: sbatch"
    )
    assert rig.effects(1) == [("fail", "done")]


def test_a_bad_tag_fails_its_step_and_no_other(rig, ci):
    bad, _ = ci.step("slurm_output=/etc/passwd"), ci.step()
    cycle(rig)
    assert [rig.where(1), rig.where(2)] == [("failed", "rejected"), ("submitted", None)]
    assert "'slurm_output' is not allowed" in ci.finishes[bad["id"]]
    assert len(rig.slurm.calls("sbatch")) == 1


@pytest.mark.parametrize("claimed", [False, True])
def test_a_job_that_dies_is_annotated_and_failed_unless_its_agent_had_the_step(rig, ci, claimed):
    step = ci.step()
    cycle(rig)
    rig.slurm.start()
    if claimed:
        step.update(state="running", agent={"name": f"central-{step['id']}"})
    rig.slurm.end("OUT_OF_MEMORY")
    cycle(rig)
    assert "job 101 failed (out_of_memory)" in ci.annotations[f"tracker-{step['id']}"]
    assert step["state"] == ("running" if claimed else "failed")


def test_the_agents_own_configuration_has_the_token_or_else_the_build_is_only_annotated(rig, ci):
    file = rig.site.write("agent.cfg", "name=x\n")
    ci.configure(agent_token_env="", agent_config=file)
    step = ci.step("slurm_wrap=id")
    cycle(rig)
    assert (step["state"], len(ci.annotations), rig.stuck()) == (
        "scheduled",
        1,
        [(1, "dead_effect")],
    )
    file.write_text(f'# token="old"\r\ntoken="{AGENT_TOKEN}"\r\n')
    rig.replay(1)
    cycle(rig)
    assert (step["state"], rig.stuck()) == ("failed", [])


def test_the_pollers_queued_jobs_are_adopted_and_followed(rig, ci):
    waiting, gone, theirs, ended = ci.step(), ci.step(), ci.step(queue="other"), ci.step()
    ci.cancel(ci.build_of(gone))
    for native_id, step in enumerate((waiting, gone, theirs, ended), start=1):
        rig.slurm.add(native_id, Name="buildkite", Comment=step["web_url"])
    rig.slurm.set(4, State="FAILED")
    rig.slurm.add(5, Name="mine", Comment=waiting["web_url"])
    rig.slurm.fail("squeue", "down")
    rig.poll_source("ci")
    assert rig.api.list() == []
    rig.slurm.clear_faults()
    cycle(rig)
    ci.ran(waiting, 4, agent=f"central-{waiting['id']}-1")
    agent_exits(rig, 1, 0)
    cycle(rig)
    assert [(job.native_id, job.key, job.state) for job in rig.api.list()] == [
        ("1", waiting["id"], "failed"),
        ("2", gone["id"], "cancelled"),
        ("101", ended["id"], "submitted"),
    ]


def test_a_fault_of_the_sites_fails_no_step(rig, ci):
    ci.configure(workdir="/no/such")
    step = ci.step()
    cycle(rig)
    assert (rig.api.list(), step["state"]) == ([], "scheduled")
    assert "/no/such does not exist" in error(rig)


@pytest.mark.parametrize(("interval", "others"), [(1, 0), (2, 0), (10, 450)])
def test_frequent_listings_leave_room_to_ask_for_a_missing_step(rig, ci, interval, others):
    def keep_polling(seconds):
        for _ in range(seconds // interval):
            rig.poll_source("ci")
            rig.advance(interval)

    step = ci.step()
    for _ in range(others):
        ci.build()
    keep_polling(120)
    ci.cancel(ci.build_of(step))
    keep_polling(120)
    assert rig.where(1) == ("cancelled", "upstream")
    assert ci.busiest_minute < 50


def test_an_annotation_that_is_refused_does_not_leave_the_step_waiting(rig, ci):
    step = ci.step("slurm_wrap=id")
    ci.fail(Answer(403, {"message": "needs write_builds"}), only_if="annotations")
    ci.fail(Answer(500), times=1, only_if="finish")
    cycle(rig)
    cycle(rig)
    assert (step["state"], rig.stuck()) == ("failed", [(1, "dead_effect")])


@pytest.mark.parametrize("state", ["limited", "platform_limited", "assigned"])
def test_a_step_that_is_scheduled_again_after_its_job_died_is_failed_then(rig, ci, state):
    step = ci.step()
    cycle(rig)
    step["state"] = state
    rig.slurm.start()
    rig.slurm.end("OUT_OF_MEMORY")
    cycle(rig)
    assert (step["state"], len(ci.annotations)) == (state, 1)
    step["state"] = "scheduled"
    cycle(rig)
    assert (step["state"], rig.stuck()) == ("failed", [])


def test_a_step_is_another_agents_only_once_that_has_accepted_it(rig, ci):
    step = ci.step()
    cycle(rig)
    step.update(state="assigned", agent={"name": "elsewhere"})
    cycle(rig)
    assert rig.where(1) == ("submitted", None)
    step["state"] = "accepted"
    cycle(rig)
    assert rig.where(1) == ("cancelled", "upstream")


def test_a_second_agent_for_a_step_that_is_running_leaves_its_build_unmarked(rig, ci):
    step = ci.step()
    cycle(rig)
    step.update(state="running", agent={"name": f"central-{step['id']}-1"})
    agent_exits(rig, 1, 27)
    cycle(rig)
    assert (rig.end(1), ci.annotations) == (("cancelled", "upstream", 27), {})


def test_the_oldest_build_goes_first_whatever_its_number(rig, ci):
    old, new = ci.build("busy"), ci.build("quiet")
    old["number"] = 9000
    steps = [ci.step(build=build) for build in (old, old, new)]
    rig.poll_source("ci")
    assert [job.key for job in rig.api.list()] == [step["id"] for step in steps]


def test_an_adopted_job_that_came_too_early_fails_its_step(rig, ci):
    step = ci.step()
    rig.slurm.add(1, Name="buildkite", Comment=step["web_url"])
    cycle(rig)
    agent_exits(rig, 1, 28)
    cycle(rig)
    assert (rig.end(1), step["state"]) == (("failed", "upstream", 28), "failed")
