"""The real apprise, against an SMTP server and an HTTP server on loopback."""

import logging
import os
import subprocess
import sys
from datetime import timedelta

import pytest

from tests.support.fake_mail import PASSWORD, MailServer
from tests.support.server import HANG, Answer, FakeServer
from tests.support.site import eventually
from tracker import InputError
from tracker.core.errors import RefusedError, UnreachableError
from tracker.core.notifications import Notification
from tracker.reporters.notify import apprise_client
from tracker.reporters.notify.apprise_client import AppriseClient

AWKWARD = "<!here> @channel <at>al</at> <@12> [a](http://b) `*é*` =?utf-8?q?=0ABcc:x?="
HELLO = Notification(title="Hello", body="there")
LOCAL = {"scheduler": "local", "poll_interval": "0.2s", "max_running": 4}


class Chat(FakeServer):
    def answer(self, request):
        return Answer(200, {})

    def address(self, scheme="json"):
        return f"{self.url.replace('http', scheme)}/{PASSWORD}"


@pytest.fixture
def chat():
    with Chat() as chat:
        yield chat


@pytest.fixture
def mail():
    with MailServer() as mail:
        yield mail


def client(seconds=60):
    return AppriseClient(timedelta(seconds=seconds), {})


def configure(site, **settings):
    site.configure(settings={"reporters": {"me": {"kind": "notify", **settings}}}, here=LOCAL)


def test_a_wait_without_a_daemon_sends_the_digest_in_which_a_name_stays_text(site, mail, chat):
    urls = [mail.url(), mail.url("html@example.org") + "&format=html", chat.address()]
    configure(site, url=urls[0], url_env=["HTML", "CHAT"], log_lines=1)
    script = 'echo early; echo "<b>@here$CHAT"; exit 3'
    arguments = ("--notify", "fail", "--wait", "-J", AWKWARD[:60], "-a", "1-2", "--", "sh", "-c")
    site.run("submit", *arguments, script, status=3, env={"HTML": urls[1], "CHAT": urls[2]})

    html, plain = sorted(mail.taken, key=lambda message: message.get_content_type())
    name = AWKWARD[:60].replace("`", "'").replace("=?", "=\u200b?")
    assert plain["Subject"] == f"Sweep 1 `{name}` is over: 2 failed"
    assert "`<b>@here`" in plain.get_content()
    assert "tracker rerun --sweep 1 --state failed" in plain.get_content()
    assert "early" not in plain.get_content()
    assert "<br/>`&lt;b&gt;@here`" in html.get_body(["html"]).get_content()
    (posted,) = (request.json for request in chat.requests)
    for active in ("<!", "@channel", "@here", "<at>", "<@", "]("):
        assert active not in posted["title"] + posted["message"]
    assert posted["title"].replace("\u200b", "") == plain["Subject"].replace("\u200b", "")


def test_a_url_that_fails_repeats_nothing_to_the_others_and_is_never_shown(site, mail, chat):
    configure(site, url_env="MAIL_URL", url_file=site.write("chat", chat.address() + "\n"))
    site.env["MAIL_URL"] = mail.url()
    chat.fail(Answer(503), times=1)
    arguments = ("submit", "--notify", "end", "--wait", "--time", "4h", "--", "true")
    said = site.run("--debug", *arguments).stderr
    assert "JSON did not take the message: it answered 503" in said
    assert "a notification to me#2 has not been sent yet" in said
    site.start("run")
    eventually(lambda: len(chat.requests) == 2)
    assert [message["Subject"] for message in mail.taken] == ["Job 1 `true` finished"]
    assert "Usage: asked for 4h; it " in mail.taken[0].get_content()
    stored = b"".join(path.read_bytes() for path in site.state.rglob("*") if path.is_file())
    assert PASSWORD not in said + stored.decode(errors="replace")


