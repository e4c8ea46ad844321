"""`--require-line` and `--require-file`, on a clock that the test turns."""

import os
from datetime import timedelta

import pytest

from tracker import InputError
from tracker.hosts.scan import BLOCK
from tracker.intake import job_list
from tracker.store import jobs
from tracker.store.tables import JOBS


def ended(rig, state="COMPLETED", **options):
    job = rig.running(**{"output": "out-%j"} | options)
    rig.slurm.end(state, rig.api.get(job).native_id)
    rig.poll()
    return job


def settle(rig):
    while due := rig.verify():
        rig.advance((due - rig.now).total_seconds())


def test_a_job_that_meets_its_checks_finishes_at_once(rig):
    job = ended(rig, require_line=["^ok$", "warn"], require_file="*/r-%j.*", error="err")
    assert "its result is being checked" in rig.why(job)
    rig.site.write("out-101", b"\xff\0 50%\rok\r\n")
    rig.site.write("err", "a warning, with no line end")
    (rig.site.folder / "sub").mkdir()
    rig.site.write("sub/r-101.csv", "")
    assert rig.verify() is None
    assert rig.end(job) == ("finished", None, 0)


def test_each_miss_is_listed_once_the_grace_period_is_over(rig):
    job = ended(rig, require_line=["^ok$", "there"], require_file=["*.tar", "link"], error="\udcff")
    rig.site.write("out-101", "not ok\nthere\n")
    (rig.site.folder / "link").symlink_to("nowhere")
    rig.advance(55)
    rig.verify()
    assert rig.where(job) == ("running", None)
    rig.restart()
    rig.advance(5)
    rig.verify()
    assert rig.end(job) == ("failed", "check_failed", None)
    assert rig.api.get(job).detail.split("; ") == [
        f"cannot read {rig.site.folder}/?: No such file or directory",
        "no line of output matches '^ok$'",
        "no file matches '*.tar'",
        "no file matches 'link'",
    ]


def test_results_that_show_late_count(rig):
    job = ended(rig, require_line="^all done$", require_file="result")
    rig.site.write("out-101", "one\nall d")
    rig.verify()
    rig.advance(20)
    rig.site.write("out-101", "one\nall done\n")
    rig.site.write("result", "")
    rig.verify()
    assert rig.end(job) == ("finished", None, 0)


def test_a_file_from_before_the_attempt_counts_but_is_pointed_out(rig):
    job = ended(rig, require_file=["old", "*.csv"])
    for name in ("old", "old.csv"):
        os.utime(rig.site.write(name, ""), (0, rig.now.timestamp() - 3600))
    rig.site.write("new.csv", "")
    rig.verify()
    assert rig.end(job) == ("finished", None, 0)
    assert "'old' is older than this attempt" in rig.why(job)
    with pytest.warns(UserWarning, match="result check of job 1, all that matches 'old'") as said:
        rig.api.wait(job)
    assert "csv" not in str([warning.message for warning in said])


def test_a_job_that_failed_by_itself_is_not_checked(rig):
    assert rig.where(ended(rig, "TIMEOUT", require_file="x")) == ("failed", "timeout")


def test_a_miss_can_be_retried(rig):
    job = ended(rig, require_file="x", retries=1, retry_on="check_failed")
    settle(rig)
    assert rig.where(job) == ("pending", "check_failed")
    rig.tick(60)
    assert rig.api.get(job).native_id == "102"


def test_a_cancel_during_the_grace_period_stands(rig):
    job = ended(rig, require_file="x")
    rig.verify()
    rig.ask("cancel", job)
    rig.site.write("x", "")
    settle(rig)
    assert rig.where(job) == ("cancelled", "user")


def test_an_earlier_runs_line_does_not_count_though_the_wrappers_note_is_late(rig):
    job = rig.running(output="out", require_line="^ok$")
    rig.slurm.set(RestartCnt=1)
    rig.slurm.end("COMPLETED")
    rig.poll()
    rig.site.write("out", "ok\nsecond run\n")
    rig.verify()
    files = rig.context.files(rig.read(jobs.get, job))
    (files.directory / f"exit-{files.token}-1.sizes").write_text("3\n3\n")
    settle(rig)
    assert rig.where(job) == ("failed", "check_failed")


def test_a_huge_log_holds_up_no_other_job(rig):
    huge, small = (ended(rig, require_line="^ok$") for _ in range(2))
    os.truncate(rig.site.write("out-101", ""), 200 * 2**30)
    rig.site.write("out-102", "ok\n")
    assert rig.verify() == rig.now
    assert [rig.api.get(job).state for job in (huge, small)] == ["running", "finished"]


def test_lines_are_whole_wherever_blocks_end(rig):
    found = ["^split line$", "needle", ".*last$"]
    job = ended(rig, require_line=[*found, "^y", "y$", "^split$"])
    first = b"x" * (BLOCK - 6) + b"\nsplit line\n"
    long = b"<" + b"y" * (BLOCK - 4) + b"needle" + b"y" * 2 * BLOCK + b">\n"
    rig.site.write("out-101", first + long + b"last")
    settle(rig)
    assert rig.api.get(job).detail.split("'")[1::2] == ["^y", "y$", "^split$"]


def test_an_expression_that_runs_away_is_given_up(rig):
    job = ended(rig, require_line=["(a+)+$", "!"])
    rig.site.write("out-101", "a" * 80 + "!\n")
    settle(rig)
    assert rig.api.get(job).detail == "the search for '(a+)+$' took too long"


def test_output_that_is_no_file_is_not_read(rig):
    job = ended(rig, require_line="ok")
    os.mkfifo(rig.site.folder / "out-101")
    settle(rig)
    assert "out-101: Not a regular file" in rig.api.get(job).detail


def test_a_read_error_is_no_verdict(rig, caplog):
    job = ended(rig, require_line="ok")
    log = rig.site.folder / "out-101"
    log.symlink_to("/proc/self/mem")  # Reading its first byte fails with EIO.
    rig.advance(600)
    assert rig.verify() == rig.now + timedelta(seconds=30)
    assert "Input/output error" in caplog.text
    log.unlink()
    log.write_text("ok")
    settle(rig)
    assert rig.where(job) == ("finished", None)


def test_checks_are_part_of_a_keys_job_only_when_used(rig):
    rig.submit(key="k", workdir="/")
    stored = rig.read(lambda connection: connection.execute(JOBS.select()).one())
    assert stored.fingerprint == "bb246d911296c0def646e7f69ecef098"
    with pytest.raises(InputError, match="a different job"):
        rig.submit(key="k", workdir="/", require_line="ok")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require_line": "(open"}, r"'\(open' is not a regular expression: missing \)"),
        ({"require_line": "[[:digit:]]+"}, "has a POSIX class"),
        ({"require_line": "two\nlines"}, "must be one line"),
        ({"require_file": " "}, "must not be empty"),
    ],
)
def test_a_bad_check_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        job_list.to_request({"command": "true", **options}, {})


def test_a_rows_checks_are_added_to_the_defaults():
    sheet = b'command,Require Line\ntrue,all done \\d\ntrue,[123]\ntrue,"[""a"", ""b""]"\n'
    read = job_list.read(sheet, "sheet", {"require_line": ("x",)})
    assert [request.require_line for _, request in read] == [
        ("x", r"all done \d"),
        ("x", "[123]"),
        ("x", "a", "b"),
    ]
