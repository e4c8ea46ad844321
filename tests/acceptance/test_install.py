"""The package as it is shipped, outside the checkout and with no configuration."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.manual import the
from tests.support.reader import WAITS, Reader
from tests.support.site import ROOT

INSTALL = the("sh", "docs/deployment.md#installing")
UPGRADE = the("sh", "docs/deployment.md#upgrading")
ONLY_THE_TRACKER = "[mypy]\nfollow_imports = skip\n[mypy-tracker.*]\nfollow_imports = normal\n"
"""Without these settings, mypy would take long over the libraries."""
TYPED_PROGRAM = """
from tracker import Job, Tracker

with Tracker.open() as tracker:
    array: Job = tracker.submit("a.sh", [1], array=range(3), notify="end", upload=["data"])
    sweep = tracker.submit_sweep("a.sh", grid={"n": [1, 2]}, cpus="{n}", after_ok=array)
    texts: list[str] = tracker.logs(tracker.wait(array.tasks), tail=5)
    hours = [run.core_hours for run in tracker.usage(tracker.rerun(sweep, memory="8G"))]
    tracker.submit("a.sh", memroy="1G")  # Wrong.
    tracker.submit_sweep("a.sh", gird={"n": [1]})  # Wrong.
    tracker.submit("a.sh", notify="always")  # Wrong.
    tracker.rerun(array, tiem="1h")  # Wrong.
    tracker.stats(stat="failed")  # Wrong.
    tracker.executor(gpu=1)  # Wrong.
    print(array.sate)  # Wrong.
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assets(folder):
    files = (*folder.glob("static/*"), *folder.glob("templates/**/*"))
    return {path.relative_to(folder) for path in files}


def commit(folder):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    run("git", "add", ".", cwd=folder)
    run("git", *author, "commit", "--no-gpg-sign", "-m", "test", cwd=folder)


@pytest.fixture(autouse=True)
def lazy_bytecode(monkeypatch):
    """Have Python compile only the modules that it imports, instead of pip compiling them all."""
    monkeypatch.setenv("PIP_COMPILE", "false")


@pytest.fixture
def source(tmp_path):
    """A repository with the files as they are now, committed or not."""
    folder = tmp_path / "source"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run("git", "init", folder)
    commit(folder)
    return folder


def test_a_wheel_runs_a_job(source, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
    (package,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--constraint", ROOT / "requirements.lock", package)
    shutil.rmtree(source)

    (tmp_path / "home").mkdir()
    bare = {"HOME": str(tmp_path / "home"), "PATH": f"{tmp_path}/venv/bin:{os.defpath}"}
    submit = ["submit", "--cluster", "local", "--wait", "--", "echo", "hi"]
    assert run("tracker", *submit, env=bare) == "1\n"
    assert run("tracker", "logs", 1, env=bare) == "hi\n"
    assert (tmp_path / "home/.local/state/tracker/tracker.db").exists()

    refused = subprocess.run(["tracker", "serve"], env=bare, capture_output=True, text=True)
    assert (refused.returncode, "`web` extra" in refused.stderr) == (2, True)
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/tracker/web")
    assert assets(installed) == assets(ROOT / "tracker/web") != set()

    assert (installed.parent / "py.typed").exists()
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    (tmp_path / "mypy.ini").write_text(ONLY_THE_TRACKER)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable=venv/bin/python"]
    checked = subprocess.run([*mypy, "program.py"], env=bare, capture_output=True, text=True)
    lines = enumerate(TYPED_PROGRAM.splitlines(), start=1)
    wrong = {f"program.py:{number}" for number, line in lines if line.endswith("# Wrong.")}
    assert set(re.findall(r"(.*): error", checked.stdout)) == wrong, checked.stdout + checked.stderr
    assert 'did you mean "memory"?' in checked.stdout


def test_a_clone_is_installed_and_then_upgraded_under_a_running_job(source, tmp_path):
    run("git", "clone", source, "clone")
    with Reader(tmp_path / "home") as reader:
        (reader.folder / ".local/bin/tracker").unlink()
        # pip needs this machine's own settings, to find its index.
        pip = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        path = f"{reader.folder}/.local/bin:{Path(sys.executable).parent}:{os.defpath}"
        in_the_clone = {"cwd": tmp_path / "clone", "env": pip | reader.login | {"PATH": path}}
        reader.follow(INSTALL, **in_the_clone)
        job = reader.api.submit(command=WAITS, workdir=reader.folder)
        reader.follow("tracker run --detach")
        reader.until(job, "running")

        main = source / "tracker/cli/main.py"
        main.write_text(main.read_text().replace("Run batch jobs", "Run newer jobs"))
        commit(source)
        reader.follow(UPGRADE, **in_the_clone)
        assert "Run newer jobs" in reader.follow("tracker --help")
        reader.write("go", "")
        assert reader.until(job, "finished").attempt == 1


def test_the_demo_sets_itself_up_and_touches_no_state_of_the_users(source, tmp_path):
    shown = run(source / "scripts/demo", env=os.environ | {"TRACKER_STATE_DIR": "mine"})
    rows = [line.split() for line in shown.partition("$ tracker list")[2].splitlines()[2:8]]
    assert [(row[4], *row[-2:]) for row in rows] == [
        ("finished", lr, seed) for lr in ("0.1", "0.5", "1.0") for seed in "12"
    ]
    assert shown.count("loss is nan") == 2
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
