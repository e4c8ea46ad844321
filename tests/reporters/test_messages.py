"""What the webhook and command reporters send, and for which jobs."""

import hashlib
import hmac
import json
import sys

import pytest

from tracker import config
from tracker.context import Components
from tracker.core.errors import InputError
from tracker.operations import doctor
from tracker.reporters.base import JobFacts
from tracker.status import health

AWKWARD = "<!channel> @here `$(touch x)` <a|b> é&"


def configure(rig, kind, **settings):
    rig.reconfigure(reporters={"it": {"kind": kind, **settings}})


def cancel(rig, **options):
    job = rig.submit(**options)
    rig.ask("cancel", job)
    rig.report("it")
    return job


def error(rig):
    return health.services(rig.context)[0].error


def check_health(rig):
    *_, finding = doctor.run_checks(str(rig.site.config))
    return finding.status, finding.detail


def test_the_job_is_as_list_prints_it_and_the_message_is_signed(rig, hook):
    key = rig.site.write("key", "hunter2\n")
    configure(rig, "webhook", url=hook.address, states=["failed"], secret_file=key)
    rig.running(name=AWKWARD, labels={"size": "64"})
    rig.slurm.end("FAILED", exit_code=768)
    rig.poll()
    rig.report("it")
    (request,) = hook.taken
    assert (request.json["event"], [request.json["job"]]) == ("fail", rig.site.json("list"))
    digest = hmac.new(b"hunter2", request.body, hashlib.sha256).hexdigest()
    assert request.headers["X-Tracker-Signature"] == f"sha256={digest}"


def test_in_slack_a_jobs_text_can_neither_format_nor_link_nor_mention(rig, hook):
    configure(rig, "webhook", url=hook.address, states=["failed"], format="slack")
    rig.running(name=AWKWARD)
    rig.slurm.end("TIMEOUT")
    rig.poll()
    rig.report("it")
    name = "&lt;!channel&gt; @\u200bhere '$(touch x)' &lt;a|b&gt; é&amp;"
    assert [request.json for request in hook.taken] == [
        {"text": f"Job 1 `{name}` on hpc failed after 30s (timeout): `TIMEOUT`"}
    ]


def test_in_slack_a_task_has_its_place_in_its_sweep(rig, hook):
    configure(rig, "webhook", url=hook.address, states=["cancelled"], format="slack")
    rig.submit(array="7-8")
    rig.ask("cancel", 2)
    rig.report("it")
    text = "Job 2 `true` (task 8 of sweep 1) on hpc was cancelled (user)"
    assert [request.json for request in hook.taken] == [{"text": text}]


@pytest.mark.parametrize(
    ("settings", "events"),
    [
        ({}, ["submit", "hold", "release"]),
        ({"handshake": True}, ["submit", "hold", "release", "hold", "release"]),
        ({"states": ["held"]}, ["hold"]),
    ],
)
def test_a_users_hold_is_reported_and_the_handshakes_only_if_asked_for(rig, hook, settings, events):
    configure(rig, "webhook", url=hook.address, **settings)
    job = rig.queued()
    for action in ("hold", "release"):
        rig.ask(action, job)
        rig.poll()
    rig.report("it")
    assert [event for _, event in hook.events] == events


def test_a_job_must_pass_every_filter(rig, hook):
    filters = {"clusters": ["hpc"], "groups": ["ci-*"], "labels": {"size": 64}}
    configure(rig, "webhook", url=hook.address, **filters)
    wanted = cancel(rig, group="ci-main", labels={"size": "64", "more": "x"})
    cancel(rig, group="ci-main", labels={"size": "32"})
    cancel(rig, group="solver", labels={"size": "64"})
    cancel(rig, labels={"size": "64"})
    assert hook.events == [(wanted, "cancel")]
    elsewhere = JobFacts("other", "submit", "ci-main", {"size": "64"})
    assert not rig.context.reporters["it"].topics(elsewhere)


