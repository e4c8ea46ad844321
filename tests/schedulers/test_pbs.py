"""The tracker against the fake PBS, in what the contract suite does not reach."""

import time
from datetime import UTC, datetime

import pytest

from tests.support.backends.pbs import Pbs
from tests.support.site import Site, eventually
from tracker import config
from tracker.core.errors import InputError
from tracker.core.records import Phase
from tracker.core.states import Action
from tracker.schedulers import registry
from tracker.schedulers.base import AccountingQuery

UNTIL_TOLD = "touch ready; until [ -e go ]; do sleep 0.05; done"
STUBBORN = "trap 'exit 0' TERM; sleep 600 & wait"
ENDED = {"job_state": "F", "substate": 92, "Exit_status": 0, "stime": 1772366400, "run_count": 1}


@pytest.fixture
def pbs(request, tmp_path):
    backend = Pbs(request, tmp_path)
    yield backend
    backend.close()


@pytest.fixture
def site(tmp_path, pbs):
    quick = {"poll_interval": "0.2s", "min_query_interval": "0s"}
    with Site(tmp_path) as site:
        site.configure(hpc=pbs.settings | quick | {"commands": pbs.commands})
        yield site


@pytest.fixture
def cluster(site):
    return registry.clusters(config.load(site.config))["hpc"]


def accounts(cluster, *native_ids):
    return cluster.accounting(
        "", [AccountingQuery(id_, datetime.now(UTC), None) for id_ in native_ids]
    )


def test_without_history_the_exit_files_tell_each_end(site, pbs, cluster):
    pbs.configure(history=False)
    jobs = site.api.submit_many({"command": text} for text in ("true", "exit 137", "kill -9 $$"))
    late = site.api.submit(command=STUBBORN, time="1s")
    cancelled = site.drive(site.api.submit(command=STUBBORN), "running")
    site.api.cancel(cancelled)
    site.api.wait([*jobs, late], timeout="1m")
    assert [site.end(job) for job in (*jobs, late, cancelled)] == [
        ("finished", None, 0),
        ("failed", "exit_code", 137),
        ("failed", "signal", 137),
        ("failed", "timeout", None),
        ("cancelled", "user", None),
    ]
    assert "no job history" in cluster.check_health()


def test_an_old_release_has_no_json_and_no_status_for_a_time_limit(site, pbs):
    pbs.configure(json=None, limit_status=None)
    jobs = site.api.submit_many([{"command": "true"}, {"command": STUBBORN, "time": "1s"}])
    site.api.wait(jobs, timeout="1m")
    assert [site.end(job)[:2] for job in jobs] == [("finished", None), ("failed", "timeout")]
    assert pbs["jobs"][site.api.get(jobs[1]).native_id]["Exit_status"] == 271


def test_a_pbs_script_runs_as_written_and_the_trackers_options_beat_it(site, pbs):
    script = site.write(
        "job.pbs",
        "#!/bin/sh\n#PBS -N sweep -J 3-4 -q workq -A theirs -V\n#PBS -o out.^array_index^ -j oe\n"
        "#PBS -l select=2:ncpus=4:mem=1gb,walltime=01:00:00\n#PBS -v SECRET=swordfish,GIVEN=no\n"
        'echo "$PBS_ARRAY_INDEX $PBS_O_WORKDIR $PBS_JOBNAME $SECRET $GIVEN" >&2\n',
    )
    (workdir := site.folder / "work").mkdir()
    request = {"script": script, "workdir": workdir, "env": {"GIVEN": "marlin"}}
    tasks = site.api.submit_many([request], memory="2G", time="90m", partition="debug")
    tasks = site.api.wait(tasks, timeout="1m")
    for index in (3, 4):
        expected = f"{index} {workdir} sweep swordfish marlin\n"
        assert (workdir / f"out.{index}").read_text() == expected
    job = pbs["jobs"][tasks[0].native_id]
    assert job["Resource_List"] == {"select": "2:ncpus=4:mem=2048mb", "walltime": "01:30:00"}
    assert (job["queue"], job["Account_Name"]) == ("debug", "theirs")
    assert "swordfish" not in pbs.file.read_text()
    assert "marlin" not in pbs.file.read_text()


