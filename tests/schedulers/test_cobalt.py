"""What the contract suite leaves out, against the fake Cobalt."""

import pytest

from tests.support.backends.cobalt import Cobalt
from tests.support.site import Site, eventually
from tracker.core.errors import InputError, TrackerError
from tracker.core.states import Action
from tracker.schedulers.cobalt import adapter

GATED = "while [ ! -e go ]; do sleep 0.05; done"
STOPPED = ("-q", "stopped")


@pytest.fixture
def cobalt(request, tmp_path):
    backend = Cobalt(request, tmp_path)
    yield backend
    backend.close()


@pytest.fixture
def site(tmp_path, cobalt, request):
    marker = request.node.get_closest_marker("cluster")
    quick = {"poll_interval": "0.2s", "min_query_interval": "0s", "commands": cobalt.commands}
    with Site(tmp_path) as site:
        cluster = cobalt.settings | quick | (marker.kwargs if marker else {})
        site.configure(settings={"state_dir": tmp_path / "the state"}, hpc=cluster)
        yield site


def script(site, body):
    return site.write("job.sh", f"#!/bin/sh\n{body}\n")


def left_the_queue(cobalt):
    eventually(lambda: not cobalt.live_ids())


def test_directives_apply_and_yield_to_options(site, cobalt, monkeypatch):
    monkeypatch.setenv("A", "submitter")
    (site.folder / "run").mkdir()
    site.write("run/in", "typed\n")
    directives = (
        "#COBALT -n 4 -t 1:00:00 -A old --jobname sim -h # until Monday\n"
        "#COBALT --cwd run -O $jobid -i in --env A=directive:B=directive\n"
    )
    path = script(site, directives + 'echo "$A $B"; cat')
    job = site.drive(site.api.submit(script=path, account="new", env={"B": "s3cret"}), "held")
    assert (job.name, job.reason) == ("sim", "user")
    given = cobalt.job(job.native_id)["qsub"]
    assert {"--nodecount=4", "--time=1:00:00", "--project=new", "--jobname=sim"} <= set(given)
    assert not [word for word in given if "s3cret" in word or "directive:" in word]

    site.api.release(job)
    assert site.api.wait(job, timeout="1m").state == "finished"
    output = site.folder / f"run/{job.native_id}.output"
    assert output.read_text() == "directive s3cret\ntyped\n"


@pytest.mark.cluster(default_time="2h")
def test_the_defaults_are_one_node_and_the_clusters_time(site, cobalt):
    requests = [{"command": "true"}, {"command": "true", "time": "61s"}]
    jobs = [site.drive(job, "held") for job in site.api.submit_many(requests, hold=True)]
    assert [cobalt.job(job.native_id)["minutes"] for job in jobs] == [120, 2]
    assert "--nodecount=1" in cobalt.job(jobs[0].native_id)["qsub"]


def test_a_job_with_no_time_where_the_queue_has_no_limit_is_told_what_to_do(site):
    job = site.drive(site.api.submit(command="true", partition="unlimited"), "failed")
    assert job.reason == "rejected"
    assert job.detail.endswith("(give the job a --time, or set clusters.hpc.default_time)")


def test_a_full_queue_makes_a_job_wait(site, cobalt):
    with cobalt.editing() as state:
        state["queues"]["stopped"]["maxqueued"] = 1
    first, second = site.api.submit_many([{"command": "true"}] * 2, partition="stopped")
    site.drive(first, "submitted")
    second = site.api.get(second)
    assert second.state == "pending"
    assert second.detail.startswith("The limit of 1 jobs per user")


def test_without_an_exit_code_the_exit_file_decides(site, cobalt):
    with cobalt.editing() as state:
        state["loses_exit_codes"] = True
    jobs = site.api.submit_many([{"command": "true"}, {"command": "exit 4"}])
    site.api.wait(jobs, timeout="1m")
    assert [site.end(job) for job in jobs] == [("finished", None, 0), ("failed", "exit_code", 4)]
    assert "exit code of None" in site.api.get(jobs[0]).detail


def test_a_late_log_is_waited_for_though_the_exit_file_is_there(site, cobalt):
    job = site.drive(site.api.submit(command=GATED), "running")
    with cobalt.late_logs():
        site.write("go", "")
        left_the_queue(cobalt)
        site.api.run_once()
        assert site.api.get(job).state == "running"
    assert "exit code of 0" in site.drive(job, "finished").detail


