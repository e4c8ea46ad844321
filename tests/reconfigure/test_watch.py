"""Changed settings are taken up by a process that is running."""

import os
from dataclasses import replace

import pytest

from tests.support.site import eventually
from tests.support.viewer import TOKEN, application
from tests.support.world import Webhook
from tracker import config
from tracker.context import Context
from tracker.daemon.pool import WorkerPool
from tracker.engine.admit import admit
from tracker.engine.submit import submit_batch
from tracker.engine.submit_pace import SubmitPace
from tracker.reconfigure import watch
from tracker.reconfigure.watch import SettingsWatch
from tracker.store import leases

LIMIT = "groups = {solver = {max_active = 1}}\n"


def append(file, text):
    file.write_text(file.read_text() + text)


def limit_of(settings):
    return settings.refresh().config.group("solver").max_active


def test_a_worker_that_was_already_running_leaves_newer_jobs_to_its_successor(rig):
    settings = SettingsWatch(rig.context)
    old = settings.context
    append(rig.site.config, LIMIT)
    grouped, plain = [rig.submit(group="solver") for _ in range(2)], rig.submit()

    admit(old, rig.admission_lease)
    submit_batch(replace(rig.session, context=old), rig.now, SubmitPace(rig.session.cluster))
    assert [job.stage for job in rig.api.get(grouped)] == ["waiting", "waiting"]
    assert rig.attempts(plain) == []

    admit(settings.context, rig.admission_lease)
    assert [job.stage for job in rig.api.get(grouped)] == ["active", "waiting"]


def test_a_change_is_seen_although_the_file_keeps_its_size_and_time(rig):
    append(rig.site.config, LIMIT)
    settings, before = SettingsWatch(rig.context), rig.site.config.stat()
    assert limit_of(settings) == 1
    rig.site.config.write_text(rig.site.config.read_text().replace("active = 1", "active = 2"))
    os.utime(rig.site.config, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert limit_of(settings) == 2


def test_a_comment_replaces_no_component(rig):
    settings = SettingsWatch(rig.context)
    before = settings.context
    append(rig.site.config, "# Nothing has changed.\n")
    assert settings.refresh() is before


def test_a_file_that_is_half_written_is_not_used(rig, monkeypatch):
    append(rig.site.config, LIMIT)
    settings, whole = SettingsWatch(rig.context), rig.site.config.read_text()
    assert limit_of(settings) == 1
    rig.site.config.write_text(whole.removesuffix(LIMIT))
    monkeypatch.setattr(watch.time, "sleep", lambda _: rig.site.config.write_text(whole))
    assert (limit_of(settings), settings.problem) == (1, None)


def replace_with_fifo(file):
    file.unlink()
    os.mkfifo(file)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: append(file, "[oops"), "not valid TOML"),
        (lambda file: append(file, "max_hoks = 1"), "did you mean 'max_hooks'"),
        (lambda file: append(file, 'sources = {a = {kind = "qeue"}}'), "did you mean 'queue'"),
        (lambda file: file.write_bytes(b"\xff"), "not UTF-8"),
        (lambda file: file.write_text(""), "is empty"),
        (lambda file: file.unlink(), "No such file"),
        (replace_with_fifo, "not a regular file"),
    ],
)
def test_a_file_that_does_not_load_keeps_the_old_settings_until_it_is_fixed(rig, damage, words):
    append(rig.site.config, LIMIT)
    settings, good = SettingsWatch(rig.context), rig.site.config.read_text()
    before = settings.refresh()
    damage(rig.site.config)
    assert not before.is_outdated()
    assert (settings.problem.cause, words in settings.problem.said) == ("bad_settings", True)

    rig.site.config.unlink(missing_ok=True)
    rig.site.config.write_text(good.replace("active = 1", "active = 2"))
    assert (limit_of(settings), settings.problem) == (2, None)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"state_dir": "elsewhere"}, "state_dir"),
        ({"database": "other.db"}, "database"),
        ({"log_file": "new.log"}, "log_file"),
        (
            {"reporters": {"pr": {"kind": "github", "token_env": "NEW_TOKEN"}}},
            "reporters.pr.token_env",
        ),
    ],
)
def test_a_setting_that_needs_a_restart_says_so_and_the_others_are_taken_up(
    rig, database_setting, change, name
):
    settings, before = SettingsWatch(rig.context, is_daemon=True), rig.context.config
    more = {"database": database_setting, "groups": {"solver": {"max_active": 1}}}
    rig.site.configure(settings=more | change, hpc=rig.cluster_settings)
    assert limit_of(settings) == 1
    assert settings.problem.words == f"the change to {name} needs a restart"
    after = settings.context.config
    assert (after.state_dir, after.database) == (before.state_dir, before.database)