def test_what_cannot_be_submitted_is_refused_at_once(site):
    with pytest.raises(InputError, match="cannot be spread evenly"):
        site.api.submit(command="true", nodes=2, gpus=3)
    with pytest.raises(InputError, match="not the id of a PBS job"):
        site.api.adopt("workq")


def test_a_job_waits_for_room_under_a_limit(site, pbs):
    pbs.configure(max_queued=0)
    job = site.api.submit(command="true")
    site.api.run_once()
    assert site.api.get(job).state == "pending"
    assert "per-user limit" in site.api.get(job).detail


def test_a_rerun_is_another_run_of_the_same_attempt(site, pbs):
    job = site.drive(site.api.submit(command=UNTIL_TOLD), "running")
    assert job.native_id == "101.pbs01.cluster.example.org"
    site.until_exists("ready")
    pbs.run("qrerun", job.native_id)
    eventually(lambda: pbs["jobs"][job.native_id]["job_state"] == "Q")
    site.write("go", "")
    assert site.api.wait(job, timeout="1m").attempt == 1
    assert site.events(job)[3:] == ["start", "requeue", "start", "finish"]


def test_the_handshakes_hold_is_lifted_from_under_a_dependency(site, pbs):
    job = site.api.submit(command="true", scheduler_options="-W depend=afterok:7")
    job = site.drive(job, "submitted")
    assert pbs["jobs"][job.native_id]["Hold_Types"] == "s"
    assert "dependency" in job.detail


def test_a_hold_spares_a_job_that_has_started_since_the_poll(site, pbs, cluster):
    script = site.write("job.sh", f'cd "$PBS_O_WORKDIR"; {UNTIL_TOLD}')  # PBS starts it in $HOME.
    running, waiting = pbs.submit(script, "a"), pbs.add(7)
    assert cluster.act(Action.HOLD, "", [running, waiting]) == {}
    assert [pbs["jobs"][id_]["job_state"] for id_ in (running, waiting)] == ["R", "H"]


@pytest.mark.parametrize(
    ("server", "name", "commands"),
    [({}, "1e3", 2), ({}, "005", 3), ({"json": "first only"}, "a", 3), ({"json": None}, "a", 3)],
)
def test_no_oddity_of_the_json_hides_a_job_or_costs_a_query_each(
    pbs, cluster, server, name, commands
):
    pbs.configure(**server)
    live = [pbs.add(number, Job_Name=name) for number in range(1, 21)]
    pbs.add(21, **ENDED)
    assert [record.native_id for record in cluster.queue("")] == live
    assert len(pbs.take_calls()) == commands
    assert {job.name for job in cluster.list_adoptable(all_users=False)} == {name}


def test_history_is_asked_only_about_the_jobs_that_are_missing(pbs, cluster):
    ended, _ = pbs.add(1, **ENDED), pbs.add(2, **ENDED)
    (found,) = accounts(cluster, ended, "3.pbs01.cluster.example.org")
    assert (found.native_id, found.phase) == (ended, Phase.COMPLETED)


@pytest.mark.parametrize("on_stdout", [False, True])
@pytest.mark.parametrize("json", ["valid", None])
def test_an_error_about_one_job_does_not_block_another(pbs, cluster, on_stdout, json):
    ended, live, secret = pbs.add(1, **ENDED), pbs.add(2), pbs.add(3)
    pbs.configure(errors_on_stdout=on_stdout, json=json, secret_jobs=[secret])
    phases = {record.native_id: record.phase for record in cluster.queue("")}
    assert phases == {live: Phase.QUEUED, secret: Phase.UNKNOWN}
    found = accounts(cluster, "9.pbs01.cluster.example.org", secret, ended)
    phases = {record.native_id: record.phase for record in found}
    assert phases == {ended: Phase.COMPLETED, secret: Phase.UNKNOWN}


