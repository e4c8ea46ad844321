"""The pieces that the adapters share behave the same whichever scheduler uses them."""

import re
from importlib.metadata import entry_points

import pytest

from tests.support.results import printed
from tracker.core.errors import InputError
from tracker.core.records import Accepted, Phase, Rejected, SchedulerRecord, TryLater, Unclear
from tracker.core.states import Action, Reason
from tracker.jobfiles import wrapper
from tracker.schedulers.base import ActionFailure
from tracker.schedulers.exit_status import with_exit_code, with_signal
from tracker.schedulers.ids import IdFormat
from tracker.schedulers.responses import (
    OUTAGE,
    ActionErrors,
    SubmitRule,
    classify_submission,
    failures_by_id,
    failures_from_error_lines,
)
from tracker.system.shell import CommandError

RULES = (
    SubmitRule(TryLater, server_error="full"),
    SubmitRule(Rejected, server_error=""),
    SubmitRule(OUTAGE, stderr="^down$", stderr_lacks="sent"),
    SubmitRule(Rejected, statuses=(2,), stderr="bad"),
    SubmitRule(Unclear, message="(?i)timed out"),
)


def classify(status, stderr, ids="", **more):
    accepted = list(map(Accepted, ids))
    result = printed("sub", status, "", stderr)
    return classify_submission(result, RULES, printed_ids=accepted, if_no_id="no id", **more)


@pytest.mark.parametrize(
    ("status", "stderr", "more", "expected"),
    [
        (0, "down", {"ids": "7"}, Accepted("7")),
        (0, "down", {}, Unclear("no id: down", like_a_refusal=True)),
        (0, "x", {"ids": "78"}, Unclear("no id: x", like_a_refusal=True)),
        (1, "x", {"ids": "7"}, Unclear("x", like_a_refusal=True)),
        (1, "down", {"server_error": "is full"}, TryLater("down")),
        (1, "full", {"server_error": ""}, Rejected("full")),
        (1, "a\ndown\nb", {}, TryLater("a; down; b", outage=True)),
        (1, "down\nsent", {}, Unclear("down; sent", like_a_refusal=True)),
        (2, "bad", {"message": "worse"}, Rejected("worse")),
        (1, "bad", {}, Unclear("bad", like_a_refusal=True)),
        (1, "x", {"message": "Timed out"}, Unclear("Timed out")),
        (125, "x", {}, Unclear("x", like_a_refusal=True)),
        (126, "x", {}, Unclear("x")),
        (-9, "x", {}, Unclear("x")),
    ],
)
def test_the_first_rule_that_matches_classifies_a_submission(status, stderr, more, expected):
    assert classify(status, stderr, **more) == expected


def test_a_named_failure_beats_that_of_the_whole_command():
    own = ActionFailure("own")
    named = {"2": own, "9": own}
    assert failures_by_id(["1", "2"], named) == {"2": own}
    assert failures_by_id(["1", "2"], named, others=ActionFailure("down")) == {
        "1": ActionFailure("down"),
        "2": own,
    }


@pytest.mark.parametrize(
    ("status", "lines", "expected"),
    [
        (0, {"1": "busy"}, {}),
        (1, {"1": "busy"}, {"1": ActionFailure("busy", had_no_effect=True)}),
        (1, {"1": "cut off"}, {"1": ActionFailure("cut off")}),
        (1, {"2": "denied"}, {"2": ActionFailure("denied", final=True, had_no_effect=True)}),
        (1, {"9": "denied"}, dict.fromkeys("12", ActionFailure("down", like_a_refusal=True))),
        (-9, {}, dict.fromkeys("12", ActionFailure("down"))),
    ],
)
def test_error_lines_fail_the_jobs_that_they_name_or_else_all(status, lines, expected):
    result = printed("del", status, "", "down")
    errors = ActionErrors(not_sent="no server", connection_lost="cut off", final="denied")
    assert failures_from_error_lines(result, ["1", "2"], lines.items(), errors) == expected


def test_batches_have_each_well_formed_id_once():
    ids = IdFormat(re.compile(r"\d+"), "a job")
    assert list(ids.batches(["3", "-a", "1", "3", "2\n", "2"], 2)) == [["3", "1"], ["2"]]


def test_adopting_may_take_other_ids_than_commands_do():
    plain = IdFormat(re.compile(r"\d\.\d"), "a job")
    with pytest.raises(InputError, match=r"^'7' is not the id of a job$"):
        plain.check_adoptable(["7.0", "7"])
    wider = IdFormat(plain.pattern, "a job", adoptable=re.compile(r"[\d.]+"))
    wider.check_adoptable(["7.0", "7"])
    assert wider.keep_valid(["7.0", "7"]) == ["7.0"]


@pytest.mark.parametrize(
    ("end", "number", "expected"),
    [
        (with_exit_code, 0, (Phase.COMPLETED, None, 0)),
        (with_exit_code, 137, (Phase.FAILED, Reason.EXIT_CODE, 137)),
        (with_signal, 9, (Phase.FAILED, Reason.SIGNAL, 137)),
        (with_signal, 128 + 11, (Phase.FAILED, Reason.SIGNAL, 139)),
    ],
)
def test_an_exit_code_or_a_signal_becomes_a_verdict(end, number, expected):
    record = end(SchedulerRecord("7", Phase.ENDING, "old", Reason.LOST, hosts="n1"), number, "new")
    assert (record.phase, record.reason, record.exit_code) == expected
    assert (record.detail, record.hosts) == ("new", "n1")