@pytest.mark.parametrize("is_up", [True, False])
def test_a_program_that_ends_with_its_last_result_sends_the_digest_or_warns(site, chat, is_up):
    configure(site, url_env="CHAT")
    if not is_up:
        chat.fail(Answer(503), times=1)
    program = "import tracker; list(tracker.executor(notify='end').map(abs, [1, 2]))"
    env = os.environ | site.env | {"CHAT": chat.address()}
    ran = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, check=True)
    assert [r.json["title"] for r in chat.requests] == ["Sweep 1 `abs` is over: 2 finished"]
    assert (b"has not been sent yet" not in ran.stderr, not ran.stderr) == (is_up, is_up)


def test_submit_warns_if_nobody_will_send_the_message(site):
    configure(site, url_env="UNSET_URL")
    said = site.run("submit", "--notify", "end", "--", "true").stderr
    assert "me cannot send the notification: there is no URL in $UNSET_URL" in said
    assert "no daemon is running for the reporter me, so nobody will send" in said
    assert "notification" not in site.run("submit", "--", "true").stderr


def test_doctor_checks_each_url_and_sends_only_when_asked(site, chat):
    configure(site, url_env=["GOOD", "BAD"])
    site.env |= {"GOOD": chat.address(), "BAD": f"nosuch://{PASSWORD}"}
    said = site.run("doctor", status=1).stdout
    assert "reporter me: its URL is valid, for JSON" in said
    assert "reporter me#2: the URL in $BAD is not one that apprise can use" in said
    assert (PASSWORD in said, chat.requests) == (False, [])
    configure(site, url_env="GOOD")
    assert "JSON has taken a test message" in site.run("doctor", "--send-test").stdout
    assert [r.json["title"] for r in chat.requests] == ["A test message from the tracker"]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({}, "give url, url_env or url_file"),
        ({"url": PASSWORD}, "must be an apprise URL"),
        ({"url": f"nosuch://{PASSWORD}"}, "the URL is not one that apprise can use"),
        ({"url": f"json://127.0.0.1/{PASSWORD}, json://127.0.0.1"}, "give the setting a list"),
        ({"url_env": f"json://127.0.0.1/{PASSWORD}"}, "the name of a variable, not its value"),
        ({"url_file": f"json://127.0.0.1/{PASSWORD}"}, "the full path of a file"),
    ],
)
def test_bad_settings_are_refused_without_the_url(site, settings, problem):
    configure(site, **settings)
    with pytest.raises(InputError, match=problem) as caught:
        site.api.list()
    assert PASSWORD not in str(caught.value)


def test_a_missing_extra_is_named(site, monkeypatch):
    monkeypatch.setattr(apprise_client, "find_spec", lambda name: None)
    configure(site, url_env="MY_URL")
    with pytest.raises(InputError, match="install the tracker with its `notify` extra"):
        site.api.list()


def test_a_url_that_has_passed_its_check_does_not_load_apprise_again(chat, monkeypatch):
    client().check_once(chat.address())
    monkeypatch.setattr(apprise_client, "_PROGRAM", "/missing")
    client().check_once(chat.address())
    with pytest.raises(UnreachableError):
        client().check_once(chat.address("form"))


def test_a_service_that_hangs_is_left_at_the_deadline(chat):
    chat.fail(HANG)
    with pytest.raises(UnreachableError, match="apprise gave no answer within 1s"):
        client(1).send(chat.address() + "?rto=600", HELLO)


def test_mail_that_some_recipients_have_is_not_tried_again(mail, caplog):
    caplog.set_level(logging.DEBUG, "apprise")
    mail.unknown.add("bob@example.org")
    with pytest.raises(UnreachableError, match=r"did not take the message: it answered 550$"):
        client().send(mail.url("bob@example.org"), HELLO)
    with pytest.raises(RefusedError, match="took only some"):
        client().send(mail.url("ada@example.org,bob@example.org"), HELLO)
    assert len(mail.taken) == 1
    assert not [record for record in caplog.records if record.name.startswith("apprise")]