def test_a_command_gets_the_message_and_none_of_the_secrets(rig, hook, monkeypatch):
    monkeypatch.setenv("HOOK_KEY", "hunter2")
    monkeypatch.setenv("PLAIN", "kept")
    out = rig.site.folder / "out"
    script = 'cat > "$0"; echo "$1 $PLAIN ${HOOK_KEY-unset}" >> "$0"'
    rig.reconfigure(
        reporters={
            "it": {"kind": "command", "command": ["sh", "-c", script, out, "$PLAIN;"]},
            "hook": {"kind": "webhook", "url": hook.address, "secret_env": "HOOK_KEY"},
        }
    )
    cancel(rig, name=AWKWARD)
    rig.report("hook")
    line, variables = out.read_text().splitlines()
    assert json.loads(line) | {"delivery_id": 0} == hook.taken[0].json | {"delivery_id": 0}
    assert variables == "$PLAIN; kept unset"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["sh", "-c", "echo no >&2; exit 3"], "sh ended with status 3: no"),
        (["sh", "-c", "kill $$"], "sh ended with signal 15"),
        (["sleep", "600"], "sleep gave no answer within 0.5s"),
        (["/no/such"], "/no/such is missing or not executable"),
    ],
)
def test_a_command_that_fails_is_tried_again(rig, command, words):
    configure(rig, "command", command=command, timeout="0.5s")
    job = cancel(rig, labels={f"long{n}": "x" * 4000 for n in range(20)})  # More than a pipe holds.
    assert (error(rig), rig.effects(job)) == (words, [("cancel", "waiting")])


def test_the_doctor_sends_nothing(rig, hook):
    configure(rig, "webhook", url=hook.address)
    assert check_health(rig) == ("ok", f"{hook.url[7:]} answers; reports are not signed")
    assert [request.path for request in hook.requests] == ["/"]
    configure(rig, "webhook", url=hook.address, secret_env="UNSET")
    assert check_health(rig) == ("fault", "there is no secret in $UNSET")
    configure(rig, "command", command=[sys.executable, "-c", f"open('{rig.site.folder}/ran', 'w')"])
    assert check_health(rig) == ("ok", f"{sys.executable} can be run")
    assert not (rig.site.folder / "ran").exists()
    configure(rig, "command", command=["no-such"])
    assert check_health(rig) == ("fault", "no-such is not on PATH")


URL = {"kind": "webhook", "url": "http://127.0.0.1:1/s3cr3t"}
COCKPIT = URL | {"kind": "clustercockpit", "token_env": "TOKEN", "clusters": {"here": "fritz"}}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"kind": "webhook"}, "give one of url, url_env and url_file"),
        (URL | {"url": "ftp://s3cr3t"}, "it.url: must be an http:// or https:// URL"),
        (URL | {"url": "http://a..b/s3cr3t"}, "it.url: must be an http:// or https:// URL"),
        ({"kind": "webhook", "url_env": URL["url"]}, "the name of a variable, not its value"),
        ({"kind": "webhook", "url_file": "/" + URL["url"]}, "must be the full path of a file"),
        (URL | {"secret_file": "s3cr3t"}, "must be the full path of a file"),
        (URL | {"secret": "s3cr3t"}, "unknown setting 'reporters.it.secret'; did you mean"),
        (URL | {"states": ["done"]}, "should be 'pending', 'submitted'"),
        (URL | {"states": "failed"}, "it.states: should be a list"),
        (URL | {"states": []}, "it.states: must not be empty"),
        (URL | {"clusters": ["hera"]}, "there is no cluster 'hera'; did you mean 'here'"),
        ({"kind": "command", "command": "echo hi"}, "it.command: should be a list"),
        ({"kind": "command", "command": ["./hook"]}, "as a full path, or as a name on PATH"),
        (COCKPIT | {"clusters": {"fritz": "here"}}, "there is no cluster 'fritz'"),
        (COCKPIT | {"api_version": "new"}, "must be the version of the server"),
        (COCKPIT | {"accelerators": {"n1.lan": {"0": "07"}}}, "put a name with dots in quotes"),
        (COCKPIT | {"submitnodes": {'"a.x"': 1, "a": 2}}, "the same short name"),
        (COCKPIT | {"submitnodes": {"a": 4}}, "submitnodes.a: should be less than or equal to 3"),
        (COCKPIT | {"submitnodes": {"a": 1}, "submitnode": "b"}, "'b' is not in submitnodes"),
        (COCKPIT | {"token_file": "/token"}, "give either token_env or token_file"),
    ],
)
def test_bad_settings_are_named_and_not_quoted(site, table, words):
    site.configure(settings={"reporters": {"it": table}}, here={"scheduler": "local"})
    with pytest.raises(InputError) as raised:
        Components(config.load(site.config)).checked()
    assert words in str(raised.value)
    assert "s3cr3t" not in str(raised.value)