@pytest.mark.parametrize(
    ("suffix", "matches"), [("", True), ("_12", True), ("_", False), ("0", False)]
)
def test_a_token_may_end_in_the_index_of_a_task(suffix, matches):
    assert bool(re.fullmatch(wrapper.TASK_TOKEN, wrapper.new_token() + suffix)) is matches


@pytest.fixture
def cluster_of(tmp_path):
    def make(name, run):
        adapter = entry_points(group="tracker.schedulers")[name].load()
        cluster = adapter(name, adapter.Settings(scheduler=name), tmp_path, {})
        cluster.host.run = lambda argv, **_: run(argv)
        return cluster

    return make


@pytest.mark.parametrize(
    ("name", "action", "ids", "expected"),
    [
        ("slurm", Action.CANCEL, "1 2", "scancel --clusters=far 1 2"),
        ("slurm", Action.HOLD, "1 2", "scontrol --clusters=far uhold 1,2"),
        ("slurm", Action.RELEASE, "1 2", "scontrol --clusters=far release 1,2"),
        ("pbs", Action.CANCEL, "1.a 2.a", "qdel 1.a 2.a"),
        ("pbs", Action.RELEASE, "1.a 2.a", "qrls -h u 1.a 2.a"),
        ("cobalt", Action.CANCEL, "1 2", "qdel 1 2"),
        ("cobalt", Action.HOLD, "1 2", "qhold 1 2"),
        ("cobalt", Action.RELEASE, "1 2", "qrls 1 2"),
        ("htcondor", Action.CANCEL, "1.0 2.0", "condor_rm -long 1.0 2.0"),
        ("htcondor", Action.RELEASE, "1.0 2.0", "condor_release -long 1.0 2.0"),
    ],
)
def test_an_action_is_one_command_with_no_malformed_id(cluster_of, name, action, ids, expected):
    calls = []

    def run(argv):
        calls.append(argv)
        return printed(argv[0], 0, "ActionResult = 1\n1 ada\n2 ada\n", "")

    cluster = cluster_of(name, run)
    assert cluster.act(action, "far", ["ada", *ids.split()]) == {}
    assert cluster.act(action, "far", ["ada"]) == {}
    assert calls == [expected.split()]


def test_a_command_that_is_cut_short_fails_only_its_own_batch(cluster_of):
    def run(argv):
        if "3" in argv:
            raise CommandError("no answer")
        return printed(argv[0], 0, "\n".join(argv), "")

    cluster = cluster_of("cobalt", run)
    cluster.ids_per_action = 2
    failures = cluster.act(Action.CANCEL, "", list("12345"))
    assert failures == dict.fromkeys("34", ActionFailure("no answer"))


@pytest.mark.parametrize(
    ("name", "status", "stdout", "stderr", "had_no_effect"),
    [
        ("slurm", 210, "", "Kill job error on job id 1: Access/permission denied", True),
        ("slurm", 8, "", "job id 1: Unable to contact slurm controller (connect failure)", True),
        ("slurm", 1, "", "job id 1: Unable to contact slurm controller (receive failure)", False),
        ("slurm", 140, "", "job id 1: Socket timed out on send/recv operation", False),
        ("pbs", 159, "", "qdel: Unauthorized Request  1.a", True),
        ("pbs", 153, "", "qdel: Unknown Job Id 1.a", True),
        ("pbs", 1, "", "Connection refused\nqdel: cannot connect to server a (errno=15010)", True),
        ("pbs", 183, "", "qdel: Protocol (ASN.1) error 1.a", False),
        ("cobalt", 0, "", "", True),
        ("cobalt", 1, "", "component error: Failed to connect to queue-manager", True),
        ("cobalt", 1, "", "*** FATAL EXCEPTION: timed out ***", False),
        ("htcondor", 1, "ActionResult = 0\njob_1_0 = 5\n", "", True),
        ("htcondor", 1, "ActionResult = 0\njob_1_0 = 2\n", "", True),
        ("htcondor", 1, "", "condor_rm: (null)", True),
        ("htcondor", 1, "", "DCSchedd::actOnJobs:6001:Failed to connect to schedd", True),
        ("htcondor", 1, "", "No result found for job 1.0", False),
    ],
)
def test_a_cancel_had_no_effect_only_if_it_was_refused_or_never_sent(
    cluster_of, name, status, stdout, stderr, had_no_effect
):
    native_id = {"pbs": "1.a", "htcondor": "1.0"}.get(name, "1")
    cluster = cluster_of(name, lambda argv: printed(argv[0], status, stdout, stderr))
    failure = cluster.act(Action.CANCEL, "", [native_id])[native_id]
    assert (failure.had_no_effect, failure.like_a_refusal) == (had_no_effect, False)
