"""The totals and the filters' indexes give what a scan of all jobs would."""

from datetime import timedelta
from fnmatch import fnmatchcase

import pytest

from tracker.core.records import Description
from tracker.operations.prune import prune
from tracker.store import descriptions, filters
from tracker.store.tables import TERMS


def assert_totals_agree(rig):
    scanned = rig.api.stats(since=timedelta(days=9999))
    assert rig.api.stats() == rig.api.stats(cluster="hpc") == scanned
    return scanned


def test_the_totals_follow_jobs_through_ends_retries_replays_and_a_prune(rig):
    retried, replayed, cancelled, _ = (rig.queued(retries=n) for n in (1, 0, 0, 0))
    rig.submit(hold=True)
    for native_id in (101, 102, 104):
        rig.advance(7)
        rig.slurm.start(native_id)
    rig.ask("cancel", cancelled)
    rig.poll()
    assert assert_totals_agree(rig)[0].queue_seconds_median > 0

    rig.slurm.end("BOOT_FAIL", 101)
    rig.slurm.end("TIMEOUT", 102)
    rig.poll()
    assert rig.api.get(retried).state != "failed"
    assert assert_totals_agree(rig)[0].failures == {"timeout": 1}

    rig.replay(replayed, resubmit={})
    assert assert_totals_agree(rig)[0].failures == {}

    rig.slurm.end("COMPLETED", 104)
    rig.poll()
    assert assert_totals_agree(rig)[0].run_seconds_median > 0
    rig.advance(3 * 86400)
    assert prune(rig.context, timedelta(days=1), dry_run=False) == 2
    assert assert_totals_agree(rig)[0].run_seconds_median is None


FILTERS = [
    ({"labels": {"third": "0"}}, lambda job: job.labels["third"] == "0"),
    ({"labels": {"third": "0", "n": "3"}}, lambda job: job.labels["n"] == "3"),
    ({"labels": {"old": "True"}}, lambda job: job.labels["old"] == "True"),
    ({"group": "g1"}, lambda job: job.group_name == "g1"),
    ({"group": "g1", "name": "job-1*"}, lambda j: j.group_name == "g1" and j.name[4] == "1"),
    ({"name": ["*-2?", "job-4"]}, lambda j: fnmatchcase(j.name, "*-2?") or j.name == "job-4"),
    ({"cluster": "hpc"}, lambda job: True),
    ({"cluster": "other"}, lambda job: False),
    ({"since": "45s"}, lambda job: job.id > 20),
]


@pytest.mark.parametrize("few", [2, 7, 100])
def test_a_filter_finds_the_same_jobs_whether_they_are_few_or_many(rig, monkeypatch, few):
    monkeypatch.setattr(filters, "_FEW", few)
    monkeypatch.setattr(filters, "_RECENT", 3)
    for start in (0, 10, 20):
        rig.advance(60)
        rows = (
            {
                "name": f"job-{n}",
                "group": f"g{n % 2}",
                "labels": {"n": str(n), "third": str(n % 3), "old": str(n < 9)},
            }
            for n in range(start, start + 10)
        )
        rig.api.submit_many(rows, command="true")
    everything = rig.api.list()
    for given, matches in FILTERS:
        for limit in (None, 1, 5, 50):
            expected = list(filter(matches, everything))[-(limit or 99) :]
            assert rig.api.list(**given, limit=limit) == expected, (given, limit)


def test_the_index_follows_new_labels_and_a_prune(rig):
    job = rig.submit(labels={"stage": "before"}, group="g")
    with rig.database.write() as connection:
        descriptions.put(connection, [Description(job, "named", {"stage": "after"})])
    assert rig.api.list(labels={"stage": "before"}) == []
    assert rig.api.list(labels={"stage": "after"}, group="g") == [rig.api.get(job)]
    rig.ask("cancel", job)
    rig.advance(3 * 86400)
    assert prune(rig.context, timedelta(days=1), dry_run=False) == 1
    assert rig.read(lambda connection: connection.execute(TERMS.select()).all()) == []
