"""What any host does. No code above a host may be able to tell which kind it has."""

import errno
import os
import threading
from contextlib import ExitStack, closing
from datetime import timedelta
from itertools import repeat

import pytest

from tests.support import file_faults, ssh
from tests.support.site import eventually
from tracker.hosts import scan, streams
from tracker.hosts.base import HostDownError, Task
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Collect, Link, MakeDirectory, Read, Remove, Stat, Write
from tracker.system.shell import CommandError, NotStartedError, TooLongError

pytestmark = pytest.mark.xdist_group("ssh")
ODD = "a b'c\"d $(touch pwned) `id` !! * \\ é\n\x01\x7f: Permission denied"
EVERY_BYTE = bytes(range(256)) + b"\0\0'\\\n"


@pytest.fixture(scope="module", params=["local", "ssh"])
def sandbox(request):
    return request.getfixturevalue("ssh_sandbox") if request.param == "ssh" else None


@pytest.fixture(scope="module")
def new_host(sandbox, tmp_path_factory):
    """Return a function that makes a host. All of them share one connection."""
    state = tmp_path_factory.mktemp("state")
    with ExitStack() as hosts:

        def make(file_timeout=10, command_timeout=60):
            if sandbox is None:
                timeouts = (timedelta(seconds=n) for n in (command_timeout, file_timeout))
                return LocalHost(state, *timeouts)
            timeouts = {"file_timeout": file_timeout, "command_timeout": command_timeout}
            return hosts.enter_context(ssh.connected(state, ssh.settings(sandbox), **timeouts))

        yield make


@pytest.fixture(scope="module")
def host(new_host):
    return new_host()


@pytest.fixture
def folder(sandbox, tmp_path):
    if sandbox is None:
        yield tmp_path
    else:
        with ssh.shared_folder(sandbox) as path:
            yield path


def sh(host, code, *arguments, **options):
    options = {"env": {"PATH": os.defpath}, "cwd": "/"} | options
    return host.run(["sh", "-c", code, "sh", *arguments], **options)


def test_a_file_is_written_privately_and_read_back(host, folder):
    path = folder / os.fsdecode(b"a \xff") / ODD
    host.do(Write(path, b"0123456789", is_executable=True))
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o700, 0o700)
    content = host.do(Read(path, limit=3, offset=2))
    assert (content.data, content.size, content.owner) == (b"234", 10, host.user.name)
    assert content.modified == pytest.approx(path.stat().st_mtime, abs=1e-3)
    host.do(Write(path, b"0123456789"))
    assert host.do(Read(path, 0)).revision != content.revision
    assert host.do(Read(path, 0)).mode == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_a_batch_writes_into_new_and_old_directories_and_leaves_nothing_else(host, folder):
    host.do(Write(folder / "file", b""))
    names = ["a/1", "a/2", "a/b/3", "a/b/c/4", ".d/5", f"{ODD}/]@", "6", "file"]
    blocked = Write(folder / "file" / "below", b"")
    writes = [Write(folder / name, name.encode(), "a/" in name) for name in names]
    outcomes = host.perform([*writes, blocked])
    outcomes.only(writes).check()
    with pytest.raises(FileExistsError):
        outcomes[blocked]
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files == {write.path: write.data for write in writes}
    assert all(bool(w.path.stat().st_mode & 0o100) == w.is_executable for w in writes)
    assert not list(folder.rglob(".draft*"))


@pytest.mark.parametrize("data", [b"", b"\0", b"a\0", EVERY_BYTE, EVERY_BYTE * 1000], ids=len)
def test_any_bytes_come_back_as_they_were(host, folder, data):
    host.do(Write(folder / "file", data))
    assert (folder / "file").read_bytes() == data
    for limit, offset in ((0, 0), (1, 0), (2, 0), (257, 0), (9999, 0), (2**63 - 1, 0), (9, 250)):
        assert host.do(Read(folder / "file", limit, offset)).data == data[offset:][:limit]


def test_links_are_followed_by_stat_and_not_by_remove(host, folder):
    target, link = folder / "a" / "b", folder / "c" / "link"
    host.perform([MakeDirectory(target), Link(link, target)]).check()
    assert host.do(Stat(link)) == ("directory", True, str(target))
    host.do(Write(link / "file", b""))
    assert host.do(Stat(link / ".." / "b" / "file")) == ("file", False, str(target / "file"))
    host.do(Link(folder / "other", link / "file"))
    assert host.do(Stat(folder / "other")).real_path == str(target / "file")
    with pytest.raises(OSError, match="not empty"):
        host.do(Remove(target.parent, only_if_empty=True))
    host.do(Remove(link.parent))
    assert (host.do(Stat(link)), target.is_dir()) == (None, True)
    host.do(Remove(link))


