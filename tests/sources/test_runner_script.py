"""The script in a runner's batch job, with a shell script in the place of GitHub's runner."""

import subprocess

import pytest

from tests.support.site import ROOT, eventually
from tracker.hosts.local import LocalHost
from tracker.sources.runners.files import Order, RunnerFiles
from tracker.sources.runners.service import Pool

NAME = "tracker-0a"
TAKE = "echo '2026-01-01 00:00:00Z: Running job: test'"
WAIT = "while :; do sleep 0.1; done"


class Node:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        self.files = RunnerFiles(LocalHost(folder), "gh")
        (folder / "runners/gh").mkdir(parents=True)

    def start(self, listener, *, version="echo 2.324.0", idle=60, directory=None):
        program = self.folder / "original/bin/Runner.Listener"
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f"#!/bin/bash\n[[ $1 == run ]] || {{ {version}; exit; }}\n{listener}\n")
        program.chmod(0o755)
        self.run("github_actions", program.parent.parent, idle, directory)

    def run(self, service, argument, idle=60, directory=None):
        parts = (f"{service}/functions.sh", "runners/runner.sh")
        script = "".join((ROOT / "tracker/sources" / part).read_text() for part in parts)
        arguments = (directory or self.files.directory, NAME, idle, argument)
        self.process = subprocess.Popen(
            ["bash", "-c", script, "runner.sh", *map(str, arguments)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def register(self, secret=b"the-secret"):
        self.files.give_secret(NAME, secret)
        self.order(Order.GO)

    def order(self, order):
        self.files.give_order(NAME, Pool("hpc", ""), order)

    @property
    def notes(self):
        return self.files.read().get(NAME)

    def end(self):
        """Wait for the script, check that it has cleaned up, and return how it ended."""
        self.output, _ = self.process.communicate(timeout=30)
        assert not (self.folder / NAME).exists()
        assert not list(self.folder.rglob("*.secret"))
        return self.notes and self.notes.end, self.process.returncode


@pytest.fixture
def node(tmp_path):
    yield (node := Node(tmp_path))
    node.process.kill()
    node.process.wait()


@pytest.mark.parametrize(
    ("listener", "end", "said"),
    [
        (f"{TAKE}; mkdir -p a/b; chmod 0 a", ("done", 0), "Running job"),
        ("echo no network; echo; exit 2", ("broken", 1), "no network"),
        ("printf 'cut short'; exit 2", ("broken", 1), "cut short"),
        ("exit 7", ("too_old", 1), ""),
        ("echo Runner version v2.1 is deprecated; exit 1", ("too_old", 1), "deprecated"),
        ("touch update.finished .runner; exit 4", ("broken", 1), ""),
        (
            f"[[ -e .runner ]] || {{ touch update.finished .runner; exit 4; }}; {TAKE}",
            ("done", 0),
            "",
        ),
        ("[[ $ACTIONS_RUNNER_INPUT_JITCONFIG == the-secret && $* == run ]]", ("done", 0), ""),
        ("trap 'exit 0' INT; kill -INT $$; exit 1", ("done", 0), ""),
    ],
)
def test_it_says_how_the_runner_ended(node, listener, end, said):
    node.register()
    node.start(listener)
    assert node.end() == end
    assert said in node.notes.last_words
    assert said in node.output


def test_a_runner_that_cannot_run_never_asks_to_be_registered(node):
    node.start("", version="echo libicu is missing; echo '  at Main()'; false")
    assert (node.end(), node.notes.is_ready) == (("broken", 1), False)
    assert node.notes.last_words.endswith("libicu is missing")


def test_a_node_that_cannot_see_the_state_folder_says_so(node):
    node.start("", directory="/no/such")
    assert node.end() == (None, 1)
    assert "shared file system" in node.output


@pytest.mark.parametrize("is_registered", [False, True])
def test_it_gives_up_the_allocation_without_the_tracker(node, is_registered):
    if is_registered:
        node.register()
    node.start(WAIT, idle=0)
    assert node.end() == ("idle" if is_registered else "unregistered", 0)


@pytest.mark.parametrize("is_registered", [False, True])
def test_an_order_stops_an_idle_runner(node, is_registered):
    if is_registered:
        node.register()
    node.start(f"touch ../up; {WAIT}")
    eventually((node.folder / "up").exists if is_registered else lambda: node.notes)
    node.order(Order.STOP)
    assert node.end() == ("stopped", 0)


def test_only_the_order_to_kill_stops_a_busy_runner(node):
    node.register()
    node.start(f"trap 'echo was killed; exit' TERM; {TAKE}; {WAIT}")
    eventually(lambda: node.notes.job)
    node.order(Order.STOP)
    with pytest.raises(subprocess.TimeoutExpired):
        node.process.wait(1.5)
    node.order(Order.KILL)
    assert node.end() == ("done", 0)
    assert "was killed" in node.output


def test_a_signal_reaches_the_runner_and_a_second_run_starts_none(node):
    node.register()
    node.start(f"trap 'echo was told; exit' TERM; {TAKE}; {WAIT}")
    eventually(lambda: node.notes.job)
    node.process.terminate()
    assert node.end() == ("signalled", 1)
    assert "was told" in node.output
    node.start(TAKE)
    assert node.end() == ("signalled", 1)
    assert "only once" in node.output
