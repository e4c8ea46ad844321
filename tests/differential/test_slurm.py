"""These tests run each script through sbatch and through the tracker, on two real Slurms."""

import re
from contextlib import closing

import pytest

from tests.differential import slurm_differences as differences
from tests.differential.slurm_cases import CASES
from tests.differential.slurm_runs import MODES, PLAIN, SANDBOX_SETTINGS, Runs
from tests.support import manual, sandboxes

RELEASES = [
    pytest.param(release, marks=pytest.mark.xdist_group(f"differential {release}"))
    for release in ("installed", "24.11")
]
UNUSUAL_OUTPUT = (
    *("bare", "default-output", "output-fields", "output-unknown-field", "output-escaped", "chdir"),
    *("directory-with-spaces", "array-list", "array-modulo", "backslashes", "no-expansion"),
    *("pbs-below-first-command", "pbs-ignored", "bsub", "input-variables", "output-host"),
)
STATES = {"COMPLETED": "finished", "FAILED": "failed", "CANCELLED": "cancelled"}


@pytest.fixture(scope="module", params=RELEASES)
def runs(request, tmp_path_factory):
    settings = dict(SANDBOX_SETTINGS)
    if request.param == "24.11":
        settings["SANDBOX_SLURM_RELEASE"] = sandboxes.newer_slurm()
    with (
        sandboxes.started("slurm", env=settings) as sandbox,
        closing(Runs(sandbox, tmp_path_factory.mktemp("runs"), CASES)) as runs,
    ):
        runs.run_all()
        yield runs


@pytest.mark.parametrize("name", CASES)
def test_a_job_is_the_same_as_under_sbatch(runs, name):
    case, plain = CASES[name], runs.facts(PLAIN, name)
    has_run = any(fact.aspect == "environment" for fact in plain)
    assert case.runs in (has_run, None), runs.messages(PLAIN, name)
    assert not case.waits_for or runs.slurm_jobs(PLAIN, name), runs.messages(PLAIN, name)
    for mode in MODES if case.refusal else ():
        assert case.refusal in runs.messages(mode, name)
        assert not runs.tracked(mode, name)
    found = [
        f"{mode}: {difference}"
        for mode in case.modes
        for difference in differences.unexplained(case, mode, plain, runs.facts(mode, name))
    ]
    assert not found, "\n".join([*found, *(runs.messages(way, name) for way in (PLAIN, *MODES))])


@pytest.mark.parametrize("mode", MODES)
def test_the_tracker_reports_each_end_as_slurm_does(runs, mode):
    reported, true = {}, {}
    for name in CASES:
        jobs = {job.array_index: job for job in runs.tracked(mode, name)}
        for fields in runs.slurm_jobs(mode, name):
            if state := STATES.get(fields["JobState"]):
                job = jobs[int(fields["ArrayTaskId"]) if "ArrayTaskId" in fields else None]
                code, signal = map(int, fields["ExitCode"].split(":"))
                has_code = state != "cancelled" and not signal
                true[name, job.array_index] = state, has_code and code
                reported[name, job.array_index] = job.state, has_code and job.exit_code
    assert len(true) > len(CASES) / 2
    assert reported == true


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", UNUSUAL_OUTPUT)
def test_logs_prints_the_file_that_slurm_wrote(runs, mode, name):
    assert "a line on stdout" in runs.logs(mode, runs.tracked(mode, name)[-1])


def test_each_allowed_difference_occurs(runs):
    needed = set()
    for name, case in CASES.items():
        for mode in case.modes:
            plain, tracked = runs.facts(PLAIN, name), runs.facts(mode, name)
            for difference in differences.between(case, mode, plain, tracked):
                rules = [title for title, rule in differences.ALLOWED.items() if rule(difference)]
                needed.update(rules if len(rules) == 1 else ())
    assert needed == set(differences.ALLOWED)


def test_the_manual_lists_the_allowed_differences():
    section = manual.page("docs/slurm.md").split("\n## Differences from sbatch\n")[1]
    _, *titles = re.findall(r"^\| (.+?) \|", section.split("\n## ")[0], re.MULTILINE)
    assert titles == list(differences.ALLOWED)