def test_an_error_has_the_systems_number_and_its_path(host, folder):
    host.perform([Write(folder / ODD, b""), MakeDirectory(folder / "directory")]).check()
    host.do(Link(folder / "loop", folder / "loop"))
    expected = {
        Read(folder / "missing", 1): errno.ENOENT,
        Read(folder / ODD / "below", 1): errno.ENOTDIR,
        Read(folder / "directory", 1): errno.EISDIR,
        Read(folder / ("n" * 300), 1): errno.ENAMETOOLONG,
        Read(folder / "a\0b", 1): errno.EINVAL,
        Stat(folder / "loop"): errno.ELOOP,
        Write(folder / "directory", b""): errno.EISDIR,
        Link(folder / "directory", folder): errno.EISDIR,
        MakeDirectory(folder / ODD): errno.EEXIST,
    }
    outcomes = host.perform(expected)
    for operation, number in expected.items():
        with pytest.raises(OSError) as raised:  # noqa: PT011
            outcomes[operation]
        assert (raised.value.errno, raised.value.filename) == (number, str(operation.path))
    assert host.do(Stat(folder / ODD / "below")) is None
    assert {path.name for path in folder.iterdir()} == {ODD, "directory", "loop"}


def test_collect_gives_each_matching_file_or_its_error(host, folder):
    for name in ("exit-1", "other", f"exit-{ODD}"):
        (folder / name).write_text("text")
    os.mkfifo(folder / "exit-2")
    found = host.do(Collect(folder, "exit-*", 2))
    assert found.keys() == {"exit-1", "exit-2", f"exit-{ODD}"}
    assert (found["exit-1"].data, found["exit-2"].strerror) == (b"te", "Not a regular file")
    assert host.do(Collect(folder / "missing", "*", 2)) == {}
    assert host.do(Collect(folder, "missing", 2)) == {}


@pytest.mark.parametrize("fault", [*file_faults.UNREADABLE, file_faults.link_loop])
def test_a_failure_belongs_to_one_path(new_host, folder, fault):
    host = new_host(file_timeout=1)
    bad, good = ([Read(folder / f"{kind}{n}", 9) for n in range(12)] for kind in "bg")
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


def test_a_shutdown_does_not_wait_for_the_deadline(new_host, folder):
    host = new_host(file_timeout=3600)
    with file_faults.hang(folder / "hung"), host.aborting(), pytest.raises(HostDownError):
        host.do(Read(folder / "hung", 1))


def test_threads_get_their_own_answers(host, folder):
    found = {}

    def work(name):
        for _ in range(20):
            host.do(Write(folder / name, name.encode()))
            found.setdefault(name, set()).add(host.do(Read(folder / name, 9)).data)

    threads = [threading.Thread(target=work, args=[name]) for name in "abc"]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert found == {name: {name.encode()} for name in "abc"}


def test_a_file_of_several_blocks_is_streamed_whole(host, folder):
    content = os.urandom(700_000)
    (folder / "big").write_bytes(content)
    files = dict(streams.open_each(host, [str(folder / "big"), str(folder / "missing")]))
    stream = files[str(folder / "big")]().stream
    assert stream.read() == content
    for offset in (5, 400_000):
        stream.seek(offset)
        assert stream.read(10) == content[offset : offset + 10]
    with pytest.raises(FileNotFoundError, match="missing"):
        files[str(folder / "missing")]()


def test_a_command_gets_exactly_what_it_is_given(host, folder):
    code = 'printf "%s|" "$1" "$GIVEN" "${HOME-none}" "${LC_ALL-none}" "$(pwd)"'
    code += "; umask; cat; echo oh >&2"
    options = {"cwd": str(folder), "stdin": b"in", "limits": {"umask": 0o057}}
    result = sh(host, code, ODD, env={"GIVEN": ODD}, **options)
    assert (result.stdout, result.stderr) == (f"{ODD}|{ODD}|none|none|{folder}|0057\nin", "oh\n")
    assert host.run(["printenv", "UID"], env={"UID": "x"}, cwd="/").stdout == "x\n"
    assert sh(host, "cat").stdout == ""


def test_a_commands_status_tells_a_signal_from_an_exit(host):
    ends = {"exit 255": 255, "exit 137": 137, "exit 127": 127, "kill -9 $$": -9, "kill $$": -15}
    results = {code: sh(host, f"echo said >&2; {code}") for code in ends}
    assert {code: result.status for code, result in results.items()} == ends
    assert {result.stderr for result in results.values()} == {"said\n"}


def test_a_command_that_cannot_start_is_known_not_to_have_run(host, folder):
    with pytest.raises(NotStartedError, match="no-such-program is not on PATH"):
        host.run(["no-such-program"], env={}, cwd="/")
    with pytest.raises(NotStartedError, match="missing or not executable"):
        host.find_program(str(folder))
    with pytest.raises(NotStartedError, match="missing"):
        sh(host, "true", cwd=str(folder / "missing"))
    with pytest.raises(TooLongError):
        sh(host, "true", "x" * 200_000)
    assert host.find_program("sh").endswith("/bin/sh")


