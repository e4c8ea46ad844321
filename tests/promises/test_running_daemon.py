"""A daemon of the last release keeps working while an upgrade replaces its files."""

import shutil
import subprocess
import sys

import pytest

from tests.promises.installed import FAST_POLLS, OtherSite, note, unpack_last_release, wait_for
from tests.support.site import ROOT, eventually

FINISHED = ("finished", None, 0)


@pytest.fixture
def installation(tmp_path):
    """Return a directory with the last release's files. It is put first on `PYTHONPATH`."""
    return unpack_last_release(tmp_path / "installation")


@pytest.fixture(params=["checkout", "wheel"])
def upgraded(request, tmp_path):
    """Return a directory with the present files, as `git pull` or `pip install` leaves them."""
    directory = tmp_path / "upgraded"
    if request.param == "checkout":
        for name in ("tracker", "alembic"):
            shutil.copytree(ROOT / name, directory / name)
    else:
        build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT]
        subprocess.run(build, check=True)
        shutil.unpack_archive(next(tmp_path.glob("*.whl")), directory, "zip")
    return directory


@pytest.fixture
def site(tmp_path, installation):
    (tmp_path / "site").mkdir()
    with OtherSite(tmp_path / "site", sys.executable, PYTHONPATH=str(installation)) as site:
        site.configure(
            here=FAST_POLLS | {"scheduler": "local", "max_running": 4, "check_grace": "0s"}
        )
        yield site
        site.write("first", "")  # A hook may be waiting for it.


def submit(site, script, *options):
    return site.submit(*options, "--", "sh", "-c", f"{note('job')}; {script}")


def start_daemon(site):
    daemon = site.start("run")
    assert "action=started" in daemon.stderr.readline()
    return daemon


def assert_stops_quietly(daemon):
    log = daemon.communicate(timeout=60)[1]
    complaints = [line for line in log.splitlines() if " INFO " not in line]
    assert (daemon.returncode, complaints) == (0, [])


def has_run(site, job, word="job"):
    runs = site.folder / "runs"
    return runs.exists() and f"{job} {word}" in runs.read_text().splitlines()


def test_the_old_daemon_carries_on_and_hands_over_to_the_new(site, installation, upgraded):
    # Another process submits this job, so that the daemon has yet to load what a submission needs.
    running = submit(site, f"echo begun; {wait_for('first')}; echo done", "--require-line=^done$")
    site.run("run", "--once")
    hooks = (f"--prepare={note('prepare')}; {wait_for('first')}", f"--cleanup={note('cleanup')}")
    preparing = submit(site, "exit 3", *hooks)
    handed_over = submit(site, wait_for("second"), f"--after-ok={running}")
    old_daemon = start_daemon(site)
    old_command = site.start("logs", "--follow", running)
    assert old_command.stdout.readline() == "begun\n"
    eventually(lambda: has_run(site, preparing, "prepare"))

    shutil.rmtree(installation)
    upgraded.rename(installation)

    ends = {running: FINISHED, preparing: ("failed", "exit_code", 3), handed_over: FINISHED}
    # A release with a newer schema refuses all work until the old daemon has been stopped.
    if site.json("db", "status")["status"] == "current":
        met, unmet = (submit(site, "echo new", f"--require-line={line}") for line in ("new", "old"))
        ends |= {met: FINISHED, unmet: ("failed", "check_failed", None)}
        eventually(lambda: all(site.api.get(job).state.ended for job in (met, unmet)))
        assert (site.end(met), site.end(unmet)) == (ends[met], ends[unmet])
    site.write("first", "")
    assert (old_command.communicate(timeout=60)[0], old_command.returncode) == ("done\n", 0)
    eventually(lambda: has_run(site, preparing, "cleanup") and has_run(site, handed_over))
    old_daemon.terminate()
    assert_stops_quietly(old_daemon)

    site.run("db", "upgrade")
    site.write("second", "")
    assert_stops_quietly(site.start("run", "--until-idle"))
    assert {job: site.end(job) for job in ends} == ends
    runs = [f"{preparing} prepare", f"{preparing} cleanup", *(f"{job} job" for job in ends)]
    assert sorted((site.folder / "runs").read_text().splitlines()) == sorted(runs)
