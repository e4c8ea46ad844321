"""The tracker against the fake LSF, in what the contract suite does not reach."""

import shutil

import pytest

from tests.support import fake_lsf, ssh
from tests.support.backends.lsf import Lsf
from tests.support.fake_gitlab import VARIABLES, FakeGitLab, install_runner
from tests.support.site import Site, eventually

QUICK = {"poll_interval": "0.2s", "min_query_interval": "0s", "max_requests_per_minute": 10**4}
COUNTED = "echo ran >> runs"


@pytest.fixture
def lsf(request, tmp_path):
    backend = Lsf(request, tmp_path)
    yield backend
    backend.close()


@pytest.fixture
def site(tmp_path, lsf):
    with Site(tmp_path) as site:
        configure(site, lsf)
        yield site


def configure(site, lsf, **settings):
    site.configure(hpc=lsf.settings | QUICK | {"commands": lsf.commands} | settings)


def submit(site, command, **options):
    return site.api.submit(command=command, workdir=site.folder, **options)


def end_unseen(site, lsf, jobs):
    """Let jobs run and end while the tracker is not looking."""
    lsf.configure(scheduling=False)
    for job in jobs:
        site.drive(job, "submitted")
    lsf.configure(scheduling=True)
    lsf.run("bjobs", "-json", "-o", "jobid")
    eventually(lambda: not lsf.live_ids())


@pytest.mark.parametrize(
    ("fault", "states"),
    [
        ({"timeouts": 1}, ["DONE"]),
        ({"timeouts": 3, "ignores_ntries": True}, ["EXIT", "EXIT", "EXIT", "DONE"]),
    ],
)
def test_a_job_runs_once_whatever_bsub_left_behind(site, lsf, fault, states):
    lsf.configure(**fault)
    job = site.api.wait(submit(site, COUNTED), timeout="1m")
    assert (job.state, job.attempt, len(lsf.calls_of("bsub"))) == ("finished", 1, 1)
    assert [it["stat"] for it in lsf["jobs"].values()] == states
    assert (site.folder / "runs").read_text() == "ran\n"


def test_a_copy_that_arrives_after_the_end_is_cancelled_too(site, lsf):
    site.api.wait(submit(site, COUNTED), timeout="1m")
    lsf.run("bsub", *lsf.calls_of("bsub")[0], stdin=lsf["jobs"]["101"]["script"])
    site.api.run_once()
    assert lsf["jobs"]["102"]["stat"] == "EXIT"


def test_the_spare_copies_of_an_array_are_cancelled_by_range(site, lsf):
    lsf.configure(timeouts=1, ignores_ntries=True)
    site.run("submit", "--wait", "--array", "1-3", "--", "sh", "-c", COUNTED)
    assert (site.folder / "runs").read_text() == "ran\n" * 3
    assert lsf.calls_of("bkill") == [["101[1-3]"]]


def test_a_script_for_bsub_gets_its_array_its_files_and_its_variables(site, lsf):
    script = '#BSUB -J "fit[2-3]%1" -i in.%I\n#BSUB -o out.%J.%I -eo err.%I\n'
    script += (
        'echo "$LSB_JOBID $LSB_JOBINDEX/$LSB_JOBINDEX_END $(cat) ${LSB_NTRIES-}"; echo e >&2\n'
    )
    for name in ("in.2", "in.3", "out.101.3", "err.3"):
        site.write(name, f"{name}\n")
    inside_a_job = {"LSB_JOBID": "55", "LSB_JOBINDEX": "9", "BSUB_QUIET": "1"}
    site.run("submit", "--wait", site.write("fit.sh", script), env=inside_a_job)
    assert (site.folder / "out.101.3").read_text() == "out.101.3\n101 3/3 in.3 \n"
    assert (site.folder / "err.3").read_text() == "e\n"
    (call,) = lsf.calls_of("bsub")
    assert "fit[2-3]%1" in call


@pytest.mark.parametrize(("allowed", "submissions"), [(1000, 2), (1, 3)])
def test_an_array_that_is_too_large_becomes_several(site, lsf, allowed, submissions):
    configure(site, lsf, max_array_size=2)
    lsf.configure(max_array_size=allowed)
    command = ["sh", "-c", "echo $LSB_JOBINDEX"]
    site.run("submit", "--wait", "--name", "a", "--array", "0-2", "--", *command)
    assert [site.run("logs", job).stdout for job in (1, 2, 3)] == ["0\n", "1\n", "2\n"]
    assert len({job["jobid"] for job in lsf["jobs"].values()}) == submissions


def test_after_a_refusal_high_indices_do_not_keep_tasks_from_being_an_array(site, lsf):
    lsf.configure(max_array_size=2)
    site.run("submit", "--wait", "--array", "5-8", "--", "sh", "-c", "echo $LSB_JOBINDEX")
    assert site.run("logs", 4).stdout == "8\n"
    assert len({job["jobid"] for job in lsf["jobs"].values()}) == 2


def test_after_the_clean_period_one_bhist_tells_how_the_jobs_ended(site, lsf):
    jobs = [submit(site, "exit 3"), submit(site, "sleep 60", time="1s"), submit(site, "true")]
    end_unseen(site, lsf, jobs)
    lsf.configure(keeps_ended=False)
    site.api.run_once()
    assert [site.end(job)[:2] for job in jobs] == [
        ("failed", "exit_code"),
        ("failed", "timeout"),
        ("finished", None),
    ]
    assert len(lsf.calls_of("bhist")) == 1


