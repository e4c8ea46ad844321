"""A file that hangs or fails delays its own job alone, shows as stuck, and loses nothing."""

from pathlib import Path

import pytest

from tests.support import file_faults
from tests.support.site import eventually
from tracker.engine.hooks import run_hooks
from tracker.jobfiles import environments
from tracker.status import health, progress, stuck
from tracker.store import jobs

pytestmark = pytest.mark.cluster(file_timeout="1s")
each_fault = pytest.mark.parametrize("fault", file_faults.UNREADABLE)


def spec_of(rig, job):
    return rig.read(jobs.get_specs, [job])[job]


def environment_file(rig, job):
    return environments.file_of(rig.site.state, spec_of(rig, job).environment)


def exit_file(rig, job, suffix=""):
    files = rig.context.files(rig.read(jobs.get, job))
    return files.directory / f"exit-{files.token}-0{suffix}"


def assert_is_listed(rig, job, path):
    (item,) = stuck.find(rig.context)
    assert (item.job_id, item.cause) == (job, "skipped")
    assert str(path) in item.said
    assert str(path) in rig.why(job)
    assert progress.problems(rig.context) == [item]
    (cluster,) = health.clusters(rig.context)
    assert (cluster.health, cluster.skipped) == ("degraded", 1)


@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("which", "fault"),
    [
        *(("script", fault) for fault in file_faults.UNREADABLE),
        ("environment", file_faults.pipe),
        ("environment", file_faults.io_error),
        ("workdir", file_faults.link_loop),
        ("directory", file_faults.pipe),
    ],
)
def test_a_job_that_cannot_be_set_up_waits_and_blocks_no_other(rig, which, fault):
    (workdir := rig.site.folder / "work").mkdir()
    job = rig.api.submit(rig.site.write("job.sh", "#!/bin/sh\ntrue\n"), workdir=workdir).id
    behind = rig.submit()
    path = {
        "script": spec_of(rig, job).script,
        "environment": environment_file(rig, job),
        "workdir": workdir,
        "directory": rig.context.files(rig.read(jobs.get, job)).directory,
    }[which]
    with fault(path):
        rig.poll()
        assert (rig.where(job), rig.where(behind)) == (("pending", None), ("submitted", None))
        assert rig.stuck() == []
        rig.poll(300)
        assert_is_listed(rig, job, path)
    rig.poll(60)
    assert (rig.where(job), rig.stuck()) == (("submitted", None), [])
    assert len(rig.slurm.calls("sbatch")) == len(rig.attempts(job)) + 1 == 2


def test_an_array_that_had_to_wait_for_a_file_is_still_submitted_whole(rig):
    job = rig.submit(array="1-8")
    with file_faults.io_error(environment_file(rig, job)):
        for _ in range(3):
            rig.poll()
    rig.poll(60)
    assert len(rig.slurm.calls("sbatch")) == 1
    assert len(rig.slurm["queue"]) == 8


def test_a_stored_script_that_was_changed_does_not_run_until_it_is_stored_again(rig):
    script = rig.site.write("job.sh", "#!/bin/sh\ntrue\n")
    job = rig.api.submit(script).id
    Path(spec_of(rig, job).script).write_text("#!/bin/sh\nfal")
    rig.poll()
    assert "not the script that was submitted" in rig.why(job)
    rig.api.submit(script)
    rig.poll()
    assert rig.where(job) == ("submitted", None)


@each_fault
def test_the_schedulers_verdict_needs_no_exit_file(rig, fault):
    job = rig.running()
    rig.slurm.purge()
    rig.slurm.account("FAILED", ExitCode="3:0", Submit=rig.slurm["now"] - 30)
    with fault(exit_file(rig, job)):
        rig.poll()
    assert rig.end(job) == ("failed", "exit_code", 3)


