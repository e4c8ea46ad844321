"""The reporter against each dialect of the server, with jobs on the fake Slurm."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.fake_cockpit import TOKEN, VERSIONS, FakeCockpit
from tests.support.server import DROP, Answer
from tracker import InputError
from tracker.engine.resync import resync
from tracker.operations import doctor
from tracker.operations.dry_run import dry_run
from tracker.reporters.clustercockpit import hosts, numbering
from tracker.reporters.clustercockpit.settings import CockpitSettings
from tracker.status import health

DAY, RERUN = 86400, 10**12
each_version = pytest.mark.parametrize("cockpit", VERSIONS, indirect=True)


@pytest.fixture
def cockpit(request, rig):
    with FakeCockpit(getattr(request, "param", "1.5")) as cockpit:
        rig.reconfigure(reporters={"cc": cockpit.settings()})
        yield cockpit


def report(rig, after=0):
    rig.advance(after)
    rig.report("cc")


def end(rig, state, native_id=101, **fields):
    rig.slurm.end(state, native_id, **fields)
    rig.poll()


def requeue(rig, restarts, **fields):
    rig.slurm.set(State="PENDING", RestartCnt=restarts, SubmitTime=rig.slurm["now"], **fields)
    rig.poll()


def start(rig):
    rig.slurm.start()
    rig.poll()


def started_at(rig, job):
    return int(rig.api.get(job).started_at.timestamp())


def unsettled(rig, job):
    return [effect for effect in rig.effects(job) if effect[1] in ("waiting", "dead")]


def error(rig):
    return health.services(rig.context)[0].error


@each_version
def test_a_start_has_all_that_is_known_of_the_run(rig, cockpit):
    gpus = {"n01": {"0": "0000:07:00.0"}, '"n?"': {"0": "0000:0A:00.0"}}
    rig.reconfigure(reporters={"cc": cockpit.settings(accelerators=gpus)})
    given = {"tres-alloc": "cpu=64,node=4,gres/gpu=2", "OverSubscribe": "NO", "Account": "bio"}
    rig.slurm.add("26_3", JobID=29, Name='é "x"', **given)
    rig.slurm.start("26_3", NodeList="n[01-03,7]")
    rig.api.adopt("26_3", cluster="hpc")
    report(rig)
    assert cockpit.records == [
        {
            "jobId": 29,
            "arrayJobId": 26,
            "cluster": "fritz",
            "startTime": rig.slurm["now"],
            "jobState": "running",
            "user": "ada",
            "project": "bio",
            "partition": "batch",
            "walltime": 600,
            "numNodes": 4,
            "numHwthreads": 64,
            "numAcc": 2,
            "resources": [
                {"hostname": "n01", "accelerators": ["0000:07:00.0"]},
                {"hostname": "n02"},
                {"hostname": "n03"},
                {"hostname": "n7", "accelerators": ["0000:0A:00.0"]},
            ],
            "metaData": {"jobName": 'é "x"', "trackerJobId": "1"},
            **({"shared": "none"} if cockpit.version == "1.5" else {"exclusive": 1}),
        }
    ]


@each_version
def test_each_run_is_stopped_in_its_true_state_and_one_that_never_began_is_not_sent(rig, cockpit):
    ends = {"COMPLETED": "completed", "FAILED": "failed", "CANCELLED": "cancelled"}
    ends |= {"TIMEOUT": "timeout", "OUT_OF_MEMORY": "out_of_memory", "PREEMPTED": "preempted"}
    ends |= {"NODE_FAIL": "node_fail" if cockpit.version == "1.5" else "failed"}
    for native_id, state in enumerate(ends, 1):
        rig.slurm.account(state, native_id, ExitCode="1:0", AllocTRES="cpu=2", Account="bio")
    rig.slurm.account("CANCELLED", 8, NodeList="None assigned", Submit=rig.slurm["now"] - 9)
    rig.api.adopt([str(native_id) for native_id in range(1, 9)], cluster="hpc")
    report(rig)
    assert cockpit.states == list(enumerate(ends.values(), 1))
    assert {(r["project"], r["numHwthreads"], r["duration"]) for r in cockpit.records} == {
        ("bio", 2, 1)
    }
    assert len([request for request in cockpit.requests if request.method == "POST"]) == 14


@each_version
@pytest.mark.parametrize("is_flushed", [False, True])
def test_a_start_and_a_stop_whose_replies_are_lost_leave_one_record(rig, cockpit, is_flushed):
    job = rig.running()
    for route in ("start_job", "stop_job"):
        cockpit.fail(DROP, times=1, only_if=route, takes_effect=True)
    report(rig)
    if is_flushed:
        cockpit.flush()
    end(rig, "COMPLETED")
    report(rig)
    assert unsettled(rig, job)
    report(rig, after=60)
    assert (cockpit.states, unsettled(rig, job)) == ([(101, "completed")], [])


@each_version
def test_a_stop_for_an_unknown_job_sends_the_start_again(rig, cockpit):
    job = rig.running()
    report(rig)
    cockpit.records.clear()
    cockpit.flush()
    end(rig, "TIMEOUT")
    report(rig)
    assert (cockpit.states, unsettled(rig, job)) == ([(101, "timeout")], [])


@each_version
def test_a_record_that_the_server_stopped_itself_is_left_so(rig, cockpit):
    job = rig.running()
    report(rig)
    cockpit.records[0]["jobState"] = "failed"
    end(rig, "COMPLETED")
    report(rig)
    assert (cockpit.states, unsettled(rig, job)) == ([(101, "failed")], [])


def test_a_start_that_is_stored_late_is_stopped_on_another_try(rig, cockpit):
    job = rig.running()
    end(rig, "COMPLETED")
    cockpit.fail(Answer(422, {"error": "finding job failed"}), times=2, only_if="stop_job")
    report(rig)
    assert cockpit.states == [(101, "running")]
    report(rig, after=2)
    assert (cockpit.states, unsettled(rig, job)) == ([(101, "completed")], [])


@each_version
def test_each_run_has_a_record_and_a_suspension_is_no_new_run(rig, cockpit):
    job = rig.running()
    report(rig)
    requeue(rig, 1)
    start(rig)
    for state in ("SUSPENDED", "RUNNING"):
        rig.slurm.set(State=state)
        rig.poll()
    requeue(rig, 2)
    start(rig)
    end(rig, "COMPLETED")
    cockpit.fail(DROP, times=1, only_if="stop_job", takes_effect=True)
    report(rig)
    report(rig, after=2)
    runs = [(101, "preempted"), (RERUN + 101, "preempted"), (2 * RERUN + 101, "completed")]
    assert (cockpit.states, unsettled(rig, job)) == (runs, [])


def test_a_retry_is_a_job_of_its_own(rig, cockpit):
    rig.running(retries=1, retry_on=["timeout"])
    end(rig, "TIMEOUT")
    rig.poll(3600)
    rig.slurm.start(102)
    end(rig, "COMPLETED", 102)
    report(rig)
    assert cockpit.states == [(101, "timeout"), (102, "completed")]


def test_a_record_whose_stop_was_given_up_is_stopped_by_the_jobs_next_report(rig, cockpit):
    job = rig.running()
    report(rig)
    requeue(rig, 1)
    cockpit.fail(Answer(503), times=2)
    report(rig)
    report(rig, after=DAY)
    assert unsettled(rig, job) == [("requeue", "dead")]
    start(rig)
    report(rig)
    assert cockpit.states == [(101, "preempted"), (RERUN + 101, "running")]
    assert unsettled(rig, job) == [("requeue", "dead")]  # It stays in sight until it is dismissed.
    rig.replay(job)
    assert unsettled(rig, job) == []


def test_a_refused_run_is_dead_until_it_is_replayed(rig, cockpit):
    cockpit.clusters.clear()
    job = rig.running()
    end(rig, "COMPLETED")
    report(rig)
    assert rig.stuck() == [(job, "dead_effect")]
    cockpit.clusters.add("fritz")
    rig.replay(job)
    report(rig)
    assert cockpit.states == [(101, "completed")]


@pytest.mark.parametrize("cockpit", ["1.4.4"], indirect=True)
def test_an_upgrade_of_the_server_is_noticed(rig, cockpit):
    rig.running()
    report(rig)
    cockpit.version = "1.5"
    rig.running()
    report(rig)
    report(rig, after=2)
    assert [("shared" in record) for record in cockpit.records] == [False, True]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api_version": 1.4}, "api_version"),
        ({"token_env": "HOME"}, "answered 401: token is malformed"),
        ({"url": "/elsewhere"}, "is url that of a ClusterCockpit"),
    ],
)
def test_wrong_settings_are_an_outage_and_the_doctor_says_why(rig, cockpit, settings, words):
    settings = settings | {"url": cockpit.url + settings.get("url", "/")}
    rig.reconfigure(reporters={"cc": cockpit.settings(**settings)})
    *_, finding = doctor.run_checks(str(rig.site.config))
    assert (finding.status, words in finding.detail) == ("fault", True)
    assert {request.method for request in cockpit.requests} == {"GET"}
    job = rig.running()
    report(rig)
    assert words in error(rig)
    assert ("start", "waiting") in unsettled(rig, job)
    assert TOKEN not in str(rig.everything())


@pytest.mark.parametrize("route", ["start_job", "stop_job"])
def test_a_login_page_is_not_taken_for_success(rig, cockpit, route):
    job = rig.running()
    end(rig, "COMPLETED")
    cockpit.fail(Answer(200, b"<h1>Sign in</h1>"), only_if=route)
    report(rig)
    assert ("finish", "waiting") in unsettled(rig, job)


@each_version
@pytest.mark.both_engines
def test_a_sweep_stops_the_records_of_ended_jobs_and_no_others(rig, cockpit):
    rig.reconfigure(reporters={})
    ended, live = rig.running(), rig.running()
    end(rig, "TIMEOUT")
    began = started_at(rig, ended)
    others = [(number, began + 1) for number in range(1000, 1600)]
    kept = [(101, began + 2 * DAY), (102, started_at(rig, live)), *others]
    for record in [(101, began - 3), (RERUN + 101, began), *kept]:
        cockpit.add(*record)
    rig.reconfigure(reporters={"cc": cockpit.settings()})
    resync(rig.context, rig.context.reporters["cc"])
    assert [state for _, state in cockpit.states] == ["timeout"] * 2 + ["running"] * len(kept)


def test_a_record_that_cannot_be_swept_holds_up_no_other(rig, cockpit, caplog):
    rig.reconfigure(reporters={})
    for native_id in (101, 102):
        cockpit.add(native_id, started_at(rig, rig.running()))
        end(rig, "TIMEOUT", native_id)
    rig.reconfigure(reporters={"cc": cockpit.settings()})
    cockpit.fail(Answer(500, {"error": "marking job as stopped failed"}), times=1, only_if="stop")
    resync(rig.context, rig.context.reporters["cc"])
    assert cockpit.states == [(101, "running"), (102, "timeout")]
    assert "marking job as stopped failed" in caplog.text


class Pool:
    """An HTCondor event log, and a tracker that follows it on submit node 2."""

    NUMBER = 7 << 32 | 3 << 2 | 2
    NOON = 1772366400

    def __init__(self, rig, cockpit, cluster=(), **settings):
        self.rig, self.log = rig, rig.site.write("EventLog", "")
        nodes = {"submitnodes": {"gate1": 1, '"gate2.lan"': 2}, "submitnode": "gate2.example.org"}
        rig.cluster_settings.clear()
        rig.cluster_settings.update(cluster, scheduler="htcondor")
        rig.reconfigure(
            sources={"pool": {"kind": "htcondor-log", "cluster": "hpc", "path": self.log}},
            reporters={"cc": cockpit.settings(**nodes, **settings)},
        )

    def happen(self, *events):
        for number, seconds, more in events:
            at = datetime.fromtimestamp(self.NOON + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            event = {"MyType": "Event", "EventTypeNumber": number, "EventTime": at, "Owner": "ada"}
            with self.log.open("a") as file:
                print(json.dumps(event | {"Cluster": 7, "Proc": 3} | more, indent=2), file=file)
        self.rig.poll_source("pool")
        self.rig.report("cc")


SUBMIT = (0, 0, {"AcctGroup": "bio"})
EXECUTE = (1, 100, {"RemoteHost": "slot1_1@gpu1.example.org", "AssignedGPUs": "GPU-a, GPU-b"})
EVICT, REMOVE, EXIT = (4, 200, {}), (9, 200, {}), (5, 200, {"ReturnValue": 0})


def test_a_pools_jobs_are_named_as_cc_condor_sync_names_them(rig, cockpit):
    gpus = rig.site.write("gpus.json", '{"gpu1": {"GPU-a": "0000:07:00.0", "GPU-c": "other"}}')
    Pool(rig, cockpit, accelerators_path=gpus).happen(SUBMIT, EXECUTE)
    assert (
        cockpit.records[0].items()
        >= {
            "jobId": Pool.NUMBER,
            "arrayJobId": 72,
            "partition": "main",
            "project": "bio",
            "shared": "multi_user",
            "resources": [{"hostname": "gpu1", "accelerators": ["0000:07:00.0"]}],
        }.items()
    )


@pytest.mark.parametrize("key", ["gpu1.example.org", "gpu*.example.org"])
def test_gpus_may_be_listed_under_a_full_host_name(rig, cockpit, key):
    Pool(rig, cockpit, accelerators={f'"{key}"': {"GPU-b": "07"}}).happen(SUBMIT, EXECUTE)
    assert cockpit.records[0]["resources"] == [{"hostname": "gpu1", "accelerators": ["07"]}]


def test_the_first_scripts_project_and_array_id_can_be_kept(rig, cockpit):
    group = {"AcctGroup": "bio", "AccountingGroup": "bio.visitor"}
    pool = Pool(rig, cockpit, {"project": "AccountingGroup"}, array_job_id="cluster")
    pool.happen((0, 0, group), EXECUTE)
    assert (cockpit.records[0]["project"], cockpit.records[0]["arrayJobId"]) == ("bio.visitor", 7)


def test_a_run_starts_when_the_schedd_says_so_a_record_just_opened_is_not_repeated(rig, cockpit):
    cockpit.add(Pool.NUMBER, Pool.NOON + 99, is_new=True)
    execute = (1, 100, EXECUTE[2] | {"JobCurrentStartDate": Pool.NOON + 99})
    Pool(rig, cockpit).happen(SUBMIT, execute, EXIT)
    assert cockpit.states == [(Pool.NUMBER, "completed")]


def test_a_start_has_its_jobs_attributes_although_another_jobs_event_came_between(rig, cockpit):
    attributes = EXECUTE[2] | {"TriggerEventTypeNumber": 1, "JobCurrentStartDate": Pool.NOON + 99}
    Pool(rig, cockpit, accelerators={"gpu1": {"GPU-a": "07"}}).happen(
        (1, 100, {"SlotName": "slot1@gpu1"}), (0, 100, {"Cluster": 8}), (28, 100, attributes)
    )
    (record,) = cockpit.records
    assert (record["startTime"], record["numAcc"]) == (Pool.NOON + 99, 2)


@pytest.mark.parametrize("events", [[4], [7], [24], [10, 11, 4], [11, 4]])
def test_a_run_from_before_the_move_keeps_its_record_and_the_next_gets_one(rig, cockpit, events):
    began = Pool.NOON - 2 * DAY if 11 in events else Pool.NOON
    cockpit.add(Pool.NUMBER, began)
    run = {"RemoteHost": "slot1@old", "JobCurrentStartDate": began}
    Pool(rig, cockpit).happen(*((number, 50, run) for number in events), EXECUTE)
    assert cockpit.states == [(Pool.NUMBER, "preempted"), (Pool.NUMBER + RERUN, "running")]
    assert cockpit.records[0]["duration"] == Pool.NOON + 50 - began


def test_a_sweep_stops_what_no_running_job_matches_once_the_schedd_has_answered(rig, cockpit):
    def number(cluster, node=2):
        return cluster << 32 | 3 << 2 | node

    def ad(cluster, status, began=0, **more):
        times = {"JobCurrentStartDate": Pool.NOON + began, "EnteredCurrentStatus": Pool.NOON + 500}
        return {"ClusterId": cluster, "ProcId": 3, "JobStatus": status, **times, **more}

    folder = rig.site.folder
    commands = {
        name: ["sh", "-c", f"cat {folder}/{name}"] for name in ("condor_q", "condor_history")
    }
    cluster = {"commands": commands, "user": "me"}
    Pool(rig, cockpit, cluster, sweep_interval="1h", sweep_unmatched=True).happen(SUBMIT, EXECUTE)
    cockpit.flush()
    expected = {
        number(1): ("running", None),
        number(2): ("running", None),  # It is suspended.
        number(3): ("preempted", 300),  # It has begun again.
        number(4): ("preempted", 500),
        number(5): ("failed", 500),  # It is held.
        number(600) + 2 * RERUN: ("completed", 500),
        number(8): ("cancelled", 1),
        number(8, node=1): ("running", None),
        4710: ("running", None),
    }
    for record in expected:
        cockpit.add(record, Pool.NOON)
    expected[Pool.NUMBER] = ("running", None)  # Its eviction is still to be read from the log.
    queue = [ad(1, 2, 3), ad(2, 7), ad(3, 2, 300), ad(4, 1), ad(5, 5, HoldReasonCode=34), ad(7, 1)]
    rig.site.write("condor_q", json.dumps(queue))

    resync(rig.context, rig.context.reporters["cc"])
    assert any(line.startswith("cc: could not tell") for line in dry_run(rig.context))
    rig.site.write("condor_history", json.dumps([ad(600, 4, ExitCode=0)]))
    planned = [line for line in dry_run(rig.context) if line.startswith("cc: would stop")]
    assert len(planned) == 5
    assert (
        f"cc: would stop the record {number(4)} as preempted, since 4.3 is not running" in planned
    )
    assert {state for _, state in cockpit.states} == {"running"}
    resync(rig.context, rig.context.reporters["cc"])
    assert {it["jobId"]: (it["jobState"], it.get("duration")) for it in cockpit.records} == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "needs sweep_interval"), ({"sweep_interval": "1h"}, "must be htcondor")],
)
def test_a_sweep_that_could_not_work_is_refused(rig, cockpit, settings, words):
    with pytest.raises(InputError, match=words):
        rig.reconfigure(reporters={"cc": cockpit.settings(sweep_unmatched=True, **settings)})


def test_a_host_with_only_the_log_is_healthy_unless_a_command_was_named(rig, cockpit, monkeypatch):
    def checked():
        found = {it.check: it.status for it in doctor.run_checks(str(rig.site.config))}
        return found["cluster hpc"], found["source pool"]

    monkeypatch.setenv("PATH", str(rig.site.folder))
    pool = Pool(rig, cockpit)
    pool.happen((0, 0, {"Owner": None}), EXECUTE, (5, 200, {"ReturnValue": 3}))
    rig.poll(7200)
    pool.happen()
    assert (rig.stuck(), cockpit.states) == ([], [(Pool.NUMBER, "failed")])
    assert checked() == ("ok", "ok")
    Pool(rig, cockpit, sweep_interval="1h", sweep_unmatched=True)
    assert checked() == ("fault", "ok")
    Pool(rig, cockpit, {"commands": {"condor_q": "/no/such"}, "user": "me"})
    rig.poll()
    assert rig.stuck() == [(None, "unreachable")]
    assert checked() == ("fault", "ok")


@pytest.mark.parametrize(
    ("then", "state"),
    [
        (REMOVE, "cancelled"),
        ((12, 200, {"HoldReasonCode": 34}), "failed"),
        ((12, 200, {"HoldReasonCode": 1}), "preempted"),
        ((9, 900, {}), "preempted"),
    ],
)
def test_an_eviction_takes_the_state_of_what_caused_it(rig, cockpit, then, state):
    Pool(rig, cockpit).happen(SUBMIT, EXECUTE, EVICT, then)
    assert cockpit.states == [(Pool.NUMBER, state)]


@each_version
@pytest.mark.parametrize(
    ("theirs", "events", "state"),
    [
        ("running", [SUBMIT, EXECUTE, EXIT], "completed"),
        ("running", [EXIT], "completed"),
        ("running", [EVICT, (9, 201, {})], "cancelled"),
        ("failed", [SUBMIT, EXECUTE, EXIT], "failed"),
    ],
)
def test_a_record_that_cc_condor_sync_opened_is_taken_over(rig, cockpit, theirs, events, state):
    cockpit.add(Pool.NUMBER, Pool.NOON + 40, theirs)  # Before the job's input was transferred.
    Pool(rig, cockpit).happen(*events)
    assert (cockpit.states, unsettled(rig, 1)) == ([(Pool.NUMBER, state)], [])


def test_the_doctor_names_what_would_make_a_start_fail(rig, cockpit):
    for settings, words in (
        ({"submitnodes": {"gate1": 1}}, "is not in submitnodes; add it, or set submitnode"),
        ({"accelerators_path": rig.site.write("map", '{"n1": [1]}')}, "map must be JSON, as in"),
        ({"accelerators_path": rig.site.write("list", '{"n1": [1]}')}, "see the entry 'n1'"),
        ({"accelerators_path": rig.site.write("comma", '{\n"n1": {},}')}, "see line 2, column"),
        ({"accelerators_path": "/no/such"}, "/no/such: No such file"),
        ({"clusters": {"hpc": "friz"}}, "the server has no cluster 'friz'; did you mean 'fritz'?"),
        ({}, "the server is 1.5 or later, and takes the token"),
    ):
        rig.reconfigure(reporters={"cc": cockpit.settings(**settings)})
        assert words in list(doctor.run_checks(str(rig.site.config)))[-1].detail


@pytest.mark.parametrize(
    ("nodes", "names"),
    [
        ("n[08-10,7],gpu1.example.org", "n08 n09 n10 n7 gpu1"),
        ("r[1-2]n[1,3]x", "r1n1x r1n3x r2n1x r2n3x"),
        ("20-21,31", "nid00020 nid00021 nid00031"),
        ("10.0.0.7,n[,n1,n1", "10.0.0.7 n[ n1"),
    ],
)
def test_node_lists(nodes, names):
    assert hosts.expand(nodes) == names.split()


@pytest.mark.parametrize(
    ("native_id", "numbers"),
    [
        ("12.0", (12 << 32, 120)),
        ("12.pbs.example.org", (12, None)),
        ("12[5].pbs", (12 << 32 | 5 << 2, 12)),
        ("12_5", (12 << 32 | 5 << 2, 12)),
        ("other", (99, None)),
    ],
)
def test_numbers(native_id, numbers):
    assert numbering.of(99, native_id, None, CockpitSettings.model_construct()) == numbers
