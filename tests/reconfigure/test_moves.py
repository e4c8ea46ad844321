"""The settings name another state folder or database, while the old one has live jobs."""

import shutil

import pytest

pytestmark = pytest.mark.sqlite

HERE = {"scheduler": "local", "poll_interval": "0.1s"}
JOB = ("--key", "once", "--", "sh", "-c", "echo ran >> runs")


def causes(site):
    return [item["cause"] for item in site.json("stuck")]


def ran(site):
    return (site.folder / "runs").read_text().count("ran")


@pytest.mark.parametrize("setting", ["state_dir", "database"])
def test_a_new_database_is_refused_until_the_old_ones_jobs_have_ended(site, setting):
    job = site.submit(*JOB)
    site.configure(settings={setting: "new"}, here=HERE)
    assert f"{setting} has changed" in site.run("submit", *JOB, status=2).stderr
    assert causes(site) == ["cut_off", "no_daemon"]
    assert "set it back" in site.run("doctor", status=1).stdout
    assert not (site.folder / "new").exists()

    site.configure(here=HERE)
    site.run("wait", job)
    site.configure(settings={setting: "new"}, here=HERE)
    assert (site.json("list"), ran(site)) == ([], 1)


def test_a_person_can_accept_that_the_old_jobs_no_longer_matter(site):
    site.submit(*JOB)
    site.configure(settings={"state_dir": "new"}, here=HERE)
    assert "Accepted that state_dir has changed" in site.run("accept-settings").stderr
    assert site.json("list") == []


def test_a_copy_of_the_database_takes_the_jobs_along(site):
    job = site.submit(*JOB)
    site.run("db", "backup", "copy.db")
    site.configure(settings={"database": "copy.db"}, here=HERE)
    site.run("wait", job)
    assert ran(site) == 1


def test_a_state_folder_that_was_moved_works_again_once_a_link_leads_to_it(site):
    job = site.submit("--prepare", "true", *JOB)
    shutil.move(site.state, site.folder / "moved")
    site.configure(settings={"state_dir": "moved"}, here=HERE)
    for command in (["run", "--once"], ["wait", job], ["submit", "--", "true"]):
        assert "leave a link at its old path" in site.run(*command, status=2).stderr
    assert causes(site) == ["cut_off", "no_daemon"]

    site.state.symlink_to("moved")
    site.run("wait", job)
    assert ran(site) == 1
