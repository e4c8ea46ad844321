"""A file of the local queue that hangs or fails holds up no job but its own."""

import os
import shutil
import time
from pathlib import Path

import pytest

from tests.support import file_faults
from tracker.schedulers.local import spool as spool_module
from tracker.schedulers.local import supervisor
from tracker.schedulers.local.spool import Entry, Spool, Ticket

FIRST, SECOND = Ticket(1, "a"), Ticket(2, "b")


@pytest.fixture
def spool(tmp_path):
    """Return a spool in which two jobs are queued."""
    spool, umask = Spool(tmp_path / "spool"), os.umask(0o077)
    with spool.locked():
        for ticket in (FIRST, SECOND):
            assert spool.next_id() == ticket.id
            files = {"workdir": "/", "output": os.devnull, "error": os.devnull}
            entry = Entry(
                token=ticket.token, argv=["true"], time_limit=None, environment={}, **files
            )
            spool.write("queued", ticket, entry)
    yield spool
    os.umask(umask)  # A supervisor changes it.


def test_a_supervisor_that_stands_by_takes_the_next_job_but_makes_no_deleted_spool_again(
    spool, monkeypatch
):
    spool.move(SECOND, "queued", "held")
    sleep, seen = time.sleep, []

    def release_and_then_delete(seconds):
        if not spool.has_a_stand_by():
            return sleep(seconds)
        seen.append(sorted(spool.ended_ids()))
        if spool.tickets("held"):
            return spool.move(SECOND, "held", "queued")
        return shutil.rmtree(spool.directory)

    monkeypatch.setattr(time, "sleep", release_and_then_delete)
    supervisor.work(spool, 1, 1, stand_by=60)
    assert (seen, spool.directory.exists()) == ([[1], [1, 2]], False)


@pytest.mark.parametrize("fault", file_faults.UNREADABLE)
def test_an_unreadable_counter_gives_no_id_twice(spool, fault):
    spool.end("queued", SECOND, spool.read("queued", SECOND))
    with fault(spool.directory / "last-id"):
        assert [spool.next_id(), spool.next_id()] == [3, 4]


@pytest.mark.parametrize("name", ["queued/1-a", "marks/1.supervisor"])
@pytest.mark.parametrize("fault", [file_faults.pipe, file_faults.hang, file_faults.link_loop])
def test_a_job_with_an_unusable_file_is_named_and_passed_over(spool, fault, name):
    with fault(spool.directory / name):
        supervisor.work(spool, 1, 1)
        assert spool.ended_ids() == [2]
        assert list(spool.obstacles(1)) == [FIRST]
    supervisor.work(spool, 1, 1)
    assert (spool.ended(1).status, spool.obstacles(1)) == (0, {})


def test_so_is_one_whose_supervisor_has_died(spool):
    spool.move(FIRST, "queued", "running")
    with file_faults.pipe(spool.directory / "running" / str(FIRST)):
        supervisor.work(spool, 2, 1)
        assert (spool.ended_ids(), list(spool.obstacles(2))) == ([2], [FIRST])


def test_such_a_job_can_be_cancelled(spool):
    (path := Path(spool.directory, "queued", str(FIRST))).unlink()
    os.mkfifo(path)
    spool.cancel("queued", FIRST)
    assert spool.tickets("queued") == [SECOND]


def test_a_start_that_hangs_leaves_the_queue_unlocked_and_is_named(spool, monkeypatch):
    start, seen, later = supervisor._start_job, [], time.time() + 60

    def look_and_start(entry):
        with spool.locked(0), monkeypatch.context() as patch:
            seen.append(list(spool.obstacles(1)))
            patch.setattr(spool_module.time, "time", lambda: later)
            seen.append(list(spool.obstacles(1)))
        return start(entry)

    monkeypatch.setattr(supervisor, "_start_job", look_and_start)
    supervisor.work(spool, 1, 1)
    assert seen == [[], [FIRST], [], [SECOND]]
