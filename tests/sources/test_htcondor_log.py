"""The `htcondor-log` source, on recorded logs, with a schedd that a test plays."""

import json
import random
import shutil
from datetime import UTC, datetime, timedelta
from threading import Event

import pytest

from tests.support.site import ROOT, Site
from tracker import Tracker, config
from tracker.context import Context
from tracker.core.request import JobFilter
from tracker.engine import poll_source
from tracker.status import stuck, usage
from tracker.store import components, leases, queries
from tracker.system.processes import Process

CAPTURES = ROOT / "tests/captures/htcondor"
FINISHED, CANCELLED = ("finished", None, 0), ("cancelled", "scheduler", None)
TRUE_ENDS = {  # With the number of runs.
    "1.0": (*FINISHED, 1),
    "2.0": ("failed", "exit_code", 3, 1),
    "3.0": ("failed", "signal", 137, 1),
    "4.0": (*CANCELLED, 0),  # Removed while idle.
    "5.0": (*CANCELLED, 1),
    "6.0": (*FINISHED, 1),  # Submitted on hold.
    "7.0": (*FINISHED, 2),  # Held while running.
    "8.0": (*FINISHED, 2),  # Vacated.
    "9.0": (*FINISHED, 1),
    "9.1": ("failed", "exit_code", 1, 1),
    "9.2": ("failed", "exit_code", 2, 1),
    "10.0": (*FINISHED, 1),
    "11.0": (*FINISHED, 1),
    "12.0": (*CANCELLED, 1),  # Its program was missing.
    "13.0": ("failed", "exit_code", 1, 2),  # Retried by HTCondor.
    "14.0": (*CANCELLED, 1),  # Suspended and continued.
    "15.0": (*CANCELLED, 0),
    "16.0": (*CANCELLED, 1),
    "17.0": (*CANCELLED, 1),  # Held by on_exit_hold.
    "18.0": (*CANCELLED, 1),
    "19.0": (*CANCELLED, 1),  # Exit 0, but an output was missing.
}
NOON = datetime(2026, 12, 25, 12, tzinfo=UTC)


class Pool:
    """Its commands print what is in two files, and fail while those are missing."""

    def __init__(self, folder, database):
        self.folder, self.database, self.now = folder, database, NOON
        self.log = folder / "EventLog"
        self.log.touch()
        self.context = None
        self.configure()

    def configure(self, **settings):
        commands = {
            n: ["sh", "-c", f"cat {self.folder}/{n}"] for n in ("condor_q", "condor_history")
        }
        source = {"kind": "htcondor-log", "cluster": "hpc", "path": self.log, "timezone": "UTC"}
        self.site = Site(self.folder)
        self.site.configure(
            settings={"database": self.database, "sources": {"pool": source | settings}},
            hpc={"scheduler": "htcondor", "user": "me", "commands": commands},
        )
        self.restart()

    def restart(self):
        if self.context:
            leases.give_back(self.context.database, self.lease.holder)
            self.context.close()
        self.context = Context.open(config.load(self.site.config), lambda: self.now)
        self.api = Tracker(self.context)
        holder = leases.Holder.new("daemon", Process.of(1), self.now)
        self.lease = leases.take(self.context.database, "source:pool", holder)

    def append(self, *pieces):
        with self.log.open("ab") as file:
            file.write(b"".join(pieces))

    def poll(self, *pieces, later=timedelta(0)):
        self.append(*pieces)
        self.now += later
        poll_source.poll_source(self.context, self.context.sources["pool"], self.lease, Event())

    def answers(self, queue=(), history=()):
        (self.folder / "condor_q").write_text(json.dumps(list(queue)))
        (self.folder / "condor_history").write_text(json.dumps(list(history)))

    def read(self, query, *arguments):
        with self.context.database.read() as connection:
            return query(connection, *arguments)

    def attempt(self, native_id):
        return self.read(queries.attempts, self.api.get(f"hpc:{native_id}").id)[0]

    def states(self):
        return {job.native_id: job.state for job in self.api.list()}

    def ends(self):
        jobs = self.api.list()
        assert len({job.native_id for job in jobs}) == len(jobs)
        return {
            job.native_id: (job.state, job.reason, job.exit_code, self.attempt(job.native_id).runs)
            for job in jobs
        }

    def events(self, native_id):
        return [transition.event for transition in self.api.history(f"hpc:{native_id}")]

    def error(self):
        return self.read(components.health_of, "source:pool").error


