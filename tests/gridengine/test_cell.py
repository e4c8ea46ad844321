import re
from contextlib import contextmanager

import pytest

from tests.support.fake_buildkite import AGENT_TOKEN, API_TOKEN, FakeBuildkite
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("gridengine")

NAMES = ["1st", "a b/c:d@e*?\\ é", "all", "-N", "x" * 250]
SHAPE = "echo $SGE_TASK_ID $SGE_TASK_FIRST $SGE_TASK_LAST $SGE_TASK_STEPSIZE"


def noting(site, name):
    """Return a command line for the settings that notes each call in a file of that name."""
    return ["sh", "-c", f'echo "$*" >> {site.folder}/{name}.calls; exec {name} "$@"', name]


def calls(site, name):
    return (site.folder / f"{name}.calls").read_text().splitlines()


@contextmanager
def common_file(cell, name, text):
    """Give the cell a file such as `sge_request` inside the block."""
    path = cell.sandbox.folder / "default/common" / name
    path.write_text(text)
    try:
        yield
    finally:
        path.unlink()


def test_a_script_that_exits_with_99_or_100_runs_once_and_keeps_its_code(site):
    codes = (99, 100, 227, 228)
    jobs = site.api.submit_many({"command": f"echo {n} >> runs; exit {n}"} for n in codes)
    site.api.wait(jobs, timeout="1m")
    assert [site.end(job) for job in jobs] == [("failed", "exit_code", code) for code in codes]
    assert sorted(map(int, (site.folder / "runs").read_text().split())) == list(codes)


def test_any_name_works_and_a_valid_one_is_the_jobs_own(site, cell):
    jobs = site.api.submit_many({"command": "true", "name": name} for name in [*NAMES, "fit-2.a"])
    jobs = site.api.wait(jobs, timeout="1m")
    assert [(job.state, job.name) for job in jobs[:-1]] == [("finished", name) for name in NAMES]
    assert f"jobnumber    {jobs[-1].native_id}" in cell.run("qacct", "-j", "fit-2.a")


def test_an_array_is_one_job_whatever_its_indices_and_each_task_has_its_own_fate(site, cell):
    site.use(retry_delay="0s")
    command = f"{SHAPE}; [ $SGE_TASK_ID != 1 ] || [ -e tried ] || {{ touch tried; exit 1; }}"
    options = {"array": "0-2,7", "retries": 1, "retry_on": "exit_code", "output": "%A.%a"}
    tasks = site.api.submit_many([{"command": command}], hold=True, **options)
    site.api.run_once()
    number = site.drive(tasks[0], "held").native_id.partition("_")[0]
    assert [site.api.get(task).native_id for task in tasks] == [
        f"{number}_{n}" for n in range(1, 5)
    ]
    site.api.cancel(tasks[2].id)
    site.api.release([task.id for task in tasks[:2]])
    site.api.wait([task.id for task in tasks[:3]], timeout="1m")
    assert site.end(tasks[3].id) == ("held", "user", None)
    site.api.release(tasks[3].id)
    ended = site.api.wait([task.id for task in tasks], timeout="1m")
    assert [(task.state, task.attempt) for task in ended] == [
        *[("finished", 1), ("finished", 2), ("cancelled", 1), ("finished", 1)]
    ]
    assert (site.folder / f"{number}.7").read_text() == "7 0 7 1\n"
    assert site.run("logs", tasks[1].id).stdout == "1 0 7 1\n"


def test_a_sweep_is_one_submission_unless_the_site_limits_arrays(site, cell):
    limited = ["sh", "-c", "echo max_aj_tasks 3"]
    site.use(commands={"qsub": noting(site, "qsub"), "qconf": limited})
    script = site.write("row.sh", '#!/bin/sh\necho "$1 $JOB_NAME $SGE_TASK_ID"\n')
    site.run("submit", "--wait", "--param", "x=a,b,c,d", "--name", "n-{x}", script, "{x}")
    assert [site.run("logs", id_).stdout for id_ in (1, 4)] == ["a n-a 0\n", "d n-d 3\n"]
    assert re.findall(r" -t (\S+)", " ".join(calls(site, "qsub"))) == ["1-3:1", "1-1:1"]


def test_an_array_whose_reply_is_lost_is_found_and_each_task_runs_once(site):
    silent = ["sh", "-c", 'qsub "$@" >/dev/null; kill -KILL $$', "qsub"]
    site.use(commands={"qsub": silent})
    tasks = site.api.submit_many([{"command": "echo $SGE_TASK_ID >> runs"}], array="0-1")
    tasks = site.api.wait(tasks, timeout="1m")
    assert [(task.state, task.attempt) for task in tasks] == [("finished", 1)] * 2
    assert sorted((site.folder / "runs").read_text().split()) == ["0", "1"]


def test_tasks_that_are_submitted_alone_see_their_array(site):
    site.use(max_array_size=1)
    tasks = site.api.wait(site.api.submit_many([{"command": SHAPE}], array="0-1"), timeout="1m")
    assert [task.native_id.isdigit() for task in tasks] == [True, True]
    assert site.run("logs", tasks[1].id).stdout == "1 0 1 1\n"


