"""Polling and reading in a database with a long history, and a tenth as many live jobs."""

from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from benchmarks import reading
from benchmarks.figures import Figure, Target, Work
from benchmarks.filling import fill
from benchmarks.measuring import apart, check, medians, peak_megabytes, seconds
from benchmarks.polling import Poller
from benchmarks.recording import END, Recording
from benchmarks.sites import Site, count, on_duty
from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.schedulers.slurm.records import SEPARATOR

_SPLIT = "splitting it into a dict"
_POLL = Work("A poll of recorded output, with ten times as many ended", _SPLIT, Target(6, 100_000))
_MEMORY = Work("Its peak memory", target=Target(250, 100_000), unit="MB")
_HISTORY = Work("Its time", "with no history", Target(1.2, 100_000))
_FIRST = Work("A daemon's first such poll", _SPLIT)
_ALL_START = Work("Such a poll in which every job starts", _SPLIT)
_QUEUED = SchedulerRecord("", Phase.QUEUED, "PENDING")


class _Polls(NamedTuple):
    first: float
    later: float
    megabytes: float


def trial(folder: Path, size: int, rounds: int) -> Iterator[Figure]:
    recording, live = Recording(folder / "recorded"), size // 10
    running = recording.record
    full = _site(folder / "full", recording, running, ended=size, live=live)
    young = _site(folder / "young", recording, running, ended=0, live=live)
    empty = _site(folder / "empty", recording, running, ended=1, live=0)
    queued = _site(folder / "queued", recording, _QUEUED, ended=0, live=live)

    turns = [[apart(_polls, site, live, rounds) for site in (full, young)] for _ in range(2)]
    ours, without = (min(its, key=attrgetter("later")) for its in zip(*turns, strict=True))
    split = min(apart(_splits, full, rounds) for _ in turns)
    yield Figure(_POLL, live, ours.later, split, ours.megabytes)
    yield Figure(_MEMORY, live, ours.megabytes)
    yield Figure(_HISTORY, live, ours.later, without.later)
    yield Figure(_FIRST, live, ours.first, split, ours.megabytes)
    took, megabytes = apart(_poll_in_which_all_start, queued, live)
    yield Figure(_ALL_START, live, took, split, megabytes)

    yield from reading.trial(full, empty, size, rounds)


def _site(
    folder: Path, recording: Recording, known_as: SchedulerRecord, *, ended: int, live: int
) -> Site:
    """The live jobs are stored as `known_as`, and recorded as running."""
    running, failures = recording.record, ended // 5
    finished = running._replace(phase=Phase.COMPLETED, detail="COMPLETED", exit_code=0)
    failed = running._replace(phase=Phase.FAILED, reason=Reason.EXIT_CODE, exit_code=1)
    with Site.new(folder).open() as context:
        fill(context, failures, running, failed)
        fill(context, ended - failures, running, finished)
        ids = fill(context, live, known_as)
    return Site.new(folder, recording.play(folder / "queue", ids))


def _polls(site: Site, live: int, rounds: int) -> _Polls:
    site.be_like_a_daemon()
    with on_duty(site) as session:
        poller = Poller(session)
        with poller.changing_nothing():
            first = seconds(poller.poll)
            [later] = medians(poller.poll, rounds=rounds)
        check(len(poller.matched) == live, "each job was found in the queue")
    return _Polls(first, later, peak_megabytes())


def _poll_in_which_all_start(site: Site, live: int) -> tuple[float, float]:
    site.be_like_a_daemon()
    with on_duty(site) as session:
        took = seconds(Poller(session).poll)
        check(count(session.context, "running") == live, "each job has started")
    return took, peak_megabytes()


def _splits(site: Site, rounds: int) -> float:
    site.be_like_a_daemon()
    text = (site.folder / "queue").read_text()

    def split() -> dict[str, list[str]]:
        rows = (row.split(SEPARATOR) for row in text.split(f"{END}\n"))
        return {fields[0]: fields for fields in rows}

    return medians(split, rounds=rounds)[0]
