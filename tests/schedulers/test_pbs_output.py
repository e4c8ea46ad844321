"""What PBS prints, and what is made of it."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fake_pbs
from tests.support.results import printed
from tracker.core.records import Accepted, Allocation, Phase, Rejected, TryLater, Unclear
from tracker.core.states import Reason
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.pbs import output, records, responses
from tracker.system.processes import user_name

TOKEN = "0123456789abcdef0123"
NOON = "Sun Mar  1 12:00:00 2026"
JOB = {"Job_Name": "x", "Job_Owner": f"{user_name()}@login1", "job_state": "Q", "ctime": NOON}
RAN = {"job_state": "F", "stime": NOON, "run_count": "1", "substate": "93"}
LIMIT = {"Resource_List.walltime": "01:00:00"}
TEXT = """\
Job Id: 7.pbs
    Job_Name = 005
    Job_Owner = ada@login1
    job_state = R
    exec_host = n1/0*16+n1/1*16+n
\t2/0*16
    Output_Path = login1:/home/ada/100%.o7
    Resource_List.walltime = 100:00:01
    stime = Sun Mar  1 12:00:00 2026
    Variable_List = PBS_O_HOME=/home/ada,
\tPBS_O_WORKDIR=/home/ada/a\\,b,NOTE=one
    job_state = F