def test_a_new_profiles_token_that_the_daemon_lacks_needs_a_restart(rig, database_setting):
    settings = SettingsWatch(rig.context, is_daemon=True)
    source = {"kind": "gitlab", "cluster": "hpc", "projects": ["a/b"], "token_env": "PATH"}
    source |= {"profiles": {"gpu": {"runner_token_env": "NEW_TOKEN"}}}
    more = {"database": database_setting, "groups": {"solver": {"max_active": 1}}}
    rig.site.configure(settings=more | {"sources": {"gl": source}}, hpc=rig.cluster_settings)
    assert limit_of(settings) == 1
    assert "sources.gl.profiles.gpu.runner_token_env needs a restart" in settings.problem.words


def test_a_default_file_that_appears_and_a_link_that_is_moved_are_followed(rig, monkeypatch):
    monkeypatch.setenv("TRACKER_STATE_DIR", "relative")
    context = Context.open(config.load())
    settings, link = SettingsWatch(context), config.default_file()
    monkeypatch.chdir("/")  # A detached daemon does this.
    link.parent.mkdir(parents=True)
    for limit in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(rig.site.write(f"{limit}.toml", LIMIT.replace("1", str(limit))))
        assert (limit_of(settings), settings.problem) == (limit, None)
    context.close()


def test_a_waiting_command_keeps_its_settings_if_the_file_is_reused_for_another_cluster(
    rig, database_setting
):
    settings = SettingsWatch(rig.context, needed=["hpc"])
    rig.site.configure(settings={"database": database_setting}, other={"scheduler": "local"})
    assert (list(settings.refresh().clusters), settings.problem) == (["hpc"], None)


def test_a_pool_starts_and_stops_workers_as_components_come_and_go(rig):
    leases.give_back(rig.database, rig.admission_lease.holder)
    without = rig.site.config.read_text()
    with Webhook() as webhook, WorkerPool(rig.context, "daemon") as pool:
        pool.tick()
        append(rig.site.config, f'reporters = {{a = {{kind = "webhook", url = "{webhook.url}"}}}}')
        eventually(lambda: pool.tick() or "reporter:a" in pool.workers)
        closed = []
        pool.context.reporters["a"].close = lambda: closed.append(True)
        rig.site.config.write_text(without)
        eventually(lambda: pool.tick() or closed)
        assert set(rig.read(leases.holders)) == {
            "cluster:hpc",
            "duty:gates",
            "duty:reviews",
            "duty:transfers",
            "duty:usage",
        }


def test_the_status_page_takes_up_a_token_and_shows_a_broken_file(rig, monkeypatch):
    monkeypatch.setenv("PAGE_TOKEN", TOKEN)
    client = application(rig).test_client()
    assert (client.get("/").status_code, client.get("/healthz").status_code) == (200, 200)
    append(rig.site.config, 'web = {token_env = "PAGE_TOKEN"}\n')
    assert client.get("/").status_code == 401

    append(rig.site.config, "hunter2 = 1\n")
    assert (client.get("/").status_code, client.get("/healthz").status_code) == (401, 503)
    page = client.get("/", auth=("me", TOKEN)).text
    assert ("the settings do not load" in page, "hunter2" in page) == (True, False)
