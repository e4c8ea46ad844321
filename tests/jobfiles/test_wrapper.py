import os
import signal
import subprocess

import pytest

from tests.support.site import eventually, is_alive, kill
from tracker.core.spec import Spec
from tracker.jobfiles.wrapper import AttemptFiles, SchedulerVariables, new_token


@pytest.fixture
def files(tmp_path):
    return AttemptFiles(tmp_path / "it's $HOME", 7, new_token())


@pytest.fixture
def start(files, tmp_path):
    processes = []

    def start(*argv, workdir=tmp_path, env=None):
        spec = Spec(name="job", argv=argv, workdir=str(workdir), environment="")
        process = subprocess.Popen(
            [
                "/bin/bash",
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
        return process

    yield start
    for process in processes:
        kill(process)


def test_arguments_stay_text(start, tmp_path):
    words = ["$(touch pwned)", "a'b\"c", "", "two\r\nlines", "*", "\udcff", ")"]
    output, _ = start("printf", "%s|", *words).communicate()
    assert output == os.fsencode("|".join(words) + "|")
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("script", "returncode", "status", "killed"),
    [("exit 0", 0, 0, False), ("exit 137", 137, 137, False), ("kill -KILL $$", -9, 137, True)],
)
def test_it_ends_as_the_job_did_and_says_so(start, files, script, returncode, status, killed):
    process = start("sh", "-c", script, env={"RUN": "2"})
    process.communicate()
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


def test_exported_functions_reach_the_job_and_do_not_change_the_wrapper(start):
    functions = {"BASH_FUNC_module%%": "() { echo loaded; }", "BASH_FUNC_wait%%": "() { exit 9; }"}
    process = start("bash", "-c", "module", env=functions | {"SHELLOPTS": "errexit"})
    assert (process.communicate()[0], process.returncode) == (b"loaded\n", 0)


def test_the_job_runs_where_the_state_folder_cannot_be_reached(files, tmp_path):
    spec = Spec(name="job", argv=("sh", "-c", "exit 3"), workdir="/", environment="")
    wrapper = files.write_wrapper(spec, [], SchedulerVariables()).rename(tmp_path / "copy.sh")
    files.directory.rmdir()
    done = subprocess.run(["/bin/bash", "-p", wrapper], capture_output=True)
    assert (done.returncode, done.stderr) == (3, b"")
