import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.site import eventually, is_alive, kill
from tracker.core.spec import Spec
from tracker.hosts.local import LocalHost
from tracker.jobfiles.hints import HintReader
from tracker.jobfiles.wrapper import AttemptFiles, SchedulerVariables, new_token

BASH = os.environ.get("TEST_BASH", "/bin/bash")
"""Set this variable to try the wrapper with another version of bash."""
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD})
LONGEST_RUN = 20
LAST = signal.SIGRTMAX
# The kernel queues real-time signals, so this job counts a double delivery of those without fail.
LISTENER = f"""
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if sys.argv[1:]:
    os.setpgid(0, 0)
print(os.getpid(), flush=True)
while (number := signal.sigwait(signal.valid_signals())) != {int(LAST)}:
    print(int(number), flush=True)
"""


@pytest.fixture
def files(tmp_path):
    return AttemptFiles(LocalHost(tmp_path / "it's $HOME"), 7, new_token())


@pytest.fixture
def start(files, tmp_path):
    processes, timers = [], []

    def start(*argv, workdir=tmp_path, env=None):
        spec = Spec(name="job", argv=argv, workdir=str(workdir), environment="")
        process = subprocess.Popen(
            [
                BASH,
                "-p",
                files.write_wrapper(spec, ["#SBATCH -N1"], SchedulerVariables(run="RUN")),
            ],
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        processes.append(process)
        timers.append(threading.Timer(LONGEST_RUN, kill, [process]))
        timers[-1].start()
        return process

    yield start
    for timer in timers:
        timer.cancel()
    for process in processes:
        kill(process)


def test_an_end_leaves_a_hint_once_a_tracker_looks_for_them(start, files):
    start("true").communicate()
    reader = HintReader(files.host)
    assert not reader.read()
    start("false").communicate()
    assert (reader.read(), reader.read()) == ({files.token}, set())


def test_arguments_stay_text(start, tmp_path):
    words = ["$(touch pwned)", "a'b\"c", "", "two\r\nlines", "*", "\udcff", ")"]
    output, _ = start("printf", "%s|", *words).communicate()
    assert output == os.fsencode("|".join(words) + "|")
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("script", "returncode", "status", "killed"),
    [
        ("exit 0", 0, 0, False),
        ("exit 137", 137, 137, False),
        ("kill -KILL $$", -9, 137, True),
        ("kill -TERM $$", -15, 143, True),
        ("ulimit -c 0; kill -QUIT $$", -3, 131, True),
        ("ulimit -c 0; kill -SEGV $$", -11, 139, True),
        ("kill -40 $$", -40, 168, True),
    ],
)
def test_it_ends_as_the_job_did_and_says_so(start, files, script, returncode, status, killed):
    process = start("sh", "-c", script, env={"RUN": "2"})
    assert process.communicate()[0] == b""
    (file,) = files.exits()
    assert (process.returncode, file.run, file.status, file.killed) == (
        returncode,
        2,
        status,
        killed,
    )
    assert file.signal is None


@pytest.mark.parametrize("name", ["TERM", "INT", "USR1"])
def test_a_signal_is_passed_on_and_noted_though_the_job_exits_0(start, files, name):
    process = start("sh", "-c", f"trap 'exit 0' {name}; echo ready; while :; do sleep 0.05; done")
    process.stdout.readline()
    assert eventually(files.exits)[0].status is None
    process.send_signal(signal.Signals[f"SIG{name}"])
    process.communicate(timeout=60)
    (file,) = files.exits()
    assert (process.returncode, file.status, file.signal) == (0, 0, name)


def test_the_status_survives_a_signal_that_reaches_both_at_once(start, files):
    for _ in range(40):
        process = start("bash", "-c", "trap 'exit 5' TERM; echo $$; sleep 600 & wait")
        job = int(process.stdout.readline())
        # As Slurm does it: with both asleep, the job first.
        os.kill(process.pid, signal.SIGSTOP)
        os.kill(job, signal.SIGTERM)
        eventually(lambda job=job: not is_alive(job))
        os.killpg(process.pid, signal.SIGTERM)
        os.kill(process.pid, signal.SIGCONT)
        process.communicate(timeout=60)
        assert [(file.status, file.signal) for file in files.exits()] == [(5, "TERM")]


