"""A job runs with its uploads as they were at `submit`, and never with a part of them."""

import os
import threading
from datetime import timedelta

import pytest

from tracker import InputError, TrackerError
from tracker.engine.transfers import upload
from tracker.engine.transfers.runner import TransferRunner
from tracker.hosts.base import HostDownError
from tracker.jobfiles.transfers import snapshots
from tracker.operations.prune import prune
from tracker.operations.rerun import rerun
from tracker.store import leases

LARGE = "x" * 2**20


@pytest.mark.both_engines
def test_an_upload_is_a_snapshot_that_is_in_place_before_the_submission(far, tmp_path):
    far.write({"a/b/in put\n.txt": "1", "tools/run": "2", "../other.txt": "3", "../out/x": "4"})
    (far.here / "tools/run").chmod(0o750)
    (far.here / "tools/alias").symlink_to("run")
    (far.here / "tools/outside").symlink_to("../../out")
    job = far.rig.submit(upload=["a/b/in put\n.txt", "tools/", "../other.txt", tmp_path / "out"])
    far.write({"tools/run": "edited"})
    far.rig.poll()
    assert (far.rig.slurm.calls("sbatch"), far.rig.why(job)) == ([], "It waits for its uploads.")

    far.start(job)
    there = far.directory(job)
    assert far.read(there) == {
        "a/b/in put\n.txt": "1",
        "tools/run": "2",
        "other.txt": "3",
        "out/x": "4",
        "tools/outside/x": "4",
    }
    assert (there / "tools/run").stat().st_mode & 0o777 == 0o750
    assert str((there / "tools/alias").readlink()) == "run"


