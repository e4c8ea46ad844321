"""The adapter reads the forms of the three Grid Engines, and trusts nothing else."""

from datetime import UTC, datetime

import pytest

from tests.support.results import printed
from tracker.core.records import Accepted, Phase, Rejected, TryLater, Unclear
from tracker.core.states import Reason
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.gridengine import accounting, listings, records, responses
from tracker.schedulers.gridengine.settings import GridEngineSettings

SITE = GridEngineSettings(scheduler="gridengine")
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
TOKEN = "0123456789abcdef0123"
RULE = "=" * 62
SON = {"cpu": "2.500s", "ru_maxrss": "200.000KB", "maxvmem": "216.445MB", "ru_wallclock": "18s"}
ALTAIR = {"cpu": "2.500", "ru_maxrss": "204800", "maxvmem": "1.656G", "maxrss": "0.000"}
OPEN = {"cpu": "2.500", "ru_maxrss": "100", "maxvmem": "226959360", "maxrss": "209715200"}
DOWN = 'error: unable to send message to qmaster using port 6444 on host "a": got send error\n'
REFUSED = "error: commlib error: got select error (Connection refused)\n"


def said(stdout="", stderr="", status=0):
    return printed("q", status, stdout, stderr)


def block(time="Sun Mar  1 12:00:00 2026", **fields):
    usual = {"owner": "me", "jobnumber": 7, "taskid": "undefined", "failed": 0, "exit_status": 0}
    usual |= dict.fromkeys(["qsub_time", "start_time", "end_time"], time) | SON
    return f"{RULE}\n" + "".join(f"{k:12} {v:<20}\n" for k, v in (usual | fields).items())


def ends(text, since=None):
    runs = accounting.of_one_job(accounting.parse(said(text), ["7"])["7"], since)
    return list(accounting.records(runs, "me", SITE, is_wrapped=True))


def listing(state, more=""):
    job = f"<JB_job_number>7</JB_job_number><JB_owner>me</JB_owner><state>{state}</state>{more}"
    return f"<job_info><job_info><job_list>{job}</job_list></job_info></job_info>"


@pytest.mark.parametrize(
    ("time", "fields"),
    [
        ("Sun Mar  1 12:00:00 2026", SON),
        ("03/01/2026 12:00:00.652", ALTAIR | {"deleted_by": "NONE", "pe_taskid": "NONE"}),
        ("2026-03-01 12:00:00.652000", OPEN),
    ],
)
def test_each_grid_engine_gives_the_same_record(time, fields):
    (found,) = ends(block(time, **fields))
    assert (found.phase, found.queued_at, found.ended_at) == (Phase.COMPLETED, NOON, NOON)
    assert (found.usage.cpu_seconds, found.usage.max_rss_bytes) == (2.5, 200 * 2**20)


@pytest.mark.parametrize(
    ("fields", "phase", "reason"),
    [
        ({"failed": "44  : execd enforced h_rt limit"}, Phase.FAILED, Reason.TIMEOUT),
        ({"failed": "46  : execd enforced h_vmem limit"}, Phase.FAILED, Reason.OUT_OF_MEMORY),
        ({"failed": 37, "category": "-l h_rt=99,h_vmem=200M"}, Phase.FAILED, Reason.OUT_OF_MEMORY),
        ({"failed": 100, "category": "-U a -l h_rt=0:0:18"}, Phase.FAILED, Reason.TIMEOUT),
        ({"failed": 100, "category": "-l h_rt=19"}, Phase.FAILED, Reason.SIGNAL),
        ({"failed": 100, "deleted_by": "ada@login"}, Phase.CANCELLED, None),
        ({"failed": 100, "exit_status": 0}, Phase.FAILED, Reason.SCHEDULER),
        ({"failed": 19, "exit_status": 0}, Phase.FAILED, Reason.NODE_FAILURE),
        ({"failed": 25}, Phase.QUEUED, None),
        ({"failed": "?"}, Phase.UNKNOWN, None),
    ],
)
def test_outcomes(fields, phase, reason):
    (found,) = ends(block(**{"exit_status": 137} | fields))
    assert (found.phase, found.reason) == (phase, reason)