def test_nothing_runs_outside_its_work_directory(start, files, tmp_path):
    process = start("echo", "ran", workdir=tmp_path / "gone")
    output, _ = process.communicate()
    assert (process.returncode, files.exits()[0].status) == (125, 125)
    assert b"gone: No such file" in output
    assert b"ran\n" not in output
    assert files.exits()[0].start_failure == "workdir"


@pytest.mark.parametrize("failure", ["environment", "output"])
def test_the_exit_file_says_what_else_kept_the_job_from_starting(files, tmp_path, failure):
    output = str(tmp_path / "gone" / "out")
    spec = Spec(name="job", argv=("true",), workdir="/", environment="", output=output)
    wrapper = files.write_wrapper(spec, [], SchedulerVariables(native_id="ID"))
    if failure != "environment":
        (files.directory / "environment.sh").write_text(":\n")
    assert subprocess.run([BASH, "-p", wrapper], capture_output=True, check=False).returncode == 125
    assert files.exits()[0].start_failure == failure


def test_exported_functions_reach_the_job_and_do_not_change_the_wrapper(start):
    functions = {"BASH_FUNC_module%%": "() { echo loaded; }", "BASH_FUNC_wait%%": "() { exit 9; }"}
    process = start("bash", "-c", "module", env=functions | {"SHELLOPTS": "errexit"})
    assert (process.communicate()[0], process.returncode) == (b"loaded\n", 0)


def test_the_job_runs_where_the_state_folder_cannot_be_reached(files, tmp_path):
    spec = Spec(name="job", argv=("sh", "-c", "exit 3"), workdir="/", environment="")
    wrapper = files.write_wrapper(spec, [], SchedulerVariables()).rename(tmp_path / "copy.sh")
    files.directory.rmdir()
    done = subprocess.run([BASH, "-p", wrapper], capture_output=True)
    assert (done.returncode, done.stderr) == (3, b"")


