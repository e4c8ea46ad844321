import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import printed
from tests.support.site import ROOT
from tracker.core.errors import InputError
from tracker.core.records import Accepted, Phase, Rejected, TryLater, Unclear
from tracker.core.request import Request
from tracker.core.states import Action
from tracker.jobfiles.scripts import Script
from tracker.schedulers.base import AccountingQuery, QueryFailedError
from tracker.schedulers.htcondor import ads, event_records, events, responses, submission
from tracker.schedulers.htcondor.adapter import HTCondor
from tracker.schedulers.htcondor.attributes import Attributes

RAN = {"NumShadowStarts": 1, "JobCurrentStartDate": 100, "EnteredCurrentStatus": 160}
LIMITED = RAN | {"LastJobStatus": 2, "RemoveReason": "'(a) || (b >= TrackerTimeLimit)' is TRUE"}


def record(status, **more):
    ad = Attributes({"clusterid": 7, "PROCID": 1, "JobStatus": status} | more)
    return ads.record(ad, "me", in_queue=True)


@pytest.mark.parametrize(
    ("status", "more", "expected"),
    [
        (4, {"ExitCode": 0, "ExitBySignal": False, "ExitSignal": 15}, (Phase.COMPLETED, None, 0)),
        (4, {"ExitCode": 0, "ExitBySignal": True, "ExitSignal": 9}, (Phase.FAILED, "signal", 137)),
        (4, {"ExitCode": "/Expr(x)/"}, (Phase.FAILED, "lost", None)),
        (3, {"ExitCode": 0}, (Phase.CANCELLED, None, None)),
        (3, {"ExitCode": 2, "LastJobStatus": 4}, (Phase.FAILED, "exit_code", 2)),
        (3, LIMITED | {"TrackerTimeLimit": 60}, (Phase.FAILED, "timeout", None)),
        (3, LIMITED | {"TrackerTimeLimit": 600}, (Phase.CANCELLED, None, None)),
        (5, {"HoldReasonCode": 47}, (Phase.HELD, "scheduler", None)),
        (5, {"HoldReasonCode": 1}, (Phase.HELD, "user", None)),
        (9, {}, (Phase.UNKNOWN, None, None)),
    ],
)
def test_an_ads_verdict(status, more, expected):
    found = record(status, **more)
    assert (found.phase, found.reason, found.exit_code) == expected


def test_a_running_job_that_has_not_counted_its_start_is_in_its_first_run():
    found = record(2, NumJobStarts=0, **RAN)
    assert (found.native_id, found.restarts, record(1, **RAN).restarts) == ("7.1", 0, 1)


@pytest.mark.parametrize(
    ("shadows", "starts", "dates", "restarts"),
    [
        (3, 1, (100, None, 100), 0),
        (3, 1, (100, 100, 200), 1),
        (2, 1, (100, 100, 100), 1),
        (5, 2, (100, 200, 300), 2),
        (6, 5, (100, 400, 500), 4),
    ],
)
def test_a_shadow_that_only_reconnects_is_no_run(shadows, starts, dates, restarts):
    names = ("JobStartDate", "JobLastStartDate", "JobCurrentStartDate")
    times = dict(zip(names, dates, strict=True))
    assert record(2, NumShadowStarts=shadows, NumJobStarts=starts, **times).restarts == restarts


def test_an_id_that_a_submission_returns_can_be_acted_on_and_looked_up(tmp_path):
    largest = "2147483647.0"
    accepted = responses.to_submission(printed("condor_submit", 0, f"{largest} - {largest}\n", ""))
    calls = tmp_path / "calls"
    command = ["/bin/sh", "-c", f'echo "$@" >>{calls}', "sh"]
    settings = HTCondor.Settings(
        scheduler="htcondor", user="me", commands={"condor_rm": command, "condor_history": command}
    )
    cluster = HTCondor("pool", settings, tmp_path, {})
    cluster.act(Action.CANCEL, "", [accepted.native_id])
    cluster.accounting("", [AccountingQuery(accepted.native_id, datetime.now(UTC), None)])
    assert [largest in call for call in calls.read_text().splitlines()] == [True, True]


@pytest.mark.parametrize("text", ["[", '[{"ClusterId": 1}', "{}", "[1]", "[{}]", "-- Schedd: x"])
def test_what_is_not_a_list_of_ads_is_no_answer(text):
    with pytest.raises(QueryFailedError):
        ads.parse("condor_q", text)


@pytest.mark.parametrize(
    ("status", "stdout", "stderr", "kind"),
    [
        (0, "22.0 - 22.0\n", "WARNING: the line 'foo' was unused", Accepted),
        (0, "", "", Unclear),
        (0, "22.0 - 22.3\n", "", Unclear),
        (1, "", "\nERROR: Can't find address of local schedd\n", TryLater),
        (1, "", "ERROR: Failed to create proc\nNumber of submitted jobs would exceed "
         "MAX_JOBS_PER_OWNER\n", TryLater),
        (1, "", "\nERROR: Executable file /no/such does not exist\n", Rejected),
        (1, "", "ERROR: Failed to commit job submission into the queue.\n", Unclear),
        (1, "", "ERROR: Failed to commit job submission.\nERROR: No group\n", Rejected),
        (-9, "", "", Unclear),
    ],
)  # fmt: skip
def test_the_answers_to_a_submission(status, stdout, stderr, kind):
    assert type(responses.to_submission(printed("condor_submit", status, stdout, stderr))) is kind


