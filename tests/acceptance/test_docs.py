"""The manual agrees with the product, and its examples run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.site import ROOT
from tracker import config
from tracker.cli.submit import submit
from tracker.core.machine import diagram
from tracker.duties import rows
from tracker.schedulers import registry
from tracker.schedulers.slurm.records import STATES
from tracker.store import sql


def page(name):
    return (ROOT / name).read_text()


def examples(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def output_of(*command):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def test_the_state_diagram_is_the_machines():
    assert examples("docs/states.md", "mermaid") == [f"{diagram()}\n"], diagram()


def test_the_readmes_first_job():
    (first,) = [text for text in examples("README.md", "sh") if "--cluster local" in text]
    assert output_of("sh", "-ec", first).startswith("1\nhi\nJob 1: echo  finished")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("README.md", "finished 0\n"),
        ("docs/python.md", "0 exit_code ['submit', 'hold', 'release', 'start', 'fail']\n"),
    ],
)
def test_the_python_examples(name, expected):
    assert output_of(sys.executable, "-c", *examples(name, "python")) == expected


def test_the_example_rows_are_valid():
    (text,) = examples("docs/commands.md", "json")
    assert len(list(rows.read(text.encode(), "example", {}))) == 3


def test_the_example_settings_load_and_every_setting_is_listed(tmp_path):
    (tmp_path / "example.toml").write_text(*examples("docs/settings.md", "toml"))
    clusters = registry.clusters(config.load("example.toml")).values()
    models = [config.FileSettings, *(cluster.Settings for cluster in clusters)]
    names = {name for model in models for name in model.model_fields}
    assert {name for name in names if f"| `{name}` |" not in page("docs/settings.md")} == set()


def test_every_option_of_submit_is_listed():
    flags = [p.opts[0] for p in submit.params if p.param_type_name == "option" and not p.hidden]
    assert [flag for flag in flags if flag not in page("docs/commands.md")] == []


def test_every_slurm_state_is_listed():
    assert [word for word in STATES if f"`{word}`" not in page("docs/schedulers.md")] == []


def test_the_views_and_the_example_query(rig):
    listed = re.findall(r"^\| `(\w+)` \| (`\w+`, .*`) \|$", page("docs/database.md"), re.MULTILINE)
    for view, columns in listed[:4]:
        with sql.query(rig.database, f"SELECT * FROM {view}") as found:
            assert found.columns == re.findall(r"\w+", columns)

    rig.running()
    rig.slurm.end("TIMEOUT")
    rig.poll()
    with sql.query(rig.database, *examples("docs/database.md", "sql")) as found:
        assert list(map(tuple, found.values)) == [("hpc", "timeout", 1)]
