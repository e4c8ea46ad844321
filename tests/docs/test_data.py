"""The manual's Python, SQL, settings, rows and messages are what the product takes or gives."""

import json
import re
import sys
import tomllib

import pytest
import yaml

from tests.support.manual import each, every, examples, the
from tests.support.reader import QUICK
from tests.support.site import ROOT
from tracker import config
from tracker.context import Components
from tracker.core.validation import validate
from tracker.lifecycle.machine import diagram
from tracker.sources.buildkite import tags
from tracker.sources.buildkite.settings import BuildkiteSettings
from tracker.store import user_sql

PRINTED = {
    "README.md": "finished 0\n",
    "docs/python.md": "<Job 1 'expr[0]' failed (exit code 2) n=0> expr: division by zero\n\n",
    "docs/functions.md#functions-as-jobs": (
        "[2.0, 4.0]\nZeroDivisionError('division by zero') failed\n"
    ),
    "docs/functions.md#results-that-outlive-the-program": (
        "first [0, 1, 4] [1, 2, 3]\nagain [0, 1, 4] [1, 2, 3]\n4\n"
    ),
}
QUERIES = every("sql")
MESSAGE = the("json", "docs/reporters.md#the-message")
LOG_LINE = the("log", "docs/commands.md#the-daemon")


@each("mermaid", "docs/states.md")
def test_the_state_diagram_is_the_machines(example):
    assert example.text == f"{diagram()}\n", diagram()


@each("python")
def test_python_runs(reader, example):
    reader.config.unlink()
    printed = PRINTED.get(str(example)) or PRINTED[example.page]
    assert reader.follow(example.text, (sys.executable, "-c")) == printed


@each("toml")
def test_settings_load(tmp_path, monkeypatch, example):
    """Together with those above them on their page."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "bot").mkdir()
    (tmp_path / "bot/app.cfg").write_text(
        "[job_manager]\n[github]\napp_id = 1\ninstallation_id = 2\nprivate_key = key.pem\n"
    )
    parts = examples("toml", example.page)
    text = "".join(part.text for part in parts[: parts.index(example) + 1])
    (tmp_path / "example.toml").write_text(text)
    settings = config.load("example.toml")
    components = Components(settings).checked()
    assert components.sources.keys() == settings.sources.keys()
    assert components.reporters.keys() >= settings.reporters.keys()


def answers(rig, queries):
    """Of a database with a job that timed out, and two that finished."""
    for native_id, end in ((101, "TIMEOUT"), (102, "COMPLETED"), (103, "COMPLETED")):
        rig.queued(labels={"size": "64"})
        rig.advance(native_id - 100)
        rig.slurm.start(native_id)
        rig.advance(native_id)
        rig.slurm.end(end, native_id)
        rig.poll()
    for query in queries:
        with user_sql.query(rig.database, query.text) as found:
            yield list(map(tuple, found.values))


@pytest.mark.both_engines
def test_every_query_runs_and_the_recipes_are_right(rig):
    found = dict(zip(QUERIES, answers(rig, QUERIES), strict=True))
    failures, waits, timeline, best = map(found.get, examples("sql", "docs/database.md#recipes"))
    assert [(name, jobs, float(percent)) for name, jobs, percent in failures] == [("hpc", 3, 33.3)]
    assert waits == [("hpc", 3, 4)]
    assert [row[0] for row in timeline] == ["submit", "hold", "release", "start", "fail"]
    assert best == [("64", 102)]


def submit_rows(reader, example):
    reader.write("solve.sh", "true")
    reader.run("submit", "--from", "-", stdin=example.text)
    return [(job.name, job.labels) for job in reader.api.list()]


@each("json", "docs/commands.md#many-jobs")
def test_json_lines_are_submitted(reader, example):
    assert submit_rows(reader, example) == [
        ("solve.sh", {"size": "64"}),
        ("post", {}),
        ("make", {}),
    ]


@each("csv", "docs/campaigns.md#unlike-jobs-from-a-spreadsheet")
def test_a_spreadsheet_is_submitted(reader, example):
    assert submit_rows(reader, example) == [("small", {"size": "64"}), ("large", {"size": "512"})]


def test_a_failure_is_reported_and_logged_as_shown(reader):
    archive = {"kind": "command", "command": ["tee", reader.folder / "sent"], "states": ["failed"]}
    reader.configure(settings={"reporters": {"archive": archive}}, hpc=QUICK)
    reader.api.submit(command="exit 3", name="solver")
    log = reader.run("run", "--until-idle").stderr

    sent, shown = json.loads((reader.folder / "sent").read_text()), json.loads(MESSAGE)
    assert (sent.keys(), sent["event"]) == (shown.keys(), shown["event"])
    assert (sent["job"] | {"id": shown["job"]["id"]}).items() >= shown["job"].items()
    (line,) = (line for line in log.splitlines() if "event=fail" in line)
    assert re.findall(r" (\w+)=", line) == re.findall(r" (\w+)=", LOG_LINE)


@each("yaml", "docs/buildkite.md#tags")
def test_buildkite_tags_are_allowed(example):
    given = {name: str(value) for name, value in yaml.safe_load(example.text)["agents"].items()}
    (settings,) = examples("toml", example.page)
    site = validate(
        BuildkiteSettings, tomllib.loads(settings.text)["sources"]["ci"], noun="setting"
    )
    asked = tags.resources(given, "https://buildkite.example.org/step", "slurm", site)
    assert {"--gpus=2", "--time=30:00"} <= set(asked.scheduler_options)
    assert tags.modules(given) == "julia/1.10 cuda"


@each("yaml", "docs/github-actions.md")
def test_the_workflow_names_a_profile_of_the_settings(example):
    (settings,) = examples("toml", example.page)
    (job,) = yaml.safe_load(example.text)["jobs"].values()
    assert job["runs-on"] in tomllib.loads(settings.text)["sources"]["gh"]["profiles"]


@each("yaml", "docs/gitlab.md")
def test_the_pipeline_names_a_profile_of_the_settings(example):
    (settings,) = examples("toml", example.page)
    (tag,) = yaml.safe_load(example.text)["test"]["tags"]
    assert tag in tomllib.loads(settings.text)["sources"]["gl"]["profiles"]


@each("conf", "docs/htcondor.md#following-a-pools-event-log")
def test_the_attributes_to_log_are_ones_that_are_read(example):
    code = "".join(path.read_text() for path in ROOT.glob("tracker/schedulers/htcondor/*.py"))
    attributes = re.findall(r"\w+", example.text.partition("=")[2])
    assert [name for name in attributes if f'"{name}"' not in code] == []
