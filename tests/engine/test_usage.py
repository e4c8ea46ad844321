"""Each run gets one row of usage, whose figures are fetched after its verdict."""

from tracker.core.request import JobFilter
from tracker.status import usage


def rows(rig, *columns):
    found = usage.runs(rig.context, JobFilter())
    return [tuple(getattr(run, name) for name in columns) for run in found]


def test_each_requeue_and_retry_has_its_own_row(rig):
    job = rig.running(retries=1, retry_on=["timeout"], labels={"a": "b"})
    rig.slurm.start(RestartCnt=1, SubmitTime=rig.slurm["now"])
    rig.poll()
    rig.slurm.end("TIMEOUT")
    rig.poll()
    rig.poll(600)
    rig.slurm.start(102)
    rig.poll()
    assert len(rows(rig)) == 2
    rig.slurm.end("COMPLETED", 102)
    rig.poll()
    assert rows(rig, "attempt", "run", "outcome", "reason", "run_seconds", "cpu_seconds") == [
        (1, 1, "requeued", "scheduler", 30, None),
        (1, 2, "failed", "timeout", 30, None),
        (2, 1, "finished", None, 30, None),
    ]
    assert usage.is_waiting(rig.context, [job])
    for by, value in {"label:a": "b", "param:x": None, "sweep": "1", "cluster": "hpc"}.items():
        report = usage.report(rig.context, JobFilter(sweep=["last"]), by)
        assert report.groups == {value: report.totals}
    assert (report.totals.jobs, report.totals.runs, report.totals.waiting) == (1, 3, 3)
    assert report.advice[0].options == ("--time", "5m")
