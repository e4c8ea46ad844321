"""Groups, hooks, arrays and filters, with real processes."""

import signal

import pytest

from tests.support.site import is_alive

LOCAL = {"scheduler": "local", "poll_interval": "0.2s", "max_running": 4, "retry_delay": "0s"}
GATE = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def site(site):
    groups = {'"*"': {"max_active": 1}, "hasty": {"hook_timeout": "1s"}}
    site.configure(settings={"groups": groups}, here=LOCAL, there=LOCAL)
    site.config.write_text(f'default_cluster = "here"\n{site.config.read_text()}')
    return site


def noting(word):
    return f"echo {word} $TRACKER_JOB_ID >> steps"


def steps(site):
    return (site.folder / "steps").read_text().splitlines()


def in_group(site, command=None, *, prepare="true", cleanup="true", **options):
    return site.api.submit(
        command=command or noting("run"),
        prepare=f"{noting('build')}; {prepare}",
        cleanup=f"{cleanup} && {noting('clean')} $TRACKER_JOB_STATE",
        **{"group": "solver"} | options,
    )


def test_a_group_builds_runs_and_cleans_one_job_at_a_time_across_clusters(
    site, database_setting, monkeypatch
):
    monkeypatch.setenv("TRACKER_DATABASE", database_setting)
    in_group(site, cleanup="sleep 0.3")
    broken = in_group(site, prepare="echo 'x.c:1: error: expected ;' >&2; exit 2")
    in_group(site, "exit 3", cluster="there")
    site.run("wait", 3, status=3)
    assert steps(site) == [
        *("build 1", "run 1", "clean 1 finished"),
        *("build 2", "clean 2 failed"),
        *("build 3", "clean 3 failed"),
    ]
    assert site.end(broken) == ("failed", "prepare_failed", None)
    assert site.run("logs", broken.id).stdout == "x.c:1: error: expected ;\n"


@pytest.mark.both_engines
def test_a_retry_waits_for_its_cleanup_and_builds_again(site):
    job = in_group(
        site, "[ -e tried ] || { touch tried; exit 1; }", retries=1, retry_on="exit_code"
    )
    assert site.api.wait(job).attempt == 2
    assert steps(site) == ["build 1", "clean 1 pending", "build 1", "clean 1 finished"]


def test_a_long_hook_delays_no_other_job_and_a_cancel_ends_it(site):
    slow = in_group(site, prepare="echo compiling; echo $$ > pid; sleep 600")
    other = in_group(site, group="other")
    assert site.api.wait(other).state == "finished"
    assert "prepare command is at work" in site.run("show", slow.id).stdout
    assert site.run("logs", "--hooks", slow.id).stdout == "compiling\n"
    site.run("cancel", slow.id)
    assert not is_alive(int((site.folder / "pid").read_text()))
    assert steps(site)[-1] == "clean 1 cancelled"


def test_a_job_cancelled_before_its_turn_runs_no_hook(site):
    in_group(site, GATE)
    second = in_group(site)
    site.drive(1, "running")
    site.run("cancel", second.id)
    assert steps(site) == ["build 1"]


@pytest.mark.both_engines
def test_a_hook_has_its_own_time_limit(site):
    job = site.api.wait(in_group(site, prepare="sleep 600", group="hasty"))
    assert (job.reason, job.detail) == ("prepare_failed", "prepare ran past its time limit of 1s")


@pytest.mark.both_engines
def test_a_restart_does_not_start_a_second_hook_beside_the_first(site):
    job = in_group(site, prepare=GATE)
    daemon = site.start("run")
    site.until_exists("steps")
    daemon.send_signal(signal.SIGKILL)
    daemon.wait()
    site.run("run", "--passes", 2)
    site.write("go", "")
    site.run("run", "--until-idle")
    assert steps(site) == ["build 1", "run 1", "clean 1 finished"]
    assert site.api.get(job).stage is None


