"""The manual's shell examples do what it says. Those of deployment.md have their own files."""

import os
import re
import shutil
import sys
import tomllib
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tests.support import bulk, fake_github
from tests.support.backends.cobalt import Cobalt
from tests.support.manual import each, examples, page, the
from tests.support.rig import FakeSlurm
from tests.support.site import ROOT
from tracker import config
from tracker.store import schema

SWEEP_TABLE = the("csv", "docs/campaigns.md#sweeps")


def add_settings(reader, name):
    with reader.config.open("a") as file:
        file.writelines(example.text for example in examples("toml", name))


def write_makefiles(reader):
    reader.write("Makefile", "clean:\n\trm -f solver\n")
    for variant in ("small", "large"):
        reader.write(f"{variant}.mk", f"solver:\n\techo 'echo {variant}' > $@; chmod +x $@\n")


def states(reader):
    return [job.state for job in reader.api.list()]


@each("sh", "README.md", having="--each")
def test_the_loop_works_as_written(reader, example):
    assert reader.follow_the_loop(example.text) == [("finished", 1), ("finished", 2)]


@each("sh", "README.md", having="scripts/")
def test_the_readmes_scripts_are_there(example):
    """One of them is running this test, and acceptance/test_install.py runs the demo."""
    for line in example.text.splitlines():
        assert os.access(ROOT / line.split()[0], os.X_OK), line


@each("sh", "README.md", having="pip install")
def test_the_extras_are_the_packages(example):
    """acceptance/test_install.py installs in the same way."""
    extras = tomllib.loads(page("pyproject.toml"))["project"]["optional-dependencies"]
    for names in re.findall(r"\.\[(.*?)\]", example.text):
        assert set(names.split(",")) <= extras.keys()


@each("sh", "README.md", having="--cluster local")
def test_the_first_job_needs_no_settings(reader, example):
    reader.config.unlink()
    assert reader.follow(example.text).startswith("1\nhi\nJob 1: echo  finished")


@each("sh", "README.md", having="tracker stats")
def test_the_jobs_at_a_glance(reader, example):
    reader.follow("tracker submit --wait -- true")
    assert re.search(r"1 +true +hpc.*finished +1 +100%", reader.follow(example.text), re.S)


@each("sh", "docs/campaigns.md#build-run-clean-one-job-at-a-time")
def test_variants_take_turns(reader, example):
    add_settings(reader, example.page)
    write_makefiles(reader)
    reader.follow(example.text)
    assert [reader.run("logs", job).stdout for job in (1, 2)] == ["small\n", "large\n"]


@each("sh", "docs/campaigns.md#sweeps")
def test_a_sweep(reader, example):
    reader.write("params.csv", SWEEP_TABLE)
    reader.write("train.sh", 'echo "$@"')
    reader.follow(example.text)
    lines = (reader.folder / "all.log").read_text().splitlines()
    assert (len(lines), lines[-1]) == (6, "--lr 0.10 --layers 2 --seed 3")


@each("sh", "docs/campaigns.md#arrays")
def test_an_array(reader, example):
    reader.follow(example.text)
    assert states(reader) == ["finished"] * 10
    assert reader.run("logs", 10).stdout == "task 9\n"


@each("sh", "docs/campaigns.md#dependencies")
def test_dependencies(reader, example):
    write_makefiles(reader)
    reader.follow(example.text)
    assert states(reader) == ["finished"] * 5
    assert not (reader.folder / "solver").exists()


@each("sh", "docs/campaigns.md#retries")
def test_failures_are_run_again(reader, example):
    rows = [{"command": "true"}, {"command": "false"}]
    reader.api.wait(reader.api.submit_many(rows, labels={"sweep": "grid"}))
    reader.follow(example.text)
    assert [job.attempt for job in reader.api.wait([1, 2])] == [1, 2]


@each("sh", "docs/commands.md#result-checks")
def test_result_checks(reader, example):
    reader.write("solve.sh", "mkdir out; touch out/a.h5; echo converged after 12 steps")
    assert reader.api.wait(reader.follow(example.text)).state == "finished"


@each("console", "docs/commands.md#statistics")
def test_stats_prints_what_is_shown(reader, example):
    with closing(schema.open_current(config.load(reader.config))) as database:
        bulk.fill(database, 1000)
    command, _, shown = example.text.removeprefix("$ ").partition("\n")
    assert reader.follow(command, env={"LANG": "C.UTF-8"}) == shown


