"""Harvester's plugins on the fake Cobalt, where each worker's outcome is in a log of its own."""

import pytest

from tests.support.backends.cobalt import Cobalt
from tests.support.harvester import new_worker, queue_on
from tests.support.site import Site, eventually

TEMPLATE = """#!/bin/sh
#COBALT -n {nNode} -t 600 -q {localQueueName}
#COBALT --debuglog {accessPoint}/cobalt.log
#COBALT -o {accessPoint}/$COBALT_JOBID.out
echo "worker {workerID} in $PWD"
exit {workerID}
"""


@pytest.fixture
def cobalt(request, tmp_path):
    backend = Cobalt(request, tmp_path)
    yield backend
    backend.close()


@pytest.fixture
def site(tmp_path, cobalt):
    counted = ["sh", "-c", f'echo >> {tmp_path}/queries; exec "$@"', "sh"]
    commands = cobalt.commands | {"qstat": [*counted, *cobalt.commands["qstat"]]}
    with Site(tmp_path) as site:
        site.configure(hpc=cobalt.settings | {"min_query_interval": "0s", "commands": commands})
        yield site


@pytest.fixture
def queue(site):
    queue = queue_on(site, TEMPLATE)
    queue.settings |= {"nCore": 128, "nCorePerNode": 64, "localQueueName": "default"}
    return queue


def submitted_by_harvester(site, cobalt, number, body, *options):
    worker = new_worker(site, number, folder=site.folder / f"100%j {number}")
    script = site.write(f"{number}.sh", f"#!/bin/sh\n{body}\n")
    log = worker.folder / "cobalt.log"
    worker.batchID = cobalt.submit(script, "pilot", "--debuglog", log, *options)
    return worker


def test_workers_from_before_the_switch_are_adopted_with_one_query(site, cobalt, queue):
    ended = [submitted_by_harvester(site, cobalt, code, f"exit {code}") for code in (0, 3)]
    eventually(lambda: not cobalt.live_ids())
    deleted = submitted_by_harvester(site, cobalt, 4, "true", "-h")
    cobalt.cancel(deleted.batchID)
    held = submitted_by_harvester(site, cobalt, 5, "true", "-h")
    odd = [new_worker(site, 6, batchID=batch_id) for batch_id in ("404", "-u x", None)]
    workers = [*odd, object(), *ended, deleted, held]

    results = queue.check(*workers)
    assert [status for status, _ in results] == [
        *(None, None, None, None, "finished", "failed", "cancelled", "submitted")
    ]
    assert "cobalt.log" in results[0][1]
    assert "exit code 3" in results[5][1]
    assert (site.folder / "queries").read_text().count("\n") == 2, "a poll, and the adoption"

    cobalt.run("qrls", held.batchID)
    eventually(lambda: not cobalt.live_ids())
    assert queue.statuses(*ended, held) == ["finished", "failed", "finished"]


def test_a_worker_is_submitted_once_followed_and_swept(site, cobalt, queue):
    good, bad = new_worker(site, 0), new_worker(site, 7)
    assert queue.submit(good, bad, uploadLog=True, logBaseURL="http://logs") == [(True, "")] * 2
    assert (good.batchID, bad.batchID, good.nCore) == ("98", "99", 128)
    assert good.log_files == {"stdout": "http://logs/98.out"}
    eventually(lambda: not cobalt.live_ids())
    assert (good.folder / "98.out").read_text() == f"worker 0 in {good.folder}\n"

    again = new_worker(site, 0)
    assert (queue.submit(again, nCore=64), again.batchID) == ([(True, "")], "98")
    assert queue.statuses(good, bad) == ["finished", "failed"]
    assert queue.kill(good, new_worker(site, 8)) == [True, True]
    assert [queue.sweep(good), good.folder.exists(), queue.sweep(good)] == [True, False, True]
    assert len(site.api.list()) == 2


def test_in_an_outage_nothing_is_told_removed_or_left_to_run_later(site, cobalt, queue):
    known, unseen = (submitted_by_harvester(site, cobalt, n, "true", "-h") for n in (1, 2))
    new = new_worker(site, 3)
    assert queue.statuses(known) == ["submitted"]
    with cobalt.outage():
        assert queue.statuses(known, unseen) == [None, None]
        assert queue.kill(known, unseen) == [False, False]
        assert [queue.sweep(known), queue.sweep(unseen)] == [False, False]
        ((result, message),) = queue.submit(new, trackerTimeout=0.5)
    assert (result, new.batchID, "Failed to connect" in message) == (None, None, True)
    assert known.folder.exists()

    assert queue.statuses(known, unseen) == ["cancelled", "submitted"]
    assert cobalt.live_ids() == [unseen.batchID]
    assert (queue.submit(new), new.batchID) == ([(True, "")], "100")


def test_a_refusal_is_final_and_has_the_schedulers_words(site, queue):
    ((result, message),) = queue.submit(new_worker(site, 1), localQueueName="nope")
    assert (result, "non-existent queue 'nope'" in message) == (False, True)
