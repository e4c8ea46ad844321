"""These trials time submissions and polls on a real Slurm, against PSI/J. No job ever runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import psij
import sqlalchemy as sa

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, in_new_process, medians, peak_megabytes, seconds
from benchmarks.peer import Peer
from benchmarks.polling import Poller
from benchmarks.sites import Site, Stopwatch, open_session
from sandboxes import Sandbox, output_of, start_sandbox

AT_ONCE = 4

_ONE_BY_ONE = Work(
    "Separate jobs until released, one sbatch at a time", "PSI/J", Target(1.25, 1_000)
)
_TOGETHER = Work(
    f"Separate jobs until released, `max_submitting = {AT_ONCE}`",
    "PSI/J, one at a time",
    Target(1.25, 1_000),
)
_ARRAY = Work("An array until released", "PSI/J, as separate jobs", Target(0.1, 10_000))
_POLL = Work("A poll of unchanged jobs", "PSI/J", Target(1.25, 10_000))
_BARE_POLL = Work("The same poll", "its squeue alone")


def separate_jobs(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    (rows := directory / "jobs.jsonl").write_text('{"command": ["true"]}\n' * size)
    theirs = _time_peer_submissions(size)
    for work, at_once in ((_ONE_BY_ONE, 1), (_TOGETHER, AT_ONCE)):
        with slurm_with_partition_down():
            settings = f"max_submitting = {at_once}"
            site, ours, megabytes = time_until_released(
                directory / str(at_once), size, settings, "--from", rows
            )
            yield Figure(work, size, ours, theirs, megabytes)
            if work is _TOGETHER:
                yield from in_new_process(_time_polls, site, size, rounds)


def array(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    theirs = _time_peer_submissions(size)
    with slurm_with_partition_down():
        _, ours, megabytes = time_until_released(
            directory, size, "", f"--array=1-{size}", "--", "true"
        )
    yield Figure(_ARRAY, size, ours, theirs, megabytes)


@contextmanager
def slurm_with_partition_down(*, accounting: bool = False) -> Iterator[None]:
    """Run a new Slurm whose partition is down, so that its jobs stay in the queue."""
    with start_sandbox(
        "slurm", *([] if accounting else ["--no-accounting"]), SLURM_SANDBOX_MIN_JOB_AGE="2"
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


@cache
def _time_peer_submissions(size: int) -> float:
    with slurm_with_partition_down(), TemporaryDirectory() as directory:
        peer = Peer(Path(directory))
        took = seconds(lambda: [peer.submit("/bin/true") for _ in range(size)])
        _check_queue(size)
    return took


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
            ours, theirs, bare = medians(
                poller.poll, peer.poll, poller.repeat_query, rounds=3 * rounds
            )
    check(all(job.status.state == psij.JobState.QUEUED for job in attached), "PSI/J saw each job")
    return [
        Figure(_POLL, size, ours, theirs, peak_megabytes()),
        Figure(_BARE_POLL, size, ours, bare),
    ]