def test_a_job_is_replayed_with_more_time(site):
    job = site.api.submit(command="[ -e tried ] || { touch tried; sleep 600; }", time="2s")
    assert site.api.wait(job, timeout="1m").reason == "timeout"
    site.run("replay", job.id, "--resubmit", "--time", "5m")
    assert site.api.wait(job, timeout="1m").state == "finished"


def test_buildkite_steps_run_with_their_tags(site, cell):
    with FakeBuildkite(limit=10_000) as ci:
        token = site.write("agent-token", f"{AGENT_TOKEN}\n")
        source = {"poll_interval": "0.5s", "requests_per_minute": 6000, "workdir": site.folder}
        agent = ["sh", "-c", "echo $NSLOTS > slots; exit 3", "agent"]
        settings = ci.settings(agent_token_file=token, agent_command=agent, **source)
        site.configure(settings=settings, hpc=cell.settings | {"poll_interval": "0.5s"})
        site.env["BK_API"] = API_TOKEN
        ci.step("sge_pe_smp=3")
        site.start("run")
        eventually(lambda: (file := site.folder / "slots").exists() and file.read_text() == "3\n")


def test_a_job_in_the_error_state_fails_with_its_reason_and_is_deleted(site, cell):
    job = site.api.submit(command="true", scheduler_options="-S /nowhere/bash")
    job = site.api.wait(job, timeout="1m")
    assert (job.state, job.reason) == ("failed", "rejected")
    assert re.match(r'Eqw: .*unable to find shell "/nowhere/bash"', job.detail)
    assert cell.live_ids() == []


def test_accounting_is_asked_once_for_all_jobs_and_may_lag(site, cell):
    """The accounting file is put back only after the jobs have left the queue."""
    held = site.folder / "held-back"
    lagging = f'echo "$*" >> {site.folder}/qacct.calls; exec qacct -f {held} "$@"'
    site.use(commands={"qacct": ["sh", "-c", lagging, "qacct"]})
    held.write_text("")
    slow = site.api.submit_many([{"command": "sleep 600"}] * 2, time="1s")
    carries_on = "trap 'touch warned' USR1; until [ -e warned ]; do sleep 0.1; done; true"
    warned = site.api.submit(command=carries_on, scheduler_options="-l s_rt=2")
    quick = site.api.wait(site.api.submit(command="exit 4"), timeout="1m")
    assert site.end(quick) == ("failed", "exit_code", 4)
    eventually(lambda: not cell.live_ids())
    site.api.run_once()
    assert not any(site.api.get(job).ended_at for job in [*slow, warned])

    held.write_bytes((cell.sandbox.folder / "default/common/accounting").read_bytes())
    (site.folder / "qacct.calls").unlink()
    site.api.run_once()
    assert [site.end(job)[:2] for job in slow] == [("failed", "timeout")] * 2
    assert site.end(warned) == ("finished", None, 0)
    assert len([call for call in calls(site, "qacct") if call.endswith("-m")]) == 1


def test_without_accounting_the_ends_are_still_known(site):
    site.use(accounting=False, lost_after="0s", commands={"qacct": "/nowhere"})
    late = site.api.submit(command="sleep 600", time="2s")
    jobs = [late, *site.api.submit_many([{"command": "true"}, {"command": "exit 99"}])]
    site.api.wait(jobs, timeout="1m")
    assert [site.end(job) for job in jobs] == [
        *[("failed", "timeout", None), ("finished", None, 0), ("failed", "exit_code", 99)]
    ]


def test_a_job_that_the_list_leaves_out_is_not_lost(site, cell):
    site.use(lost_after="0s")
    job = site.drive(site.api.submit(command="true", **cell.never_starts), "submitted")
    with common_file(cell, "sge_qstat", "-s r -u nobody\n"):
        site.api.run_once()
        assert site.api.get(job) == job
    with common_file(cell, "sge_qstat", "-l h_rt=1 -pe nothing -q nowhere\n"):
        site.api.run_once()
        site.api.run_once()
        assert site.api.get(job).state == "submitted"


def test_the_sites_defaults_apply_but_cannot_break_the_handshake(site, cell):
    with common_file(cell, "sge_request", "-A site -j n -b y -l h_rt=500\n"):
        job = site.api.wait(site.api.submit(command="echo $SGE_ACCOUNT"), timeout="1m")
        assert site.run("logs", job.id).stdout == "site\n"
    with common_file(cell, "sge_request", "-now y\n"):
        assert "-now y is refused" in site.run("submit", "--", "true", status=2).stderr


