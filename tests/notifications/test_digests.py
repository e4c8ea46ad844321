"""When a job or a sweep sends a message, and what that says."""

import itertools
import json
import threading
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from tests.support.backups import Backup
from tests.support.manual import the
from tracker import InputError
from tracker.engine import collect_usage
from tracker.intake import subscriptions
from tracker.store import pruning, reports
from tracker.store.leases import Lease

IN_THE_MANUAL = the("mail", "docs/notifications.md")
WARNING = "Sweep 1 `fit` has its first failure"


def over(counts):
    return f"Sweep 1 `fit` is over: {counts}"


@pytest.mark.both_engines
def test_a_sweep_sends_one_warning_and_one_digest_and_a_rerun_another_digest(rig, person):
    person.start(5)
    person.end("COMPLETED", 1)
    assert person.all_news() == []
    person.end("FAILED", 2)
    assert person.all_news() == [WARNING]
    person.end("TIMEOUT", 3)
    person.end("FAILED", 4)
    assert person.all_news() == []
    person.end("COMPLETED", 5)
    assert person.all_news() == [over("2 finished, 3 failed")]
    lines = person.got[-1].body.splitlines()
    assert lines[1:3] == ["2 jobs failed (exit code 3): 2, 4", "1 job failed (timeout): 3"]
    assert f"tracker --config {rig.site.config} rerun --sweep 1 --state failed" in lines[-1]

    rig.replay(2, 4, resubmit={})
    person.start_queued()
    person.end("FAILED", 2)
    assert person.all_news() == []
    person.end("COMPLETED", 4)
    assert person.all_news() == [over("3 finished, 2 failed")]
    assert rig.read(reports.backlogs) == {}


@pytest.mark.parametrize(
    ("notify", "state", "title"),
    [
        ("end", "COMPLETED", "finished"),
        ("fail", "COMPLETED", None),
        ("fail", "FAILED", "failed (exit code 3)"),
        ("fail", "CANCELLED", "was cancelled (scheduler)"),
        (None, "FAILED", None),
    ],
)
def test_one_job_sends_what_was_asked_for(rig, person, notify, state, title):
    person.end(state, rig.running(name="fit", notify=notify))
    assert person.all_news() == ([f"Job 1 `fit` {title}"] if title else [])


def test_a_cancel_on_request_is_an_end_but_no_failure(rig, person):
    rig.ask("cancel", rig.submit(notify="fail"), rig.submit(notify="end"))
    assert person.all_news() == ["Job 2 `true` was cancelled (user)"]


def test_a_failure_that_is_retried_is_no_failure(rig, person):
    person.start(2, notify="fail", retries=1, retry_on="exit_code")
    person.end("FAILED", 1)
    assert person.all_news() == []
    rig.advance(600)
    person.start_queued()
    person.end("COMPLETED", 1, 2)
    assert (rig.api.get(1).attempt, person.all_news()) == (2, [])


def test_a_warning_is_followed_by_a_digest_even_if_the_failure_was_made_good(rig, person):
    person.start(2, notify="fail")
    person.end("FAILED", 1)
    assert person.all_news() == [WARNING]
    rig.replay(1, resubmit={})
    person.start_queued()
    person.end("COMPLETED", 1, 2)
    assert person.all_news() == [over("2 finished")]


def test_ends_that_are_found_in_a_row_send_no_warning(rig, person):
    person.start(2)
    person.end("FAILED", 1)
    assert person.news(2) == []
    rig.slurm.end("COMPLETED", rig.api.get(2).native_id)
    rig.poll(0)
    assert person.all_news() == [over("1 finished, 1 failed")]


def test_a_new_daemon_polls_before_it_warns_of_an_old_failure(rig, person):
    person.start(2)
    person.end("FAILED", 1)
    rig.advance(3600)
    person.restart()
    assert person.news() == []
    person.end("COMPLETED", 2)
    assert person.all_news() == [over("1 finished, 1 failed")]


def test_a_warning_that_could_not_be_sent_gives_way_to_the_digest(rig, person):
    person.start(2)
    person.is_away = True
    person.end("FAILED", 1)
    person.all_news()
    person.end("COMPLETED", 2)
    person.all_news()
    person.is_away = False
    assert person.news(600) == [over("1 finished, 1 failed")]


def test_only_the_rows_of_a_file_that_ask_are_waited_for_and_counted(rig, person):
    rows = [{"command": "true", "name": "fit", "notify": it} for it in (None, "fail", "end")]
    rig.site.run("submit", "--from", "-", stdin="\n".join(map(json.dumps, rows)))
    rig.ask("cancel", 2, 3)
    assert person.all_news() == [over("2 cancelled")]


@pytest.mark.both_engines
def test_pruning_keeps_the_jobs_that_a_digest_has_yet_to_count(rig, person):
    def prunable():
        rig.advance(1)
        return rig.read(pruning.candidates, rig.now, rig.now)

    rig.site.run("submit", "--notify", "end", "--from", "-", stdin='{"command": "true"}\n' * 2)
    for job in (1, 2):
        rig.ask("cancel", job)
        assert prunable() == []
        person.all_news()
    assert prunable() == [1, 2]


def test_a_subscription_survives_a_refresh_and_follows_a_renamed_reporter(rig, person):
    rig.reconfigure(reporters={"old": {"kind": "notify", "url_env": "MY_URL"}})
    job = rig.submit(notify="end")
    person.configure()
    subscriptions.refresh(rig.context)
    rig.ask("cancel", job)
    assert person.all_news() == ["Job 1 `true` was cancelled (user)"]


