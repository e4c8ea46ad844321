"""Releases after 22.05 cannot be run here; their forms are as their source prints them."""

import itertools
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import printed
from tracker.core.records import Accepted, Allocation, Phase, Rejected, TryLater, Unclear
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.slurm import records, responses
from tracker.schedulers.slurm.queue import Queue

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = (
    FAILED + "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)


def queue_row(state, why="None", status="0", hosts="n1", priority="1000", job="7", sharing="OK"):
    given = ["9", sharing, "cpu=8,mem=4G,node=1,gres/gpu=2,gres/gpu:a100=2", "gpu", "bio"]
    fields = [job, state, status, "0", priority, "1700000000", "1700000005", "1700000009", "1:00"]
    text = "\x1f".join([*fields, "home", "0", hosts, why, *given, "/job.sh", "(null)"]) + "END\n"
    (record,) = Queue(text.encode(), "END", "0", named_realm=False)
    return record


@pytest.mark.parametrize(
    ("words", "phase", "reason"),
    [
        ("PENDING CONFIGURING EXPEDITING REQUEUED REQUEUE_FED", Phase.QUEUED, None),
        ("REQUEUE_HOLD SPECIAL_EXIT RESV_DEL_HOLD", Phase.HELD, "scheduler"),
        ("RUNNING RESIZING SIGNALING", Phase.RUNNING, None),
        ("SUSPENDED STOPPED", Phase.SUSPENDED, None),
        ("COMPLETING STAGE_OUT", Phase.ENDING, None),
        ("NODE_FAIL", Phase.INTERRUPTED, "node_failure"),
        ("PREEMPTED", Phase.INTERRUPTED, "preempted"),
        ("COMPLETED", Phase.COMPLETED, None),
        ("CANCELLED", Phase.CANCELLED, None),
        ("TIMEOUT DEADLINE", Phase.FAILED, "timeout"),
        ("OUT_OF_MEMORY", Phase.FAILED, "out_of_memory"),
        ("BOOT_FAIL", Phase.FAILED, "node_failure"),
        ("REVOKED LAUNCH_FAILED ?", Phase.UNKNOWN, None),
    ],
)
def test_every_state_and_flag(words, phase, reason):
    for word in words.split():
        record = queue_row(word)
        assert (record.phase, record.reason, record.detail) == (phase, reason, word)


@pytest.mark.parametrize(
    ("why", "priority", "phase", "reason"),
    [
        ("JobHeldUser", "0", Phase.HELD, "user"),
        ("JobHeldAdmin", "0", Phase.HELD, "scheduler"),
        ("JobHoldMaxRequeue", "0", Phase.HELD, "scheduler"),
        ("launch failed requeued held", "0", Phase.HELD, "scheduler"),
        ("a site's own words", "0", Phase.HELD, "user"),
        ("BadConstraints", "0", Phase.IMPOSSIBLE, None),
        ("QOSUsageThreshold", "9", Phase.QUEUED, None),
        ("ReqNodeNotAvail, UnavailableNodes:sheldon[1-4]", "9", Phase.QUEUED, None),
        ("PartitionTimeLimit", "9", Phase.QUEUED, None),
    ],
)
def test_why_a_job_is_pending(why, priority, phase, reason):
    record = queue_row("PENDING", why, priority=priority)
    assert (record.phase, record.reason) == (phase, reason)
    assert record.started_at is None, "a waiting job's start is an estimate"


def test_a_hold_does_not_stop_a_job_that_is_running():
    assert queue_row("RUNNING", "JobHeldUser", priority="0").phase is Phase.RUNNING


@pytest.mark.parametrize(
    ("in_22_05", "since_23_02", "reason", "code"),
    [
        ("768", "3:0", "exit_code", 3),
        ("35072", "137:0", "exit_code", 137),
        ("65280", "255:0", "exit_code", 255),
        ("9", "0:9", "signal", 137),
        ("139", "0:11", "signal", 139),
        ("4021", "0:53", "scheduler", None),
        ("0", "", "exit_code", None),
    ],
)
def test_exit_codes_in_both_forms(in_22_05, since_23_02, reason, code):
    for status in (in_22_05, since_23_02):
        record = queue_row("FAILED", status=status)
        assert (record.reason, record.exit_code) == (reason, code)


def test_a_failure_without_a_node_is_a_refusal():
    record = queue_row("FAILED", "BadConstraints", status="1", hosts="")
    assert (record.reason, record.started_at, record.exit_code) == ("rejected", None, None)


def test_a_run_has_an_allocation_and_a_waiting_job_none():
    given = Allocation(project="bio", cpus=8, gpus=2, partition="gpu", sharing="shared")
    given = given._replace(memory_mb=4096)
    assert queue_row("RUNNING").allocation == given
    assert queue_row("RUNNING", job="7_1").allocation == given._replace(own_id="9")
    assert queue_row("COMPLETED", sharing="NO").allocation.sharing == "exclusive"
    assert queue_row("RUNNING", sharing="USER").allocation.sharing == "user"
    assert queue_row("PENDING").allocation is queue_row("CANCELLED", hosts="").allocation is None


def test_free_text_in_accounting_hides_no_row():
    fixed = "\x1fCOMPLETED\x1f0:0\x1f1\x1f2\x1f3\x1f0\x1fn1\x1f1:00\x1f7\x1f\x1fa\x1fb\x1f\x1f"
    text = f"7{fixed}sbatch -J a\nb\x1f\nc|d\x1f\n8{fixed}\x1f\n"
    assert [record.native_id for record in records.parse_accounting(text, "0")] == ["7", "8"]


PIECES = st.sampled_from(
    ["\x1f", "END\n", "\x1f\n", "7", "FAILED", "PENDING", "9" * 30, ":", "+", "²"]
)


@given(st.lists(st.lists(PIECES | st.text(max_size=3), max_size=3).map("".join), max_size=22))
def test_any_output_gives_records_or_could_not_tell(fields):
    row = "\x1f".join(["7", "FAILED", *fields])
    with suppress(QueryFailedError):
        assert all(r.native_id for r in Queue(f"{row}END\n".encode(), "END", "0", named_realm=True))
    with suppress(QueryFailedError):
        assert all(r.native_id for r in records.parse_accounting(f"{row}\x1f\n", "0"))


@pytest.mark.parametrize(
    ("status", "stderr", "kind"),
    [
        (1, FAILED + "Invalid account or account/partition combination specified", Rejected),
        (1, FAILED + "Invalid generic resource (gres) specification", Rejected),
        (1, "sbatch: error: QOSMaxWallDurationPerJobLimit\n" + POLICY, Rejected),
        (1, "sbatch: error: try the network queue\n" + FAILED + "Unspecified error", Rejected),
        (255, "sbatch: unrecognized option '--sockets-per-nod'", Rejected),
        (255, "sbatch: unrecognized option '--munge'", Rejected),
        (1, "sbatch: error: QOSMaxSubmitJobPerUserLimit\n" + POLICY, TryLater),
        (1, "sbatch: error: AssocMaxSubmitJobLimit\n" + POLICY, TryLater),
        (1, FAILED + "Unable to contact slurm controller (connect failure)", TryLater),
        (1, FAILED + "Resource temporarily unavailable", TryLater),
        (1, FAILED + "Required partition not available (inactive or drain)", TryLater),
        (1, "sbatch: fatal: Could not establish a configuration source", TryLater),
        (1, FAILED + "Socket timed out on send/recv operation", Unclear),
        (1, FAILED + "Unable to contact slurm controller (receive failure)", Unclear),
        (1, FAILED + "Zero Bytes were transmitted or received", Unclear),
        (1, FAILED + "Protocol authentication error", Unclear),
        (255, "ssh: connect to host login1 port 22: Connection refused", Unclear),
        (-9, "", Unclear),
    ],
)
def test_what_sbatch_means(status, stderr, kind):
    answer = responses.to_submission(printed("sbatch", status, "", stderr))
    assert type(answer) is kind
    assert answer.message


def test_an_id_is_read_past_a_sites_notice():
    result = printed("sbatch", 0, "Your quota is 80% used\n101;alpha\n", "sbatch: Warning: ...")
    assert responses.to_submission(result) == Accepted("101", "alpha")


def test_a_batch_blames_only_the_jobs_that_it_names():
    stderr = "Access/permission denied for job 7\nJob has already finished for job 5\nslurm error"
    refusals = responses.to_action(printed("scontrol", 1, "", stderr), ["5", "6", "7"])
    assert {id_: refusal.final for id_, refusal in refusals.items()} == {"5": False, "7": True}


FIELDS = {
    "State": ("PENDING", "RUNNING", "COMPLETED"),
    "PriorityLong": ("0", "7", "8"),
    "StartTime": ("N/A", "1700000000", "1700000009"),
    "EndTime": ("N/A", "1700000600"),
    "NodeList": ("", "n1"),
    "Reason": ("None", "BadConstraints", "JobHeldUser"),
}


def test_rows_with_one_digest_give_one_record_however_the_output_is_split(monkeypatch):
    rows = [
        dict.fromkeys(records.QUEUE_FIELDS, "1") | dict(zip(FIELDS, values, strict=True))
        for values in itertools.product(*FIELDS.values())
    ]
    output = "".join(records.SEPARATOR.join(row.values()) + "END\n" for row in rows).encode()
    whole = Queue(output, "END", "0", named_realm=False)
    by_digest = dict(zip(whole.digests, whole, strict=True))
    assert [by_digest[digest] for digest in whole.digests] == list(whole)
    assert len(by_digest) < len(whole) == len(rows)
    monkeypatch.setattr("tracker.schedulers.slurm.queue._BLOCK_BYTES", 100)
    assert list(Queue(output, "END", "0", named_realm=False)) == list(whole)