def family(pid):
    """Return a process and its descendants, each parent before its children."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return []
    return [pid, *(member for child in children for member in family(int(child)))]


def signal_each(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


SENDERS = {
    "the batch process": os.kill,
    "the group": os.killpg,
    "all, parents first": lambda pid, number: signal_each(family(pid), number),
    "all, children first": lambda pid, number: signal_each(family(pid)[::-1], number),
}


def listen(start, *argv):
    process = start(sys.executable, "-Sc", LISTENER, *argv)
    return process, int(process.stdout.readline())


def catch_up(process):
    """Wait until the wrapper has dealt with the signals so far."""
    process.send_signal(LAST - 1)
    assert int(process.stdout.readline()) == LAST - 1


@pytest.mark.parametrize("to", SENDERS)
def test_every_signal_reaches_the_job_once(start, files, to):
    process, _ = listen(start)
    for number in CATCHABLE[:-1]:
        SENDERS[to](process.pid, number)
        assert int(process.stdout.readline()) == number
        if number == signal.SIGCONT:
            catch_up(process)  # The kernel discards a pending SIGCONT when SIGTSTP arrives.
    process.send_signal(LAST)  # The wrapper passes this on after any second copy of the others.
    assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 0)
    assert files.exits()[0].status == 0


def test_a_signal_to_the_group_does_not_hide_the_next_to_the_batch_process(start):
    process, _ = listen(start)
    for send in (os.killpg, os.kill, os.killpg, os.kill):
        send(process.pid, 40)
        assert process.stdout.readline() == b"40\n"
        catch_up(process)


def test_a_signal_to_the_group_reaches_a_job_that_made_its_own_group_as_timeout_does(start):
    process, _ = listen(start, "own group")
    os.killpg(process.pid, LAST)
    assert process.wait(timeout=60) == 0


def test_suspending_and_harmless_signals_are_not_noted(start, files):
    process, _ = listen(start)
    for name in ("TSTP", "STOP", "CONT", "WINCH"):
        os.killpg(process.pid, signal.Signals[f"SIG{name}"])
    process.send_signal(LAST)
    process.communicate(timeout=60)
    assert [(file.status, file.signal) for file in files.exits()] == [(0, None)]


def test_the_job_dies_with_a_batch_process_that_is_killed(start):
    process, job = listen(start)
    process.send_signal(40)
    process.stdout.readline()
    process.kill()
    process.wait()
    eventually(lambda: not is_alive(job))


@pytest.mark.parametrize("to", ["the batch process", "the group"])
def test_the_status_survives_a_storm_of_signals(start, files, to):
    storm = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGCONT, signal.SIGABRT]
    process, job = listen(start)
    for number in storm * 20:
        SENDERS[to](process.pid, number)
    os.kill(job, LAST)
    for number in storm * 200:
        SENDERS[to](process.pid, number)
    output, _ = process.communicate(timeout=60)
    assert (process.returncode, files.exits()[0].status) == (0, 0)
    assert all(word.isdigit() for word in output.split())


ODD_VARIABLES = {
    "SHLVL": "7",
    "OLDPWD": "/no/such",
    "_": "/usr/bin/sbatch",
    "SHELLOPTS": "errexit:nounset",
    "BASHOPTS": "extglob",
    "BASH_ENV": "/no/such",
    "PS1": "> ",
    "IFS": ":",
    "TMOUT": "1",
    "POSIXLY_CORRECT": "1",
    "tracker_job": "mine",
    "not-a.name": "two\nlines",
}


@pytest.mark.parametrize("variables", [{}, ODD_VARIABLES], ids=["few", "odd"])
@pytest.mark.parametrize(
    "probe",
    [
        "env",
        "grep -E ^(Umask|Sig(Blk|Ign)) /proc/self/status",
        "ls /proc/self/fd",
        "readlink /proc/self/fd/0 /proc/self/fd/3 /proc/self/cwd",
    ],
)
def test_the_job_starts_as_it_would_without_the_wrapper(files, tmp_path, probe, variables):
    def prepare():
        os.dup2(os.open("/dev/zero", os.O_RDONLY), 3)
        os.set_inheritable(3, True)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    def run(*argv):
        env = {"PATH": os.defpath, "PWD": str(tmp_path), "TRACKER_JOB_ID": "7"} | variables
        with Path(__file__).open() as stdin:
            options = {"cwd": tmp_path, "umask": 0o27, "preexec_fn": prepare, "close_fds": False}
            done = subprocess.run(argv, env=env, stdin=stdin, capture_output=True, **options)
        return sorted(done.stdout.splitlines()), done.stderr, done.returncode

    spec = Spec(name="job", argv=tuple(probe.split()), workdir=str(tmp_path), environment="")
    assert run(BASH, "-p", files.write_wrapper(spec, [], SchedulerVariables())) == run(*spec.argv)


def test_slurm_task_pid_is_the_jobs_own(files):
    argv = ("sh", "-c", "test $SLURM_TASK_PID = $$")
    spec = Spec(name="job", argv=argv, workdir="/", environment="")
    wrapper = files.write_wrapper(spec, [], SchedulerVariables())
    subprocess.run(
        ["sh", "-c", 'SLURM_TASK_PID=$$ exec "$@"', "-", BASH, "-p", wrapper], check=True
    )


@pytest.mark.parametrize(("name", "first_line"), [("a=b", "#!/bin/bash"), ("plain", "")])
def test_a_file_with_an_odd_name_or_no_interpreter_is_run_by_bash(
    start, tmp_path, name, first_line
):
    (tmp_path / name).write_text(f"{first_line}\n[[ a ]] && echo ran\n")
    (tmp_path / name).chmod(0o700)
    assert start(f"./{name}").communicate()[0] == b"ran\n"