def test_a_command_is_ended_at_its_deadline(host, folder):
    os.mkfifo(pipe := folder / "pipe")
    pipe.chmod(0o666)
    with pytest.raises(CommandError, match=r"sh gave no answer within 0\.5s"):
        sh(host, 'while :; do echo; sleep 0.1; done 3<>"$1"', str(pipe), timeout=timedelta(0, 0.5))

    def has_no_reader():
        try:
            os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return True

    eventually(has_no_reader)
    assert sh(host, "echo next").stdout == "next\n"


def test_a_stream_flows_both_ways_at_once(host):
    blocks = [os.urandom(300_000) for _ in range(20)]
    assert b"".join(host.stream(["cat"], stdin=blocks)) == b"".join(blocks)
    with closing(host.stream(["cat"], stdin=repeat(b"\x1cy" * 999))) as endless:
        assert next(endless)
    with pytest.raises(CommandError, match=r"^enough$"):
        list(host.stream(["sh", "-c", "echo enough >&2; exit 3"], stdin=repeat(b"y" * 9999)))


def test_a_stream_ends_when_it_is_silent_or_its_input_fails(host, new_host):
    def failing():
        yield b"half"
        raise ValueError("from the input")

    with pytest.raises(ValueError, match="from the input"):
        list(host.stream(["cat"], stdin=failing()))
    with pytest.raises(HostDownError, match="no answer within 2s"):
        list(new_host(command_timeout=2).stream(["sleep", "5"]))


def test_overlapping_tasks_keep_their_order_and_stop_when_they_are_not_wanted(host, folder):
    statuses = {}

    def work(n):
        if n % 2:
            host.do(Write(folder / str(n), b""))
        statuses[n] = sh(host, f"echo {n} >> order; [ {n} != 5 ]", cwd=str(folder)).status

    def attempt(n):
        try:
            work(n)
        except NotStartedError:
            assert n > 5

    host.overlap([Task(lambda n=n: attempt(n), lambda: 5 not in statuses) for n in range(9)])
    assert statuses == {0: 0, 1: 0, 2: 0, 3: 0, 4: 0, 5: 1}
    assert (folder / "order").read_text().split() == list("012345")


def search(host, path, regexes, start=0):
    found, offset, more = [], start, True
    while more and (missing := [regex for regex in regexes if regex not in found]):
        turn = host.search_lines(path, start, offset, missing)
        found, offset, more = [*found, *turn.found], turn.offset, turn.more
    return set(found)


def test_lines_are_searched_with_pythons_expressions_however_long_the_file_is(host, folder):
    # The parts in which a remote file is fetched end inside these lines.
    lines = [b"old", b"ab" * (3 * scan.BLOCK), *[b"x" * 99_999 + b"y"] * 50, "é 12\rlast".encode()]
    (folder / "log").write_bytes(b"\n".join(lines))
    present = {r"(?i)^É \d+$", r"^last\Z", r"^x+y$"}
    absent = {"^old", "x$", "a$", "^b", "^y"}
    assert search(host, folder / "log", [*present, *absent], start=4) == present
    (folder / "log").write_text("rewritten\n")
    assert host.search_lines(folder / "log", 0, 5000, ["^rew"]).found == ["^rew"]
    assert host.search_lines(folder, 0, 0, ["a"]).problem == "Not a regular file"
    assert host.search_lines(folder / "none", 0, 0, ["a"]).problem == "No such file or directory"


def test_files_are_searched_with_pythons_patterns(host, folder):
    names = ("a.h5", ".b.txt", "d/e/f.dat", ".g/h.bin", "x[1]", "back\\slash", "é", "d/.i")
    host.perform(Write(folder / name, b"") for name in names).check()
    host.perform([Link(folder / "dead.lnk", folder / "no"), Link(folder / "l", folder / "d")])
    host.do(MakeDirectory(folder / "empty"))
    present = ["*.h5", ".*.txt", "**/*.dat", "**/a.h5", "l/**/f.*", "d/**", "**", "*/", "?", "d/e"]
    present += ["x[[]1]", "back\\*", "[^a].h5", f"{folder}/*/e/", "d/../a.h?", "**/.i", "empty/**"]
    absent = ["*.txt", "**/*.bin", "*.lnk", "x[1]", "[!a].h5", "a.h5/", "*.H5", "{a,b}.h5", "*.dat"]
    absent += ["d**f.dat", "none/**", "empty/*", "a.h5/**", "@(a).h5", "$(touch pwned)"]
    assert host.search_files(folder, [*absent, *present]) == present
    assert host.search_files(folder / "empty", ["**", "**/", "*"]) == []
    written = int(host.do(Read(folder / "a.h5", 0)).modified)
    assert host.search_files(folder, [*absent, *present], written - 60) == present
    assert host.search_files(folder, ["a.h5"], written) == ["a.h5"]
    assert host.search_files(folder, present, written + 3600) == []