@pytest.fixture
def pool(tmp_path, database_setting):
    pool = Pool(tmp_path, database_setting)
    yield pool
    pool.context.close()


def event(number, cluster, second=0, **more):
    time = (NOON - timedelta(hours=1, seconds=-second)).strftime("%Y-%m-%dT%H:%M:%S.000")
    values = {"Cluster": cluster, "Proc": 0, "EventTime": time, "EventTypeNumber": number}
    more = {"ReturnValue": 0} | more if number == 5 else {"Owner": "ada"} | more
    return json.dumps(values | more, indent=2, ensure_ascii=False).encode() + b"\n"


def life(cluster, second=0):
    return b"".join(event(number, cluster, second + n) for n, number in enumerate((0, 1, 5)))


def ad(cluster, status, **more):
    queued = int(NOON.timestamp()) - 3600
    return {"ClusterId": cluster, "ProcId": 0, "JobStatus": status, "QDate": queued} | more


@pytest.mark.both_engines
@pytest.mark.parametrize("name", ["events.json", "events.txt"])
def test_every_job_gets_its_true_end_however_the_log_is_cut(pool, name, caplog):
    pool.configure(timezone="Europe/Berlin")
    content, chance = (CAPTURES / name).read_bytes(), random.Random(name)
    cuts = sorted(chance.sample(range(len(content)), 150))
    for start, end in zip([0, *cuts], [*cuts, len(content)], strict=True):
        pool.poll(content[start:end])
        if chance.random() < 0.1:
            pool.restart()
    assert pool.ends() == TRUE_ENDS
    assert "log_damaged" not in caplog.text
    assert " ".join(pool.events("7.0")) == "submit start requeue hold release start finish"
    assert " ".join(pool.events("14.0")) == "submit start hold start requeue cancel"
    assert "Failed to execute" in pool.api.history("hpc:12.0")[3].detail

    job, run = pool.api.get("hpc:11.0"), pool.attempt("11.0")
    assert (job.owner, job.name, job.source) == ("nobody", "gpu", "pool")
    assert (run.project, run.hosts, run.cpus, run.gpus) == ("physics", "localhost", 4, 2)
    assert f"{job.started_at:%m-%d %H:%M}" == "12-25 05:14"
    assert pool.attempt("10.0").project is None

    used = usage.runs(pool.context, JobFilter())
    assert len(used) == sum(end[-1] for end in TRUE_ENDS.values())
    (run,) = usage.runs(pool.context, [job.id])
    assert (run.status, run.requested_cpus, run.gpus) == ("recorded", 4, 2)
    assert (run.cpu_seconds, run.max_rss_bytes) == (None, None), "it was too short for a sample"


@pytest.mark.parametrize(("name", "jobs"), [("rotation-json", 12), ("rotation-text-utc", 5)])
def test_logs_that_htcondor_rotated_are_read_in_order(pool, name, jobs, caplog):
    shutil.copytree(CAPTURES / name, pool.folder, dirs_exist_ok=True)
    pool.poll()
    assert list(pool.states().values()) == ["finished"] * jobs
    assert "log_" not in caplog.text


def test_a_character_that_is_split_between_reads(pool):
    content = event(0, 1, JobBatchName="größe")
    middle = content.index("ö".encode()) + 1
    pool.poll(content[:middle])
    assert pool.states() == {}
    pool.poll(content[middle:])
    assert pool.api.get(1).name == "größe"


def test_rotations_while_stopped_lose_nothing(pool):
    pool.poll(event(0, 1))
    for number, content in ((2, event(1, 1, 1)), (1, life(2, 2))):
        pool.append(content)
        pool.log.rename(f"{pool.log}.{number}")
    pool.restart()
    pool.poll(event(5, 1, 9, ReturnValue=4))
    assert pool.ends() == {"1.0": ("failed", "exit_code", 4, 1), "2.0": (*FINISHED, 1)}
    assert pool.error() is None