def test_a_log_that_cannot_be_read_is_no_outcome_and_holds_up_no_other(site, cobalt):
    ids = [cobalt.submit(script(site, GATED), name) for name in ("blind", "plain")]
    blind, plain = site.api.adopt(name="*")
    log = site.folder / f"{ids[0]}.cobaltlog"
    site.write("go", "")
    left_the_queue(cobalt)
    log.rename("aside")
    log.mkdir()
    site.drive(plain, "finished")
    assert site.api.get(blind).state == "running"
    log.rmdir()
    (site.folder / "aside").rename(log)
    site.drive(blind, "finished")


def test_a_watchers_jobs_are_told_apart_in_their_one_log(site, cobalt):
    ids = []
    for name, body in {"bad": "exit 3", "good": "true", "live": f"{GATED}; exit 5"}.items():
        left_the_queue(cobalt)
        ids.append(cobalt.submit(script(site, body), name, "--debuglog", "cobalt.log"))
    jobs = [site.api.adopt(id_, scheduler_log="cobalt.log")[0] for id_ in ids]
    site.write("go", "")
    jobs = site.api.wait(jobs, timeout="1m")
    assert [(job.name, job.exit_code) for job in jobs] == [("bad", 3), ("good", 0), ("live", 5)]


@pytest.mark.cluster(scheduler_log="cobalt.log")
@pytest.mark.parametrize("options", [("-O", "run"), ("--debuglog", "cobalt.log")])
def test_an_adopted_jobs_log_is_found(site, cobalt, options):
    native_id = cobalt.submit(script(site, "true"), "theirs", "-h", *options)
    (job,) = site.api.adopt(name="theirs")
    cobalt.cancel(native_id)
    assert "user delete requested" in site.drive(job, "cancelled").detail


def test_another_users_job_is_followed_but_not_touched(site, cobalt):
    native_id = cobalt.submit(script(site, "true"), "theirs", *STOPPED)
    cobalt.set(native_id, user="grace")
    assert not site.api.adopt(name="*")
    (job,) = site.api.adopt(name="*", all_users=True)
    cobalt.set(native_id, admin_hold=True)
    assert site.drive(job, "held").owner == "grace"


def test_a_job_that_qstat_cannot_print_hides_no_other(site, cobalt):
    names = ["a", "café", "JobID: 5\n\nb"]
    ids = [cobalt.submit(script(site, "true"), name, *STOPPED) for name in names]
    jobs = site.api.adopt(name="*")
    assert [job.native_id for job in jobs] == ids
    assert [job.name for job in jobs] == ["a", "job", "JobID: 5??b"]
    ours = site.drive(site.api.submit(command="true", name="thé", hold=True), "held")
    assert (ours.name, cobalt.job(ours.native_id)["jobname"]) == ("thé", "th_")


def test_adopting_tells_gone_from_an_outage_and_from_a_mistake(site, cobalt):
    with pytest.raises(TrackerError, match="knows no job 5"):
        site.api.adopt("5")
    with cobalt.outage(), pytest.raises(TrackerError, match="cannot ask hpc: component error"):
        site.api.adopt("5")
    with pytest.raises(InputError, match="not the id of a Cobalt job"):
        site.api.adopt("default")
    with pytest.raises(InputError, match=r"cannot be read: .*/typo.log: No such file"):
        site.api.adopt("5", scheduler_log="typo.log")


def test_a_failed_dependency_is_the_schedulers_hold(site, cobalt):
    first = cobalt.submit(script(site, "true"), "first", *STOPPED)
    job = site.api.submit(command="true", scheduler_options=f"--dependencies={first}")
    assert site.drive(job, "submitted").detail == "dep_hold"
    cobalt.cancel(first)
    job = site.drive(job, "held")
    assert (job.reason, job.detail) == ("scheduler", "dep_fail")


def test_a_hold_that_comes_too_late_leaves_no_trace(site, cobalt):
    native_id = cobalt.submit(script(site, GATED), "started", "--preemptable")
    settings = adapter.CobaltSettings(scheduler="cobalt", commands=cobalt.commands)
    assert adapter.Cobalt("hpc", settings, site.state, {}).act(Action.HOLD, "", [native_id]) == {}
    assert not cobalt.job(native_id)["user_hold"]
