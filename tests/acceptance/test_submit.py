"""Submitting real jobs to the local scheduler, by the command line."""

import json
import os
import resource
import sys

import pytest

from tests.support import sandboxes


def test_a_program_runs_and_only_its_id_is_printed(site):
    done = site.run("submit", "--wait", "--", "echo", "hi")
    assert (done.stdout, done.stderr) == ("1\n", "Job 1: finished\n")
    assert site.run("logs", 1).stdout == "hi\n"
    assert site.events(1) == ["submit", "hold", "release", "start", "finish"]


@pytest.mark.parametrize(
    ("script", "reason", "code"),
    [
        ("exit 3", "exit_code", 3),
        ("exit 137", "exit_code", 137),
        ("kill -KILL $$", "signal", 137),
        ("exec no-such-program", "exit_code", 127),
    ],
)
def test_wait_exits_with_the_jobs_code(site, script, reason, code):
    job = site.submit("--wait", "--", "sh", "-c", script, status=code)
    assert site.end(job) == ("failed", reason, code)


def test_a_script_runs_as_it_was_at_submission_with_its_interpreter_and_arguments(site):
    site.write(
        "job.py", f"#!{sys.executable} -I\nimport sys; print(sys.flags.isolated, sys.argv[1:])"
    )
    submitted = site.run("submit", "job.py", "a b", "--wait")
    assert "the script gets it" in submitted.stderr
    assert "tracker run --detach" in submitted.stderr
    site.write("job.py", "exit 1")
    assert site.run("logs", "--follow", 1).stdout == "1 ['a b', '--wait']\n"


@pytest.mark.parametrize(
    "content",
    [
        "#!/bin/sh\r\necho é\r\n".encode("utf-8-sig"),
        "#!/bin/sh\r\necho é\r\n".encode("utf-16"),
        "[[ bash ]] && echo é".encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "no first line"],
)
def test_a_script_runs_however_it_was_saved(site, content):
    assert site.run("submit", "--follow", site.write("job.sh", content)).stdout == "1\né\n"


def test_text_is_the_same_in_a_locale_that_is_not_utf_8(site):
    site.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    script = site.write("é.sh", 'echo é "$1" "$A"')
    done = site.run("submit", "--env", "A=ü", "--output", "ö", "--follow", script, "日")
    assert (done.stdout, site.api.get(1).name) == ("1\né 日 ü\n", "é.sh")


def test_output_and_errors_go_where_they_are_told(site):
    (site.folder / "100%job").mkdir()
    options = ["--workdir", "100%job", "--output", "%x-%j.out", "--error", "err", "--name", "sim"]
    job = site.submit(*options, "--wait", "--", "sh", "-c", "pwd; echo oops >&2")
    assert (site.folder / "100%job/sim-1.out").read_text() == f"{site.folder}/100%job\n"
    logs = site.run("logs", job)
    assert (logs.stdout, logs.stderr) == (f"{site.folder}/100%job\n", "oops\n")


@pytest.mark.sqlite
def test_a_job_gets_the_submitters_environment_and_the_database_does_not(site):
    mine = {"LOADED": "hunter2", "TRACKER_DATABASE": str(site.state / "tracker.db")}
    everything = site.submit("--env", "GIVEN=swordfish", "--", "env", env=mine)
    little = site.submit("--export", "none", "--env", "GIVEN=1", "--", "env", env=mine)
    site.run("wait", everything, little, env={"OF_THE_WAITER": "1"})

    def seen(job):
        lines = site.run("logs", job).stdout.splitlines()
        return {line for line in lines if line.startswith(("LOADED", "GIVEN", "OF_", "TRACKER_"))}

    assert seen(little) == {"GIVEN=1", f"TRACKER_JOB_ID={little}"}
    assert seen(everything) == {
        *("LOADED=hunter2", "GIVEN=swordfish"),
        *(f"TRACKER_JOB_ID={everything}", f"TRACKER_CONFIG={site.config}"),
    }
    stored = b"".join(file.read_bytes() for file in site.state.glob("tracker.db*"))
    assert b"hunter2" not in stored
    assert b"swordfish" not in stored


def test_a_job_gets_the_submitters_umask_and_limits(site):
    def restrict():
        os.umask(0o027)
        resource.setrlimit(resource.RLIMIT_NOFILE, (321, 321))

    site.start(
        "submit", "--output", "out", "--", "bash", "-c", "umask; ulimit -n", preexec_fn=restrict
    ).wait()
    site.run("wait", 1)
    assert (site.folder / "out").read_text() == "0027\n321\n"
    assert (site.folder / "out").stat().st_mode & 0o777 == 0o640


@pytest.mark.new_database
def test_the_state_folder_is_private_even_if_it_was_made_open(site):
    site.state.mkdir()
    site.state.chmod(0o755)
    site.submit("--wait", site.write("job.sh", "true"))
    assert [p.name for p in [site.state, *site.state.iterdir()] if p.stat().st_mode & 0o077] == []


@pytest.mark.real_exec
def test_a_key_submits_once_whatever_the_environment(site):
    first = site.submit("--key", "nightly", "--wait", "--", "sh", "-c", "echo ran >> runs")
    again = site.run(
        "submit", "--key", "nightly", "--wait", "--", "sh", "-c", "echo ran >> runs", env={"A": "b"}
    )
    assert int(again.stdout) == first
    assert "known already" in again.stderr
    assert (site.folder / "runs").read_text() == "ran\n"
    assert "different job" in site.run("submit", "--key", "nightly", "--", "true", status=2).stderr


