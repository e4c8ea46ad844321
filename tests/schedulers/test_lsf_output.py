"""What LSF's commands print, in the forms that different sites give it."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.results import printed
from tracker.core.records import Accepted, Phase, Rejected, TryLater, Unclear
from tracker.hosts.base import User
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.lsf import bhist, bjobs, records, responses, values

NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)
TOKEN = "0123456789abcdef0123"
JOB = {"JOBID": "7", "JOBINDEX": "0", "USER": "ada", "STAT": "RUN"}
ABSENT = {"JOBID": "8", "ERROR": "Job <8> is not found"}
DOWN = "LSF is down. Please wait ...\n"


def said(stdout="", stderr="", status=0):
    return printed("lsf", status, stdout, stderr)


def listing(*rows, count=None):
    return json.dumps({"COMMAND": "bjobs", "JOBS": count or len(rows), "RECORDS": rows}, indent=1)


def record(**fields):
    (row,) = bjobs.parse(said(listing(JOB | fields)))
    return records.record(row, "ada", NOW)


@pytest.mark.parametrize(
    ("result", "found"),
    [
        (said(stderr="No unfinished job found\n"), 0),
        (said(stderr="No unfinished job found\n", status=255), 0),
        (said("No job found\n", status=254), 0),
        (said(listing(), status=255), 0),
        (said(DOWN + listing(JOB), DOWN), 1),
        (said(listing(JOB, ABSENT), status=255), 1),
    ],
)
def test_a_whole_answer_is_believed_whatever_its_status(result, found):
    assert len(bjobs.parse(result)) == found


@pytest.mark.parametrize(
    "result",
    [
        said(),
        said(DOWN),
        said(stderr=DOWN, status=255),
        said(listing(), DOWN, status=255),
        said(stderr="No unfinished job found\n", status=-9),
        said(stderr="No unfinished job found\nls_getclustername: Bad host\n"),
        said(listing(JOB, JOB)[:-30]),
        said(listing(JOB, count=2)),
        said(listing(JOB), status=255),
        said(listing(JOB, {"ERROR": "Internal library error"})),
        said(listing({"JOBID": "7"})),
    ],
)
def test_no_other_answer_is_an_empty_or_a_shorter_queue(result):
    with pytest.raises(QueryFailedError):
        bjobs.parse(result)


def test_each_job_that_was_asked_about_needs_an_answer():
    assert bjobs.parse(said(listing(JOB, ABSENT)), ["7", "8"])
    with pytest.raises(QueryFailedError, match="no answer about job 9"):
        bjobs.parse(said(listing(JOB, ABSENT)), ["7", "8", "9"])


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("Dec 28 19:56", (2026, 12, 28, 19, 56)),
        ("Jan  2 12:30 L", (2027, 1, 2, 12, 30)),
        ("Feb 29 01:02:03", (2024, 2, 29, 1, 2, 3)),
        ("Feb 21 00:02 2019", (2019, 2, 21, 0, 2)),
        ("Apr 12 18:10:55 2025 L", (2025, 4, 12, 18, 10, 55)),
        ("Feb 31 00:00", None),
        ("-", None),
    ],
)
def test_a_time_without_a_year_is_in_the_past(text, time):
    assert values.moment(text, NOW) == (time and datetime(*time, tzinfo=UTC))


@pytest.mark.parametrize(
    ("stat", "code", "why", "verdict"),
    [
        ("DONE", "", "", (Phase.COMPLETED, None, 0)),
        ("EXIT", "3", "", (Phase.FAILED, "exit_code", 3)),
        ("EXIT", "3", "TERM_UNKNOWN: no reason", (Phase.FAILED, "exit_code", 3)),
        ("EXIT", "", "", (Phase.FAILED, "lost", None)),
        ("EXIT", "130", "TERM_MEMLIMIT: killed", (Phase.FAILED, "out_of_memory", 130)),
        ("DONE", "", "TERM_RUNLIMIT: killed", (Phase.FAILED, "timeout", None)),
        ("EXIT", "130", "TERM_ADMIN: killed", (Phase.CANCELLED, None, None)),
        ("EXIT", "130", "TERM_REQUEUE_OWNER: requeued", (Phase.ENDING, None, None)),
        ("EXIT", "", "TERM_NEW_WORD: killed", (Phase.FAILED, "scheduler", None)),
        ("SSUSP", "", "", (Phase.SUSPENDED, None, None)),
        ("ZOMBI", "", "TERM_OWNER: killed", (Phase.UNKNOWN, None, None)),
        ("NOVEL", "", "", (Phase.UNKNOWN, None, None)),
    ],
)
def test_a_state_and_a_reason_give_the_verdict(stat, code, why, verdict):
    found = record(STAT=stat, EXIT_CODE=code, EXIT_REASON=why)
    assert (found.phase, found.reason, found.exit_code) == verdict


@pytest.mark.parametrize(
    ("limit", "used"), [("90.0/node1", "61 second(s)"), ("01:30:00", "00:01:01")]
)
def test_a_task_has_its_own_token_and_figures(limit, used):
    fields = {"JOBINDEX": "3", "JOB_DESCRIPTION": f"tracker:{TOKEN} mine", "EXEC_HOST": "4*a:b:b"}
    fields |= {"START_TIME": "Jan  1 10:00", "FINISH_TIME": "Jan  1 10:01 L", "CPU_USED": used}
    found = record(STAT="DONE", RUNTIMELIMIT=limit, MAX_MEM="1.5 Gbytes", **fields)
    assert (found.native_id, found.token, found.hosts) == ("7_3", f"{TOKEN}_3", "a,b")
    usage = found.usage
    assert (usage.cpu_seconds, usage.max_rss_bytes) == (61, 3 * 2**29)
    assert (usage.nodes, usage.time_limit_seconds) == (2, 5400)
    assert record(**fields).ended_at is None  # The finish time of a running job is an estimate.


HISTORY = f"""
Job <7[2]>, Job Name <fit[2]>, User <ada>, Project <p>, Command <echo Done successfully>, Job Descr
                     iption <tracker:{TOKEN}>
