import pytest

from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("htcondor")

RERUN = "[ -e first-run ] || { touch first-run; sleep 600; }"


def ad(pool, job, *names):
    return pool.run("condor_q", job.native_id, "-af:t", *names).split("\t")


def test_an_eviction_ends_a_run_and_not_the_job(site, pool):
    job = site.drive(site.api.submit(command=RERUN), "running")
    site.until_exists("first-run")
    pool.run("condor_vacate_job", job.native_id)
    assert site.api.wait(job, timeout="2m").state == "finished"
    assert site.events(job)[3:] == ["start", "requeue", "start", "finish"]


def test_a_cancel_is_confirmed_only_when_the_job_has_stopped(site):
    slow = "trap 'sleep 2; touch stopped; exit' TERM; touch ready; sleep 600 & wait"
    job = site.drive(site.api.submit(command=slow), "running")
    site.until_exists("ready")
    assert site.api.cancel(job).state == "cancelled"
    assert (site.folder / "stopped").exists()


@pytest.mark.parametrize(
    "name", ['a"b', "ends in \\", '\\" + "', "$(Cluster) $$(OpSys) $ENV(HOME)", "a, b # é"]
)
def test_text_becomes_no_macro_and_no_expression(site, pool, name):
    workdir = site.folder / name.replace("$$", "$")
    workdir.mkdir()
    options = {"name": name, "workdir": workdir, "env": {"SECRET": "hunter2"}, "hold": True}
    job = site.drive(site.api.submit(command="true", **options), "held")
    (listing,) = site.api._context.clusters["hpc"].list_adoptable(all_users=False)
    assert listing.name.replace("$ $", "$$").strip('"') == name.strip('"')
    assert listing.workdir == ("/" if "\\" in name else str(workdir))
    assert "hunter2" not in pool.run("condor_q", "-long", job.native_id)
    site.api.release(job)
    assert site.api.wait(job, timeout="1m").state == "finished"


def test_resources_are_requested_and_what_was_given_is_recorded(site, pool):
    job = site.api.submit(command="true", cpus=2, ntasks=2, memory="1G", account="bio", hold=True)
    job = site.drive(job, "held")
    assert ad(pool, job, "RequestCpus", "RequestMemory", "AcctGroup") == ["4", "1024", "bio"]
    site.api.release(job)
    site.api.wait(job, timeout="1m")
    (attempt,) = site.json("show", job.id)["attempts"]
    assert (attempt["project"], attempt["cpus"], attempt["hosts"]) == ("bio", 4, "localhost")


DESCRIPTION = """\
# Its files are transferred, as in a pool with no shared file system.
executable = task.sh
arguments  = $(Process) \\
             $(word)
should_transfer_files = YES
transfer_input_files = input
out = task
output = $(out).$(Cluster).$(Process).out
log = all.log
periodic_release = true
queue 2
"""


def test_a_description_file_is_submitted_as_it_is_and_queue_n_is_an_array(site, pool):
    task = '#!/bin/sh\necho "$@" $(cat input) $TRACKER_JOB_ID $GIVEN; exit $1\n'
    site.write("task.sh", task).chmod(0o755)
    site.write("input", "data")
    site.write("job.sub", DESCRIPTION.replace("\n", "\r\n"))
    ids = site.run("submit", "--env", "GIVEN=x", "job.sub", "word=$(Cluster)").stdout.split()
    first, second = site.api.wait(ids, timeout="2m")
    assert (site.end(first), site.end(second)) == (
        ("finished", None, 0),
        ("failed", "exit_code", 1),
    )
    assert site.run("logs", second.id).stdout == "1 $(Cluster) data 2 x\n"
    assert (site.folder / f"task.{second.native_id.partition('.')[0]}.1.out").exists()
    assert "Job terminated" in (site.folder / "all.log").read_text()


def test_a_jobs_own_expressions_neither_lift_the_first_hold_nor_undo_the_time_limit(site, pool):
    spellings = ("periodic_release=true", "PeriodicRelease=true", "+PeriodicRelease=true")
    held = site.api.submit_many(
        ({"scheduler_options": s} for s in spellings), command="true", hold=True
    )
    limited = site.api.submit(
        command="sleep 600", time="2s", scheduler_options="+PeriodicRemove=false"
    )
    assert site.api.wait(limited, timeout="1m").reason == "timeout"
    assert [site.end(job) for job in held] == [("held", "user", None)] * 3


def test_aliases_and_conditions_mean_what_they_do_to_condor_submit(site):
    lines = ["executable = /bin/echo", "arguments = $(Step)", "initial_dir = run$(Process)"]
    lines += ["stdout = o.txt", "UserLog = log", "max_idle = 1", "if false"]
    lines += ["periodic_release = true", "error = /no/such", "endif", "queue 2"]
    for index in range(2):
        (site.folder / f"run{index}").mkdir()
    site.run("submit", "--timeout", "1m", site.write("job.sub", "\n".join(lines)))
    assert [(site.folder / f"run{n}/o.txt").read_text() for n in range(2)] == ["0\n", "1\n"]
    assert site.run("logs", 2).stdout == "1\n"
    assert (site.folder / "run1/log").exists()


def test_a_pool_that_keeps_no_history(site, monkeypatch):
    monkeypatch.setenv("_CONDOR_HISTORY", "")
    assert "there is no history" in site.run("doctor").stdout
    site.run("submit", "--timeout", "1m", "--", "sh", "-c", "exit 6", status=6)


def test_a_hold_by_htcondor_shows_its_reason(site):
    site.write("job.sub", "executable = /no/such\ntransfer_executable = false\nqueue\n")
    job = site.submit("job.sub")
    eventually(lambda: site.api.run_once() or site.end(job)[:2] == ("held", "scheduler"))
    assert "Failed to execute '/no/such'" in " ".join(site.run("show", job).stdout.split())


def test_a_job_that_history_has_forgotten_ends_as_its_own_log_says(site, pool):
    site.write("job.sub", "executable = /bin/sh\narguments = \"-c 'exit 4'\"\nlog = mine\nqueue\n")
    jobs = site.api.submit_many([{"script": "job.sub"}, {"command": "exit 5"}], hold=True)
    native_ids = [site.drive(job, "held").native_id for job in jobs]
    pool.run("condor_release", *native_ids)
    eventually(lambda: not pool.live_ids())
    for history in (pool.sandbox.folder / "spool").glob("history*"):
        history.write_text("")
    site.api.run_once()
    assert [site.end(job) for job in jobs] == [("failed", "exit_code", code) for code in (4, 5)]
    assert site.api.get(jobs[0]).started_at


def test_the_log_source_tracks_others_jobs_and_leaves_ours_alone(site, pool):
    log = pool.sandbox.environment["CONDOR_SANDBOX_EVENT_LOG"]
    source = {"kind": "htcondor-log", "cluster": "hpc", "path": log, "start_at": "end"}
    site.configure(
        settings={"sources": {"pool": source | {"poll_interval": "0.1s"}}},
        hpc=pool.settings | {"poll_interval": "0.3s", "max_active": 1},
    )
    site.api.run_once()
    theirs = pool.submit(site.write("theirs.sh", "#!/bin/sh\nexec sleep 600\n"), "theirs")
    site.start("run")
    eventually(lambda: site.api.list(state="running"))
    site.until(site.api.submit(command="true", name="ours"), "finished")
    pool.cancel(theirs)
    site.until(f"hpc:{theirs}", "cancelled")
    assert [(job.name, job.source) for job in site.api.list()] == [
        ("theirs", "pool"),
        ("ours", "submit"),
    ]