def test_a_failed_cleanup_blocks_nothing_and_is_replayed_in_its_turn(site):
    first = site.api.wait(in_group(site, cleanup="[ -e mended ]"))
    second = in_group(site, GATE)
    site.drive(second, "running")
    dead = [item for item in site.json("stuck") if item["id"]]
    assert [(item["id"], item["cause"]) for item in dead] == [(first.id, "dead_effect")]

    site.write("mended", "")
    site.api.replay(stuck=True, timeout=0.5)
    site.write("go", "")
    site.run("run", "--until-idle")
    assert steps(site)[2:] == ["build 2", "clean 2 finished", "clean 1 finished"]
    assert site.json("stuck") == []


def test_a_wait_sees_to_what_its_job_depends_on_in_another_cluster(site):
    first = site.submit("--cluster", "there", "--", "touch", "made")
    site.submit("--after-ok", first, "--wait", "--", "test", "-e", "made")
    assert [job.state for job in site.api.list()] == ["finished"] * 2


def test_one_pass_admits_and_submits(site):
    job = site.submit("--group", "solver", "--", "sh", "-c", GATE)
    site.run("run", "--once")
    assert site.api.get(job).state in ("submitted", "running")


def test_an_array_is_separate_jobs_that_keep_to_its_limit(site):
    script = site.write(
        "task.sh",
        "#SBATCH --array=1-7:2%1\nmkdir lock && sleep 0.1 && rmdir lock || exit 9\n"
        'echo "$TRACKER_JOB_ID $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"\n'
        '[ "$SLURM_ARRAY_TASK_ID" != 5 ]\n',
    )
    done = site.run("submit", "--output", "%A_%a.out", "--wait", script, status=1)
    assert done.stdout == "1\n2\n3\n4\n"
    assert [job.exit_code for job in site.api.list()] == [0, 0, 1, 0]
    assert site.run("logs", 4).stdout == (site.folder / "1_7.out").read_text() == "4 7 of 4\n"
    assert "task.sh[7]" in site.run("list").stdout


@pytest.mark.both_engines
def test_filters_choose_the_jobs_to_act_on(site):
    sheet = "Sweep\r\n\r\nCommand;Label.n;Hold\r\ntrue;1;yes\r\nexit 4;2;yes\r\ntrue;3;no\r\n"
    site.run("submit", "--from", "-", stdin=f"\ufeff{sheet}")
    site.run("hold", "--label", "n=3")
    site.run("cancel", "--label", "n=1")
    site.run("release", "--state", "held")
    site.run("wait", "--label", "n=2", status=4)
    site.run("wait", "--cluster", "here", status=125)
    assert [job.state for job in site.api.list()] == ["cancelled", "failed", "finished"]

    assert (
        "Job 1: submit it again" in site.run("replay", "--state", "cancelled", "--resubmit").stdout
    )
    assert site.api.wait(1).state == "finished"
    assert "Nothing to cancel" in site.run("cancel", "--since", "1h").stderr
    assert "no job matches" in site.run("wait", "--group", "slover", status=125).stderr
    for words in (["cancel"], ["cancel", 1, "--group", "x"], ["replay"]):
        assert "either jobs, or a filter" in site.run(*words, status=2).stderr


def test_a_misspelt_group_is_pointed_out(site):
    site.configure(settings={"groups": {"solver": {"max_active": 1}}}, here=LOCAL)
    said = site.run("submit", "--group", "slover", "--prepare", "make", "--", "true").stderr
    assert "no max_active" in said


def test_a_dependency_includes_its_cleanup(site):
    first = in_group(site, cleanup="sleep 1")
    site.api.wait(in_group(site, group="other", after_ok=first))
    assert steps(site)[:4] == ["build 1", "run 1", "clean 1 finished", "build 2"]


def test_a_job_that_is_resubmitted_runs_the_cleanup_that_it_owes_first(site):
    job = site.api.wait(in_group(site, "[ -e mended ]", cleanup="[ -e mended ]"))
    site.write("mended", "")
    site.api.wait(result.id for result in site.api.replay(job, resubmit=True))
    assert steps(site) == ["build 1", "clean 1 pending", "build 1", "clean 1 finished"]


@pytest.mark.both_engines
def test_any_task_of_a_held_array_runs_when_it_is_released(site):
    site.run("submit", "--array", "1-4%2", "--hold", "--", "true")
    site.run("run", "--until-idle")
    site.run("release", 4)
    assert site.api.wait(4, timeout="1m").state == "finished"