def test_rows_from_standard_input_run_and_the_first_failure_decides(site):
    rows = [{"command": ["true"]}, {"command": "exit $CODE"}, {"command": "exit 5"}]
    text = "".join(f"{json.dumps(row)}\n" for row in rows)
    done = site.run("submit", "--from", "-", "--env", "CODE=4", "--wait", stdin=text, status=4)
    assert done.stdout == "1\n2\n3\n"
    assert [job.exit_code for job in site.api.list()] == [0, 4, 5]


def test_a_bad_row_stores_nothing(site):
    site.write("jobs.jsonl", '{"command": "true"}\n{"script": "absent.sh"}\n')
    failed = site.run("submit", "--from", "jobs.jsonl", status=2)
    assert failed.stderr == "tracker: jobs.jsonl, line 2: the script absent.sh does not exist\n"
    assert site.api.list() == []
    assert not (site.state / "environments").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give one of"),
        ("echo hi", "to run a program, write `-- echo`"),
        ("/bin/true", "is not a script"),
        ("/tmp", "Is a directory"),
        ("--from absent.jsonl", "cannot read absent.jsonl"),
        ("--workdir absent -- true", "absent does not exist"),
        ("--output absent/out -- true", "absent does not exist"),
        ("--cluster her -- true", "did you mean 'here'"),
        ("--memory lots -- true", "'lots' is not an amount of memory"),
        ("--array 1..3 -- true", "'1..3' is not an array"),
        ("--array 1-3 --prepare make -- true", "each task would run the hooks"),
        ("--after-ok 7 -- true", "there is no job 7 to wait for"),
        ("--retries 1 --retry-on lost -- true", "cannot be retried on 'lost'"),
        ("--output /dev/stdout -- true", "use --follow"),
        ("--scheduler-option=--qos=x -- true", "takes no scheduler options"),
        ("--timeout 5 -- true", "give it a unit"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(site, arguments, message):
    assert message in site.run("submit", *arguments.split(), status=2).stderr
    assert site.api.list() == []


def test_a_missing_scheduler_command_is_named(site):
    site.configure(hpc={"scheduler": "slurm"})
    failed = site.run("submit", "--", "true", env={"PATH": str(site.folder)}, status=2)
    assert "sbatch is not on PATH" in failed.stderr


def test_a_wait_that_times_out_leaves_the_job_alone(site):
    job = site.submit("--timeout", "1s", "--", "sleep", "600", status=124)
    assert site.drive(job, "running").wish is None


@pytest.mark.parametrize(
    ("flag", "state"), [("--cancel-on-exit", "cancelled"), ("--wait", "running")]
)
@pytest.mark.parametrize("number", [2, 15])
def test_a_signal_ends_the_wait_and_cancels_only_if_asked(site, flag, state, number):
    waiter = site.start("submit", flag, "--", "sleep", "600")
    job = int(waiter.stdout.readline())
    site.until(job, "running")
    waiter.send_signal(number)
    assert waiter.wait() == 128 + number
    assert site.api.get(job).state == state


def test_a_time_out_cancels_if_asked(site):
    job = site.submit("--cancel-on-exit", "--timeout", "1s", "--", "sleep", "600", status=124)
    assert site.end(job) == ("cancelled", "user", None)


def test_output_is_followed_while_the_job_runs(site):
    os.mkfifo(site.folder / "gate")
    waiter = site.start("submit", "--follow", "--", "sh", "-c", "echo one; cat gate")
    assert [waiter.stdout.readline() for _ in range(2)] == ["1\n", "one\n"]
    site.write("gate", "two")
    assert waiter.stdout.read() == "two"


@pytest.mark.both_engines
def test_several_can_wait_at_once_with_no_daemon(site):
    waiters = [site.start("submit", "--wait", "--", "sh", "-c", "echo >> runs") for _ in range(5)]
    assert [waiter.wait() for waiter in waiters] == [0] * 5
    assert (site.folder / "runs").read_text() == "\n" * 5


def test_a_script_is_run_by_its_interpreter_though_that_line_is_indented(site):
    script = site.write("job", f"\n  #!{sys.executable}\nprint(6 * 7)\n")
    assert site.run("submit", "--follow", script).stdout == "1\n42\n"


@pytest.mark.sqlite
def test_a_local_job_and_its_hook_have_the_submitters_group_and_niceness(site):
    if os.geteuid() != 0:
        sandboxes.unavailable("starting a command in another group needs root")
    site.start("run")
    report = "echo $(id -g) $(nice)"
    arguments = ("submit", "--prepare", report, "--", "sh", "-c", report)
    assert site.start(*arguments, group=100, preexec_fn=lambda: os.nice(3)).wait() == 0
    site.until(1, "finished")
    wanted = f"100 {min(os.nice(0) + 3, 19)}\n"
    assert (site.run("logs", 1).stdout, site.run("logs", "--hooks", 1).stdout) == (wanted, wanted)


def test_sbatch_wait_is_not_ignored_in_silence(site):
    said = site.run("submit", "--hold", "--", "true", env={"SBATCH_WAIT": "1"}).stderr
    assert "SBATCH_WAIT has no effect here; to wait for the job, use --wait" in said