@pytest.mark.parametrize("loss", ["rotated away", "emptied", "cut back", "copied and emptied"])
def test_after_a_gap_the_schedd_is_asked_until_it_answers(pool, loss):
    pool.poll(event(0, 1), event(0, 2, 1), event(0, 3, 2))
    if loss == "copied and emptied":
        shutil.copy(pool.log, f"{pool.log}.1")
    if loss == "rotated away":
        pool.log.unlink()
    pool.log.write_bytes(event(0, 1) if loss == "cut back" else event(0, 9, 60))
    pool.poll()
    assert "cannot check the log against the schedd" in pool.error()
    assert [item.cause for item in stuck.find(pool.context)][-1] == "unreachable"

    ran = {"NumShadowStarts": 1, "JobCurrentStartDate": int(NOON.timestamp()) - 3590}
    pool.answers(
        queue=[ad(2, 2, **ran), ad(9, 1)],
        history=[ad(1, 4, ExitCode=7, **ran), ad(5, 4, ExitCode=0, Owner="bob", **ran)],
    )
    pool.restart()
    pool.poll(later=timedelta(minutes=2))
    assert pool.error() is None
    assert pool.states() == {
        "1.0": "failed",
        "2.0": "running",
        "3.0": "submitted",
        "5.0": "finished",
        "9.0": "submitted",
    }
    assert pool.api.get("hpc:5.0").owner == "bob"
    pool.poll(later=timedelta(minutes=5))
    assert pool.ends()["3.0"] == ("failed", "lost", None, 0)


def test_an_end_that_was_never_logged_is_found_by_the_routine_check(pool):
    pool.answers(history=[ad(1, 4, ExitCode=0)])
    pool.poll(event(0, 1), event(1, 1, 1))
    pool.poll(later=timedelta(minutes=59))
    assert pool.states() == {"1.0": "running"}
    pool.poll(later=timedelta(minutes=1))
    assert pool.states() == {"1.0": "finished"}


def test_repeated_and_missing_events(pool):
    a, b = {"SlotName": "slot1@a"}, {"SlotName": "slot1@b"}
    runs = [event(1, 1, 10, **a), event(4, 1, 20), event(1, 1, 30, **a)]
    pool.poll(event(0, 1), *runs, *runs, event(5, 1, 40), event(5, 1, 41, ReturnValue=1))
    pool.poll(event(0, 1), event(5, 2, 50, ReturnValue=2), event(13, 3, 50))
    pool.poll(event(1, 4, 50, **a), event(1, 4, 60, **b))
    assert " ".join(pool.events("1.0")) == "submit start requeue start finish"
    assert pool.ends() == {
        "1.0": (*FINISHED, 2),
        "2.0": ("failed", "exit_code", 2, 0),
        "3.0": ("submitted", None, None, 0),
        "4.0": ("running", None, None, 2),
    }


def test_an_id_that_is_used_again_is_another_job(pool):
    pool.poll(life(1), event(0, 1, 100))
    assert [job.state for job in pool.api.list()] == ["finished", "submitted"]


TEXT = b"000 (002.000.000) 2026-12-25 11:00:09 Job submitted from host: <10.0.0.1:9618>\n...\n"


@pytest.mark.parametrize("good", [event(0, 2, 9), TEXT], ids=["json", "text"])
@pytest.mark.parametrize(
    "damage",
    [event(0, 7)[:30], TEXT[:25], b"\0" * 3_000_000, b"\xff\xfe junk\n}\n", b'{\n  "a": [\n}\n'],
    ids=["half json", "half text", "zeros", "junk", "not json"],
)
def test_a_damaged_stretch_is_skipped_and_named(pool, damage, good, caplog):
    pool.poll(life(1), damage, good, event(9, 2, 10))
    assert pool.states() == {"1.0": "finished", "2.0": "cancelled"}
    assert pool.events("2.0") == ["submit", "cancel"]
    assert pool.attempt("2.0").submitted_at.second == 9
    assert f"action=log_damaged file={pool.log} byte={len(life(1))}" in caplog.text


