"""These trials time submissions and polls on a real Slurm, against PSI/J. No job ever runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psij
import sqlalchemy as sa

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import (
    check,
    in_new_process,
    long_rounds,
    peak_megabytes,
    seconds,
    take_turns,
)
from benchmarks.peer import Peer
from benchmarks.polling import Poller
from benchmarks.sites import Site, Stopwatch, open_session
from sandboxes import Sandbox, output_of, start_sandbox

_SEPARATE = Work("Separate jobs until released", "PSI/J", Target(0.9, 1_000))
_BESIDE_A_LOOP = Work("The same jobs", "a bare loop of sbatch", Target(1, 1_000))
_ONE_BY_ONE = Work("The same jobs with `priority/multifactor`, and so one at a time", "PSI/J")
_ARRAY = Work("An array until released", "PSI/J, as separate jobs", Target(0.03, 10_000))
_POLL = Work("A poll of unchanged jobs", "PSI/J", Target(1, 10_000))
_BARE_POLL = Work("The same poll", "its squeue alone")
_MOST_BESIDE_PEERS = 1_000
"""With more separate jobs than this, only the tracker is timed, to show how its time grows."""


def separate_jobs(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    (rows := directory / "jobs.jsonl").write_text('{"command": ["true"]}\n' * size)
    ours, peer, loop, in_turn = list[float](), list[float](), list[float](), list[float]()
    polls: list[Figure] = []
    for turn in range(rounds if size <= _MOST_BESIDE_PEERS else 1):
        with slurm_with_partition_down():
            site, took, megabytes = time_until_released(
                directory / f"basic-{turn}", size, "", "--from", rows
            )
            _check_order(size)
            ours.append(took)
            polls = polls or in_new_process(_time_polls, site, size, rounds)
        if size <= _MOST_BESIDE_PEERS:
            peer.append(_time_peer_submissions(size))
            loop.append(_time_loop(directory, size))
        if size <= _MOST_BESIDE_PEERS and turn in long_rounds(rounds):
            with slurm_with_partition_down(priority="multifactor"):
                folder = directory / f"multifactor-{turn}"
                in_turn.append(time_until_released(folder, size, "", "--from", rows)[1])
    if peer:
        yield Figure.of_turns(_SEPARATE, size, zip(ours, peer, strict=True), megabytes)
        yield Figure.of_turns(_BESIDE_A_LOOP, size, zip(ours, loop, strict=True))
        yield Figure.of_turns(_ONE_BY_ONE, size, zip(in_turn, peer, strict=False))
    else:
        yield Figure(_SEPARATE, size, ours[0], megabytes=megabytes)
    yield from polls


def array(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    turns = []
    for turn in long_rounds(rounds):
        with slurm_with_partition_down():
            _, ours, megabytes = time_until_released(
                directory / str(turn), size, "", f"--array=1-{size}", "--", "true"
            )
        turns.append((ours, _time_peer_submissions(size)))
    yield Figure.of_turns(_ARRAY, size, turns, megabytes)


@contextmanager
def slurm_with_partition_down(
    *, accounting: bool = False, priority: str = "basic"
) -> Iterator[None]:
    """Run a new Slurm whose partition is down, so that its jobs stay in the queue."""
    with start_sandbox(
        "slurm",
        *([] if accounting else ["--no-accounting"]),
        SLURM_SANDBOX_MIN_JOB_AGE="2",
        SLURM_SANDBOX_EXTRA_CONF=f"PriorityType=priority/{priority}",
    ):
        output_of("scontrol", "update", "PartitionName=main", "State=DOWN")
        yield


def time_until_released(
    directory: Path, size: int, settings: str, *arguments: str | Path, node: Sandbox | None = None
) -> tuple[Site, float, float]:
    """Time a daemon from the start of `tracker submit` until the last release returns.

    Return the site, the seconds, and the daemon's peak memory in megabytes. Slurm is on the `node`,
    if one is given.
    """
    directory.mkdir(exist_ok=True)
    scontrol = Stopwatch(node.directory if node else directory, "scontrol")
    site = Site.new(directory, scontrol.setting + settings)
    with site.daemon() as pid:
        began = time.time()
        site.run("submit", *arguments)
        site.wait_for(size, "submitted")
        megabytes = peak_megabytes(pid)
    _check_queue(size, node)
    return site, scontrol.times[-1] - began, megabytes


def _time_peer_submissions(size: int) -> float:
    with slurm_with_partition_down(), TemporaryDirectory() as directory:
        peer = Peer(Path(directory))
        took = seconds(lambda: [peer.submit("/bin/true") for _ in range(size)])
        _check_queue(size)
    return took


def _time_loop(directory: Path, size: int) -> float:
    (script := directory / "job.sh").write_text("#!/bin/sh\ntrue\n")
    loop = f'for _ in $(seq {size}); do sbatch "$0"; done'
    with slurm_with_partition_down():
        took = seconds(lambda: output_of("bash", "-c", loop, script))
        _check_queue(size)
    return took


def _check_order(size: int) -> None:
    wrappers = output_of("squeue", "--noheader", "--sort=-p", "--format=%o").split()
    ids = [int(Path(wrapper).parent.name) for wrapper in wrappers]
    check(ids == list(range(1, size + 1)), "the jobs will start in the order of their submission")


def _check_queue(size: int, node: Sandbox | None = None) -> None:
    run = node.run if node else output_of
    priorities = run("squeue", "--noheader", "--array", "--format=%Q").split()
    check(len(priorities) == size and "0" not in priorities, f"Slurm has {size} jobs, none held")


def _time_polls(site: Site, size: int, rounds: int) -> list[Figure]:
    site.configure_like_daemon()
    peer = Peer(site.directory)
    with open_session(site) as session:
        with session.context.database.read() as connection:
            native_ids = connection.scalars(sa.text("SELECT native_id FROM jobs")).all()
        attached = list(map(peer.attach, native_ids))
        poller = Poller(session)
        poller.settle()
        peer.poll()
        with poller.changing_nothing():
            turns = take_turns(poller.poll, peer.poll, poller.repeat_query, rounds=3 * rounds)
    check(all(job.status.state == psij.JobState.QUEUED for job in attached), "PSI/J saw each job")
    return [
        Figure.of_turns(_POLL, size, (turn[:2] for turn in turns), peak_megabytes()),
        Figure.of_turns(_BARE_POLL, size, (turn[::2] for turn in turns)),
    ]
