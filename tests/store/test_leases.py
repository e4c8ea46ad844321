import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.rig import START
from tracker.store import leases
from tracker.store.tables import LEASES
from tracker.system.processes import Process

US = Process.of(os.getpid())


def take(database, process=US):
    return leases.take(database, "cluster:hpc", leases.Holder.new("daemon", process, START))


def age(database, seconds):
    with database.write() as connection:
        connection.execute(LEASES.update().values(expires=LEASES.c.expires - seconds))


def test_of_many_who_ask_at_once_one_gets_the_lease(database):
    with ThreadPoolExecutor(8) as pool:
        for _ in ("when it is new", "when it has run out"):
            assert sum(map(bool, pool.map(lambda _: take(database), range(8)))) == 1
            age(database, 3600)


def test_a_lease_lasts_while_it_is_renewed(database):
    lease = take(database)
    age(database, 3600)
    leases.renew(database, lease.holder)
    assert take(database) is None


def test_a_holder_that_was_replaced_can_write_nothing(database):
    frozen = take(database)
    age(database, leases.TERM_SECONDS)
    successor = take(database)
    leases.renew(database, frozen.holder)
    leases.give_back(database, frozen.holder)
    with pytest.raises(leases.LeaseLostError), frozen.write():
        pass
    with successor.write() as connection:
        assert leases.holders(connection) == {"cluster:hpc": successor.holder}


def test_a_dead_holders_lease_is_taken_at_once(database):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as holder:
        take(database, Process.of(holder.pid))
        assert take(database) is None
    assert take(database)


def test_a_reused_process_id_does_not_keep_a_lease_alive(database):
    take(database, US._replace(birth=US.birth + "0"))
    assert take(database)


@pytest.mark.parametrize("elsewhere", [{"host": "other"}, {"namespace": "pid:[1]"}])
def test_a_holder_that_cannot_be_seen_keeps_its_lease_until_it_runs_out(database, elsewhere):
    take(database, US._replace(pid=2**30, **elsewhere))
    assert take(database) is None
    age(database, leases.TERM_SECONDS)
    assert take(database)