@pytest.mark.parametrize("history", [True, False])
def test_a_job_that_its_routing_queue_drops_is_rejected(site, pbs, history):
    pbs.configure(history=history, default_queue="nowhere")
    quick = {"poll_interval": "0.2s", "min_query_interval": "0s", "lost_after": "1s"}
    site.configure(hpc=pbs.settings | quick | {"commands": pbs.commands})
    queues = [{"partition": "nowhere"}, {}, {"partition": "route"}]
    jobs = site.api.wait(site.api.submit_many(queues, command="true"), timeout="1m")
    assert [site.end(job)[:2] for job in jobs] == [
        *[("failed", "rejected")] * 2,
        ("finished", None),
    ]
    assert all("routing queue nowhere" in job.detail for job in jobs[:2])


def test_a_job_whose_record_cannot_be_read_is_not_absent(site, pbs):
    job = site.drive(site.api.submit(command="true", **pbs.never_starts), "submitted")
    pbs.set(job.native_id, Job_Name="x\n\nJob Id: 7.pbs")
    pbs.configure(json=None)
    site.api.run_once()
    assert site.api.get(job) == job
    assert "unreachable" in site.run("stuck").stdout


def test_times_do_not_depend_on_the_trackers_zone(site, pbs):
    native_id = pbs.add(7, **ENDED, ctime=ENDED["stime"])
    site.run("adopt", native_id, env={"TZ": "EST5"})
    assert site.api.get(1).started_at == datetime(2026, 3, 1, 12, tzinfo=UTC)


def test_a_job_that_another_server_has_taken_is_followed_there(pbs, cluster):
    native_id = pbs.add(7, job_state="M", substate=94)
    running = pbs["jobs"][native_id] | {"job_state": "R", "stime": int(time.time())}
    pbs.configure(moved={native_id: running})
    assert cluster.queue("") == []
    assert [record.phase for record in accounts(cluster, native_id)] == [Phase.UNKNOWN]
    assert [record.phase for record in cluster.queue("")] == [Phase.RUNNING]


def test_another_users_job_is_only_watched(site, pbs):
    native_id = pbs.add(7, Job_Owner="ada@login2", comment="Can Never Run: Insufficient ncpus")
    assert site.api.adopt(name="*") == []
    (job,) = site.api.adopt(name="*", all_users=True)
    assert (job.owner, job.state) == ("ada", "submitted")
    pbs.set(native_id, job_state="R", stime=int(time.time()))
    site.drive(job, "running")


def test_an_array_is_adopted_whole_or_by_subjob(site, pbs):
    path = "login1:/sweep.o7.^array_index^"
    array = pbs.add("7[]", job_state="B", stime=int(time.time()), Output_Path=path)
    subjob = pbs.add("7[2]", Output_Path=path)
    jobs = site.api.adopt(["7[]", "7[2]"])
    assert [(job.native_id, job.state) for job in jobs] == [
        (array, "running"),
        (subjob, "submitted"),
    ]
    pbs.set(subjob, job_state="R", stime=int(time.time()))
    site.drive(jobs[1], "running")
    pbs.set(subjob, job_state="X", substate=93, Exit_status=4)
    assert site.drive(jobs[1], "failed").exit_code == 4
    assert site.api.get(jobs[0]).state == "running"


def test_a_request_that_can_never_run_is_told_from_one_that_waits(pbs, cluster):
    pbs.add(7, comment="Can Never Run: Insufficient amount of resource: ncpus (R: 99 A: 2 T: 2)")
    pbs.add(8, comment="Not Running: Insufficient amount of resource: ncpus (R: 2 A: 0 T: 2)")
    assert [cluster.can_never_start(job.detail) for job in cluster.queue("")] == [True, False]


def test_a_rerun_replaces_what_the_directives_said_and_keeps_the_scheduler_options(site):
    script = site.write("job.sh", "#!/bin/sh\n#PBS -l ncpus=1 -m a -v A=1,B=1\nexit 1\n")
    job = site.api.wait(site.api.submit(script, scheduler_options=["-l walltime=1:00:00"]))
    script.write_text("#!/bin/sh\n#PBS -l ncpus=2,walltime=5 -v A=2\necho $A$B\n")
    site.run("rerun", job.id)
    assert site.api.wait(job).state == "finished"
    assert " -l ncpus=2 -l walltime=1:00:00\n" in site.run("show", job.id).stdout
    assert site.run("logs", job.id).stdout == "2\n"