def test_a_dependency_and_a_users_hold_are_told_apart(site, cell):
    first = site.api.submit(command="true", name="first", hold=True)
    options = {"scheduler_options": "-hold_jid first", "array": "1-2"}
    tasks = [task.id for task in site.api.submit_many([{"command": "true"}], **options)]
    assert "waiting for a dependency" in site.drive(tasks[1], "submitted").detail
    site.api.hold(tasks[0])
    site.api.run_once()
    assert [site.end(task)[:2] for task in tasks] == [("held", "user"), ("submitted", None)]
    site.api.release([first.id, tasks[0]])
    assert {job.state for job in site.api.wait(tasks, timeout="1m")} == {"finished"}


def test_a_suspended_and_rescheduled_job_is_followed(site, cell):
    command = "echo run >> runs; [ $RESTARTED = 0 ] || exit 0; sleep 600"
    job = site.drive(site.api.submit(command=command, scheduler_options="-r y"), "running")
    site.until_exists("runs")
    cell.run("qmod", "-sj", job.native_id)
    assert site.drive(job, "held").reason == "suspended"
    cell.run("qmod", "-usj", job.native_id)
    site.drive(job, "running")
    cell.run("qmod", "-rj", job.native_id)
    job = site.api.wait(job, timeout="2m")
    assert (job.state, site.json("show", job.id)["attempts"][0]["runs"]) == ("finished", 2)


def test_an_arrays_tasks_are_adopted_with_their_output(site, cell):
    script = site.write("t.sh", "echo task $SGE_TASK_ID; [ $SGE_TASK_ID = 1 ] || sleep 600\n")
    number = cell.run("qsub", "-terse", "-cwd", "-t", "1-2", script).partition(".")[0]
    eventually(lambda: len(cell.live_ids()) == 1 and (site.folder / f"t.sh.o{number}.2").exists())
    (second,) = site.api.adopt(f"{number}.2")
    assert eventually(lambda: site.run("logs", second.id).stdout) == "task 2\n"
    assert [job.state for job in site.api.adopt(number)] == ["finished", "running"]


def test_doctor_checks_the_sites_names(site, cell):
    said = site.run("doctor").stdout
    assert "its qsub is Grid Engine's" in said
    assert "--gpus needs gpu_resource to be set" in said
    for setting, fix in [
        ({"parallel_environment": "openmp"}, "parallel_environment to one of smp"),
        ({"memory_resource": "m_mem_free"}, "memory_resource to one that `qconf -sc` lists"),
        ({"gpu_resource": "slots"}, "gpus_per_slot = true"),
    ]:
        site.use(**setting)
        assert f"Fix: set clusters.hpc.{fix}" in site.run("doctor", status=1).stdout


def test_resources_have_the_sites_names(site, cell):
    site.use(memory_resource="h_data", gpu_resource="h_core")
    job = site.api.submit(command="echo $NSLOTS", cpus=4, memory="2G", gpus=1, time="10m")
    job = site.api.wait(job, timeout="1m")
    assert site.run("logs", job.id).stdout == "4\n"
    assert "-l h_core=1,h_data=512M,h_rt=600 -pe smp 4" in cell.run("qacct", "-j", job.native_id)
    (run,) = eventually(lambda: site.json("sql", "SELECT * FROM usage WHERE status = 'recorded'"))
    assert (run["cpus"], run["memory_bytes"], run["gpus"]) == (4, 2**31, 1)


@pytest.mark.parametrize("wrong", ["pbs", "cobalt"])
def test_a_cluster_that_names_another_scheduler_is_told_so(site, cell, wrong):
    site.use(scheduler=wrong)
    for command in (["submit", "--", "true"], ["doctor"]):
        done = site.start(*command)
        said = "".join(done.communicate())
        assert done.returncode
        assert "but its qsub is Grid Engine's" in said
        assert 'set clusters.hpc.scheduler = "gridengine"' in said
    assert cell.live_ids() == []


def test_without_settings_only_the_cluster_of_this_qsub_exists(site, cell):
    site.configure()
    said = "".join(site.start("doctor").communicate())
    assert re.findall(r"cluster (pbs|cobalt|gridengine):", said) == ["gridengine"]
    refused = site.run("submit", "--cluster", "pbs", "--", "true", status=2)
    assert "--cluster gridengine" in refused.stderr
    only_qsub = {"PATH": str(cell.sandbox.folder / "commands")}
    unsaid = site.run("submit", "--", "true", status=2, env=only_qsub)
    assert "--cluster gridengine, since it is Grid Engine's" in unsaid.stderr


def test_an_id_that_comes_round_again_is_another_job(site, cell):
    command = "until [ -e go ]; do sleep 0.1; done; exit 3"
    old = site.drive(site.api.submit(command=command, name="same"), "running")
    site.write("go", "")
    eventually(lambda: not cell.live_ids())
    with cell.outage():
        (cell.sandbox.folder / "spool/qmaster/jobseqnum").write_text(f"{int(old.native_id) - 1}\n")
    new = site.api.wait(site.api.submit(command="true", name="same"), timeout="1m")
    assert new.native_id == old.native_id
    assert (site.end(old), site.end(new)) == (("failed", "exit_code", 3), ("finished", None, 0))
