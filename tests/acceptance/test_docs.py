"""The manual agrees with the product, and its examples run."""

import os
import re
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from tests.support.site import ROOT
from tracker import config
from tracker.cli.submit import submit
from tracker.core.machine import diagram
from tracker.duties import rows
from tracker.duties.context import connections
from tracker.schedulers.cobalt import records as cobalt
from tracker.schedulers.htcondor import ads as htcondor
from tracker.schedulers.pbs import records as pbs
from tracker.schedulers.slurm import records as slurm
from tracker.sources.buildkite import tags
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


@pytest.mark.parametrize(
    ("name", "language", "jobs"), [("docs/commands.md", "json", 3), ("docs/campaigns.md", "csv", 2)]
)
def test_the_example_rows_are_valid(name, language, jobs):
    (text,) = examples(name, language)
    assert len(list(rows.read(text.encode(), "example", {}))) == jobs


def test_the_researchers_and_the_operators_pages(site, monkeypatch):
    site.config.write_text(
        "".join(examples("docs/campaigns.md", "toml")) + '[clusters.here]\nscheduler = "local"\n'
    )
    monkeypatch.setenv("TRACKER_CONFIG", str(site.config))
    site.write("Makefile", "clean:\n\trm -f solver\n")
    for variant in ("small", "large"):
        site.write(f"{variant}.mk", f"solver:\n\techo 'echo {variant}' > $@; chmod +x $@\n")
    for name in ("docs/campaigns.md", "docs/operations.md"):
        output_of("sh", "-ec", "".join(examples(name, "sh")))
    assert [job.state for job in site.api.list()] == ["finished"] * 17
    assert [site.run("logs", job).stdout for job in (1, 2, 12)] == [
        "small\n",
        "large\n",
        "task 9\n",
    ]
    assert (site.folder / "tracker-backup.db").exists()


PAGES = sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name, "toml")])
def test_the_example_settings_load(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "bot").mkdir()
    (tmp_path / "bot/app.cfg").write_text(
        "[job_manager]\n[github]\napp_id = 1\ninstallation_id = 2\nprivate_key = key.pem\n"
    )
    (tmp_path / "example.toml").write_text("".join(examples(name, "toml")))
    settings = config.load("example.toml")
    _, sources, reporters = connections(settings)
    assert sources.keys() == settings.sources.keys()
    assert reporters.keys() >= settings.reporters.keys()


def test_every_setting_is_listed():
    points = [
        p
        for group in ("schedulers", "sources", "reporters")
        for p in entry_points(group=f"tracker.{group}")
    ]
    models = {point.name: point.load().Settings for point in points}
    models |= {
        "file": config.FileSettings,
        "group": config.GroupSettings,
        "web": config.WebSettings,
    }
    for kind, model in models.items():
        own = [name for name in PAGES if f'= "{kind}"' in page(name) or name == f"docs/{kind}.md"]
        text = "".join(map(page, ["docs/settings.md", *own]))
        assert [name for name in model.model_fields if f"| `{name}` |" not in text] == [], kind


def test_every_link_leads_somewhere():
    for name in ["README.md", *PAGES]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page(name)):
            content = (ROOT / name).parent.joinpath(target or Path(name).name).read_bytes()
            headings = re.findall(r"^#+ (.*)", content.decode(errors="replace"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert not anchor or anchor in anchors, (name, target, anchor)


def test_every_option_of_submit_is_listed():
    flags = [p.opts[0] for p in submit.params if p.param_type_name == "option" and not p.hidden]
    assert [flag for flag in flags if flag not in page("docs/commands.md")] == []


def test_every_state_of_a_scheduler_is_listed():
    states = {"slurm": slurm.STATES, "htcondor": [word for word, _ in htcondor.STATES.values()]}
    states |= {"cobalt": cobalt.STATES, "pbs": pbs.STATES}
    for name, words in states.items():
        assert [word for word in words if f"`{word}`" not in page(f"docs/{name}.md")] == []


def test_the_allowed_buildkite_tags_are_those_listed():
    rows = re.findall(r"^\| `(slurm_|pbs_)` \| (.*) \|$", page("docs/buildkite.md"), re.MULTILINE)
    listed = [prefix + name for prefix, names in rows for name in re.findall(r"\w+", names)]
    assert sorted(listed) == sorted(tags.ALLOWED)


def test_the_views_and_the_recipes(rig):
    listed = re.findall(r"^\| `(\w+)` \| (`\w+`, .*`) \|$", page("docs/database.md"), re.MULTILINE)
    for view, columns in listed[:4]:
        with sql.query(rig.database, f"SELECT * FROM {view}") as found:
            assert found.columns == re.findall(r"\w+", columns)

    for native_id, end in ((101, "TIMEOUT"), (102, "COMPLETED"), (103, "COMPLETED")):
        rig.queued(labels={"size": "64"})
        rig.advance(native_id - 100)
        rig.slurm.start(native_id)
        rig.advance(native_id)
        rig.slurm.end(end, native_id)
        rig.poll()

    def answer(recipe):
        with sql.query(rig.database, recipe) as found:
            return list(map(tuple, found.values))

    failures, waits, timeline, best = map(answer, examples("docs/database.md", "sql"))
    assert [(name, jobs, float(percent)) for name, jobs, percent in failures] == [("hpc", 3, 33.3)]
    assert waits == [("hpc", 3, 4)]
    assert [row[0] for row in timeline] == ["submit", "hold", "release", "start", "fail"]
    assert best == [("64", 102)]
