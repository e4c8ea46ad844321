"""A backup of the last release is restored after that release has worked on, with no journal."""

import json
import shutil
import sys

import pytest

from tests.promises.installed import (
    FAST_POLLS,
    OtherSite,
    note,
    runs,
    unpack_last_release,
    wait_for,
)
from tests.support.site import Site, eventually


@pytest.fixture
def old(tmp_path):
    release = unpack_last_release(tmp_path / "installation")
    with OtherSite(tmp_path, sys.executable, PYTHONPATH=str(release)) as site:
        site.configure(here=FAST_POLLS | {"scheduler": "local", "max_running": 4})
        yield site
        site.write("go", "")


def test_its_jobs_and_hooks_do_not_run_again(old):
    job, slow = note("job"), wait_for("go")
    rows = [
        {"command": f"{job}; exit 3", "prepare": note("prepare"), "cleanup": note("cleanup")},
        {"command": f"{job}; {slow}"},
        {"command": job, "prepare": f"{note('prepare')}; {slow}"},
        {"command": job, "cleanup": f"{note('cleanup')}; {slow}"},
        {"command": job, "array": "1-2"},
    ]
    old.run("submit", "--from", "-", stdin="\n".join(map(json.dumps, rows)))
    old.run("db", "backup", "backup")
    old.submit("--", "sh", "-c", f"{job}; {slow}")
    daemon = old.start("run")
    eventually(lambda: len(runs(old)) == 10)
    daemon.terminate()
    daemon.communicate()
    before = runs(old)
    shutil.copy("backup", old.state / "tracker.db")

    with Site(old.folder) as site:
        site.run("db", "upgrade")
        site.run("run", "--once")
        site.write("go", "")
        site.run("wait", *range(1, 8), status=3)
        assert runs(site) == sorted([*before, "3 job"])
        assert [job["state"] for job in site.json("list")] == ["failed"] + ["finished"] * 6
        assert site.submit("--", "true") == 8
