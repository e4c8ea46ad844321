"""An adapter in another package keeps working."""

import dataclasses
import inspect
import shutil
import sys

import pytest

from tests.promises.installed import FAST_POLLS, OtherSite, unpack_last_release
from tests.support.backends.pbs import Pbs
from tracker import adapters

SIGNATURES = {
    "Accepted": "native_id realm",
    "ActionCommand": "name arguments",
    "ActionFailure": "message final had_no_effect",
    "IdFormat": "pattern description",
    "Rejected": "message",
    "SchedulerRecord": "native_id phase detail",
    "SubmitRule": "outcome",
    "TryLater": "message outage",
    "Unclear": "message",
    "classify_submission": "result rules",
    "with_exit_code": "record code detail",
    "CommandScheduler.accounting": "self realm jobs",
    "CommandScheduler.act_on": "self action realm ids",
    "CommandScheduler.check_health": "self",
    "CommandScheduler.command_for": "self submission",
    "CommandScheduler.interpret": "self request script environment",
    "CommandScheduler.queue": "self realm uids",
    "CommandScheduler.run": "self argv",
    "CommandScheduler.run_action": "self action realm ids",
    "CommandScheduler.run_submit_command": "self argv read",
    "CommandScheduler.submit": "self submission",
}
"""The parameters start with these. More may follow, but none may be removed or moved."""
OTHER_NAMES = {
    *("Action", "Argv", "CommandSettings", "NativeOptions", "Phase", "QueryFailedError"),
    *("SchedulerVariables", "Strict", "Submission"),
}


def test_the_public_names_are_the_pinned_ones():
    assert set(adapters.__all__) == OTHER_NAMES | {name.partition(".")[0] for name in SIGNATURES}
    for path, pinned in SIGNATURES.items():
        name, _, method = path.partition(".")
        found = getattr(getattr(adapters, name), method) if method else getattr(adapters, name)
        assert f"{' '.join(inspect.signature(found).parameters)} ".startswith(f"{pinned} "), path
    fields = {field.name for field in dataclasses.fields(adapters.Submission)}
    assert fields >= {"token", "spec", "wrapper", "environment"}


def test_no_more_methods_must_be_written():
    needed = {"interpret", "submit", "queue", "accounting", "act_on"}
    assert adapters.CommandScheduler.__abstractmethods__ == needed


@pytest.fixture
def site(tmp_path):
    """Provide a site with a package that offers the scheduler `theirs`, but has no code yet."""
    metadata = tmp_path / "packages/theirs-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[tracker.schedulers]\ntheirs = theirs.adapter:Pbs")
    with OtherSite(tmp_path, sys.executable, PYTHONPATH=str(metadata.parent)) as site:
        yield site


def test_an_adapter_that_was_written_against_the_last_release_runs_a_job(site, request):
    """That release's manual told authors to follow its PBS adapter, so this is a copy of that."""
    release, package = unpack_last_release(site.folder / "release"), site.folder / "packages/theirs"
    shutil.copytree(release / "tracker/schedulers/pbs", package)
    for file in package.glob("*.py"):
        file.write_text(file.read_text().replace("tracker.schedulers.pbs", "theirs"))
    pbs = Pbs(request, site.folder)
    request.addfinalizer(pbs.close)
    site.configure(hpc=FAST_POLLS | {"scheduler": "theirs", "commands": pbs.commands})
    job = site.submit("--timeout", "1m", "--", "echo", "hello")
    assert site.run("logs", job).stdout == "hello\n"
    assert "qselect and qstat answer" in site.run("doctor").stdout


def test_an_adapter_that_cannot_be_imported_is_named(site):
    site.configure(hpc={"scheduler": "theirs"})
    refusal = site.run("submit", "--", "true", status=2).stderr
    assert "cannot load the scheduler 'theirs' from theirs.adapter:Pbs: No module named" in refusal