@pytest.mark.parametrize("marks", [({}, {}), ({"pe_taskid": "1.n2"}, {"pe_taskid": "NONE"})])
def test_a_parallel_jobs_parts_add_to_its_usage_but_give_no_verdict(marks):
    part = block(granted_pe="mpi", start_time="Sun Mar  1 12:00:05 2026", **marks[0])
    (found,) = ends(part + block(granted_pe="mpi", exit_status=3, **marks[1]))
    assert (found.exit_code, found.usage.cpu_seconds) == (3, 5)


def test_of_the_jobs_that_had_an_id_the_closest_in_time_counts():
    text = "".join(
        block(f"Sun Mar  1 {hour}:00:00 2026", exit_status=hour) for hour in (11, 12, 13)
    )
    assert [found.exit_code for found in ends(text, NOON)] == [12]


@pytest.mark.parametrize(
    "result",
    [said(block().partition("maxvmem")[0]), said("Welcome"), said(block(), "read error", 1)],
)
def test_damaged_accounting_is_not_trusted(result):
    with pytest.raises(QueryFailedError):
        accounting.parse(result, ["7"])


@pytest.mark.parametrize(
    "result",
    [
        said(),
        said(listing("r")[:-11]),
        said("<comunication_error><AN_text>down</AN_text></comunication_error>"),
        said(listing("")),
        said(listing("qw", "<tasks>1-9999999999:1</tasks>")),
        said("<job_info/>", DOWN),
        said(stderr=DOWN, status=1),
    ],
)
def test_a_list_that_is_not_whole_is_no_empty_queue(result):
    with pytest.raises(QueryFailedError):
        listings.parse_list(result)


@pytest.mark.parametrize(
    ("states", "phase"),
    [
        ("qw Rq t", Phase.QUEUED),
        ("hqw hRq", Phase.HELD),
        ("r hr Rr", Phase.RUNNING),
        ("s S T ts Rs", Phase.SUSPENDED),
        ("dr dhr dS", Phase.ENDING),
        ("Eqw Ehqw", Phase.IMPOSSIBLE),
        ("x", Phase.UNKNOWN),
    ],
)
def test_states(states, phase):
    entries = (listings.parse_list(said(listing(state)))[0] for state in states.split())
    assert set(map(records.phase_of, entries)) == {phase}


@pytest.mark.parametrize("label", ["error reason    ", "error_reason"])
def test_a_task_has_its_own_token_and_error(label):
    text = f"{RULE}\njob_number:  7\ncontext:  a=b,tracker_token={TOKEN}\n{label}   3:   no shell\n"
    (entry,) = listings.parse_list(said(listing("Eqw", "<tasks>1,3-5:2</tasks>")))
    found = list(records.of_entry(entry, listings.parse_details(said(text))["7"], (), "me"))
    assert [(it.native_id, it.token, it.detail) for it in found] == [
        ("7_1", f"{TOKEN}_1", "Eqw"),
        ("7_3", f"{TOKEN}_3", "Eqw: no shell"),
        ("7_5", f"{TOKEN}_5", "Eqw"),
    ]


@pytest.mark.parametrize(
    ("result", "kind"),
    [
        (said("warning: a site's words\n7\n"), Accepted),
        (said("7.1-2:1\n"), Unclear),
        (said("", f"{REFUSED}Unable to run job: {DOWN}", 1), TryLater),
        (said("", f"Unable to run job: {DOWN}", 1), Unclear),
        (
            said("", "Unable to run job: job rejected: only 5 jobs are allowed per user", 25),
            TryLater,
        ),
        (said("", "Unable to run job: come back later\nExiting.\n", 25), TryLater),
        (said("", 'Unable to run job: unknown resource "foo"\nExiting.\n', 1), Rejected),
    ],
)
def test_responses_to_a_submission(result, kind):
    assert type(responses.to_submission(result, is_array=False)) is kind


def test_an_action_fails_only_for_the_jobs_that_are_named():
    text = 'denied: job "9" does not exist\nme has deleted job-array task 2.6\n'
    text += 'job "2" task "7" does not exist\n'
    assert list(responses.to_action(said(text, "", 1), ["9", "2_6", "2_7", "4"])) == ["9", "2_7"]
    assert responses.to_action(said("", REFUSED + DOWN, 1), ["4"])["4"].had_no_effect
    assert not responses.to_action(said("", DOWN, 1), ["4"])["4"].had_no_effect
