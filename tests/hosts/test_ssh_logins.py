"""The one connection to a remote host: how it is made, shared, refused and replaced."""

import json
import os
import pty
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path, PurePath

import pytest

from tests.support import ssh
from tests.support.site import COMMAND, eventually, is_alive
from tracker import config
from tracker.context import Components
from tracker.core.errors import InputError
from tracker.hosts.base import HostDownError, NotConnectedError
from tracker.hosts.operations import Stat
from tracker.hosts.ssh import master, sessions

pytestmark = pytest.mark.xdist_group("ssh")
LOOK = Stat(PurePath("/"))
ADVICE = "run `tracker connect hpc`"


@pytest.fixture
def new_host(ssh_sandbox, tmp_path):
    """Return a function that makes a host, as each process of one tracker does."""
    state = tmp_path / ("a-long-name-" * 12)
    with ExitStack() as hosts:

        def make(command_timeout=60, state=state, **more):
            table = ssh.settings(ssh_sandbox, **more)
            return hosts.enter_context(ssh.connected(state, table, command_timeout=command_timeout))

        yield make


@pytest.fixture
def changed_config(ssh_sandbox, tmp_path):
    """Return a function that writes the sandbox's client configuration with one text replaced."""

    def write(old, new):
        text = Path(ssh.settings(ssh_sandbox)["config_file"]).read_text()
        (tmp_path / "ssh_config").write_text(text.replace(old, new))
        return str(tmp_path / "ssh_config")

    return write


def master_pid(state):
    (file,) = state.glob("ssh/*.master")
    return json.loads(file.read_text())[0][2]


def test_processes_share_one_login_and_stay_under_the_limit_on_sessions(new_host, ssh_sandbox):
    logins = ssh.logged(ssh_sandbox, "Accepted publickey")
    hosts = [new_host() for _ in range(14)]

    def work(host):
        output = b"".join(host.stream(["sh", "-c", "sleep 0.5; echo done"]))
        host.close()
        return output

    with ThreadPoolExecutor(len(hosts)) as pool:
        assert set(pool.map(work, hosts)) == {b"done\n"}
    assert ssh.logged(ssh_sandbox, "Accepted publickey") == logins + 1
    assert ssh.logged(ssh_sandbox, "no more sessions") == 0


def test_a_server_with_a_lower_limit_is_waited_for(new_host, ssh_sandbox, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 99)
    host, logins = new_host(), ssh.logged(ssh_sandbox, "Accepted publickey")
    with ThreadPoolExecutor(12) as pool:
        assert not any(pool.map(lambda _: list(host.stream(["sleep", "1"])), range(12)))
    assert ssh.logged(ssh_sandbox, "Accepted publickey") == logins + 1


def test_the_account_is_remembered_and_each_tracker_has_its_own_directory(new_host, tmp_path):
    first = new_host()
    directory = first.state_dir
    first.master.close()
    again = new_host()
    assert (again.state_dir, again.current_directory()) == (directory, PurePath("/home/hpc"))
    assert not again.master.may_be_up
    other = new_host(state=tmp_path / "other").state_dir
    assert other != directory
    assert other.parent == directory.parent == PurePath("/home/hpc/.local/state/tracker-remote")


def test_a_cut_connection_is_made_again(new_host, ssh_sandbox):
    host = new_host()
    host.do(LOOK)
    ssh_sandbox.control("cut")
    eventually(lambda: not host.master.may_be_up)
    host.close()
    assert host.do(LOOK)


@pytest.mark.parametrize("what", ["server", "master"])
def test_a_frozen_connection_is_ended_and_made_again(new_host, ssh_sandbox, tmp_path, what):
    host = new_host(command_timeout=3, state=tmp_path)
    host.do(LOOK)
    pid = master_pid(tmp_path)
    ssh_sandbox.control("freeze") if what == "server" else os.kill(pid, signal.SIGSTOP)
    with pytest.raises(HostDownError, match="login gave no answer within 3s"):
        host.do(LOOK)
    assert host.do(LOOK)
    eventually(lambda: not is_alive(pid))
    ssh_sandbox.control("cut")


def test_a_jump_host_is_used(new_host, ssh_sandbox):
    jumps = ssh.logged(ssh_sandbox, "Accepted publickey for hpc-jump")
    assert new_host(host="behind-jump").do(LOOK)
    assert ssh.logged(ssh_sandbox, "Accepted publickey for hpc-jump") == jumps + 1


