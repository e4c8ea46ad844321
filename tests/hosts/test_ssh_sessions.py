"""What a remote host's shell, its start-up files and a cut connection can and cannot do."""

import os
import shutil
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import PurePath

import pytest

from tests.support import sandboxes, ssh
from tests.support.site import eventually
from tracker.hosts.base import HostDownError, NotConnectedError, Task
from tracker.hosts.operations import Collect, Read, Stat, Write
from tracker.hosts.ssh import sessions
from tracker.system.pipes import Pipes
from tracker.system.shell import CommandError, NotStartedError

pytestmark = pytest.mark.xdist_group("ssh")
NOISY = """
printf 'Welcome'; echo 'module: loading' >&2
read -r answer; read -r another
set -eu; alias printf=false; cd() { false; }; trap 'echo bye' EXIT
"""


@pytest.fixture
def connect(ssh_sandbox, tmp_path, request):
    def connect(command_timeout=60, **more):
        table = ssh.settings(ssh_sandbox, **more)
        connection = ssh.connected(tmp_path, table, command_timeout=command_timeout)
        request.addfinalizer(lambda: connection.__exit__(None, None, None))
        return connection.__enter__()

    return connect


@pytest.fixture
def folder(ssh_sandbox):
    with ssh.shared_folder(ssh_sandbox) as path:
        yield path


@pytest.fixture
def requests(monkeypatch):
    return ssh.round_trips(monkeypatch)


def bash(host, code, cwd="/", **env):
    return host.run(["bash", "-c", code], env={**host.environment, **env}, cwd=str(cwd))


def works(host, folder):
    host.do(Write(folder / "file", b"it's\n"))
    assert host.do(Read(folder / "file", 9)).data == b"it's\n"
    assert b"".join(host.stream(["cat"], stdin=[b"a\n", b"b"])) == b"a\nb"
    result = host.run(["cat", "file"], env={}, cwd=str(folder))
    return (result.status, result.stdout, result.stderr) == (0, "it's\n", "")


@pytest.mark.parametrize("name", [".bashrc", ".bash_profile"])
def test_start_up_files_may_print_and_read(connect, ssh_sandbox, folder, name):
    text = NOISY if name == ".bash_profile" else NOISY.replace("set -eu; ", "")
    with ssh.start_up_file(ssh_sandbox, name, text):
        assert works(connect(), folder)


def test_what_a_start_up_file_prints_later_is_never_taken_for_a_files_text(
    connect, ssh_sandbox, folder
):
    (folder / "file").write_bytes(data := os.urandom(3_000_000))
    chatter = f"while [ -e {folder}/file ] && echo news; do sleep 0.002; done &"
    with ssh.start_up_file(ssh_sandbox, ".bash_profile", chatter):
        host, answers = connect(), set()
        for _ in range(5):
            try:
                answers.add(host.do(Read(folder / "file", len(data))).data)
            except HostDownError:
                answers.add(data)
    assert answers == {data}


@pytest.mark.parametrize("shell", ["tcsh", "fish", "zsh"])
def test_the_users_shell_need_not_be_bash(connect, ssh_sandbox, folder, shell):
    shutil.copy(sandboxes.program(shell), ssh_sandbox.folder / f"{shell}")
    link = ssh_sandbox.folder / "login-shell"
    link.unlink(missing_ok=True)
    link.symlink_to(shell)
    assert works(connect(host="other-shell"), folder)


def test_the_environment_is_the_logins_and_not_ours(connect, ssh_sandbox, monkeypatch):
    monkeypatch.setenv("LC_OURS", "1")
    profile = 'module() { export LOADED="$*"; }; export -f module; export FROM=profile'
    with ssh.start_up_file(ssh_sandbox, ".bash_profile", profile):
        host = connect(setup="module load slurm; export TZ=Asia/Tokyo LC_ALL=C.UTF-8")
        code = 'echo "$FROM $LOADED $HOME $LC_ALL$LC_OURS"; type -t module; env | grep -c ^tracker_'
        assert bash(host, code).stdout == "profile load slurm /home/hpc C.UTF-8\nfunction\n0\n"
        assert "FROM" not in connect(login_shell=False).environment
    assert host.user == ("hpc", str(ssh.USER_ID), "/home/hpc")
    assert datetime.now(UTC).astimezone(host.time_zone).utcoffset() == timedelta(hours=9)


def test_a_failed_set_up_line_is_named_and_nothing_runs(connect):
    with pytest.raises(NotConnectedError, match=r"modul: command not found; the set-up line has"):
        connect(setup="modul load slurm").do(Stat(PurePath("/")))


def test_a_variable_is_on_no_command_line_and_in_no_message(connect):
    code = "cat /proc/[0-9]*/cmdline | tr '\\0' ' '; printenv KEY >&2; kill -9 $$"
    result = bash(connect(), code, KEY="hunter2")
    assert "tracker-ssh" in result.stdout
    assert ("hunter2" in result.stdout, result.stderr) == (False, "hunter2\n")


