"""A job's page leads from its state to the cause, and from there to the next command."""

import pytest

from tests.support.viewer import end, opt_in
from tracker.core.request import JobFilter
from tracker.engine import hooks
from tracker.logs import output_paths
from tracker.store import stats


@pytest.mark.both_engines
def test_a_jobs_page_has_its_timeline_attempts_and_effects(rig, viewer):
    end(rig, "TIMEOUT", name="bench", retries=1, retry_on="timeout")
    rig.poll()
    assert "bench submitted It has been in the queue" in viewer.words("/jobs/1", "summary")
    timeline = viewer.words("/jobs/1", "timeline")
    assert "start → running 2026-03-01 12:00:3" in timeline
    assert timeline.count("submit →") == 2
    attempts = viewer.words("/jobs/1", "attempts")
    assert ("1 101 failed" in attempts, "2 102 open" in attempts) == (True, True)
    assert viewer.words("/jobs/1", "effects").count("release cluster hpc done") == 2


@pytest.mark.parametrize(
    ("api_url", "site"),
    [
        ("https://api.github.com", "https://github.com"),
        ("https://git.example.org/api/v3/", "https://git.example.org"),
    ],
)
def test_links_lead_to_the_build_and_the_pull_request(rig, viewer, api_url, site):
    rig.reconfigure(reporters={"pr": {"kind": "github", "token_env": "T", "api_url": api_url}})
    build = "https://buildkite.com/acme/app/builds/7#step"
    labels = {"github_repo": "acme/app", "github_pr": "12", "github_sha": "abcdef012345"}
    rig.submit(labels=labels | {"buildkite_url": build, "buildkite_build": "7"})
    links = viewer.links("/jobs/1")
    assert links["Buildkite build 7"] == build
    assert links["Pull request acme/app#12"] == f"{site}/acme/app/pull/12"
    assert links["Commit abcdef0"] == f"{site}/acme/app/commit/abcdef012345"
    rig.submit(labels={"eessi_repo": "EESSI/software-layer", "eessi_pr": "3"})
    assert f"{site}/EESSI/software-layer/pull/3" in viewer.links("/jobs/2").values()


def test_a_job_that_cannot_start_says_so_on_its_row_and_its_page(rig, viewer):
    rig.queued()
    rig.slurm.set(101, Reason="PartitionTimeLimit")
    rig.poll()
    advice = "cannot start tracker cancel 1 , and submit a request that can be met"
    assert advice in viewer.words("/", "jobs")
    assert advice in viewer.words("/jobs/1", "summary")
    assert viewer.title("/jobs/1").startswith("cannot start · Job 1")


@pytest.mark.both_engines
def test_dependencies_are_linked_both_ways_and_a_cancel_names_its_cause(rig, viewer):
    rig.running(name="build")
    rig.submit(name="test", after_ok=[1])
    rig.submit(name="ship", after_ok=[2], array="1-3")
    assert viewer.links("/jobs/2")["1"] == "/jobs/1"
    rig.slurm.end("FAILED", exit_code=7 << 8)
    rig.poll(300)
    rig.poll()
    summary = viewer.words("/jobs/2", "summary")
    assert "for a dependency It was cancelled: it needed job 1 , which ended as failed." in summary
    assert "To run job 1 again, and then this one tracker" in viewer.words("/jobs/4", "summary")
    assert "rerun 1" in viewer.words("/jobs/4", "summary")
    links = viewer.links("/jobs/2")
    assert (links["job 1 build"], links["jobs 3-5 ship"]) == ("/jobs/1", "/sweeps/3")
    assert "for the end of job 1" in viewer.words("/jobs/2", "timeline")


@pytest.mark.both_engines
def test_the_wait_for_a_group_is_linked_and_stays_in_the_timeline(rig, viewer):
    rig.reconfigure(groups={"solver": {"max_active": 1}})
    rig.running(group="solver")
    rig.submit(group="solver")
    rig.poll()
    assert "which is busy with job 1" in viewer.words("/jobs/2", "summary")
    assert viewer.links("/jobs/2")["1"] == "/jobs/1"
    rig.slurm.end("COMPLETED")
    rig.poll()
    rig.poll()
    assert rig.where(2)[0] == "submitted"
    assert "for its turn in the group solver, after job 1" in viewer.words("/jobs/2", "timeline")
    assert "wait" not in viewer.words("/jobs/1", "timeline")


