"""What a waiting command asks of the database, and what it does without one."""

import os
import threading

import pytest
import sqlalchemy as sa

from tracker.daemon import database_outage, lease_keeper, service
from tracker.daemon.lease_keeper import LeaseKeeper
from tracker.store import leases
from tracker.store.database import Database, DatabaseError
from tracker.system.processes import Process


def keeper_for(rig, role):
    holder = leases.Holder.new(role, Process.of(os.getpid()), rig.now)
    return LeaseKeeper(rig.database, holder, asks_commands=role == "daemon")


def claim(keeper):
    keeper.take(keeper.look(["cluster:free"]))


@pytest.mark.parametrize("first_failure", range(6))
def test_an_outage_at_any_of_the_first_reads_does_not_end_a_wait(rig, monkeypatch, first_failure):
    job, read, reads = rig.running(), Database.read, []
    leases.give_back(rig.database, rig.admission_lease.holder)
    rig.slurm.end("COMPLETED")
    rig.advance(30)

    def read_or_fail(database):
        reads.append(None)
        if len(reads) - first_failure in (1, 2):
            raise DatabaseError("the server is restarting")
        return read(database)

    monkeypatch.setattr(database_outage, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(Database, "read", read_or_fail)
    assert rig.api.wait(job, timeout=60).state == "finished"


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_command_that_only_waits_uses_one_connection(rig):
    command, pool = keeper_for(rig, "command"), rig.database.engine.pool
    claim(command)
    with rig.database.read(), rig.database.read():  # Its workers have used several.
        pass
    command.give_back("cluster:free")
    assert pool.checkedin() == 0

    opened = []
    sa.event.listen(pool, "connect", lambda *_: opened.append(None))
    with rig.database.read():  # The timers go off while it looks at its jobs.
        command.renew()
        command.end_stalled_writes()
    assert len(opened) == 1


def test_a_lease_that_was_asked_for_is_left_to_the_daemon(rig):
    first, second, daemon = (keeper_for(rig, role) for role in ("command", "command", "daemon"))
    for keeper in (first, daemon, first):
        claim(keeper)
    assert first.asked_for == {"cluster:free"}
    first.give_back("cluster:free")
    for keeper in (first, second, daemon):
        claim(keeper)
    holders = rig.read(leases.holders)
    assert (holders["cluster:free"], "request:cluster:free" in holders) == (daemon.holder, False)


def test_a_command_that_has_stopped_looking_lets_its_leases_expire(rig, monkeypatch):
    command = keeper_for(rig, "command")
    claim(command)
    before = rig.everything()
    later = lease_keeper.time.monotonic() + leases.TERM_SECONDS
    monkeypatch.setattr(lease_keeper.time, "monotonic", lambda: later)
    command.renew()
    assert rig.everything() == before


def test_a_daemon_that_hangs_after_it_was_told_to_stop_exits_all_the_same(monkeypatch):
    exited = threading.Event()
    monkeypatch.setattr(service, "_SHUTDOWN_SECONDS", 0)
    monkeypatch.setattr(os, "_exit", lambda status: status == 0 and exited.set())
    with service.exiting_if_hung(lambda: True):
        assert exited.wait(60)
