"""Polling and reading in a database with a long history, and a tenth as many live jobs."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from benchmarks import reading
from benchmarks.figures import Figure, Target, Work
from benchmarks.filling import fill
from benchmarks.measuring import apart, check, medians, peak_megabytes, seconds
from benchmarks.polling import Poller
from benchmarks.recording import END, Recording
from benchmarks.sites import Site, on_duty
from tracker.core.evidence import Phase
from tracker.schedulers.slurm.records import SEPARATOR

_SPLIT = "splitting it into a dict"
_POLL = Work("A poll of recorded output, with ten times as many ended", _SPLIT, Target(6, 100_000))
_MEMORY = Work("Its peak memory", target=Target(250, 100_000), unit="MB")
_HISTORY = Work("Its time", "with no history", Target(1.2, 100_000))
_FIRST = Work("A daemon's first such poll", _SPLIT)


class _Polls(NamedTuple):
    first: float
    later: float
    megabytes: float


def trial(folder: Path, size: int, rounds: int) -> Iterator[Figure]:
    recording, live = Recording(folder / "recorded"), size // 10
    full = _site(folder / "full", recording, ended=size, live=live)
    young = _site(folder / "young", recording, ended=0, live=live)
    empty = _site(folder / "empty", recording, ended=1, live=0)

    turns = [[apart(_polls, site, live, rounds) for site in (full, young)] for _ in range(2)]
    ours, without = (min(its, key=attrgetter("later")) for its in zip(*turns, strict=True))
    [split] = medians(partial(_split, (full.folder / "queue").read_text()), rounds=rounds)
    yield Figure(_POLL, live, ours.later, split, ours.megabytes)
    yield Figure(_MEMORY, live, ours.megabytes)
    yield Figure(_HISTORY, live, ours.later, without.later)
    yield Figure(_FIRST, live, ours.first, split, ours.megabytes)
    yield from reading.trial(full, empty, size, rounds)


def _site(folder: Path, recording: Recording, *, ended: int, live: int) -> Site:
    running = recording.record
    finished = running._replace(phase=Phase.COMPLETED, detail="COMPLETED", exit_code=0)
    with Site.new(folder).open() as context:
        if ended:
            fill(context, ended, running, finished)
        ids = fill(context, live, running) if live else ()
    return Site.new(folder, recording.play(folder / "queue", ids))


def _polls(site: Site, live: int, rounds: int) -> _Polls:
    site.be_like_a_daemon()
    with on_duty(site) as shift:
        poller = Poller(shift)
        with poller.changing_nothing():
            first = seconds(poller.poll)
            [later] = medians(poller.poll, rounds=rounds)
        check(len(poller.matched) == live, "each job was found in the queue")
    return _Polls(first, later, peak_megabytes())


def _split(text: str) -> dict[str, list[str]]:
    rows = (row.split(SEPARATOR) for row in text.split(f"{END}\n"))
    return {fields[0]: fields for fields in rows}
