"""What the `github-actions` source refuses, what it keeps secret, and what `doctor` finds."""

import pytest

from tests.support.fake_github import REPO, TOKEN
from tracker import InputError
from tracker.operations import doctor

HOSTILE = "$(touch pwned) --mem=1T\n#SBATCH --gpus=8 \x1b[2J\0" + "x" * 5000


def findings(rig):
    found = doctor.run_checks(str(rig.site.config))
    return {it.check: (it.status, it.detail) for it in found if it.check.startswith("source")}


def test_no_secret_is_stored_and_no_text_of_the_author_reaches_the_scheduler(
    rig, gh, nodes, caplog
):
    gh.queue(HOSTILE, workflow_name=HOSTILE, head_branch=HOSTILE, html_url=HOSTILE)
    nodes.turn()
    other = rig.queued()
    nodes.listen(1)
    nodes.take(1)
    nodes.turn()
    job = rig.api.get(1)
    assert job.name.startswith("$(touch pwned) --mem=1T #SBATCH")
    assert "".join([job.name, *job.labels.values()]).isprintable()
    assert "pwned" not in str(rig.slurm["calls"])

    secret_file = nodes.directory / f"{job.key}.secret"
    assert secret_file.stat().st_mode & 0o077 == 0
    files = (f for f in rig.site.folder.rglob("*") if f.is_file() and f != secret_file)
    stored = b"".join(file.read_bytes() for file in files).decode("latin-1") + caplog.text
    assert rig.api.get(other).native_id in stored
    assert not [secret for secret in (TOKEN, *gh.secrets) if secret in stored]
    assert "GH_TOKEN" not in rig.context.environment


def test_a_ci_job_cannot_have_another_directory_removed(rig, gh, nodes):
    precious = rig.site.write("precious", "")
    gh.queue()
    nodes.turn()
    nodes.listen(1)
    gh.complete(nodes.take(1))
    nodes.note(1, directory=rig.site.folder)
    nodes.exit(1)
    for _ in range(3):
        nodes.turn()
    assert precious.exists()
    assert not list(nodes.directory.glob("*.state"))


def test_a_runner_cannot_be_run_again(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    rig.slurm.end("BOOT_FAIL")
    rig.poll()
    assert "can be used only once" in rig.replay(1, resubmit={})[0].problem


def test_a_repository_that_turns_public_loses_its_runners_until_it_is_allowed(rig, gh, nodes):
    for _ in range(3):
        gh.queue()
    nodes.turn()
    nodes.listen(1, 2)
    busy = nodes.take(1)
    gh.is_private[REPO] = False
    nodes.turn()
    assert (nodes.order(2), rig.where(3)) == ("stop", ("cancelled", "upstream"))
    assert list(gh.runners) == [nodes.name(1)]
    assert nodes.health()[0] == "misconfigured"
    assert "is public" in findings(rig)["source gh"][1]
    gh.complete(busy)
    nodes.exit(1)
    nodes.exit(2, "stopped")
    nodes.turn()
    assert (rig.where(1), nodes.live()) == (("finished", None), [])

    gh.configure(allow_public=True)
    nodes.turn()
    assert (nodes.live(), nodes.health()) == ([4, 5], None)


@pytest.mark.parametrize("change", [{"repositories": ["acme/other"]}, {"profiles": {"gpu": {}}}])
def test_what_has_left_the_settings_is_served_no_more(rig, gh, nodes, change):
    gh.is_private["acme/other"] = True
    gh.queue()
    gh.queue()
    nodes.turn()
    nodes.listen(1)
    gh.configure(**change)
    nodes.turn()
    assert (nodes.order(1), gh.runners, nodes.live()) == ("stop", {}, [1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"repositories": ["solver"]}, "must be OWNER/NAME"),
        ({"repositories": ["a/.."]}, "must be OWNER/NAME"),
        ({"repositories": []}, "must not be empty"),
        ({"repositories": ["a/b", "A/B"]}, "has a/b twice"),
        ({"token_env": None}, "give either token_env"),
        ({"runner_dir": "runner"}, "as a full path"),
        ({"idle_timeout": "10s"}, "at least twice poll_interval"),
        ({"profiles": None}, "'sources.gh.profiles' is required"),
        ({"profiles": {"hpc": {"memroy": "1G"}}}, "did you mean 'memory'"),
        ({"profiles": {"hpc": {"time": "soon"}}}, "profiles.hpc.time"),
        ({"profiles": {"hpc": {"retries": 2}}}, "cannot set retries"),
        ({"profiles": {"hpc": {"output": "/logs/%x"}}}, "cannot hold %x"),
        ({"profiles": {"hpc": {"labels": {"ci_job": "1"}}}}, "start with ci_"),
    ],
)
def test_bad_settings_are_refused(gh, change, words):
    with pytest.raises(InputError, match=words):
        gh.configure(**change)


def test_doctor_checks_each_permission_and_profile_and_changes_nothing(rig, gh):
    gh.configure(profiles={"hpc": {}, "odd": {"workdir": "/no/such"}})
    found = findings(rig)
    assert [status for status, _ in found.values()] == ["ok", "ok", "fault"]
    assert "/no/such does not exist" in found["source gh, profile odd"][1]
    assert (gh.runners, gh.statuses, rig.slurm["queue"]) == ({}, [], [])
    for permission in ("Actions", "Administration", "Commit statuses"):
        gh.permissions.remove(lacking := permission.split()[-1].lower())
        status, detail = findings(rig)["source gh"]
        assert (status, detail.count("needs the")) == ("fault", 1)
        assert f"the permission {permission}" in detail
        gh.permissions.add(lacking)


def test_doctor_creates_no_database(rig, gh, monkeypatch, tmp_path):
    monkeypatch.setenv("TRACKER_DATABASE", str(tmp_path / "new/tracker.db"))
    assert findings(rig)["source gh, profile hpc"][0] == "ok"
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("end", "status", "words"),
    [("2999-01-01", "ok", "2.324.0 gets jobs until 2999"), ("2020-01-01", "fault", "a newer one")],
)
def test_doctor_checks_the_runners_version(rig, gh, end, status, words):
    gh.end_of_support = f"{end}T00:00:00Z"
    found, detail = findings(rig)["source gh"]
    assert found == status
    assert words in detail
