"""These trials time polls of long queues, and reads with many ended jobs."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import reading
from benchmarks.figures import Figure, Target, Work
from benchmarks.filling import fill, vary
from benchmarks.measuring import check, in_new_process, long_rounds, peak_megabytes, seconds
from benchmarks.polling import Poller
from benchmarks.recording import END, Recording
from benchmarks.sites import Site, count, open_session
from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.core.usage import Usage
from tracker.schedulers.slurm.records import SEPARATOR

_SPLIT = "splitting it into a dict"
_POLL = Work("A poll of recorded output, with ten times as many ended", _SPLIT)
_HISTORY = Work("That poll", "with no history", Target(1.2, 100_000))
_FIRST = Work("A daemon's first such poll", _SPLIT, Target(8, 100_000))
_ALL_START = Work("Such a poll in which every job starts", _SPLIT, Target(30, 100_000))
_UPGRADED = Work("The first such poll after an upgrade", _SPLIT)
_HUGE_POLL = Work("A poll of a very long queue", _SPLIT, Target(3, 1_000_000))
_HUGE_MEMORY = Work(
    "The peak memory of such polls, even if every job starts",
    target=Target(1000, 1_000_000),
    unit="MB",
)
_QUEUED = SchedulerRecord("", Phase.QUEUED, "PENDING")


class _Polls(NamedTuple):
    first: float
    later: float
    megabytes: float


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    recording, live = Recording(directory / "recorded"), size // 10
    running, starts = recording.record, []
    full = _make_site(directory / "full", recording, running, ended=size, live=live)
    empty = _make_site(directory / "empty", recording, running, ended=1, live=0)
    upgraded, _ = in_new_process(_time_reading_all, full, live)
    yield Figure(_UPGRADED, live, upgraded, in_new_process(_time_splitting, full, rounds))

    turns = []
    for turn in long_rounds(rounds):
        young = _make_site(directory / str(turn), recording, _QUEUED, ended=0, live=live)
        took, megabytes = in_new_process(_time_reading_all, young, live)
        split = in_new_process(_time_splitting, full, rounds)
        starts.append((took, split))
        ours, without = (in_new_process(_time_polls, site, rounds) for site in (full, young))
        turns.append((ours, without, split))
    yield Figure.of_turns(_ALL_START, live, starts, megabytes)
    yield Figure.of_turns(_FIRST, live, ((it.first, split) for it, _, split in turns))
    yield Figure.of_turns(_POLL, live, ((it.later, s) for it, _, s in turns), ours.megabytes)
    yield Figure.of_turns(_HISTORY, live, ((it.later, other.later) for it, other, _ in turns))
    yield from reading.trial(full, empty, size, rounds)


def long_queue(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    site = _make_site(directory, Recording(directory / "recorded"), _QUEUED, ended=0, live=size)
    _, megabytes = in_new_process(_time_reading_all, site, size)
    turns = [
        (in_new_process(_time_polls, site, 1), in_new_process(_time_splitting, site, 1))
        for _ in long_rounds(rounds)
    ]
    most = max(polls.megabytes for polls, _ in turns)
    yield Figure.of_turns(_HUGE_POLL, size, ((polls.later, split) for polls, split in turns), most)
    yield Figure(_HUGE_MEMORY, size, max(most, megabytes))


def _make_site(
    directory: Path, recording: Recording, stored_as: SchedulerRecord, *, ended: int, live: int
) -> Site:
    """Make a site whose live jobs are stored as `stored_as`, while squeue shows them running."""
    running, failures = recording.record, ended // 5
    # With its figures, no command has to ask accounting about an ended job.
    measured = running._replace(usage=Usage(run_seconds=60, cpu_seconds=55, max_rss_bytes=2**30))
    finished = measured._replace(phase=Phase.COMPLETED, detail="COMPLETED", exit_code=0)
    failed = measured._replace(phase=Phase.FAILED, reason=Reason.EXIT_CODE, exit_code=1)
    with Site.new(directory).open() as context:
        fill(context, failures, running, failed)
        fill(context, ended - failures, running, finished)
        if ended:
            vary(context, range(1, ended + 1))
        ids = fill(context, live, stored_as)
    return Site.new(directory, recording.write_queue(directory / "queue", ids))


def _time_polls(site: Site, rounds: int) -> _Polls:
    """Time the polls of a new daemon, after another has polled the same queue."""
    site.configure_like_daemon()
    with open_session(site) as session:
        poller = Poller(session)
        with poller.changing_nothing():
            first = seconds(poller.poll)
            later = statistics.median(seconds(poller.poll) for _ in range(rounds))
    return _Polls(first, later, peak_megabytes())


def _time_reading_all(site: Site, live: int) -> tuple[float, float]:
    """Time a poll that has to apply the rules to every job, and return its peak memory too."""
    site.configure_like_daemon()
    with open_session(site) as session:
        took = seconds((poller := Poller(session)).poll)
        check(poller.jobs_read == live, "each job was read")
        check(count(session.context, "running") == live, "each job is running")
    return took, peak_megabytes()


def _time_splitting(site: Site, rounds: int) -> float:
    site.configure_like_daemon()
    text = (site.directory / "queue").read_text()

    def split() -> dict[str, list[str]]:
        rows = (row.split(SEPARATOR) for row in text.split(f"{END}\n"))
        return {fields[0]: fields for fields in rows}

    return statistics.median(seconds(split) for _ in range(rounds))
