"""Harvester's plugins on the fake Slurm: settings, odd workers, and a cluster that half works."""

import json
import shutil
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.support.harvester import Queue, new_worker, queue_on
from tests.support.manual import the
from tests.support.rig import FakeSlurm
from tests.support.site import Site

EXAMPLE = the("json", "docs/harvester.md")


@pytest.fixture
def slurm(tmp_path):
    return FakeSlurm(tmp_path)


@pytest.fixture
def site(tmp_path, slurm, sqlite_template):
    with Site(tmp_path) as site:
        cluster = {"scheduler": "slurm", "commands": slurm.commands, "min_query_interval": "0s"}
        site.configure(hpc=cluster)
        site.state.mkdir(mode=0o700)
        shutil.copy(sqlite_template, site.state / "tracker.db")
        yield site


@pytest.fixture
def queue(site):
    return queue_on(site, "#!/bin/sh\ntrue\n")


def test_the_manuals_queue_works(site, queue):
    entry = json.loads(EXAMPLE)
    common = entry.pop("common") | {"config": site.config, "checkTimeout": 5}
    entry["submitter"]["templateFile"] = queue.settings["templateFile"]
    assert {table.pop("module") for table in entry.values()} == {"tracker.harvester"}
    submitter, monitor, sweeper = (Queue(common).plugin(**table) for table in entry.values())
    worker = new_worker(site, 1)
    assert submitter.submit_workers([worker]) == [(True, "")]
    assert (monitor.check_workers([worker])[1][0][0], monitor.checkTimeout) == ("submitted", 5)
    assert sweeper.sweep_worker(worker)[0] is False
    assert sweeper.kill_worker(worker) == sweeper.sweep_worker(worker) == (True, "")


def test_while_accounting_is_down_only_the_workers_that_need_it_are_in_doubt(site, slurm, queue):
    workers = [new_worker(site, number) for number in (1, 2)]
    queue.submit(*workers)
    slurm.start(101)
    slurm.purge(102)
    slurm.fail("sacct", "sacct: error: Problem talking to the database")
    assert queue.statuses(*workers) == ["running", None]


def test_a_state_that_the_tracker_cannot_read_puts_one_worker_in_doubt(site, slurm, queue):
    workers = [new_worker(site, number) for number in (1, 2)]
    queue.submit(*workers)
    slurm.set(101, State="LEVITATING")
    (odd, message), (usual, _) = queue.check(*workers)
    assert (odd, "LEVITATING" in message, usual) == (None, True, "submitted")
    assert site.api.health().health == "degraded"


def test_a_paused_cluster_takes_no_worker(site, queue):
    site.api.pause("hpc")
    ((result, message),) = queue.submit(new_worker(site, 1))
    assert (result, "paused" in message, site.api.list()) == (None, True, [])


def test_a_worker_does_not_get_the_verdict_of_an_earlier_one_with_its_batch_id(site, slurm, queue):
    old = new_worker(site, 1)
    queue.submit(old)
    slurm.end("COMPLETED")
    assert queue.statuses(old) == ["finished"]
    slurm.purge()
    new = new_worker(site, 2, batchID=old.batchID)
    assert queue.statuses(old, new) == ["finished", None]


def test_nor_does_it_get_the_verdict_of_an_old_job_in_accounting(site, slurm, queue):
    slurm.account("COMPLETED", 7, Submit=1_500_000_000, Start=1_500_000_000, End=1_500_000_009)
    worker = new_worker(site, 1, batchID="7")
    assert queue.statuses(worker) + queue.statuses(worker) == [None, None]


def test_a_job_that_was_tracked_already_is_known_after_slurm_has_forgotten_it(site, slurm, queue):
    slurm.add(7, State="COMPLETED", EndTime="N/A")
    site.api.adopt(7)
    slurm.purge(7)
    assert queue.statuses(new_worker(site, 1, batchID=7)) == ["finished"]


def test_a_worker_id_from_an_earlier_database_is_not_taken_for_a_repeat(site, queue):
    old = new_worker(site, 1)
    queue.submit(old)
    new = new_worker(site, 1, creationTime=old.creationTime + timedelta(days=1))
    ((result, message),) = queue.submit(new)
    assert (result, new.batchID, "an earlier worker" in message) == (None, None, True)


def test_an_array_is_live_until_all_its_tasks_have_ended(site, slurm):
    queue, worker = queue_on(site, "#!/bin/sh\n#SBATCH --array=0-1\ntrue\n"), new_worker(site, 1)
    queue.submit(worker)
    slurm.end("TIMEOUT", "101_0")
    assert queue.statuses(worker) == ["submitted"]
    slurm.end("COMPLETED", "101_1")
    assert queue.statuses(worker) == ["failed"]


def test_a_worker_whose_access_point_is_gone_affects_no_other(site, queue):
    workers = [new_worker(site, number) for number in (1, 2)]
    workers[0].folder.rmdir()
    assert [result for result, _ in queue.submit(*workers)] == [None, True]


def test_a_mistake_in_the_template_does_not_fail_the_panda_jobs(site):
    ((result, message),) = queue_on(site, "#!/bin/sh\n{logDir}").submit(new_worker(site, 1))
    assert (result, "logDir" in message, site.api.list()) == (None, True, [])


def test_a_time_may_be_a_proxy_as_under_rpc_and_an_odd_one_affects_no_other(site, slurm, queue):
    proxy = SimpleNamespace(isoformat=lambda: "2020-01-01T00:00:00")
    slurm.account("FAILED", 7, ExitCode="3:0")
    slurm.account("COMPLETED", 8)
    usual = new_worker(site, 1, batchID="7", creationTime=proxy)
    odd = new_worker(site, 2, batchID="8", creationTime=5)
    assert (queue.statuses(usual, odd), usual.nativeExitCode) == (["failed", None], 3)


def test_an_empty_access_point_is_not_the_current_directory(site, queue):
    worker = new_worker(site, 1)
    worker.get_access_point = lambda: ""
    assert (queue.sweep(worker), site.config.exists()) == (False, True)


@pytest.mark.parametrize(
    "wrong",
    [
        {"cluster": "nope"},
        {"config": "nope.toml"},
        {"cluster": ["nope"]},
        {"trackerTimeout": "nope"},
    ],
)
def test_a_wrong_setting_is_named_and_decides_nothing(site, queue, wrong):
    queue.settings |= wrong
    worker = new_worker(site, 1, batchID="7")
    for result, message in (*queue.submit(worker), *queue.check(worker)):
        assert (result, "nope" in message) == (None, True)
    assert (queue.kill(worker), queue.sweep(worker)) == ([False], False)