@each("console", "docs/usage.md#many-jobs")
def test_usage_prints_what_is_shown(reader, example):
    with closing(schema.open_current(config.load(reader.config))) as database:
        bulk.fill(database, 1000)
        bulk.add_usage(database)
    command, _, shown = example.text.removeprefix("$ ").partition("\n")
    assert reader.run(*command.split()[1:]).stdout == shown


@each("sh", "docs/operations.md#when-something-is-wrong")
def test_with_nothing_wrong(reader, example):
    assert re.search(r"^ok +cluster hpc", reader.follow(example.text), re.MULTILINE)


@each("sh", "docs/operations.md#tracking-jobs-that-others-submitted")
def test_adopting_from_slurm(reader, example):
    slurm = FakeSlurm(reader.folder)
    reader.configure(hpc={"scheduler": "slurm", "commands": slurm.commands})
    for native_id, name in ((1234, "a"), ("1235_7", "b"), (1236, "nightly-1"), (1237, "c")):
        slurm.add(native_id, Name=name)
    reader.follow(example.text)
    assert [job.native_id for job in reader.api.list()] == ["1234", "1235_7", "1236"]


@each("sh", "docs/cobalt.md#adopting")
def test_adopting_from_cobalt(reader, request, example):
    cobalt = Cobalt(request, reader.folder)
    reader.configure(hpc={"scheduler": "cobalt", "commands": cobalt.commands})
    script = reader.write("job.sh", "#!/bin/sh\n")
    first, second = (cobalt.submit(script, "job", "--held") for _ in range(2))
    reader.follow(example.text.replace("4711", first).replace("4712", second))
    assert [job.native_id for job in reader.api.list()] == [first, second]


@each("sh", "docs/htcondor.md#description-files")
def test_a_description_file_is_taken(reader, example):
    """It is only stored, so no pool is asked; tests/htcondor runs such files."""
    names = ("submit", "q", "history", "hold", "release", "rm")
    commands = {f"condor_{name}": ["false"] for name in names}
    reader.configure(condor={"scheduler": "htcondor", "commands": commands})
    reader.write("job.sub", "executable = /bin/echo\narguments = $(size)\nqueue 2\n")
    assert reader.follow(example.text) == "1\n2\n"


@each("sh", "docs/github.md")
def test_a_labelled_job_gets_a_comment_and_a_status(reader, example):
    add_settings(reader, example.page)
    reader.write("bench.sh", "true")
    with fake_github.FakeGitHub(lambda: datetime.now(UTC)) as github:
        with reader.config.open("a") as file:
            file.write(f'api_url = "{github.url}"\nwrite_interval = "0s"\n')
        script = example.text.replace("$(git rev-parse HEAD)", fake_github.SHA)
        reader.follow(script, env={"GITHUB_TOKEN": fake_github.TOKEN})
    (comment,) = github.bodies
    assert "| finished |" in comment
    assert github.statuses[-1]["state"] == "success"


@each("sh", "docs/database.md#moving-from-sqlite")
def test_moving_to_postgresql(reader, postgres_url, example):
    reader.api.submit(command="true")
    reader.follow(re.sub(r"postgresql://\S+", postgres_url, example.text))
    moved = reader.run(
        "sql", "--csv", "SELECT id FROM jobs", env={"TRACKER_DATABASE": postgres_url}
    )
    assert moved.stdout.split() == ["id", "1"]


@each("sh", "docs/deployment.md#backups-and-old-jobs")
def test_a_backup_has_the_jobs(reader, example):
    reader.api.submit(command="true")
    reader.follow(example.text)
    assert reader.follow("TRACKER_DATABASE=tracker-backup.db tracker show 1").startswith("Job 1")


@each("sh", "CONTRIBUTING.md#adding-things")
def test_a_new_revision_can_be_made(reader, example):
    shutil.copytree(ROOT / "alembic", reader.folder / "alembic")
    shutil.copy(ROOT / "alembic.ini", reader.folder)
    reader.follow(example.text, env={"PATH": f"{Path(sys.executable).parent}:{os.defpath}"})
    (revision,) = reader.folder.glob("alembic/versions/0100_*.py")
    assert "op." not in revision.read_text().partition("def upgrade")[2]
