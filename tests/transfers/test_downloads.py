"""A job ends only when its files are here, whole, and no file is lost or misplaced on the way."""

import os
import shutil
from pathlib import Path

import pytest

from tracker import InputError
from tracker.cli.log_printer import LogPrinter
from tracker.logs import output_paths
from tracker.operations.rerun import rerun
from tracker.status.obstacles import ObstacleWatch


@pytest.mark.both_engines
def test_a_job_ends_after_its_checks_and_its_downloads(far):
    job = far.rig.submit(download=["out.*", "plots", "**/%j.log"], require_file="out.txt")
    dependent = far.rig.submit(after_ok=job)
    far.start(job)
    wanted = {"out.txt": "1", "out.a\nb\\": "2", "plots/x/.y": "3", "a/b/101.log": "4"}
    far.end(job, wanted | {"other": "5"})
    (far.directory(job) / "out.txt").chmod(0o700)
    far.transfer()
    assert far.read() == {}
    far.rig.verify()
    far.rig.admit()
    assert "it waits for its downloads" in far.rig.why(job)
    assert far.api.get(dependent).stage == "waiting"

    far.transfer()
    assert (far.rig.end(job), far.read()) == (("finished", None, 0), wanted)
    assert Path("out.txt").stat().st_mode & 0o777 == 0o700
    assert far.api.history(job)[-2].detail == "downloaded 4 files (4 B)"


def test_a_failed_job_has_its_files_fetched_and_a_cancelled_one_does_not(far):
    failed = far.run({"a": "1"}, "FAILED", download=["a", "b"])
    cancelled = far.run({"c": "1"}, "CANCELLED", download="c")
    assert far.read() == {"a": "1"}
    assert [far.api.get(job).state for job in (failed, cancelled)] == ["failed", "cancelled"]
    assert "no file that matches 'b'" in far.rig.why(failed)
    assert "files are left in its directory" in far.rig.why(cancelled)


def test_a_missing_file_is_waited_for_and_then_named(far):
    far.write({"in.txt": "1"})
    job = far.rig.submit(upload="in.txt", download=["*.txt", "late"])
    far.start(job)
    far.write({"in.txt": "edited"})
    far.end(job)
    far.transfer()
    assert far.api.get(job).state == "running"
    (far.directory(job) / "late").write_text("2")
    far.rig.advance(60)
    far.transfer()
    assert (far.api.get(job).state, far.read()) == ("finished", {"in.txt": "edited", "late": "2"})
    assert "no file that matches '*.txt'" in far.rig.why(job)


def test_a_wait_says_once_which_file_it_waits_for(far):
    job = far.run({"a": "1"}, download=["a", "typo.*"])
    why = "no file to download matches 'typo.*' yet; check_grace gives it 1m"
    assert why in far.rig.why(job)
    watch = ObstacleWatch(far.rig.context)
    news = [list(watch.news(far.api.get([job]))) for _ in range(2)]
    assert news == [[f"job {job} waits, since {why}"], []]
    far.rig.advance(60)
    far.transfer()
    assert far.api.get(job).state == "finished"
    assert "check_grace" not in f"{far.api.get(job).detail} {far.rig.why(job)}"


def test_no_file_of_a_task_or_of_the_user_is_lost(far):
    far.write({"out.txt": "mine", "same": "s"})
    tasks = [job.id for job in far.api.submit(command=["true"], array="0-2", download="*").tasks]
    far.start(*tasks)
    far.end(1, {"out.txt": "a", "same": "s"})
    far.end(2, {"out.txt": "b"})
    far.transfer()
    far.end(3, {"out.txt": "c"}, "FAILED")
    far.transfer()
    files = {"out.txt.~1~": "mine", "out.txt": "a", "out.job2.txt": "b", "same": "s"}
    assert far.read() == files | {"out.job3.txt": "c"}
    assert "'out.txt' existed, and is now 'out.txt.~1~'" in far.rig.why(1)
    assert "saved as 'out.job3.txt', since job 1 has that name" in far.rig.why(3)

    rerun(far.rig.context, [3], {})
    far.start(3)
    far.end(3, {"out.txt": "better"})
    far.transfer()
    assert far.read() == files | {"out.job3.txt": "better"}


