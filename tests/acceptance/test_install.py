"""The package as it is shipped, outside the checkout and with no configuration."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.site import ROOT


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assets(folder):
    files = (*folder.glob("static/*"), *folder.glob("templates/**/*"))
    return {path.relative_to(folder) for path in files}


@pytest.fixture
def source(tmp_path):
    """A repository with the files as they are now, committed or not."""
    folder = tmp_path / "source"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_tracker_runs_a_job(source, tmp_path, form):
    package = f"git+file://{source}"
    if form == "wheel":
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


def test_the_demo_sets_itself_up_and_touches_no_state_of_the_users(source, tmp_path):
    shown = run(source / "scripts/demo", env=os.environ | {"TRACKER_STATE_DIR": "mine"})
    rows = [line.split() for line in shown.partition("$ tracker list")[2].splitlines()[2:6]]
    assert [(row[1], next(w for w in row[3:] if w.isalpha())) for row in rows] == [
        ("build", "finished"),
        ("unit-tests", "failed"),
        ("benchmark", "failed"),
        ("release", "cancelled"),
    ]
    assert "It ran out of time" in shown
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
