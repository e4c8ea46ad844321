"""`tracker serve` as a process."""

import signal
import socket
import sqlite3
from contextlib import closing

import pytest
import requests

from tests.support.site import eventually
from tests.support.viewer import TOKEN


def get(url, **options):
    with requests.Session() as session:
        session.trust_env = False  # No proxy.
        return session.get(url, timeout=60, **options)


@pytest.mark.real_exec
def test_it_serves_beside_a_daemon_until_it_is_stopped(site):
    site.config.write_text(site.config.read_text() + 'web = {token_env = "PAGE_TOKEN"}\n')
    site.env["PAGE_TOKEN"] = TOKEN
    site.submit("--wait", "--name", "variables", "--", "env")
    assert TOKEN not in site.run("logs", 1).stdout

    server = site.start("serve", "--port", 0)
    url = server.stderr.readline().removeprefix("Serving on ").strip()
    assert url.startswith("http://127.0.0.1:")
    assert [get(url + path).status_code for path in ("", "healthz")] == [401, 503]
    site.start("run")
    eventually(lambda: get(f"{url}healthz").ok)
    assert "variables" in get(f"{url}jobs/1", auth=("me", TOKEN)).text
    assert "tracker_daemons 1.0" in get(f"{url}metrics", auth=("me", TOKEN)).text

    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0
    assert server.stderr.read().splitlines() == [
        "Log in with any user name, and the access token as the password."
    ]


def test_without_a_token_it_says_who_can_read_it(site):
    site.run("db", "upgrade")
    server = site.start("serve", "--port", 0)
    server.stderr.readline()
    assert server.stderr.readline().startswith("Every user of this host can read it")


def test_a_port_that_is_in_use(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = site.run("serve", "--port", taken.getsockname()[1], status=1).stderr
    assert "already in use; choose another with --port" in said


def test_a_host_that_is_no_address(site):
    assert "not an address" in site.run("serve", "--host", "a..b", status=2).stderr


@pytest.mark.both_engines
def test_a_missing_database_is_not_created(site):
    assert "there is no tracker's database" in site.run("serve", "--port", 0, status=1).stderr
    assert site.json("db", "status")["status"] == "empty"


@pytest.mark.sqlite
def test_a_database_that_is_too_old(site):
    site.state.mkdir()
    with closing(sqlite3.connect(site.state / "tracker.db")) as raw:
        raw.executescript("CREATE TABLE alembic_version AS SELECT '0005' AS version_num")
    assert "run `tracker db upgrade`" in site.run("serve", "--port", 0, status=1).stderr


def test_a_database_that_cannot_be_reached(site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        site.env["TRACKER_DATABASE"] = f"postgresql://u:hunter2@127.0.0.1:{deaf.getsockname()[1]}/d"
        said = site.run("serve", "--port", 0, status=1).stderr
    assert ("cannot use the database" in said, "hunter2" in said) == (True, False)


@pytest.mark.parametrize(
    ("web", "expected"),
    [
        ({"token": TOKEN}, "unknown setting 'web.token'"),
        ({"token_env": TOKEN}, "the name of a variable, not its value"),
        ({"token_file": TOKEN}, "the full path of a file"),
        ({"token_env": "UNSET"}, "there is no access token in $UNSET"),
        ({"token_env": ""}, "web.token_env: "),
        ({"token_env": "abcdef0123456789abcd"}, "in the variable that the settings name"),
        ({"allowed_hosts": ["https://a.example"]}, "no scheme or port"),
    ],
)
def test_wrong_settings_are_refused_without_quoting_the_token(site, web, expected):
    site.configure(settings={"web": web})
    said = site.run("serve", "--port", 0, status=2).stderr
    assert (expected in said, TOKEN in said) == (True, False)