"""


def said(stdout="", stderr="", status=0):
    return printed("qstat", status, stdout, stderr)


def record(native_id="7.pbs", **attributes):
    return records.record(native_id, JOB | attributes, user_name())


def test_a_run_has_an_allocation_and_a_waiting_job_none():
    asked = {"queue": "prod", "project": "_pbs_project_default", "Resource_List.ncpus": "131072"}
    assert record(**asked).allocation is None
    assert record(**RAN, **asked).allocation == Allocation(cpus=131072, partition="prod")
    asked |= {"Account_Name": "bio", "Resource_List.ngpus": "4", "Resource_List.place": "free:excl"}
    allocation = Allocation("bio", 131072, 4, None, "prod", "exclusive", None)
    assert record(**RAN, **asked).allocation == allocation


def test_text_is_unwrapped_and_a_variable_cannot_pose_as_an_attribute():
    listing = records.adoptable_job(
        "7.pbs", output.parse_text(said(TEXT)).jobs["7.pbs"], user_name()
    )
    assert (listing.name, listing.owner, listing.workdir) == ("005", "ada", "/home/ada/a,b")
    assert listing.output == "/home/ada/100%%.o7"
    (found,) = listing.records
    assert (found.phase, found.uid, found.hosts) == (Phase.RUNNING, "ada", "n1,n2")
    assert found.time_limit_seconds == 360001
    assert found.started_at == datetime(2026, 3, 1, 12, tzinfo=UTC)


@given(st.text("ab ,=\\'\"é#:", min_size=1, max_size=300))
def test_any_work_directory_survives_either_form(workdir):
    job = JOB | {"Variable_List": {"PBS_O_WORKDIR": workdir, "Z": "z"}}
    as_text = output.parse_text(said(fake_pbs.as_text("7.pbs", job)))
    as_json = output.parse_json(said(fake_pbs.as_json({"7.pbs": job})))
    assert as_text == as_json
    assert as_text.jobs["7.pbs"]["Variable_List.PBS_O_WORKDIR"] == workdir


def test_a_name_that_json_has_as_a_number_stays_as_it_was_written():
    text = json.dumps({"Jobs": {"7.pbs": JOB}}).replace('"x"', "1.50e3")
    assert output.parse_json(said(text)).jobs["7.pbs"]["Job_Name"] == "1.50e3"


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"Jobs":{"7.pbs":005}}', '{"Jobs":{"7.pbs":{}}}']
)
def test_json_without_a_readable_job_says_nothing_of_it(text):
    assert output.parse_json(said(text)).unanswered(["7.pbs"]) == ["7.pbs"]


def test_text_that_is_cut_short_anywhere_says_nothing_of_its_job():
    for length in range(len(TEXT)):
        with suppress(QueryFailedError):
            assert output.parse_text(said(TEXT[:length])).unanswered(["7.pbs"]) == ["7.pbs"]


@pytest.mark.parametrize(
    ("remark", "status"),
    [
        ("qstat: Unknown Job Id 8.pbs.example.org", 153),
        ("qstat: 8.pbs Job has finished, use -x or -H to obtain historical job information", 35),
    ],
)
def test_a_job_that_is_gone_does_not_hide_the_others(remark, status):
    reply = output.parse_text(said(TEXT, remark, status))
    assert list(reply.jobs) == ["7.pbs"]
    assert reply.unanswered(["7", "7.pbs", "8.pbs", "8.other", "88"]) == ["8.other", "88"]


@pytest.mark.parametrize("read", [output.parse_json, output.parse_text, output.parse_qselect])
@pytest.mark.parametrize(
    ("stderr", "status"),
    [
        ("qstat: cannot connect to server pbs (errno=15010)", 255),
        ("auth: the handshake went sideways", 0),
        ("auth: the handshake went sideways\nqstat: Unknown Job Id 7.pbs", 153),
        ("qstat: Unknown Job Id 7.pbs", -9),
        ("", 153),
    ],
)
def test_any_other_remark_is_could_not_tell(read, stderr, status):
    with pytest.raises(QueryFailedError):
        read(said("", stderr, status))


@pytest.mark.parametrize(
    ("attributes", "phase", "reason", "restarts"),
    [
        ({"job_state": "W"}, Phase.QUEUED, None, 0),
        ({"job_state": "H", "Hold_Types": "u"}, Phase.HELD, Reason.USER, 0),
        ({"job_state": "T", "Hold_Types": "u"}, Phase.HELD, Reason.USER, 0),
        ({"job_state": "H", "Hold_Types": "us", "substate": "22"}, Phase.HELD, Reason.USER, 0),
        ({"job_state": "H", "Hold_Types": "s", "substate": "22"}, Phase.QUEUED, None, 0),
        ({"job_state": "H", "Hold_Types": "s", "run_count": "21"}, Phase.HELD, "scheduler", 21),
        ({"job_state": "Q", "run_count": "1", "stime": NOON}, Phase.QUEUED, None, 1),
        ({"job_state": "R", "run_count": "2", "Hold_Types": "u"}, Phase.RUNNING, None, 1),
        ({"job_state": "U", "run_count": "1"}, Phase.SUSPENDED, None, 0),
        ({"job_state": "E", "run_count": "1", "Exit_status": "0"}, Phase.ENDING, None, 0),
        ({"job_state": "M", "substate": "94"}, Phase.UNKNOWN, None, 0),
        ({"job_state": "Z", "Exit_status": "0"}, Phase.UNKNOWN, None, 0),
    ],
)
def test_live_states(attributes, phase, reason, restarts):
    found = record(**attributes)
    assert (found.phase, found.reason, found.restarts) == (phase, reason, restarts)
    assert found.detail.startswith(attributes["job_state"])


@pytest.mark.parametrize(
    ("attributes", "end"),
    [
        ({"Exit_status": "0", "substate": "92"}, (Phase.COMPLETED, None, 0)),
        ({"Exit_status": "0", "substate": "91"}, (Phase.CANCELLED, None, None)),
        ({"Exit_status": "3", "substate": "92"}, (Phase.FAILED, "exit_code", 3)),
        ({"Exit_status": "137"}, (Phase.FAILED, "exit_code", 137)),
        ({"Exit_status": "265"}, (Phase.FAILED, "signal", 137)),
        ({"Exit_status": "395"}, (Phase.FAILED, "signal", 139)),
        ({"Exit_status": "-29"}, (Phase.FAILED, "timeout", None)),
        ({"Exit_status": "-27"}, (Phase.FAILED, "out_of_memory", None)),
        ({"Exit_status": "-20"}, (Phase.FAILED, "node_failure", None)),
        ({"Exit_status": "-99"}, (Phase.FAILED, "scheduler", None)),
        (
            {"Exit_status": "271", "resources_used.walltime": "01:00:09"} | LIMIT,
            (Phase.FAILED, "timeout", None),
        ),
        (
            {"Exit_status": "271", "resources_used.walltime": "00:59:00"} | LIMIT,
            (Phase.FAILED, "signal", 143),
        ),
        ({}, (Phase.FAILED, "node_failure", None)),
        ({"substate": "92"}, (Phase.FAILED, "lost", None)),
        ({"substate": "92", "stime": ""}, (Phase.CANCELLED, None, None)),
        ({"job_state": "M", "substate": "92"}, (Phase.FAILED, "lost", None)),
        ({"Exit_status": "0", "comment": "Subjob finished"}, (Phase.FAILED, "lost", None)),
    ],
)
def test_ends(attributes, end):
    found = record(**RAN | attributes)
    assert (found.phase, found.reason, found.exit_code) == end


def test_an_arrays_status_is_no_exit_code():
    found = record("7[].pbs", **RAN, Exit_status="1")
    assert (found.phase, found.reason, found.exit_code) == (Phase.FAILED, "exit_code", None)


@pytest.mark.parametrize("time", ["", "0", "soon", "Thu Jan  1 00:00:00 1970"])
def test_a_time_that_is_none_is_not_stored(time):
    assert record(ctime=time).queued_at is None


def test_a_token_that_was_only_inherited_is_not_the_jobs():
    variable = {"Variable_List.TRACKER_TOKEN": f"{TOKEN}_3"}
    assert record(Submit_arguments=f"-v TRACKER_TOKEN={TOKEN}_3,A=1 x").token == f"{TOKEN}_3"
    assert record(Output_Path=f"h:/scheduler-{TOKEN}.log", **variable).token == f"{TOKEN}_3"
    assert record(Submit_arguments="-V child.sh", **variable).token is None


@pytest.mark.parametrize(
    ("stdout", "stderr", "status", "answer"),
    [
        ("Charging 12 hours\n101.pbs01.example.org\n", "", 0, Accepted("101.pbs01.example.org")),
        ("101\n", "", 0, (Unclear, True)),
        ("", "qsub: cannot connect to server pbs (errno=15010)", 162, (TryLater, True)),
        ("", "qsub: would exceed queue workq's per-user limit", 38, (TryLater, False)),
        ("", "qsub: Queue is not enabled", 173, (TryLater, False)),
        ("", "qsub: Unknown queue", 170, Rejected("qsub: Unknown queue")),
        ("", "qsub: illegal -a value\nusage: qsub [-a", 2, Rejected("qsub: illegal -a value")),
        ("", "qsub: connect to a project first", 32, Rejected("qsub: connect to a project first")),
        ("", "qsub: End of File", 183, (Unclear, False)),
        ("", "qsub: something new", 200, (Unclear, True)),
        ("", "site: no such project", 2, (Unclear, True)),
        ("", "", -9, (Unclear, False)),
    ],
)
def test_answers_to_a_submission(stdout, stderr, status, answer):
    found = responses.to_submission(said(stdout, stderr, status), "")
    if isinstance(found, Unclear | TryLater):
        found = type(found), found.outage if isinstance(found, TryLater) else found.like_a_refusal
    assert found == answer


def test_a_refusal_is_of_the_job_that_it_names():
    stderr = "qhold: Unauthorized Request  7.pbs\nqhold: Unknown Job Id 8.pbs\n"
    refusals = responses.to_action(said("", stderr, 153), ["7.pbs", "8.pbs", "9.pbs"])
    assert {id_: it.final for id_, it in refusals.items()} == {"7.pbs": True, "8.pbs": False}
    assert list(responses.to_action(said("", "down", 1), ["7.pbs", "8.pbs"])) == ["7.pbs", "8.pbs"]
