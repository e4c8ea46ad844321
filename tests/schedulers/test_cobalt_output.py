"""What Cobalt's commands print."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import printed
from tracker.core.records import Accepted, Phase, Rejected, SchedulerRecord, TryLater, Unclear
from tracker.core.states import Reason
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.cobalt import records, responses
from tracker.system.processes import user_name

TOKEN = "0123456789abcdef0123_4"
FORM = records.Form("JobName")
FULL = "The limit of 20 jobs per user in the 'default' queue has been reached"
TOO_LONG = "Walltime greater than the 'default' queue max walltime of 01:00:00"


def block(native_id=7, **fields):
    values = {
        "User": user_name(),
        "State": "running",
        "WallTime": "100:30:00",
        "SubmitTime": "Sun Oct 25 01:30:00 2026 +0000 (UTC)",
        "StartTime": "Sun Oct 25 01:30:00 2026 -0500 (CDT)",
        "Location": "20-23,31",
        "Envs": f"COBALT_JOBID={native_id} tracker_token={TOKEN}",
        "JobName": "N/A",
    } | fields
    lines = (f"    {name:12}: {values.get(name, '-')}\n" for name in FORM.header.split(":")[1:])
    return f"JobID: {native_id:3}\n{''.join(lines)}\n"


def record(**fields):
    (row,) = FORM.rows(block(**fields))
    return records.parse_row(row, user_name())


def fault(*problems):
    return f"<Fault 1001: {''.join(problem + chr(10) for problem in problems)!r}>\n"


def test_a_running_job():
    assert record() == SchedulerRecord(
        "7",
        Phase.RUNNING,
        "running",
        token=TOKEN,
        hosts="20-23,31",
        time_limit_seconds=361800,
        queued_at=datetime(2026, 10, 25, 1, 30, tzinfo=UTC),
        started_at=datetime(2026, 10, 25, 6, 30, tzinfo=UTC),
    )


def test_what_a_row_leaves_open():
    job = record(User="grace", WallTime="00:00:00", StartTime="N/A", Location="None", Envs="")
    assert job.uid == "grace"
    assert job.time_limit_seconds is job.started_at is job.hosts is job.token is None


@pytest.mark.parametrize(
    ("states", "phase", "reason"),
    [
        ("queued maxrun_hold dep_hold preempted", Phase.QUEUED, None),
        ("user_hold", Phase.HELD, Reason.USER),
        ("admin_hold dep_fail", Phase.HELD, Reason.SCHEDULER),
        ("starting running preempting", Phase.RUNNING, None),
        ("killing exiting done", Phase.ENDING, None),
        ("hibernating", Phase.UNKNOWN, None),
    ],
)
def test_states(states, phase, reason):
    for state in states.split():
        job = record(State=state)
        assert (job.phase, job.reason, job.detail) == (phase, reason, state)
        assert bool(job.started_at) == (phase in (Phase.RUNNING, Phase.ENDING))


def test_the_docs_have_every_state():
    docs = (Path(__file__).parents[2] / "docs/cobalt.md").read_text()
    assert [state for state in records.STATES if f"`{state}`" not in docs] == []


MIMICRY = st.sampled_from(["\n", "\n\n", "JobID: 9\n", "    State : done\n", "    End0 : -\n"])


@given(st.lists(MIMICRY | st.text(max_size=5)).map("".join))
def test_a_jobs_text_stays_text(text):
    rows = list(FORM.rows(block(1, Envs=text, JobName=text) + block(100)))
    assert [(row["JobID"], row["JobName"]) for row in rows] == [("1", text), ("100", "N/A")]


@pytest.mark.parametrize(
    "text", ["Welcome\n", "JobID  User\n=====\n", block()[:-20], block() + "{}\n", block()[9:]]
)
def test_anything_else_is_no_answer(text):
    with pytest.raises(QueryFailedError, match="qstat printed something unexpected"):
        list(FORM.rows(text))


@pytest.mark.parametrize(
    "stdout", ["12\n", "12 Your allocation is low\n", "Job routed to queue 2\n12\n"]
)
def test_an_id_is_found_among_remarks(stdout):
    warning = "WARNING: dependencies 3 do not match jobs currently in the queue\n"
    assert responses.to_submission(printed("qsub", 0, stdout, warning)) == Accepted("12")


@pytest.mark.parametrize(
    ("stderr", "answer"),
    [
        (fault(FULL), TryLater(FULL)),
        (fault("The 'big' queue is draining"), TryLater("The 'big' queue is draining")),
        (fault(FULL, TOO_LONG), Rejected(f"{FULL}; {TOO_LONG}")),
        (
            "component error: XMLRPC failure <Fault 1020: 'Walltime less than minimum'> in "
            "system.validate_job",
            Rejected("Walltime less than minimum"),
        ),
    ],
)
def test_the_servers_verdicts(stderr, answer):
    assert responses.to_submission(printed("qsub", 1, "", stderr)) == answer


@pytest.mark.parametrize(
    ("status", "said", "kind", "flags"),
    [
        (1, "component error: Failed to connect to system: system", TryLater, [True]),
        (1, "node count out of realistic range", Rejected, []),
        (1, "No such project; Filter /soft/check failed", Unclear, [True]),
        (1, "Filter /soft/check failed", Rejected, []),
        (2, "qsub.py: error: option -n: invalid integer value: 'x'", Rejected, []),
        (1, "<Fault 1: 'list index out of range'>", Unclear, [False]),
        (1, "[Errno 104] Connection reset by peer", Unclear, [False]),
        (1, "The read operation timed out", Unclear, [False]),
        (-9, "Killed", Unclear, [False]),
    ],
)
def test_other_failures_to_submit(status, said, kind, flags):
    assert responses.to_submission(printed("qsub", status, "", said)) == kind(said, *flags)


@pytest.mark.parametrize("stdout", ["", "Welcome\n", "12\n13\n"])
def test_success_without_one_id_is_unclear(stdout):
    assert isinstance(responses.to_submission(printed("qsub", 0, stdout, "")), Unclear)


def test_a_hold_that_failed_is_read_from_the_text():
    said = (
        "   Failed to place user hold on jobs: \n      job 1 not found\n"
        "      job 2 is already active\n      job 3 already in state 'user hold'\n"
        "Placed user hold on jobs: \n      4\n      5 (pending)\n"
    )
    result = printed("qhold", 0, said, "")
    refusals = responses.to_action(result, list("12345"))
    assert {id_: refusal.message for id_, refusal in refusals.items()} == {
        "1": "job 1 not found",
        "2": "job 2 is already active",
    }
    assert responses.pending_holds(result) == ["5"]


def test_an_outage_refuses_every_job():
    result = printed("qdel", 1, "", "component error: Failed to connect to queue-manager")
    assert list(responses.to_action(result, ["1", "2"])) == ["1", "2"]
