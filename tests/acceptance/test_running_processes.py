"""A daemon and waiting commands, while their settings, their files and each other come and go."""

import shutil

import pytest

from tests.support.site import eventually

pytestmark = pytest.mark.sqlite

HERE = {"scheduler": "local", "poll_interval": "0.1s", "max_running": 4}
UNTIL_TOLD = "echo ran >> runs; until [ -e go ]; do sleep 0.05; done"


def start_daemon(site):
    daemon = site.start("run")
    assert "action=started" in daemon.stderr.readline()
    return daemon


def wait_for_log(process, action):
    assert any(f"action={action} " in line for line in process.stderr)


def test_a_group_limit_that_is_added_applies_to_the_next_jobs(site):
    start_daemon(site)
    site.configure(settings={"groups": {"solver": {"max_active": 1}}}, here=HERE)
    first, second = site.api.submit_many([{"command": UNTIL_TOLD}] * 2, group="solver")
    site.until(first, "running")
    assert site.api.get(second).stage == "waiting"
    site.write("go", "")
    site.until(second, "finished")


def test_a_broken_file_is_reported_by_the_commands_that_read_it_too(site):
    daemon, api, good = start_daemon(site), site.api, site.config.read_text()
    same_database = site.write("copy.toml", good)
    site.config.write_text(f"{good}max_hoks = 1\n")
    wait_for_log(daemon, "bad_settings")
    site.until(api.submit(command="true"), "finished")

    (item,) = site.json("stuck")
    assert (item["service"], item["cause"]) == ("settings", "bad_settings")
    assert "did you mean 'max_hooks'" in item["explanation"]
    assert site.json("--config", same_database, "stuck") == [item]
    assert "the settings do not load" in site.run("status").stdout
    assert "max_hoks" in site.run("doctor", status=1).stdout
    assert "max_hoks" in site.run("submit", "--", "true", status=2).stderr

    site.config.write_text("")  # It is being written, or the disk was full.
    assert "is empty" in site.run("submit", "--", "true", status=2).stderr
    assert [item["cause"] for item in site.json("stuck")] == ["bad_settings"]

    site.config.write_text(good)
    eventually(lambda: site.json("stuck") == [])
    site.config.write_text("[")
    site.run("stop")
    assert daemon.wait() == 0
    assert "not valid TOML" in site.run("stuck", status=2).stderr


def test_another_state_folder_waits_for_a_restart(site):
    daemon = start_daemon(site)
    site.configure(settings={"state_dir": "new"}, here=HERE)
    wait_for_log(daemon, "needs_restart")
    assert [item["cause"] for item in site.json("stuck")] == ["needs_restart"]
    assert f"pid {daemon.pid}" in site.run("run", status=2).stderr
    site.run("stop")
    site.run("submit", "--wait", "--", "true")
    assert (site.folder / "new/tracker.db").exists()


def test_a_waiting_command_is_named_and_gives_its_leases_to_a_daemon(site):
    waiting = site.start("submit", "--wait", "--", "sh", "-c", UNTIL_TOLD)
    site.until_exists("runs")
    (command,) = site.json("status")["commands"]
    assert (command["pid"], "cluster here" in command["leases"]) == (waiting.pid, True)
    assert f"A waiting command (pid {waiting.pid} " in site.run("status").stdout

    daemon = start_daemon(site)
    eventually(lambda: site.json("status")["commands"] == [])
    site.run("submit", "--", "true")
    assert any("job=2 event=finish" in line for line in daemon.stderr)

    site.run("stop")
    site.write("go", "")
    assert waiting.wait(60) == 0
    assert (site.folder / "runs").read_text() == "ran\n"


def test_a_waiting_command_keeps_a_cluster_that_the_daemon_does_not_know(site):
    own = site.write("own.toml", site.config.read_text().replace("here", "mine"))
    waiting = site.start("--config", own, "submit", "--wait", "--", "sh", "-c", UNTIL_TOLD)
    site.until_exists("runs")
    start_daemon(site)
    eventually(lambda: site.json("status")["commands"][0]["leases"] == ["cluster mine"])
    site.write("go", "")
    assert waiting.wait(60) == 0


@pytest.mark.parametrize("deleted", ["state", "state/tracker.db"])
def test_processes_whose_state_was_deleted_say_so_and_end(site, deleted):
    daemon = start_daemon(site)
    waiting = site.start("submit", "--hold", "--wait", "--", "true")
    eventually(lambda: any("to=held" in line for line in daemon.stderr))
    (site.folder / deleted).rename(site.folder / "trash")
    shutil.rmtree(site.folder / "trash", ignore_errors=True)
    assert (daemon.wait(60), waiting.wait(60)) == (1, 125)
    assert "has been deleted or replaced" in daemon.stderr.read()


def test_stop_needs_no_database(site):
    daemon = start_daemon(site)
    nowhere = {"database": "postgresql:///tracker?host=" + str(site.folder)}
    site.configure(settings=nowhere, here=HERE)
    assert f"Stopped the daemon (pid {daemon.pid})" in site.run("stop").stderr
    assert "No daemon is known to run" in site.run("stop").stderr
