"""Delivery by real daemons and commands."""

import json
import time

import pytest

from tests.support.fake_cockpit import FakeCockpit
from tests.support.fake_hook import FakeHook
from tests.support.server import HANG
from tests.support.site import eventually, is_alive


def configure(site, database=None, **reporters):
    settings = {"reporters": reporters} | ({"database": database} if database else {})
    site.configure(settings=settings, hpc={"scheduler": "local", "poll_interval": "0.2s"})


def test_reporters_that_hang_delay_no_job_no_other_reporter_and_no_stop(
    site, hook, database_setting
):
    with FakeHook() as hanging:
        hanging.fail(HANG, times=1)
        pid = site.folder / "pid"
        once = ["sh", "-c", '[ -e "$0" ] || { echo $$ > "$0"; exec sleep 600; }', pid]
        configure(
            site,
            database_setting,
            good={"kind": "webhook", "url": hook.address},
            hanging={"kind": "webhook", "url": hanging.address, "timeout": "10m"},
            command={"kind": "command", "command": once, "timeout": "10m"},
        )
        job = site.api.submit(command="true").id
        daemon = site.start("run")
        eventually(lambda: (job, "finish") in hook.events and hanging.requests and pid.exists())
        daemon.terminate()
        assert daemon.wait(20) == 0
        assert not is_alive(int(pid.read_text()))
        services = site.json("status")["services"]
        assert [(it["waiting"], it["error"]) for it in services] == [(0, None), *[(3, None)] * 2]

        site.run("run", "--once")
        assert hanging.events == hook.events == [(job, e) for e in ("submit", "start", "finish")]


@pytest.mark.parametrize("way", ["wait", "until-idle"])
def test_without_a_daemon_reports_are_delivered_and_secrets_stay_here(site, hook, way):
    configure(site, it={"kind": "webhook", "url_env": "HOOK", "secret_env": "KEY"})
    site.env |= {"HOOK": hook.address, "KEY": "s3cr3t-key", "COPY": "s3cr3t-key", "PLAIN": "kept"}
    job = site.submit("--output", "out", "--", "env")
    done = site.run("wait", job) if way == "wait" else site.run("run", "--until-idle")
    assert [event for _, event in hook.events] == ["submit", "start", "finish"]
    assert "PLAIN=kept" in (site.folder / "out").read_text()
    files = [site.folder / "out", *(path for path in site.state.rglob("*") if path.is_file())]
    assert [path for path in files if b"s3cr3t" in path.read_bytes()] == []
    assert "s3cr3t" not in done.stderr + json.dumps([request.json for request in hook.taken])


def test_a_service_that_is_down_keeps_no_command_waiting(site, hook):
    configure(site, it={"kind": "webhook", "url": hook.address})
    hook.stop()
    site.run("submit", "--wait", "--timeout", "10m", "--", "true")
    site.run("run", "--until-idle")
    (it,) = site.json("status")["services"]
    assert (it["waiting"], it["health"]) == (3, "unreachable")


def test_a_daemon_sweeps_if_asked_to_and_a_command_does_not(site):
    with FakeCockpit("1.5") as cockpit:
        configure(site)
        began = int(time.time())
        job = site.api.wait(site.api.submit(command="exit 3"), timeout="1m")
        cockpit.add(int(job.native_id), began)
        configure(site, cc=cockpit.settings())
        site.run("run", "--once")
        configure(site, cc=cockpit.settings(sweep_interval="1h"))
        site.run("submit", "--wait", "--", "true")
        assert [state for _, state in cockpit.states] == ["running", "completed"]
        site.run("run", "--once")
        assert [state for _, state in cockpit.states] == ["failed", "completed"]