def test_a_file_of_another_users_is_an_error_and_not_missing(connect, folder):
    (folder / "private").mkdir(mode=0o700)
    inside = folder / "private" / "file"
    operations = [Stat(inside), Read(inside, 1), Write(inside, b""), Collect(inside.parent, "*", 1)]
    outcomes = connect().perform(operations)
    for operation in operations:
        with pytest.raises(PermissionError):
            outcomes[operation]


def test_ten_thousand_operations_are_one_round_trip(connect, folder, requests):
    host, paths = connect(), [folder / str(n) for n in range(2500)]
    for path in paths[::2]:
        path.mkdir()
        (path / "exit").write_text(path.name)
    collects = [Collect(path, "ex*", 99) for path in paths]
    host.check()
    requests.clear()
    outcomes = host.perform([*collects, *(Stat(path / name) for path in paths for name in "abc")])
    found = [file.data for collect in collects for file in outcomes[collect].values()]
    assert (len(requests), found) == (1, [b"%d" % n for n in range(0, 2500, 2)])


def run_together(host, folder, codes, at_once=1):
    """Write a file and run a command in each task. Return each command's output or error."""
    results = {}

    def work(n, code):
        try:
            host.do(Write(folder / str(n), b""))
            results[n] = bash(host, code, folder).stdout
        except CommandError as error:
            results[n] = type(error)

    def is_wanted():
        return all(isinstance(result, str) for result in results.values())

    host.overlap([Task(partial(work, *pair), is_wanted) for pair in enumerate(codes)], at_once)
    return [results[n] for n in range(len(codes))]


@pytest.mark.parametrize("at_once", [1, 3])
def test_many_tasks_share_their_round_trips(connect, folder, requests, at_once):
    host = connect()
    results = run_together(host, folder, [f"printf {n}" for n in range(100)], at_once)
    assert results == list(map(str, range(100)))
    assert sum(b"tracker_draft" in text for text in requests) == 1
    assert sum(b"tracker_run" in text for text in requests) < 10


def test_a_task_may_wait_for_another_tasks_lock(connect):
    host, lock, done = connect(), threading.Lock(), []

    def work():
        with lock:
            done.append(host.do(Stat(PurePath("/"))).kind)

    host.overlap([Task(work)] * 2)
    assert done == ["directory"] * 2


def test_commands_after_a_cut_are_unclear_and_are_not_run_later(connect, ssh_sandbox, folder):
    host, codes = connect(), ["printf a", "touch began; sleep 60", "touch late"]

    def cut():
        eventually((folder / "began").exists)
        ssh_sandbox.control("cut")

    threading.Thread(target=cut).start()
    assert run_together(host, folder, codes) == ["a", HostDownError, HostDownError]
    eventually(lambda: not bash(host, "pgrep -fx 'sleep 60'").stdout)
    assert not (folder / "late").exists()


def test_commands_after_one_that_is_too_slow_are_certainly_not_run(connect, folder):
    host = connect(command_timeout=3)
    results = run_together(host, folder, ["printf a", "sleep 60", "touch late"])
    assert results == ["a", CommandError, NotStartedError]
    assert not (folder / "late").exists()


def test_no_part_of_a_request_is_run_unless_all_of_it_arrives(connect, folder, monkeypatch):
    host, feed = connect(), Pipes.feed

    def cut_short(pipes, blocks, *, missing, **options):
        (block,) = blocks
        is_cut = b"job.sh" in block
        feed(pipes, [block[:-missing] if is_cut else block], then_close=is_cut)

    for missing in (1, 17, 60, 600):
        with monkeypatch.context() as patch, pytest.raises(HostDownError, match="was cut"):  # noqa: PT012
            patch.setattr(Pipes, "feed", lambda *a, n=missing: cut_short(*a, missing=n))
            host.do(Write(folder / "job.sh", b"x" * 1000))
    assert list(folder.iterdir()) == []


def test_a_request_that_arrives_late_is_not_run(connect, folder):
    """The remote clock cannot be set, so the tracker's idea of it is set back."""
    host = connect()
    with host._sessions.lend() as only:
        only._started_at += 60
    with pytest.raises(HostDownError):
        bash(host, "touch late", folder)
    assert bash(host, "ls", folder).stdout == ""


def test_nothing_is_left_running_there_once_a_session_is_idle(connect, ssh_sandbox, monkeypatch):
    monkeypatch.setattr(sessions, "_IDLE_SECONDS", 0.2)
    connect(setup="export MARK=idle-test").check()

    def marked():
        command = ["run", "sh", "-c", "grep -ls MARK=idle-test /proc/[0-9]*/environ"]
        return ssh_sandbox.control(*command, check=False).stdout

    eventually(lambda: not marked())