def test_no_name_and_no_link_leads_out_of_the_directory(far, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("safe")
    Path("dir").symlink_to(outside)
    Path("file").symlink_to(outside / "file")
    job = far.rig.submit(download=["*", ".*", "%x"], name="../x")
    far.start(job)
    far.end(job, {"dir/file": "1", "file": "2", "../x": "3"}, "FAILED")
    (far.directory(job) / "link").symlink_to("file")
    (far.directory(job) / "dir/up").symlink_to(outside)
    os.mkfifo(far.directory(job) / "pipe")
    far.transfer()
    assert far.read() == {"dir.job1/file": "1", "file.job1": "2", "link": "2"}
    assert (far.read(outside), (tmp_path / "x").exists()) == ({"file": "safe"}, False)
    assert "'pipe' was left out" in far.rig.why(job)


def test_a_glob_that_leaves_the_work_directory_is_refused(far):
    for glob in ("/etc/*", "../x", "a/../../x", "~/x"):
        with pytest.raises(InputError, match="must be relative"):
            far.rig.submit(download=glob)
    with pytest.raises(InputError, match="must be relative"):
        far.api.submit_sweep(command=["true"], grid={"n": ["a", ".."]}, download="{n}/x")


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:3000], lambda data: data.replace(b"xxxx", b"yyyy", 1)],
    ids=["cut", "damaged"],
)
def test_a_bad_download_leaves_nothing_and_is_tried_again(far, spoil):
    far.host.on_the_way_back = lambda function, blocks: (
        [spoil(b"".join(blocks))] if function == "send" else blocks
    )
    files = {"a": "x" * 10, "b": "x" * 5000}
    job = far.run(files, download="*")
    assert (far.api.get(job).state, far.read()) == ("running", {})
    assert "could not be fetched" in far.rig.why(job)
    far.host.on_the_way_back = lambda function, blocks: blocks
    far.transfer()
    assert (far.api.get(job).state, far.read()) == ("finished", files)


def test_a_download_waits_for_a_directory_that_is_gone_until_it_is_cancelled(far):
    job = far.rig.submit(download="a")
    far.start(job)
    far.end(job, {"a": "1"})
    shutil.rmtree(far.here)
    far.transfer()
    far.rig.advance(3600)
    assert "the directory of submission is gone" in far.rig.why(job)
    assert (job, "skipped") in far.rig.stuck()
    far.rig.ask("cancel", job)
    assert far.rig.where(job) == ("cancelled", "user")


def test_the_end_of_the_output_is_there_offline(far, capfd):
    job = far.rig.submit()
    far.start(job)
    output = output_paths.locate(far.rig.context, far.api.get(job)).output
    Path(output).write_text("x\n" * 50_000 + "the end\n")
    far.end(job)
    far.transfer()
    far.host.is_down = True
    printer = LogPrinter(context=far.rig.context, has_headings=False)
    printer.print([far.api.get(job)])
    printed, said = capfd.readouterr()
    assert printed.startswith("[The tracker did not keep the first 34,472 bytes.]")
    assert printed.endswith("the end\n")
    assert ("cannot be reached" in said, printer.problems) == (True, 0)


def test_a_cancel_does_not_undo_a_success_that_only_waits_for_its_output(far):
    job = far.rig.submit()
    far.start(job)
    far.end(job)
    far.rig.ask("cancel", job)
    assert far.rig.end(job) == ("finished", None, 0)


def test_without_ssh_files_are_copied_only_from_another_directory(near, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    ids = [near.run({"a": "1"}, download="a"), near.run({"b": "2"}, download="b", workdir=scratch)]
    assert [job.state for job in near.api.get(ids)] == ["finished", "finished"]
    assert near.read() == {"a": "1", "b": "2"}


def test_each_version_from_a_shared_directory_is_kept(far, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    with pytest.warns(UserWarning, match="the tasks share their work directory"):
        far.api.submit(command=["true"], array="0-1", download="*", workdir=shared)
    far.start(1, 2)
    far.end(1, {"same": "first", "growing": "half"})
    far.transfer()
    far.end(2, {"same": "second", "growing": "half and half"})
    far.transfer()
    assert far.read() == {"same": "second", "same.~1~": "first", "growing": "half and half"}
    with pytest.warns(UserWarning, match="job 2, 'same' existed"):
        far.api.wait(2)


def test_an_error_holds_up_only_its_own_job(far):
    ids = [job.id for job in far.api.submit(command=["true"], array="0-3", download="*").tasks]
    far.start(*ids)
    longest = "x" * os.pathconf(far.here, "PC_NAME_MAX")
    (far.here / longest).mkdir()  # The file would need a longer name than there can be.
    for job in ids:
        far.end(job, {longest if job == ids[1] else f"out{job}": "1"})
    far.transfer()
    assert [far.api.get(job).state for job in ids] == ["finished", "running", *["finished"] * 2]
    assert "File name too long" in far.rig.why(ids[1])
    assert sorted(far.read()) == ["out1", "out3", "out4"]


def test_what_only_an_earlier_attempt_wrote_is_pointed_out(far):
    job = far.run({"a": "1", "b": "1"}, "NODE_FAIL", download=["a", "b"], retries=1)
    os.utime(far.directory(job) / "a", (0, far.rig.now.timestamp() - 5))
    far.rig.tick(600)
    far.start(job)
    far.end(job, {"b": "2"})
    far.transfer()
    assert "'a' is older than this attempt" in far.rig.why(job)
    assert "'b'" not in far.rig.why(job)


def test_a_link_that_leads_to_itself_is_left_out(far):
    job = far.rig.submit(download="*")
    far.start(job)
    far.end(job, {"d/a": "1"})
    for name in ("loop", "d/loop"):
        (far.directory(job) / name).symlink_to("loop")
    far.transfer()
    assert (far.api.get(job).state, far.read()) == ("finished", {"d/a": "1"})
    assert all(f"'{name}' was left out" in far.rig.why(job) for name in ("loop", "d/loop"))