def test_the_events_of_a_dags_no_op_node_are_neither_damage_nor_a_job(pool, caplog):
    start = "(000.2147483647.001) 2026-12-25 11:00:00"
    text = (
        f"000 {start} Job submitted from host: <dummy-submit-for-noop-job>\n    DAG Node: A\n...\n"
        f"005 {start} Job terminated.\n\t(1) Normal termination (return value 0)\n...\n"
    )
    pool.poll(text.encode(), event(0, 0, Proc=2147483647), life(2147483647))
    assert pool.states() == {"2147483647.0": "finished"}
    assert "log_damaged" not in caplog.text


def test_a_success_exit_code_comes_from_the_log_or_from_the_schedd(pool):
    pool.answers(history=[ad(1, 4, JobSuccessExitCode=3), ad(2, 4)])
    pool.poll(
        *(event(5, cluster, ReturnValue=3) for cluster in (1, 2)),
        event(5, 3, ReturnValue=0, JobSuccessExitCode=3),
    )
    assert pool.states() == {"1.0": "finished", "2.0": "failed", "3.0": "failed"}


def test_the_offset_and_the_transitions_commit_together(pool, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(components, "set_cursor", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pool.poll(life(1))
    assert pool.states() == {}
    pool.poll()
    assert pool.events("1.0") == ["submit", "start", "finish"]


@pytest.mark.parametrize(
    ("start_at", "expected"),
    [("beginning", "1 2 3"), ("end", "3"), ("2026-12-25T11:00:10", "2 3")],
)
def test_start_at(pool, start_at, expected):
    pool.configure(start_at=start_at)
    pool.poll(life(1), life(2, 10), life(3, 20)[:40])
    pool.poll(life(3, 20)[40:])
    assert list(pool.states()) == [f"{number}.0" for number in expected.split()]


def test_a_log_without_owners_gets_them_from_the_schedd(pool):
    pool.answers(queue=[ad(2, 1, Owner="ada", AcctGroup="bio", Cmd="/opt/fold")])
    pool.poll(TEXT)
    job = pool.api.get(1)
    assert (job.owner, job.name, pool.attempt("2.0").project) == ("ada", "fold", "bio")


def test_an_owner_is_made_up_for_after_the_job_has_ended_whatever_the_zone(pool):
    pool.configure(timezone="Asia/Tokyo")
    pool.poll(TEXT, event(5, 2, 10))
    assert pool.api.get(1).owner == "?"
    pool.answers(
        history=[ad(2, 4, ExitCode=0, Owner="ada", AcctGroup="bio", LastRemoteHost="s@n1")]
    )
    pool.poll(later=timedelta(minutes=2))
    assert [job.owner for job in pool.api.list()] == ["ada"]
    assert (pool.attempt("2.0").project, pool.attempt("2.0").hosts) == ("bio", "n1")


def test_a_job_that_was_submitted_on_hold_is_held(pool, caplog):
    pool.configure(timezone="Europe/Berlin")
    pool.answers(queue=[ad(2, 5, Owner="ada", HoldReasonCode=15)])
    pool.poll(event(0, 1), event(28, 1, TriggerEventTypeNumber=0, HoldReasonCode=15), TEXT)
    assert pool.states() == {"1.0": "held", "2.0": "held"}
    assert "timezone_wrong" in caplog.text


def test_neither_a_submission_nor_a_release_ends_a_run(pool):
    for _ in range(2):
        pool.poll(event(0, 1), event(13, 1), event(1, 1))
    assert pool.events("1.0") == ["submit", "start"]


def test_its_jobs_are_read_only(pool):
    pool.poll(event(0, 1))
    assert "read-only" in pool.site.run("cancel", 1, status=1).stderr
    assert pool.api.get(1).wish is None


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"<c>\n</c>\n", "EVENT_LOG_FORMAT_OPTIONS"),
        (b"12/25/26 Sent ad\n" * 99, "not an event log"),
    ],
)
def test_a_log_that_cannot_be_read_is_reported(pool, content, words):
    pool.log.write_bytes(content) if content else pool.log.unlink()
    assert words in pool.site.run("doctor", status=1).stdout