def test_an_action_is_judged_for_each_job():
    said = printed("condor_rm", 0, "ActionResult = 1\njob_1_0 = 1\njob_2_0 = 2\njob_3_0 = 5\n", "")
    assert {k: v.final for k, v in responses.to_action(said, ["1.0", "2.0", "3.0"]).items()} == {
        "2.0": False,
        "3.0": True,
    }
    assert responses.to_action(printed("condor_rm", 1, "", "condor_rm: (null)"), ["1.0"])


def asked(text, **options):
    request, script = Request(script="job.sub", **options), Script("job.sub", text)
    return submission.interpret(request, script, list_jobs=None)


def test_what_a_description_asks_for():
    text = "InitialDir = run$(Process)\noutput = 5%.$(ClusterId)\nerror = $ENV(A)\nhold = True\n"
    found = asked(f'{text}batch_name = "fit"\nmax_materialize = 2\nQueue $(n:9)', args=["n=4"])
    assert (found.output, found.error) == ("run%a/5%%.%J", None)
    assert (found.name, found.hold, found.array) == ("fit", True, "0-3%2")


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("executable = a\nqueue x from list.txt", {}, "cannot count"),
        ("executable = a\nqueue\nqueue matching files *.dat", {}, "cannot count"),
        ("executable = a\nqueue x from seq 3 |", {}, "cannot count"),
        ("executable = a\nqueue x in (\na", {}, "never closes"),
        ("executable = a\nnote @=end\nqueue", {}, "never closes"),
        ("n = Process\narguments = $($(n))\nqueue 2", {}, "cannot follow"),
        ("universe = parallel\nqueue 2", {}, "parallel job"),
        ("hold = true\nperiodic_release = true\nqueue", {}, "cannot lift"),
        ("hold = 1 == 1\nqueue", {}, "value of hold"),
        ("queue\nhold = true\nqueue", {}, "value of hold"),
        ("queue periodic_remove in (true)", {}, "cannot set periodic_remove"),
        ("+JobStatusOnRelease = 1\nqueue", {}, "since the tracker does"),
        ("output = $$(Name)\nqueue", {"require_line": ["ok"]}, "cannot find an output"),
        ("executable = a\nqueue 0", {}, "no job"),
        ("executable = a\n", {}, "no queue statement"),
        ("executable = a\n+JobStatus = 1\nqueue", {}, "since the tracker does"),
        ("include : more.sub\nqueue", {}, "cannot follow"),
        ("if defined a\nhold = true\nendif\nqueue", {}, "value of hold"),
        ("executable = a\nqueue", {"args": ["word"]}, "NAME=VALUE"),
        ("echo", {"scheduler_options": ["a=b\nqueue"]}, "not a submit command"),
        ("echo", {"scheduler_options": ["executable=b"]}, "submit a description"),
        ("echo", {"partition": "gpu"}, "no partitions"),
    ],
)
def test_what_cannot_be_tracked_is_refused(text, options, words):
    with pytest.raises(InputError, match=words):
        asked(text, **options)


def test_times_in_the_repeated_hour_and_across_a_new_year():
    clock = event_records.Clock(ZoneInfo("Europe/Berlin"), datetime(2027, 1, 1, tzinfo=UTC), None)
    stamps = [
        "10/25 02:50:00",
        "10/25 02:10:00",
        "10/25 02:20:00",
        "12/31 23:59:00",
        "01/01 00:01:00",
    ]
    assert [f"{clock.read(stamp):%Y-%m-%d %H:%M}" for stamp in stamps] == [
        *("2026-10-25 00:50", "2026-10-25 01:10", "2026-10-25 01:20"),
        *("2026-12-31 22:59", "2026-12-31 23:01"),
    ]
    assert clock.read("2027-01-01 05:16:21.326Z").hour == 5
    assert clock.read("13/45 00:00:00") is None


LOGS = [(ROOT / "tests/captures/htcondor" / n).read_bytes() for n in ("events.json", "events.txt")]


@given(st.sampled_from([0, 1]), st.integers(0, 95_000), st.binary(max_size=30), st.integers(0, 999))
def test_damage_anywhere_costs_only_the_events_that_it_touches(which, start, junk, at):
    def whole_events(content):
        found = [stretch.event for stretch in events.stretches(io.BytesIO(content), 0)]
        for event in filter(None, found):
            event_records.record(event, datetime.now(UTC))
        return sum(map(bool, found))

    piece = LOGS[which][start : start + 5000]
    assert whole_events(piece[:at] + junk + piece[at + 3 :]) >= whole_events(piece) - 2


@pytest.mark.parametrize("odd", [b"\x01", b"\t", rb"\ud800"])
def test_an_event_with_text_that_strict_json_refuses_is_still_read(odd):
    content = (
        b'{\n  "EventTypeNumber": 12,\n  "EventTime": "2026-03-01T12:00:00",\n'
        b'  "Cluster": 7,\n  "Proc": 0,\n  "HoldReason": "no%bspace"\n}\n' % odd
    )
    (stretch,) = events.stretches(io.BytesIO(content), 0)
    assert not stretch.damaged
    assert stretch.event.attributes.text("holdreason") == "no space"
