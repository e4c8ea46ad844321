"""The worked example is built, installed as a package of its own, and given jobs."""

import json
import os
import shlex
import shutil
import subprocess
import sys

from tests.promises.installed import OtherSite
from tests.support import fake_minibatch
from tests.support.manual import the

PAGE = "docs/adding-a-scheduler.md"
PACKAGE = {
    "pyproject.toml": the('toml title="pyproject.toml"', PAGE),
    "tracker_minibatch.py": the('python title="tracker_minibatch.py"', PAGE),
}
SETTINGS = the('toml title="tracker.toml"', PAGE)
COMMANDS = the('sh title="try.sh"', PAGE)


def install(source, target):
    for name, text in PACKAGE.items():
        (source / name).write_text(text)
    installer = "uv" if shutil.which("uv") else "pip"
    build = [sys.executable, "-m", "build", "--wheel", "--installer", installer, source]
    subprocess.run(build, check=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), target, "zip")


def test_the_example_runs_jobs_through_its_entry_point(tmp_path):
    folders = [tmp_path / name for name in ("source", "packages", "bin", "jobs", "site")]
    source, packages, programs, jobs, folder = folders
    for path in folders:
        path.mkdir()
    install(source, packages)
    program = shlex.join([sys.executable, "-IS", fake_minibatch.__file__, str(jobs)])
    (programs / "mb").write_text(f'#!/bin/sh\nexec {program} "$@"\n')
    (programs / "mb").chmod(0o755)

    variables = {"PYTHONPATH": str(packages), "PATH": f"{programs}:{os.defpath}"}
    with OtherSite(folder, sys.executable, **variables) as site:
        site.config.write_text(f'state_dir = "state"\n{SETTINGS}poll_interval = "0.2s"\n')
        doctor, _, logs = (site.run(*shlex.split(line)[1:]) for line in COMMANDS.splitlines())
        assert "mb answers, and lists 0 jobs" in doctor.stdout
        assert logs.stdout == "hello\n"

        rows = [{"command": "exit 3"}, {"command": "true", "partition": "nope"}]
        site.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
        site.run("submit", "--wait", "--from", "rows.jsonl", status=3)
        ends = {job["id"]: (job["reason"], job["exit_code"]) for job in site.json("list")}
        assert ends == {1: (None, 0), 2: ("exit_code", 3), 3: ("rejected", None)}
        refusal = site.run("submit", "--gpus", 1, "--", "true", status=2)
        assert "no option for a job's gpus" in refusal.stderr
