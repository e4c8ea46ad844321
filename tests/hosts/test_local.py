"""What only the host that is this machine does."""

from datetime import timedelta

import pytest

from tests.support import file_faults
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Read, Stat, Write
from tracker.system import file_processes
from tracker.system.shell import NotStartedError


@pytest.fixture
def host(tmp_path):
    return LocalHost(tmp_path)


def test_after_a_time_out_the_next_deadlines_are_shorter(tmp_path, monkeypatch):
    deadlines, ask = [], file_processes.FileProcesses._ask

    def recording(processes, calls, seconds, aborted):
        deadlines.append(seconds)
        return ask(processes, calls, seconds, aborted)

    monkeypatch.setattr(file_processes.FileProcesses, "_ask", recording)
    host = LocalHost(tmp_path, file_timeout=timedelta(seconds=0.2))
    with file_faults.hang(tmp_path / "hung"):
        for _ in range(2):
            with pytest.raises(TimeoutError, match=r"gave no answer within 0\.2s"):
                host.do(Read(tmp_path / "hung", 1))
    assert deadlines == pytest.approx([0.2, 0.02])


def test_a_path_on_which_a_killed_process_still_hangs_gets_no_second_process(tmp_path, monkeypatch):
    host, read = (
        LocalHost(tmp_path, file_timeout=timedelta(seconds=0.2)),
        Read(tmp_path / "hung", 1),
    )
    with file_faults.hang(read.path), pytest.raises(TimeoutError):
        host.do(read)
    read.path.write_text("a")
    with monkeypatch.context() as patch:
        patch.setattr(file_processes._Process, "has_exited", False)
        with pytest.raises(TimeoutError):
            host.do(read)
    assert host.do(read).data == b"a"


def test_a_process_that_was_killed_while_idle_is_replaced(host, tmp_path):
    host.do(Stat(tmp_path))
    for process in file_processes.PROCESSES._idle:
        process._child.kill()
        process._child.wait()
    assert host.do(Stat(tmp_path)).kind == "directory"


def test_programs_are_found_on_the_trackers_path(host, tmp_path, monkeypatch):
    host.do(Write(tmp_path / "bin" / "greet", b"#!/bin/sh\numask\n", is_executable=True))
    monkeypatch.setenv("PATH", f"/nowhere:{tmp_path}/bin")
    assert host.run(["greet"], env={}, cwd="/", limits={"umask": 0o057}).stdout == "0057\n"
    with pytest.raises(NotStartedError, match="sbatch is not on PATH"):
        host.find_program("sbatch")
