"""Every kind of end, from the queue, from accounting, and from exit files alone."""

import pytest

from tests.support import sandboxes
from tests.support.site import eventually

FORGETFUL = {"SLURM_SANDBOX_MIN_JOB_AGE": "2"}
SET_UPS = {
    "watched": ([], {}),
    "purged, with accounting": ([], FORGETFUL),
    "purged, without accounting": (["--no-accounting"], FORGETFUL),
}
RERUN = '[ "$SLURM_RESTART_COUNT" ] || { touch first-run; sleep 600; }'
JOBS = {
    "succeeds": ({"command": "true"}, ("finished", None, 0)),
    "exits 3": ({"command": "exit 3"}, ("failed", "exit_code", 3)),
    "exits 128": ({"command": "exit 128"}, ("failed", "exit_code", 128)),
    "exits 137": ({"command": "exit 137"}, ("failed", "exit_code", 137)),
    "is killed": ({"command": "sleep 0.1; kill -KILL $$"}, ("failed", "signal", 137)),
    "times out": ({"command": "sleep 600", "time": "1"}, ("failed", "timeout", None)),
    "times out and exits 0": (
        {"command": "trap 'exit 0' TERM; sleep 600 & wait", "time": "1"},
        ("failed", "timeout", None),
    ),
    "times out in a step": (
        {"command": "srun sleep 600; true", "time": "1"},
        ("failed", "timeout", None),
    ),
    "is refused": ({"command": "true", "partition": "nope"}, ("failed", "rejected", None)),
    "can never start": ({"command": "true", "memory": "99T"}, ("failed", "rejected", None)),
    "is held": ({"command": "true", "hold": True}, ("held", "user", None)),
    "is requeued": ({"command": RERUN}, ("finished", None, 0)),
    "is cancelled running": ({"command": "sleep 600"}, ("cancelled", "user", None)),
    "is cancelled held": ({"command": "true", "hold": True}, ("cancelled", "user", None)),
}


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in SET_UPS]
)
def slurm(request):
    options, env = SET_UPS[request.param]
    with sandboxes.started("slurm", *options, env=env) as sandbox:
        sandbox.forgets = bool(env)
        yield sandbox


def test_each_job_ends_in_the_right_state_reason_and_exit_code(site, slurm):
    # They begin only when told, so that the tracker can be away while they run.
    rows = [row | {"name": name} for name, (row, _) in JOBS.items()]
    site.api.submit_many(row | {"scheduler_options": "--begin=now+1hour"} for row in rows)
    site.api.run_once()
    jobs = {job.name: job for job in site.api.list()}

    def let_start(*names):
        for name in names:
            slurm.run("scontrol", "update", f"job={jobs[name].native_id}", "StartTime=now")

    let_start("is cancelled running", "can never start")
    site.drive(jobs["is cancelled running"], "running")
    site.drive(jobs["can never start"], "failed")
    site.run("cancel", jobs["is cancelled running"].id, jobs["is cancelled held"].id)

    if not slurm.forgets:
        site.start("run")
    remaining = site.api.list(state="submitted")
    let_start(*(job.name for job in remaining))
    site.until_exists("first-run")
    requeued = jobs["is requeued"].native_id
    slurm.run("scontrol", "requeue", requeued)
    slurm.start_again(requeued)
    if slurm.forgets:
        only_held = jobs["is held"].native_id
        eventually(lambda: slurm.run("squeue", "-h", "-t", "all", "-o", "%i") == only_held, 240)
    site.api.wait(remaining, timeout="4m")

    assert {name: site.end(job) for name, job in jobs.items()} == {
        name: end for name, (_, end) in JOBS.items()
    }
    assert site.events(jobs["is requeued"])[3:] == ["start", "requeue", "start", "finish"]
    assert "Invalid partition name" in site.api.get(jobs["is refused"]).detail
    assert site.api.get(jobs["is cancelled held"]).started_at is None
    assert 55 <= site.api.get(jobs["times out"]).run_seconds < 200

    site.run("release", jobs["is held"].id)
    let_start("is held")
    assert site.api.wait(jobs["is held"]).state == "finished"