def test_a_missed_file_is_named_without_the_value_of_a_parameter(rig, viewer, tmp_path):
    required = ["out-{key}.txt", f"{tmp_path}/hunter2/done"]
    options = {"require_file": required, "require_line": "hunter2", "workdir": tmp_path}
    rig.api.submit_sweep(command=["echo", "{key}"], each=[{"key": "hunter2"}], **options)
    rig.poll()
    native_id = rig.api.get(1).native_id
    rig.slurm.start(native_id)
    rig.slurm.end("COMPLETED", native_id)
    rig.poll()
    rig.advance(3600)
    rig.verify()
    assert (
        "no line of output matches its --require-line; no file matches 'out-{key}.txt'; "
        "no file matches '.../done'."
    ) in viewer.words("/jobs/1", "summary")
    assert "hunter2" not in viewer.get("/jobs/1").text + viewer.get("/sweeps/1").text


def test_a_failed_prepare_is_not_shown_as_done(rig, viewer):
    rig.submit(prepare="exit 3")
    rig.admit()
    while hooks.run_hooks(rig.context, rig.admission_lease):
        pass
    assert "prepare hooks failed 1 exited with 3" in viewer.words("/jobs/1", "effects")
    assert "logs --hooks 1" in viewer.words("/jobs/1", "summary")


@pytest.mark.parametrize(
    ("state", "fields", "cause", "command"),
    [
        ("FAILED", {"exit_code": 7 << 8}, "failed exit code 7 It exited with 7.", "rerun 1 Copy"),
        ("TIMEOUT", {}, "failed timeout It ran out of time.", "rerun 1 --time 20m"),
        ("OUT_OF_MEMORY", {}, "It ran out of memory.", "logs --tail 50 1"),
    ],
)
def test_a_failure_has_its_cause_and_the_next_command(rig, viewer, state, fields, cause, command):
    end(rig, state, fields)
    summary = viewer.words("/jobs/1", "summary")
    assert (cause in summary, command in summary) == (True, True), summary


@pytest.mark.both_engines
def test_a_lost_job_has_no_run_time_anywhere(rig, viewer):
    rig.running()
    rig.slurm.purge()
    rig.poll()
    rig.poll(3600)
    job = rig.api.get(1)
    assert (job.reason, job.run_seconds) == ("lost", None)
    assert rig.read(stats.by_cluster, JobFilter())["hpc"].runs.percentile(50) is None
    page = viewer.words("/jobs/1")
    assert ("Ran for" in page, "Time used" in page, "replay 1" in page) == (False, False, True)


def test_attempts_are_marked_off_and_only_failures_have_the_colour_of_one(rig, viewer):
    end(rig, "FAILED", {"exit_code": 7 << 8}, retries=2, retry_on="exit_code")
    assert "pending retry after a failure It failed, and" in viewer.words("/jobs/1", "summary")
    rig.poll(600)
    timeline = viewer.words("/jobs/1", "timeline")
    assert timeline.startswith("Timeline 2 attempts · UTC Attempt 1 create")
    assert "exit code 7 Attempt 2 submit" in timeline
    assert timeline.count("exit") == 1
    text = viewer.get("/jobs/1").text
    assert (text.count('<li class="failed">'), text.count('<li class="held">')) == (1, 0)


def test_labels_lead_to_their_filter(rig, viewer):
    rig.submit(labels={"size": "a&b=c"})
    rig.submit(labels={"size": "other"})
    assert viewer.listed(viewer.links("/jobs/1")["a&b=c"]) == [1]


def test_usage_and_provenance_are_shown(rig, viewer):
    end(rig, "COMPLETED")
    assert "Time used 30s of 10m (efficiency 5%)" in viewer.words("/jobs/1", "usage")
    assert "Submitted from Python On host" in viewer.words("/jobs/1", "provenance")


def test_the_end_of_the_log_is_shown_only_on_request_and_stays_text(rig, viewer):
    rig.running()
    path = output_paths.locate(rig.context, rig.api.get(1)).output
    with open(path, "wb") as log:  # noqa: PTH123
        log.write(b"first\n" + b"x" * 10**6 + b"\n<b>\xff\x00\x1b[31mred\x1b[0m\n10%\r99%\n")
    assert "99%" not in viewer.words("/jobs/1")
    opt_in(viewer, show_logs=True)
    shown = viewer.words("/jobs/1", "output")
    assert shown.endswith("more characters] <b>\ufffd\\x00red 99%")
    assert ("first" in shown, len(shown) < 3000) == (False, True)


def test_a_lone_backtick_in_a_message_stays_text(rig, viewer):
    rig.slurm.fail("sbatch", "sbatch: error: Batch job submission failed: Invalid partition `big'")
    rig.submit()
    rig.poll()
    opt_in(viewer, show_logs=True)
    assert "Invalid partition `big'" in viewer.words("/jobs/1", "summary")


def test_a_job_on_a_cluster_that_has_left_the_settings_says_so(rig, viewer):
    rig.running()
    with rig.database.write() as connection:
        connection.exec_driver_sql("UPDATE tracker_jobs SET cluster = 'gone'")
    summary = viewer.words("/jobs/1", "summary")
    assert ("gone is not in the settings" in summary, "No daemon" in summary) == (True, False)
