"""The manual's tables and links agree with the product. tests/docs runs its examples."""

import re
from importlib.metadata import entry_points
from pathlib import Path

from tests.support.manual import PAGES, anchors, page
from tests.support.site import ROOT
from tracker import config
from tracker.cli.submit import submit
from tracker.hosts.ssh.settings import SshSettings
from tracker.schedulers.cobalt import records as cobalt
from tracker.schedulers.htcondor import ads as htcondor
from tracker.schedulers.lsf import records as lsf
from tracker.schedulers.pbs import records as pbs
from tracker.schedulers.slurm import records as slurm
from tracker.sources.buildkite import tags
from tracker.sources.runners.settings import Profile, RunnerSettings
from tracker.store import user_sql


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
        "ssh": SshSettings,
    }
    for kind, model in models.items():
        shared = ["docs/ci-runners.md"] if issubclass(model, RunnerSettings) else []
        own = shared + [
            name for name in PAGES if f'= "{kind}"' in page(name) or name == f"docs/{kind}.md"
        ]
        text = "".join(map(page, ["docs/settings.md", *own]))
        assert [name for name in model.model_fields if f"| `{name}` |" not in text] == [], kind


def test_every_setting_of_a_profile_is_listed():
    assert [n for n in Profile.model_fields if f"`{n}`" not in page("docs/ci-runners.md")] == []


def test_every_link_leads_somewhere():
    for name in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page(name)):
            text = (
                (ROOT / name).parent.joinpath(target or Path(name).name).read_text(errors="replace")
            )
            assert not anchor or anchor in anchors(text), (name, target, anchor)


def test_every_option_of_submit_is_listed():
    flags = [p.opts[0] for p in submit.params if p.param_type_name == "option" and not p.hidden]
    listed = page("docs/commands.md") + page("docs/sbatch.md")
    assert [flag for flag in flags if flag not in listed] == []


def test_every_state_of_a_scheduler_is_listed():
    states = {"slurm": slurm.STATES, "htcondor": [word for word, _ in htcondor.STATES.values()]}
    states |= {"cobalt": cobalt.STATES, "pbs": pbs.STATES}
    states["lsf"] = [*lsf.STATES, *(word.removeprefix("TERM_") for word in lsf.TERMINATIONS)]
    for name, words in states.items():
        assert [word for word in words if f"`{word}`" not in page(f"docs/{name}.md")] == []


def test_the_allowed_buildkite_tags_are_those_listed():
    rows = re.findall(
        r"^\| `(slurm_|pbs_|sge_|lsf_)` \| (.*) \|$", page("docs/buildkite.md"), re.MULTILINE
    )
    listed = [prefix + name for prefix, names in rows for name in re.findall(r"\w+", names)]
    assert sorted(listed) == sorted(tags.ALLOWED)


def test_the_views_have_the_columns_listed(rig):
    listed = re.findall(r"^\| `(\w+)` \| (`\w+`, .*`) \|$", page("docs/database.md"), re.MULTILINE)
    for view, columns in listed[:4]:
        with user_sql.query(rig.database, f"SELECT * FROM {view}") as found:
            assert found.columns == re.findall(r"\w+", columns)