def test_an_unknown_host_key_is_never_accepted(new_host, changed_config, ssh_sandbox, tmp_path):
    file = changed_config(f"{ssh_sandbox.folder}/known_hosts", f"{tmp_path}/known_hosts")
    Path(file).write_text(Path(file).read_text().replace("Checking yes", "Checking ask"))
    with pytest.raises(NotConnectedError, match=f"Host key verification failed; {ADVICE}"):
        new_host(config_file=file).do(LOOK)
    assert not (tmp_path / "known_hosts").exists()


@pytest.mark.parametrize(("name", "user"), [("login", "User hpc\n"), ("behind-jump", "hpc-jump\n")])
def test_after_a_refusal_no_process_tries_again_for_ever_longer(
    new_host, changed_config, ssh_sandbox, monkeypatch, name, user
):
    file = changed_config(user, user.replace("hpc", "stranger"))
    before, now, tries = ssh.logged(ssh_sandbox, "Invalid user"), time.time(), []
    for minutes in (0, 1, 19, 21, 60, 62):
        monkeypatch.setattr(master.time, "time", lambda minutes=minutes: now + 60 * minutes)
        with pytest.raises(NotConnectedError, match=f"Permission denied.*{ADVICE}"):
            new_host(host=name, config_file=file).do(LOOK)
        tries.append(ssh.logged(ssh_sandbox, "Invalid user") - before)
    # It takes a second try to learn why a jump host has ended the first.
    assert tries == [n * (1 + (name == "behind-jump")) for n in (1, 1, 1, 2, 2, 3)]


def test_a_jump_host_that_wants_a_password_is_given_none(new_host, changed_config, ssh_sandbox):
    host = new_host(host="behind-jump", config_file=changed_config("hpc-jump", "hpc-two"))
    with pytest.raises(NotConnectedError, match=f"ssh asks .*password.*next try.*{ADVICE}"):
        host.do(LOOK)
    assert ssh.logged(ssh_sandbox, "Failed password") == ssh.logged(ssh_sandbox, "Failed none") == 0


def type_password(site, password):
    """Run `tracker connect` on a terminal of its own, and return its status and all it shows."""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *COMMAND, "connect", "hpc"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=os.environ | site.env, **streams) as process:
        shown = b""
        while b"password:" not in shown:
            shown += os.read(ours, 999)
        os.write(ours, password + b"\n")
    shown += os.read(ours, 999)
    os.close(ours)
    os.close(theirs)
    return process.returncode, shown.decode()


def test_a_second_factor_is_asked_for_only_by_connect(site, ssh_sandbox):
    commands = dict.fromkeys(("sbatch", "squeue", "sacct", "scontrol", "scancel"), "true")
    table = ssh.settings(ssh_sandbox, host="two-factor")
    site.configure(hpc={"scheduler": "slurm", "commands": commands, "ssh": table})
    site.run("run", "--once")
    assert ADVICE in site.run("status").stdout
    assert f"Fix: {ADVICE}" in site.run("doctor", status=1).stdout

    status, shown = type_password(site, b"123456")
    assert (status, "Connected to hpc" in shown) == (0, True)
    assert ADVICE not in site.run("status").stdout
    site.run("run", "--once")
    assert site.json("status")["clusters"][0]["health"] == "ok"

    ssh_sandbox.control("cut")
    eventually(lambda: not is_alive(master_pid(site.state)))
    assert f"has dropped; {ADVICE}" in site.run("status").stdout
    (stuck,) = site.json("stuck")
    assert (stuck["cause"], stuck["next_step"]) == (
        "unreachable",
        f"{ADVICE}; the outage changes no job",
    )


@pytest.mark.parametrize(
    ("cluster", "source", "error"),
    [
        ('"slurm"\nssh.host = "-oProxyCommand=x"', "", "must be a name that ssh knows"),
        ('"slurm"\nssh.host = "a b"', "", "must be a name that ssh knows"),
        ('"slurm"\nssh.hots = "a"', "", "'clusters.hpc.ssh.hots'; did you mean 'host'"),
        ('"slurm"\nssh = "a"', "", "should be a table"),
        ('"slurm"\nssh = {host = "a", state_dir = "here"}', "", "as a full path on the cluster"),
        ('"local"\nssh.host = "a"', "", "cannot work over SSH"),
        ('"htcondor"\nssh.host = "a"', 'kind = "htcondor-log"\npath = "/a"', "reached over SSH"),
    ],
)
def test_what_cannot_work_is_refused_with_the_settings(tmp_path, cluster, source, error):
    source = source and f'[sources.s]\ncluster = "hpc"\n{source}'
    (tmp_path / "t.toml").write_text(f"[clusters.hpc]\nscheduler = {cluster}\n{source}")
    with pytest.raises(InputError, match=error):
        Components(config.load(tmp_path / "t.toml")).checked()
