"""The manual's units and cron lines, in the bare environments that systemd and cron give."""

import re
import shlex
import stat
from configparser import ConfigParser
from urllib.parse import urljoin

import requests
import yaml

from tests.support import sandboxes
from tests.support.manual import each, every, examples, page
from tests.support.reader import QUICK, WAITS
from tests.support.site import eventually
from tracker.cli.serve import serve
from tracker.system import credentials

(DAEMON,) = (unit.text for unit in every("ini", having="tracker run"))


def start_unit(reader, text):
    unit = ConfigParser(interpolation=None)
    unit.read_string(text.replace("%h", str(reader.folder)))
    service = unit["Service"]
    variables = dict(pair.split("=", 1) for pair in shlex.split(service.get("Environment", "")))
    return reader.spawn(*shlex.split(service["ExecStart"]), env=variables)


def start_cron_line(reader, text):
    *settings, line = text.splitlines()
    *times, command = line.split(maxsplit=5)
    assert all(re.fullmatch(r"[\d*/,-]+", field) for field in times)
    assert "%" not in command, "cron would take it for a line break"
    variables = {"PATH": "/usr/bin:/bin"} | dict(setting.split("=", 1) for setting in settings)
    return reader.spawn("/bin/sh", "-c", command, env=variables)


def outcome(process):
    """Its status, and what cron would mail."""
    printed = "".join(process.communicate())
    return process.returncode, printed


@each("ini")
def test_systemd_finds_no_fault_in_a_unit(reader, example):
    sandboxes.program("systemd-analyze", "systemd")
    unit = reader.write("example.service", example.text)
    verify = ("systemd-analyze", "--user", "verify", unit)
    assert outcome(reader.spawn(*verify, env={"XDG_RUNTIME_DIR": str(reader.folder)})) == (0, "")


@each("sh", "docs/deployment.md", having="systemctl --user enable")
def test_systemds_commands_have_these_words(reader, example):
    """They need a running systemd, but their help does not."""
    sandboxes.program("systemctl", "systemd")
    for program, *words in map(str.split, example.text.splitlines()):
        known = re.findall(r"[\w-]+", reader.follow(f"{program} --help"))
        assert [word for word in words if word not in known and "tracker" not in word] == []


def test_a_restart_leaves_jobs_and_hooks_running(reader):
    assert "\nKillMode=process\n" in DAEMON  # So a stop is a SIGTERM to the main process alone.
    daemon = start_unit(reader, DAEMON)
    rows = [{"command": WAITS}, {"command": "true", "prepare": WAITS}]
    jobs, runs = reader.api.submit_many(rows), reader.write("runs", "")
    eventually(lambda: runs.read_text() == "begun\n" * 2)
    daemon.terminate()
    assert daemon.wait() == 0

    start_unit(reader, DAEMON)
    reader.write("go", "")
    for job in jobs:
        reader.until(job, "finished")
    assert runs.read_text() == "begun\n" * 2


def test_wrong_settings_end_it_with_the_status_that_stops_restarts(reader):
    reader.configure(hpc=QUICK | {"pol_interval": "1s"})
    assert f"\nRestartPreventExitStatus={start_unit(reader, DAEMON).wait()}\n" in DAEMON


def check_it_serves_and_stops(server):
    url = server.stderr.readline().split()[-1]
    with requests.Session() as direct:
        direct.trust_env = False
        assert "tracker_daemons" in direct.get(urljoin(url, "metrics"), timeout=60).text
    server.terminate()
    assert server.wait() == 0


@each("ini", having="tracker serve")
def test_the_status_pages_unit_serves_and_stops_cleanly(reader, example):
    reader.api.list()
    check_it_serves_and_stops(start_unit(reader, example.text.replace("8470", "0")))


@each("sh", "docs/monitoring.md", having="tracker serve")
def test_the_status_page_is_where_the_manual_says(reader, example):
    command, _, url = example.text.partition("#")
    defaults = {option.name: option.default for option in serve.params}
    assert url.strip() == "http://{host}:{port}/".format(**defaults)
    reader.api.list()
    check_it_serves_and_stops(reader.spawn(*command.split(), "--port", "0"))


@each("yaml", "docs/monitoring.md#alerts")
def test_prometheus_is_pointed_at_the_units_address(example):
    """tests/web gives this to promtool."""
    (scrape,) = yaml.safe_load(example.text)["scrape_configs"]
    host, port = scrape["static_configs"][0]["targets"][0].split(":")
    assert f"tracker serve --host {host} --port {port}\n" in page("docs/deployment.md")


@each("crontab", having="--once")
def test_passes_from_cron_run_a_job_once_though_they_overlap(reader, example):
    job = reader.api.submit(command="echo begun >> runs", prepare="true")

    def two_passes():
        passes = [start_cron_line(reader, example.text) for _ in range(2)]
        assert list(map(outcome, passes)) == [(0, "")] * 2
        return reader.api.get(job).state == "finished"

    eventually(two_passes)
    assert (reader.folder / "runs").read_text() == "begun\n"
    assert "event=finish" in (reader.folder / "tracker.log").read_text()


@each("crontab", having="--detach")
def test_cron_keeps_one_daemon(reader, example):
    assert [outcome(start_cron_line(reader, example.text)) for _ in range(2)] == [(0, ""), (1, "")]
    assert len(reader.json("status")["daemons"]) == 1


@each("sh", having="-token")
def test_a_secret_is_private_and_is_where_the_settings_say(reader, example):
    sandboxes.program("openssl")
    reader.follow(example.text, stdin="a-token-that-is-pasted\n")
    (settings,) = examples("toml", str(example))
    file = reader.folder / re.search(r'token_file = "~/(.*)"', settings.text)[1]
    assert len(credentials.read("token", None, str(file))) >= 16
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