def test_no_job_is_lost_while_bhist_fails(site, lsf):
    configure(site, lsf, lost_after="0s")
    job = site.drive(submit(site, "true", **lsf.never_starts), "submitted")
    lsf.cancel(job.native_id)
    lsf.configure(keeps_ended=False, event_log=False)
    site.run("run", "--passes", 2)
    assert site.end(job)[0] == "submitted"
    assert "event_logs = 0" in site.run("doctor", status=1).stdout
    lsf.configure(event_log=True)
    site.drive(job, "cancelled")


def test_a_job_on_a_silent_host_keeps_its_state_and_a_suspended_one_says_so(site, lsf):
    configure(site, lsf, lost_after="0s", stuck_after="0s")
    job = site.drive(submit(site, "sleep 60"), "running")
    assert job.started_at >= job.created_at  # bjobs gave the start without its seconds.
    for state in ("UNKWN", "ZOMBI"):
        lsf.set("101", stat=state)
        site.api.run_once()
        assert site.end(job)[0] == "running"
    assert "host does not answer" in site.run("stuck").stdout
    lsf.set("101", stat="SSUSP")
    assert site.drive(job, "held").reason == "suspended"


def test_a_hold_that_comes_just_too_late_does_not_suspend_the_job(site, lsf):
    job = site.drive(submit(site, "true", **lsf.never_starts), "submitted")
    lsf.configure(starts_before_bstop=True)
    site.api.hold(job, timeout=0)
    site.drive(job, "running")
    assert lsf["jobs"]["101"]["stat"] == "RUN"


def test_a_requeue_between_two_polls_is_counted_and_the_end_has_its_seconds(site, lsf):
    lsf.configure(requeue_on=9)
    job = submit(site, "[ -e tried ] || { touch tried; exit 9; }; sleep 0.2")
    end_unseen(site, lsf, [job])
    job = site.drive(job, "finished")
    assert site.json("show", job.id)["attempts"][0]["runs"] == 2
    assert 0.2 <= (job.ended_at - job.started_at).total_seconds() < 30
    query = "SELECT status FROM usage WHERE status <> 'waiting' ORDER BY run"
    site.run("usage", "--refresh")
    assert [run["status"] for run in site.json("sql", query)] == ["unavailable", "recorded"]


def test_a_failed_job_that_is_requeued_is_tracked_again(site, lsf):
    job = site.api.wait(submit(site, "[ -e tried ] || { touch tried; exit 1; }"), timeout="1m")
    assert job.state == "failed"
    with lsf.editing() as cluster:
        fake_lsf.enqueue(cluster["jobs"]["101"])
    assert site.drive(job, "finished").attempt == 1


def test_a_replay_submits_a_failed_job_again(site, lsf):
    job = site.api.wait(submit(site, "[ -e tried ] || { touch tried; exit 1; }"), timeout="1m")
    site.run("replay", "--resubmit", job.id)
    assert site.drive(job, "finished").native_id == "102"


def test_a_dependency_that_can_never_be_met_fails_the_job(site, lsf):
    job = site.api.wait(submit(site, "true", scheduler_options="-w done(9)"), timeout="1m")
    assert (job.reason, lsf.live_ids()) == ("rejected", [])
    assert "never satisfied" in job.detail


def test_a_task_is_adopted_by_lsfs_name_for_it_after_the_clean_period(site, lsf):
    lsf.run("bsub", "-J", "old[1-2]", "-o", "old.%J", stdin="echo out; exit $LSB_JOBINDEX")
    eventually(lambda: not lsf.live_ids())
    lsf.configure(keeps_ended=False)
    (task,) = site.api.adopt("101[2]")
    assert (task.name, task.native_id, task.exit_code) == ("old", "101_2", 2)
    assert site.run("logs", task.id).stdout == "out\nout\n"
    assert "is not the id of an LSF job" in site.run("adopt", 0, status=2).stderr


def test_an_array_runs_over_ssh(request, tmp_path, ssh_sandbox):
    with ssh.shared_folder(ssh_sandbox) as folder, Site(tmp_path) as site:
        lsf = Lsf(request, folder)
        lsf.file.chmod(0o666)
        program = ["python3", "-IS", shutil.copy(fake_lsf.__file__, folder), lsf.file]
        commands = {name: [*program, name] for name in lsf.commands}
        configure(site, lsf, commands=commands, ssh=ssh.settings(ssh_sandbox))
        try:
            site.run("submit", "--wait", "--array", "1-2", "--", "sh", "-c", "echo $LSB_JOBINDEX")
            assert site.run("logs", 2).stdout == "2\n"
        finally:
            site.run("connect", "--close")


def test_runners_for_ci_jobs_need_nothing_of_slurms(site, lsf):
    with FakeGitLab() as gitlab:
        runner_dir = install_runner(site.folder / "runner")
        settings = gitlab.settings(runner_dir, poll_interval="0.5s", requests_per_minute=60_000)
        site.configure(settings=settings, hpc=lsf.settings | QUICK | {"commands": lsf.commands})
        site.env |= VARIABLES
        ci_jobs = [gitlab.queue("passes", 'test -n "$LSB_JOBID"'), gitlab.queue("fails", "exit 3")]
        site.start("run")
        eventually(lambda: [job["status"] for job in ci_jobs] == ["success", "failed"], timeout=90)
        site.api.wait(site.api.list(), timeout="2m")
        ends = {job.name: job.state for job in site.api.list()}
        assert ends == {"passes": "finished", "fails": "failed"}