Thu Dec 31 23:50:00: Submitted from host <login>, to Queue <long>, CWD <$HOME/w
                     ork>, Output File (overwrite) <fit.%J.%I>;
Thu Dec 31 23:51:00: Dispatched to <old>;
Thu Dec 31 23:52:00: Exited with exit code 9. The CPU time used is 1.0 seconds;
Thu Dec 31 23:52:00: Pending: Job has been requeued;
Thu Dec 31 23:59:00: Dispatched 2 Task(s) on Host(s) <a> <b>, Allocated 2 Slot(
                     s) on Host(s) <a> <b>, Effective RES_REQ <select[mem>1]>;
Fri Jan  1 00:09:00: Exited by signal 9. The CPU time
                     used is 12.5 seconds;
Fri Jan  1 00:09:00: Completed <exit>; TERM_MEML
                          IMIT: job killed;

MEMORY USAGE:
MAX MEM: 64 Mbytes;  AVG MEM: 4 Mbytes

Summary of time in seconds spent in various states by  Fri Jan  1 00:09:00
"""


def test_a_history_gives_the_last_run_despite_its_broken_lines():
    (row,) = bhist.parse(said(HISTORY))
    job = records.adoptable_job(row, User("ada", "1", "/home/ada"), NOW)
    assert (job.name, job.workdir, job.output) == (
        "fit",
        "/home/ada/work",
        "/home/ada/work/fit.7.2",
    )
    (run,) = job.records
    assert (run.token, run.reason, run.exit_code) == (f"{TOKEN}_2", "out_of_memory", 137)
    assert (run.ended_at - run.started_at).total_seconds() == 600
    assert (run.hosts, run.usage.cpu_seconds, run.usage.max_rss_bytes) == ("a,b", 12.5, 2**26)


def test_a_history_that_is_cut_short_is_no_answer():
    assert bhist.parse(said("No matching job found\n", status=255)) == []
    for result in (said(HISTORY[:400]), said(), said(HISTORY, "lsb.events.3: I/O error")):
        with pytest.raises(QueryFailedError):
            bhist.parse(result)


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("nope: No such queue", Rejected),
        ("Request aborted by esub", Rejected),
        ("Pending job threshold reached", TryLater),
        ("Request from non-LSF host rejected", TryLater),
        ("Failed in an LSF library call: Communication time out", Unclear),
        (f"{DOWN}Connection refused by server", Unclear),
        (f"{DOWN}Pending job threshold reached", Unclear),
        ("Something new", Unclear),
    ],
)
def test_job_not_submitted_is_believed_only_with_a_known_cause(words, outcome):
    result = said(stderr=f"{words}. Job not submitted.\n", status=255)
    assert type(responses.to_submission(result)) is outcome


def test_the_id_is_found_among_other_lines():
    reply = said("Memory is 4G.\nJob <12> is submitted to default queue <normal>.\n", DOWN)
    assert responses.to_submission(reply) == Accepted("12")


def test_each_job_has_its_own_answer_to_an_action():
    done = "Job <1> is being terminated\nJob <4[1-2]>: Operation is in progress\n"
    refused = "Job <2>: Job has already finished\nJob <3[1]>: User permission denied\n"
    failures = responses.to_action(said(done, refused, 255), ["1", "2", "3_1", "4_1", "5"])
    assert {id_: (it.had_no_effect, it.final) for id_, it in failures.items()} == {
        "2": (True, False),
        "3_1": (True, True),
        "5": (False, False),
    }
