"""Nothing that the tracker starts inherits a signal that was ignored or blocked in the tracker."""

import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.rig import FakeSlurm
from tests.support.site import eventually

pytestmark = pytest.mark.sqlite

DISABLED = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "CHLD")}
NOTHING_DISABLED = {"SigBlk": set(), "SigIgn": set()}
HERE = {"scheduler": "local", "poll_interval": "0.2s"}


def disable_signals():
    for number in DISABLED:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2, signal.SIGALRM})


def probe(site, name):
    """Return a command that saves its own signal masks. It uses no shell, which may change them."""
    return ["dd", "status=none", "if=/proc/self/status", f"of={site.folder / name}"]


def masks(site, name):
    """Return the signals in each mask that the probe saved, except those that glibc reserves."""
    file = site.folder / name
    text = eventually(lambda: file.exists() and file.read_text())
    fields = dict(line.split(":", 1) for line in text.splitlines())
    return {
        mask: {
            number for number in signal.valid_signals() if int(fields[mask], 16) >> number - 1 & 1
        }
        for mask in NOTHING_DISABLED
    }


def submit_probes(site):
    hook = shlex.join(["exec", *probe(site, "hook")])
    return site.submit("--cluster", "here", "--prepare", hook, "--", *probe(site, "job"))


@pytest.mark.parametrize("command", ["wait 1 2", "run", "run --detach"])
def test_jobs_hooks_reporters_and_scheduler_commands_get_default_signals(site, command):
    # This probe uses awk because dd would reject sbatch's arguments.
    output = site.folder / "scheduler"
    copy = f'BEGIN {{ while ((getline < "/proc/self/status") > 0) print > "{output}" }}'
    commands = FakeSlurm(site.folder).commands | {"sbatch": ["awk", "--", copy]}
    site.configure(
        settings={"reporters": {"it": {"kind": "command", "command": probe(site, "reporter")}}},
        here=HERE,
        hpc={"scheduler": "slurm", "commands": commands},
    )
    submit_probes(site)
    site.submit("--cluster", "hpc", "--", "true")
    site.start(*command.split(), preexec_fn=disable_signals)
    try:
        found = {name: masks(site, name) for name in ("job", "hook", "reporter", "scheduler")}
    finally:
        if "--detach" in command:
            site.run("stop")
    assert found == dict.fromkeys(found, NOTHING_DISABLED)


def test_jobs_and_hooks_get_default_signals_under_a_program_that_uses_the_api(site):
    job = submit_probes(site)
    program = f"from tracker import Tracker; Tracker.open({str(site.config)!r}).wait({job})"
    subprocess.run(
        [sys.executable, "-c", program], preexec_fn=disable_signals, check=True, timeout=60
    )
    assert (masks(site, "job"), masks(site, "hook")) == (NOTHING_DISABLED, NOTHING_DISABLED)


def test_a_daemon_still_ignores_the_signals_that_it_was_started_to_ignore(site):
    daemon = site.start("run", preexec_fn=disable_signals)
    daemon.stderr.readline()
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1):
        daemon.send_signal(number)
    site.until(site.submit("--", "true"), "finished")
    assert daemon.poll() is None
