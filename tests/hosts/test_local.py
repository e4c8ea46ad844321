import errno
import os
import threading
from contextlib import ExitStack
from datetime import timedelta

import pytest

from tests.support import file_faults
from tracker.hosts import streams
from tracker.hosts.base import HostDownError
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Collect, Link, MakeDirectory, Read, Remove, Stat, Write
from tracker.system import file_processes
from tracker.system.shell import NotStartedError


@pytest.fixture
def host(tmp_path):
    return LocalHost(tmp_path)


def test_a_file_is_written_privately_and_read_back(host, tmp_path):
    path = tmp_path / os.fsdecode(b"a \xff") / "b\n$c"
    host.do(Write(path, b"0123456789", is_executable=True))
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o700, 0o700)
    content = host.do(Read(path, limit=3, offset=2))
    assert (content.data, content.size, content.owner) == (b"234", 10, host.user.name)
    host.do(Write(path, b"0123456789"))
    assert host.do(Read(path, 0)).revision != content.revision
    assert list(path.parent.iterdir()) == [path]


def test_links_are_followed_by_stat_and_not_by_remove(host, tmp_path):
    target, link = tmp_path / "a" / "b", tmp_path / "c" / "link"
    host.perform([MakeDirectory(target), Link(link, target)]).check()
    assert host.do(Stat(link)) == ("directory", True, str(target))
    with pytest.raises(OSError, match="not empty"):
        host.do(Remove(target.parent, only_if_empty=True))
    host.do(Remove(link.parent))
    assert (host.do(Stat(link)), target.is_dir()) == (None, True)
    host.do(Remove(link))


def test_collect_gives_each_matching_file_or_its_error(host, tmp_path):
    for name in ("exit-1", "other"):
        (tmp_path / name).write_text("text")
    os.mkfifo(tmp_path / "exit-2")
    found = host.do(Collect(tmp_path, "exit-*", 2))
    assert found.keys() == {"exit-1", "exit-2"}
    assert (found["exit-1"].data, found["exit-2"].strerror) == (b"te", "Not a regular file")
    assert host.do(Collect(tmp_path / "missing", "*", 2)) == {}


@pytest.mark.parametrize("fault", [*file_faults.UNREADABLE, file_faults.link_loop])
def test_a_failure_belongs_to_one_path(tmp_path, fault):
    host = LocalHost(tmp_path, file_timeout=timedelta(seconds=1))
    bad, good = ([Read(tmp_path / f"{kind}{n}", 9) for n in range(12)] for kind in "bg")
    with ExitStack() as faults:
        for broken, sound in zip(bad, good, strict=True):
            faults.enter_context(fault(broken.path))
            sound.path.write_text("fine")
        outcomes = host.perform([*bad, *good])
    assert {outcomes[read].data for read in good} == {b"fine"}
    for read in bad:
        with pytest.raises(OSError, match=read.path.name):
            outcomes[read]
    assert host.do(good[0]).data == b"fine"


def test_a_path_that_no_system_call_takes_is_an_error_of_that_path(host, tmp_path):
    with pytest.raises(OSError, match="null byte"):
        host.do(Read(tmp_path / "a\0b", 1))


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


def test_a_shutdown_does_not_wait_for_the_deadline(tmp_path):
    host = LocalHost(tmp_path, file_timeout=timedelta(hours=1))
    with file_faults.hang(tmp_path / "hung"), host.aborting(), pytest.raises(HostDownError):
        host.do(Read(tmp_path / "hung", 1))


def test_a_process_that_was_killed_while_idle_is_replaced(host, tmp_path):
    host.do(Stat(tmp_path))
    for process in file_processes.PROCESSES._idle:
        process._child.kill()
        process._child.wait()
    assert host.do(Stat(tmp_path)).kind == "directory"


def test_threads_get_their_own_answers(host, tmp_path):
    found = {}

    def work(name):
        for _ in range(50):
            host.do(Write(tmp_path / name, name.encode()))
            found.setdefault(name, set()).add(host.do(Read(tmp_path / name, 9)).data)

    threads = [threading.Thread(target=work, args=[name]) for name in "abc"]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert found == {name: {name.encode()} for name in "abc"}


def test_a_file_of_several_blocks_is_streamed_whole(host, tmp_path):
    content = os.urandom(700_000)
    (tmp_path / "big").write_bytes(content)
    files = dict(streams.open_each(host, [str(tmp_path / "big"), str(tmp_path / "missing")]))
    stream = files[str(tmp_path / "big")]().stream
    assert stream.read() == content
    for offset in (5, 400_000):
        stream.seek(offset)
        assert stream.read(10) == content[offset : offset + 10]
    with pytest.raises(OSError, match="missing") as raised:
        files[str(tmp_path / "missing")]()
    assert raised.value.errno == errno.ENOENT


def test_programs_are_found_on_the_trackers_path(host, tmp_path, monkeypatch):
    host.do(Write(tmp_path / "bin" / "greet", b"#!/bin/sh\numask\n", is_executable=True))
    monkeypatch.setenv("PATH", f"/nowhere:{tmp_path}/bin")
    assert host.run(["greet"], env={}, cwd="/", limits={"umask": 0o057}).stdout == "0057\n"
    with pytest.raises(NotStartedError, match="sbatch is not on PATH"):
        host.find_program("sbatch")