def test_what_cannot_be_uploaded_is_refused_and_leaves_nothing(far, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_ENTRIES", 3)
    far.write({"ok": "", "../ok": "", "loop/a": "", "pipes/a": ""})
    far.write({f"many/{number}": "" for number in range(3)})
    (far.here / "loop/back").symlink_to(far.here / "loop")
    os.mkfifo(far.here / "pipes/fifo")
    for path, message in {
        "missing": "cannot upload missing: No such file",
        "../ok": "would both be ok",
        "loop": "links to a directory that contains it",
        "pipes": "fifo: it is a pipe",
        "many": "more than 3 files",
    }.items():
        with pytest.raises(InputError, match=message):
            far.rig.submit(upload=["ok", path])
    assert far.api.list() == []
    assert not list(far.rig.site.state.glob("uploads/*.tar"))


def test_the_state_folder_is_never_uploaded(far, tmp_path):
    job = far.rig.submit(upload=tmp_path)
    far.transfer()
    names = {path.name for path in (far.directory(job) / tmp_path.name).iterdir()}
    assert "project" in names
    assert "state" not in names


def test_a_sweep_sends_each_upload_once_and_gives_each_task_its_own(far, monkeypatch):
    monkeypatch.setattr(upload, "LARGEST_COPY", len(LARGE))
    far.write({"large": LARGE, "small": "s", "in/1": "one", "in/2": "two"})
    options = {"command": ["true"], "upload": ["large", "small", "in/{n}"]}
    one, two = (job.id for job in far.api.submit_sweep(grid={"n": [1, 2]}, **options))
    far.start(one, two)
    assert far.read(far.directory(two)) == {"large": LARGE, "small": "s", "in/2": "two"}
    assert len(far.rig.slurm.calls("sbatch")) == 1
    assert far.host.bytes_sent < 1.1 * len(LARGE)
    small, large = ((far.directory(one) / name).stat() for name in ("small", "large"))
    assert (small.st_nlink, large.st_nlink, large.st_mode & 0o222) == (1, 3, 0)


def test_a_cut_upload_is_not_used_and_goes_on_where_it_stopped(far):
    def cut(function, blocks):
        yield from (block for _, block in zip(range(3), blocks, strict=False))

    far.write({"large": LARGE})
    job = far.rig.submit(upload="large")
    far.host.on_the_way_there = cut
    far.transfer()
    far.rig.poll(600)
    assert "cut short" in far.rig.why(job)
    assert (job, "skipped") in far.rig.stuck()
    assert far.rig.slurm.calls("sbatch") == []

    far.host.on_the_way_there = lambda function, blocks: blocks
    far.start(job)
    assert far.read(far.directory(job)) == {"large": LARGE}
    assert far.host.bytes_sent < 1.1 * len(LARGE)


def test_a_damaged_upload_is_not_used(far):
    far.write({"large": LARGE})
    job = far.rig.submit(upload="large")
    far.host.on_the_way_there = lambda function, blocks: (b.replace(b"xx", b"yy") for b in blocks)
    far.transfer()
    assert "wrong checksum" in far.rig.why(job)
    far.host.on_the_way_there = lambda function, blocks: blocks
    far.transfer()
    assert far.read(far.directory(job)) == {"large": LARGE}


def test_a_slow_upload_shows_its_progress_and_holds_up_no_other(far):
    has_begun, may_go_on = threading.Event(), threading.Event()

    def stall(function, blocks):
        for block in blocks:
            if b"xxxx" in block:
                has_begun.set()
                may_go_on.wait()
            yield block

    far.write({"large": LARGE, "small": "s"})
    slow, quick = far.rig.submit(upload="large"), far.rig.submit(upload="small")
    far.host.on_the_way_there = stall
    far.rig.admit()
    lease = leases.take(far.rig.database, leases.TRANSFERS, far.rig.session.lease.holder)
    runner = TransferRunner(far.rig.context, lease, threading.Event())
    runner.start_due()
    has_begun.wait()
    while not runner.wait():
        pass
    assert far.api.get(quick).stage == "active"
    assert "(262 kB of 1.05 MB so far)" in far.rig.why(slow)

    far.rig.ask("cancel", slow)
    runner.start_due()
    may_go_on.set()
    while runner.is_busy:
        runner.wait()
    assert far.host.bytes_sent < len(LARGE) / 2


def test_a_key_covers_the_content_of_uploads_but_not_their_times(far):
    def submit():
        options = {"command": ["true"], "upload": "in", "output": "log%a"}
        sweep = far.api.submit_sweep(grid={"n": [1]}, key="sweep", **options)
        return sweep[0].id, far.api.submit(key="one", **options).id

    far.write({"in": "1"})
    first = submit()
    os.utime("in", (0, 0))
    assert submit() == first
    far.write({"in": "2"})
    with pytest.raises(InputError, match="different job"):
        submit()
    with pytest.raises(InputError, match="different job"):
        far.rig.submit(key="one", upload="in", output="log%a")


def test_a_retry_has_the_snapshot_and_a_rerun_the_present_files(far):
    far.write({"in": "first"})
    job = far.run({"in": "spoilt"}, "NODE_FAIL", upload="in", retries=1)
    far.write({"in": "second"})
    far.rig.advance(600)
    far.rig.poll()
    far.transfer()
    far.rig.advance(600)
    far.start(job)
    assert (far.api.get(job).attempt, far.read(far.directory(job))) == (2, {"in": "first"})

    far.end(job, state="FAILED")
    far.transfer()
    assert "upload in has changed" in " ".join(rerun(far.rig.context, [job], {}).remarks)
    far.transfer()
    assert far.read(far.directory(job)) == {"in": "second"}


def test_a_rerun_keeps_each_task_in_its_own_directory(far):
    far.write({"job.sh": "#!/bin/sh\n#SBATCH -o old\ntrue\n"})
    job = far.api.submit_sweep("job.sh", grid={"n": [1, 2]})[1].id
    far.start(job)
    far.end(job, state="FAILED")
    far.transfer()
    there = far.directory(job)
    far.write({"job.sh": "#!/bin/sh\n#SBATCH -o logs/new\ntrue\n"})
    rerun(far.rig.context, [job], {})
    far.start(job)
    assert far.api.show(job)["output"] == str(there / "logs/new")
    assert (there / "logs").is_dir()


def test_a_dependent_uploads_what_its_dependency_downloads(far):
    far.write({"out.txt": "stale"})
    first = far.rig.submit(download="out.*")
    with pytest.warns(UserWarning, match="when the job's turn comes"):
        second, hopeless = (far.rig.submit(upload=n, after_ok=first) for n in ("out.txt", "typo"))
    far.start(first)
    far.end(first, {"out.txt": "fresh"})
    far.transfer()
    far.transfer()
    assert far.read(far.directory(second)) == {"out.txt": "fresh"}
    assert far.rig.where(hopeless) == ("failed", "rejected")
    assert not list(far.host.state_dir.glob("uploads/*"))


def test_jobs_take_turns_if_their_uploads_would_replace_each_others(far, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    far.write({"in": "first"})
    first = far.rig.submit(upload="in", workdir=shared)
    far.write({"in": "second"})
    second = far.rig.submit(upload="in", workdir=shared)
    far.start(first)
    assert far.read(shared) == {"in": "first"}
    assert f"job {first} still needs another in" in far.rig.why(second)
    far.end(first)
    far.transfer()
    far.transfer()
    assert (far.api.get(second).stage, far.read(shared)) == ("active", {"in": "second"})


def test_an_upload_joins_what_a_work_directory_has_and_never_in_part(far, tmp_path):
    far.write({"data/a/new": "1", "data/same": "2", "../scratch/old": "3", "../scratch/same": "4"})
    (shared := tmp_path / "shared").mkdir()
    (shared / "data").symlink_to(tmp_path / "scratch")
    job = far.rig.submit(upload="data", workdir=shared)
    (archive,) = far.rig.site.state.glob("uploads/*")
    (damaged := far.host.state_dir / "uploads" / archive.name).parent.mkdir(parents=True)
    damaged.write_bytes(archive.read_bytes()[:2560].ljust(archive.stat().st_size, b"?"))
    far.transfer()
    assert "could not be uploaded" in far.rig.why(job)
    assert far.read(tmp_path / "scratch") == {"old": "3", "same": "4"}

    damaged.write_bytes(b"")
    far.transfer()
    assert far.read(tmp_path / "scratch") == {"a/new": "1", "same": "2", "old": "3"}
    assert [path.name for path in shared.iterdir()] == ["data"]


def test_prune_removes_both_ends_once_the_cluster_can_be_reached(far):
    far.write({"old": "1", "kept": "2"})
    job = far.run(upload=["old", "kept"])
    live, there = far.rig.submit(upload="kept"), far.directory(job)
    for archive in far.rig.site.state.glob("uploads/*"):
        os.utime(archive, (0, far.api.get(job).created_at.timestamp()))
    far.rig.advance(60)
    far.host.is_down = True
    with pytest.raises(TrackerError, match="kept until it can be reached") as refusal:
        prune(far.rig.context, timedelta(0), dry_run=False)
    assert not isinstance(refusal.value, HostDownError)

    far.host.is_down = False
    assert prune(far.rig.context, timedelta(0), dry_run=False) == 1
    assert not there.exists()
    for state_dir in (far.rig.site.state, far.host.state_dir):
        assert len(list(state_dir.glob("uploads/*"))) == 1
    far.transfer()
    assert far.read(far.directory(live)) == {"kept": "2"}


def test_without_ssh_only_what_is_elsewhere_is_copied(near):
    near.write({"in": "1", "../data": "2"})
    assert near.api.get(near.rig.submit(upload="in")).stage is None
    near.rig.submit(upload=["in", "../data"])
    near.transfer()
    assert near.read() == {"in": "1", "data": "2"}
    near.write({"data": "mine"})
    with pytest.raises(InputError, match="it would be replaced"):
        near.rig.submit(upload="../data")


def test_a_file_that_the_command_names_but_does_not_upload_is_pointed_out(far):
    far.write({"bin/solver": "", "train.py": ""})
    with pytest.raises(InputError, match=r"add \./bin/solver to upload="):
        far.api.submit(command=["./bin/solver"])
    with pytest.warns(UserWarning, match=r"train\.py is not uploaded"):
        far.api.submit(command=["./bin/solver", "train.py"], upload="bin")
