"""A result is loaded only if it is whole, is the latest attempt's, and is the user's own."""

import ast
import os
import sys
from datetime import timedelta
from operator import neg
from pathlib import Path

import pytest

from tests.support.site import eventually
from tracker import CallError, Tracker
from tracker.functions import endings, runner
from tracker.jobfiles import call_directories
from tracker.operations.prune import prune


@pytest.fixture
def result(site):
    """Provide the file with the result of job 1, which is -1."""
    with site.api.executor() as pool:
        pool.submit(neg, 1)
    (path,) = site.state.glob("jobs/0/1/*.results")
    return path


def test_the_files_are_private_and_are_not_loaded_otherwise(site, result):
    own = [result, *site.state.glob("calls/**/*")]
    assert {path.stat().st_mode & 0o077 for path in own} == {0}
    result.chmod(0o620)
    with pytest.raises(CallError, match=r"another user could have written it .*mode 620"):
        site.api.future(1).result()
    if os.getuid() == 0:
        result.chmod(0o600)
        os.chown(result, 54321, -1)
        with pytest.raises(CallError, match="owner 54321"):
            site.api.future(1).result()

    next(site.state.glob("calls/*/function.0")).chmod(0o602)
    site.api.rerun(1, finished=True)
    with pytest.raises(CallError, match=r"function\.0 was not loaded"):
        site.api.future(1).result()


def test_a_result_that_shows_late_or_in_part_is_waited_for(site, result, monkeypatch):
    whole, looks, look = result.read_bytes(), [], endings.of
    monkeypatch.setattr(endings, "of", lambda *given: looks.extend(given[1]) or look(*given))
    result.unlink()
    future = site.api.future(1)
    result.touch(0o600)
    for seen in (whole[:-1], whole[:-3] + b"\0\0\0"):
        looks.clear()
        result.write_bytes(seen)
        eventually(lambda: len(looks) > 1)
        assert not future.done()
    result.write_bytes(whole)
    assert future.result() == -1


def test_an_earlier_attempts_result_is_never_returned(site, result):
    site.api.pause("here")
    site.api.rerun(1, finished=True)
    site.api.cancel(1)
    with pytest.raises(CallError, match="job 1 was cancelled"):
        site.api.future(1).result()

    site.api.resume("here")
    next(site.state.glob("calls/*/runner.py")).write_text("raise SystemExit(9)")
    site.api.rerun(1)
    with pytest.raises(CallError, match="exit_code 9"):
        site.api.future(1).result()
    assert result.exists()


def test_prune_removes_the_files_and_those_of_a_submission_that_died(site, result):
    context = site.api._context
    host, now = context.host_of("here"), context.now()
    old, recent = (call_directories.new(host, now - timedelta(minutes=age)) for age in (90, 5))
    for directory in (old, recent):
        directory.mkdir()
    (own,) = set(site.state.glob("calls/*")) - {old, recent}

    assert prune(context, timedelta(minutes=10), dry_run=False) == 0
    assert set(site.state.glob("calls/*")) == {own, recent}
    site.run("db", "prune", "--older-than=0s")
    assert list(site.state.glob("calls/*")) == [recent]
    assert not result.exists()


def test_only_the_program_with_the_future_loads_a_result(site):
    class Telltale:
        def __reduce__(self):
            return os.mkdir, ("loaded",)

    with Tracker.open(site.config) as tracker:
        tracker.executor(hold=True).submit(Telltale)
    site.run("release", 1)
    site.run("run", "--until-idle")
    site.run("show", 1)
    assert not (site.folder / "loaded").exists()
    site.api.future(1).result()
    assert (site.folder / "loaded").exists()


def test_the_runner_needs_only_cloudpickle_and_suits_an_old_python():
    tree = ast.parse(Path(runner.__file__).read_text(), feature_version=(3, 6))
    plain = (it.names[0].name for it in ast.walk(tree) if isinstance(it, ast.Import))
    others = (it.module for it in ast.walk(tree) if isinstance(it, ast.ImportFrom))
    assert {*plain, *others} - sys.stdlib_module_names == {"cloudpickle"}