def test_a_digest_waits_only_briefly_for_usage(rig, person, monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr(collect_usage, "catch_up", lambda *_: answers.wait())
    person.end("COMPLETED", rig.running(notify="end"))
    assert person.news(joins=False) + person.news(7, joins=False) == []
    assert not person.worker.finished
    assert person.news(1, joins=False) == ["Job 1 `true` finished"]
    assert person.worker.finished
    assert "has yet to record some usage" in person.got[0].body
    answers.set()


def test_the_digest_in_the_manual_is_real(rig, person, monkeypatch):
    monkeypatch.setenv("TRACKER_CONFIG", str(rig.site.config))
    person.restart()
    grid = {"size": [1, 9], "seed": [1, 2]}
    rig.api.submit_sweep(command=["train"], grid=grid, time="1h", notify="end")
    rig.poll(0)
    for job in rig.api.list():
        rig.slurm.start(job.native_id, TimeLimit="1:00:00")
    rig.poll(0)
    rig.advance(38 * 60)
    person.end("COMPLETED", 1, 2)
    rig.advance(22 * 60 - 30)
    person.end("TIMEOUT", 3, 4)
    person.all_news()
    (digest,) = person.got
    title, counts, usage, commands = IN_THE_MANUAL.strip().split("\n\n")
    assert (digest.title, *digest.body.split("\n\n")[::2]) == (title, counts, commands)
    assert usage in digest.body  # The fake Slurm adds that it does not know the jobs' memory.


class Crash(BaseException):
    pass


def test_a_crash_after_any_commit_leaves_one_digest(rig, person, monkeypatch):
    write = Lease.write

    @contextmanager
    def crashing(lease):
        with write(lease) as connection:
            yield connection
        if next(commits) == last:
            raise Crash

    for last in itertools.count():
        first = rig.submit(array="1-3", notify="end")
        rig.ask("cancel", first, first + 1, first + 2)
        person.restart()
        with monkeypatch.context() as patch:
            commits = itertools.count()
            patch.setattr(Lease, "write", crashing)
            try:
                person.news()
                break
            except Crash:
                person.restart()
        person.all_news()
        assert len(person.got) == last + 1
    assert last >= 3


@pytest.mark.both_engines
def test_a_restore_repeats_no_digest_that_was_delivered_and_loses_none(rig, person):
    before_all = Backup(rig.database)
    person.start(2)
    person.end("FAILED", 1)
    person.end("COMPLETED", 2)
    person.is_away = True
    person.all_news()
    while_it_waits = Backup(rig.database)
    person.is_away = False
    assert person.news(600) == [over("1 finished, 1 failed")]
    rig.ask("cancel", rig.submit(notify="end"))
    for backup, news in ((while_it_waits, ["Job 3 `true` was cancelled (user)"]), (before_all, [])):
        backup.restore(rig.database)
        person.restart()
        assert person.all_news() == news


@pytest.mark.sqlite
def test_the_work_for_an_end_does_not_grow_with_the_sweep(rig, person):
    def steps_for_an_end(size):
        first = rig.submit(array=f"1-{size}", notify="end")
        rig.ask("cancel", *range(first, first + size // 2))
        person.news()
        rig.ask("cancel", first + size // 2)
        steps = itertools.count()

        def count_steps(connection, *_):
            connection.set_progress_handler(lambda: next(steps) and 0, 10)

        sa.event.listen(rig.database.engine, "checkout", count_steps)
        person.news()
        sa.event.remove(rig.database.engine, "checkout", count_steps)
        return next(steps)

    assert 0 < steps_for_an_end(2000) < 2 * steps_for_an_end(10)


@pytest.mark.parametrize("details", [False, True])
def test_values_and_a_schedulers_words_are_shown_only_on_request(rig, person, details):
    person.configure(details=details)
    grid = ("--param", "lr=low,hunter1", "--param", "api_key=hunter2,k", "-J", "run-{lr}")
    rig.site.run("submit", "--notify", "end", *grid, "--", "true")
    rig.slurm.fail("sbatch", "sbatch: error: Invalid account for hunter3")
    rig.poll()
    rig.slurm.clear_faults()
    person.all_news()
    rig.replay(1, 2, resubmit={})
    person.start_queued()
    person.end("COMPLETED", 1, 2)
    person.all_news()
    rig.replay(4, resubmit={})
    person.start_queued()
    person.end("FAILED", 4)
    person.all_news()
    text = repr(person.got)
    assert "Invalid account" in text
    assert [f"hunter{n}" in text for n in (1, 2, 3)] == [details, False, details]


def test_asking_without_a_reporter_shows_the_lines_to_add(rig, person):
    person.configure(labels={"team": "bio"})
    with pytest.raises(InputError, match=r"does not pass the filters of \[reporters.me\]"):
        rig.submit(notify="end")
    rig.reconfigure(reporters={})
    with pytest.raises(InputError, match=r'\n\[reporters.me\]\nkind = "notify"\nurl = ".*"$'):
        rig.submit(notify="end")
    assert rig.api.list() == []


def test_a_key_does_not_swallow_a_request_for_a_notification(rig, person):
    rig.submit(key="k")
    with pytest.raises(InputError, match="different job"):
        rig.submit(key="k", notify="end")
