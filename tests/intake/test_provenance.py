"""Each attempt records where it came from, without secrets and without waiting for git."""

import hashlib
import os
import shlex
import subprocess
from datetime import timedelta

import pytest

from tests.operations.test_rerun import again, end, failed, script, text_of
from tracker.core.command_line import without_secrets
from tracker.intake import provenance
from tracker.operations.prune import prune
from tracker.store import user_sql


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(provenance, "_GIT_SECONDS", 60)


def git(folder, *arguments):
    argv = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *arguments]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout


def repository(rig):
    script(rig, "exit 1")
    git(rig.site.folder, "init")
    git(rig.site.folder, "add", "train.sh")
    git(rig.site.folder, "commit", "-m", "Start")
    return git(rig.site.folder, "rev-parse", "HEAD").strip()


def recorded(rig, columns):
    query = f"SELECT {columns} FROM provenance ORDER BY job_id, attempt"
    with user_sql.query(rig.database, query) as rows:
        return list(map(tuple, rows.values))


def fake_git(rig, monkeypatch, body):
    (rig.site.folder / ".git").mkdir()
    (rig.site.folder / "bin").mkdir()
    script(rig, body, name="bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{rig.site.folder / 'bin'}:{os.environ['PATH']}")


@pytest.mark.both_engines
def test_each_attempt_has_its_own_hash_and_state_of_the_repository(rig):
    commit = repository(rig)
    job = failed(rig)
    hashes = [
        hashlib.sha256(script(rig, line).read_bytes()).hexdigest() for line in ("exit 1", ":")
    ]
    again(rig, job)
    rig.poll()
    assert recorded(rig, "attempt, script_sha256, git_commit, git_dirty") == [
        (1, hashes[0], commit, False),
        (2, hashes[1], commit, True),
    ]


@pytest.mark.both_engines
def test_git_runs_none_of_the_repositorys_programs_and_writes_nothing(rig):
    commit, folder = repository(rig), rig.site.folder
    for name in ("monitor", ".git/hooks/post-index-change"):
        script(rig, f"touch {folder}/ran", name=name).chmod(0o755)
    git(folder, "config", "core.fsmonitor", f"{folder}/monitor")
    os.utime(folder / "train.sh", (1, 1))
    index = (folder / ".git/index").read_bytes()
    rig.queued(workdir=folder)
    assert recorded(rig, "git_commit, git_dirty") == [(commit, False)]
    assert ((folder / "ran").exists(), (folder / ".git/index").read_bytes()) == (False, index)


@pytest.mark.both_engines
def test_git_runs_once_for_a_repository_and_its_failure_is_recorded(rig, monkeypatch):
    fake_git(rig, monkeypatch, "echo >>calls; exit 128")
    rows = [{"workdir": rig.site.folder / name} for name in (".", "bin", ".")]
    rig.api.submit_many(rows, command="true")
    rig.poll()
    assert recorded(rig, "git_error") == [("git status exited with 128",)] * 3
    assert (rig.site.folder / "calls").read_text() == "\n"


@pytest.mark.both_engines
def test_a_git_that_hangs_is_given_up(rig, monkeypatch):
    monkeypatch.setattr(provenance, "_GIT_SECONDS", 0.05)
    fake_git(rig, monkeypatch, "exec sleep 600")
    rig.queued(workdir=rig.site.folder)
    assert recorded(rig, "git_commit, git_error") == [(None, "git gave no answer in time")]


@pytest.mark.both_engines
def test_pruning_keeps_an_earlier_attempts_script_until_its_own_job_goes(rig):
    old, job = failed(rig), failed(rig)
    script(rig, "true")
    again(rig, job)
    rig.advance(3600 * 24 * 365 * 20)
    assert prune(rig.context, timedelta(days=1), dry_run=False) == 1
    assert (text_of(rig, job, 1), recorded(rig, "job_id")) == ("#!/bin/sh\nexit 1\n", [(job,)])
    assert old not in [job.id for job in rig.api.list()]
    end(rig, job)
    rig.advance(7200)
    prune(rig.context, timedelta(hours=1), dry_run=False)
    files = [path for path in rig.site.state.glob("[esj]*/**/*") if path.is_file()]
    assert [
        path for path in files if b"train.sh" in path.read_bytes() or "train" in path.name
    ] == []


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("--param lr=1,2 -t 30 train.sh --lr {lr} depth=3 --tokenizer bert", None),
        ("--scheduler-option=--qos=high --export none --key run-1 a.sh", None),
        ("--env a=hunter2 --env=b=x,y a.sh", "--env a=*** --env=b=*** a.sh"),
        ("--env a=hunter2hunter2 a.sh -phunter2hunter2", "--env a=*** a.sh -p***"),
        ("--export ALL,a=x --export=a=x,b=y", "--export ALL,a=*** --export=a=***"),
        ("--scheduler-option '-v a=x'", "--scheduler-option '-v a=***'"),
        ("--scheduler-option=--export=a=x", "--scheduler-option=--export=a=***"),
        (
            "--scheduler-option -v --scheduler-option a=x",
            "--scheduler-option -v --scheduler-option a=***",
        ),
        (
            "-- env KEY=x run --api-key x --password=x",
            "-- env KEY=*** run --api-key *** --password=***",
        ),
        ("--prepare 'git clone https://ada:x@host/r'", "--prepare 'git clone https://***'"),
        ("-- curl -H 'Authorization: Bearer x'", "-- curl -H Authorization:***"),
    ],
)
def test_a_command_line_is_recorded_without_secrets(typed, kept):
    assert shlex.split(without_secrets(shlex.split(typed))) == shlex.split(kept or typed)
