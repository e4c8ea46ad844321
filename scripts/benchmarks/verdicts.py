"""This trial compares the verdicts of the tracker and PSI/J when things go wrong on Slurm."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psij

from benchmarks.measuring import wait_until
from benchmarks.peer import Peer
from benchmarks.sites import Site
from sandboxes import Sandbox, output_of, start_sandbox
from tracker import Tracker


class Verdicts(NamedTuple):
    what_happens: str
    truth: str
    ours: str
    theirs: str


class _Pair:
    """A pair is the same job from each tool. Both run until `end`, and then exit with 3."""

    def __init__(self, directory: Path) -> None:
        self._site, self._signal = Site.new(directory), directory / "end"
        script = 'until [ -e "$0" ]; do sleep 0.2; done; exit 3'
        command = ("/bin/sh", "-c", script, str(self._signal))
        self._peer = Peer(directory)
        self._theirs = self._peer.submit(*command)
        with Tracker.open(self._site.settings) as tracker:
            self._id = tracker.submit(command=command, workdir=directory).id

            def both_run() -> bool:
                self.poll()
                is_active = self._theirs.status.state == psij.JobState.ACTIVE
                return is_active and tracker.get(self._id).state == "running"

            wait_until("both jobs run", both_run)

    def poll(self) -> None:
        with ThreadPoolExecutor() as pool:
            theirs = pool.submit(self._peer.poll)
            self._site.run("run", "--once")
            theirs.result()

    def end(self) -> None:
        self._signal.touch()

    def restart(self) -> None:
        """Restart PSI/J, and give it the job's native id, which it does not store.

        The tracker needs no restart, because each of its polls is a new process.
        """
        self._peer = Peer(self._site.directory)
        self._theirs = self._peer.attach(str(self._theirs.native_id))

    def verdicts(self) -> tuple[str, str]:
        with Tracker.open(self._site.settings) as tracker:
            ours, theirs = tracker.get(self._id), self._theirs.status
        return _describe_end(ours.state, ours.exit_code), _describe_end(
            theirs.state, theirs.exit_code
        )


def trial(directory: Path) -> Iterator[Verdicts]:
    fast_settings = {
        "SLURM_SANDBOX_MIN_JOB_AGE": "2",
        "SLURM_SANDBOX_EXTRA_CONF": "MessageTimeout=2",
    }
    with start_sandbox("slurm", **fast_settings) as slurm:
        yield _try_cancel(_Pair(directory / "cancelled"))
        yield _try_restart(_Pair(directory / "restart"))
        yield _try_outage(_Pair(directory / "outage"), slurm)


def _try_cancel(pair: _Pair) -> Verdicts:
    output_of("scancel", "--me")
    _wait_for_purge()
    pair.poll()
    return Verdicts(
        "Someone cancels it, and Slurm purges it between polls", "cancelled", *pair.verdicts()
    )


def _try_restart(pair: _Pair) -> Verdicts:
    pair.end()
    _wait_for_purge()
    pair.restart()
    pair.poll()
    what = "It fails and is purged during a restart (PSI/J is handed its id)"
    return Verdicts(what, "failed, exit 3", *pair.verdicts())


def _try_outage(pair: _Pair, slurm: Sandbox) -> Verdicts:
    slurm.control("stop", "slurmctld")
    for _ in range(3):
        pair.poll()
    slurm.control("up")
    pair.poll()
    truth = output_of("squeue", "--noheader", "--format=%T").lower().split()
    return Verdicts("slurmctld is down for three polls", ", ".join(set(truth)), *pair.verdicts())


def _wait_for_purge() -> None:
    wait_until("the queue is empty", lambda: not output_of("squeue", "--noheader", "--states=all"))


def _describe_end(state: object, exit_code: int | None) -> str:
    return str(state).lower() + ("" if exit_code is None else f", exit {exit_code}")