@each_fault
def test_a_job_whose_only_evidence_is_unreadable_is_listed_and_never_lost(rig, fault):
    job, other = rig.running(), rig.running()
    for which, native_id in ((job, 101), (other, 102)):
        rig.leave_exit_file(which, status=0)
        rig.slurm.purge(native_id)
    with fault(exit_file(rig, job)):
        rig.poll()
        assert rig.where(other) == ("finished", None)
        rig.poll(3600)
        assert_is_listed(rig, job, exit_file(rig, job).parent)
        assert "cannot read its exit file" in rig.replay(job)[0].problem
    rig.poll()
    assert (rig.end(job), rig.stuck()) == (("finished", None, 0), [])


def test_such_a_job_can_be_cancelled(rig):
    job = rig.running()
    rig.slurm.purge()
    with file_faults.io_error(exit_file(rig, job)):
        rig.poll()
        rig.ask("cancel", job)
        rig.poll()
    assert (rig.where(job), rig.stuck()) == (("cancelled", "user"), [])
    assert "not known how it ended" in rig.api.get(job).detail


@pytest.mark.both_engines
def test_a_requeue_is_followed_without_the_exit_file(rig):
    job = rig.running()
    rig.slurm.set(State="PENDING", RestartCnt=1, NodeList="")
    with file_faults.pipe(exit_file(rig, job)):
        rig.poll()
    assert rig.events(job)[-1] == "requeue"


def test_a_state_that_the_tracker_does_not_know_is_listed(rig):
    job = rig.running()
    rig.slurm.set(State="LEVITATING")
    rig.poll()
    rig.poll(300)
    assert_is_listed(rig, job, "LEVITATING")


@each_fault
def test_a_hook_whose_environment_is_unreadable_waits_and_blocks_no_other(rig, fault):
    def is_prepared(job):
        run_hooks(rig.context, rig.admission_lease)
        return rig.api.get(job).stage == "active"

    job, other = (rig.submit(prepare="true") for _ in range(2))
    rig.admit()
    with fault(environment_file(rig, job)):
        eventually(lambda: is_prepared(other))
        for _ in range(4):  # These tries must not count as tries of the hook.
            rig.poll(100)
            assert not is_prepared(job)
        assert_is_listed(rig, job, environment_file(rig, job))
    rig.advance(60)
    eventually(lambda: is_prepared(job))
    assert rig.stuck() == []


@each_fault
def test_a_check_whose_sizes_file_is_unreadable_waits_and_blocks_no_other(rig, fault):
    output = rig.site.write("out", "done\n")
    job, other = (rig.running(require_line="done", output=str(output)) for _ in range(2))
    for native_id in (101, 102):
        rig.slurm.end("COMPLETED", native_id)
    rig.poll()
    with fault(exit_file(rig, job, ".sizes")):
        rig.verify()
        assert rig.where(other) == ("finished", None)
        rig.advance(300)
        rig.verify()
        assert_is_listed(rig, job, exit_file(rig, job, ".sizes"))
    rig.advance(30)
    rig.verify()
    assert (rig.where(job), rig.stuck()) == (("finished", None), [])


@pytest.mark.both_engines
def test_a_hook_whose_file_in_the_queue_is_unreadable_is_listed(rig):
    job = rig.submit(prepare="until [ -e go ]; do sleep .1; done", workdir=rig.site.folder)
    rig.admit()
    run_hooks(rig.context, rig.admission_lease)
    running = rig.site.state / "hooks" / "running"
    file = eventually(lambda: next(running.glob("[0-9]*"), None))
    eventually(lambda: '"leader": [' in file.read_text())
    with file_faults.pipe(file):
        run_hooks(rig.context, rig.admission_lease)
        rig.poll(300)
        assert_is_listed(rig, job, file)
    run_hooks(rig.context, rig.admission_lease)
    assert rig.stuck() == []
    rig.site.write("go", "")
    eventually(lambda: not run_hooks(rig.context, rig.admission_lease))
