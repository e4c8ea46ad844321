"""This trial times polls and reads with many ended jobs, and a tenth as many live ones."""

from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from benchmarks import reading
from benchmarks.figures import Figure, Target, Work
from benchmarks.filling import fill
from benchmarks.measuring import check, in_new_process, medians, peak_megabytes, seconds
from benchmarks.polling import Poller
from benchmarks.recording import END, Recording
from benchmarks.sites import Site, count, open_session
from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.core.usage import Usage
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


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    recording, live = Recording(directory / "recorded"), size // 10
    running = recording.record
    full = _make_site(directory / "full", recording, running, ended=size, live=live)
    no_history = _make_site(directory / "young", recording, running, ended=0, live=live)
    empty = _make_site(directory / "empty", recording, running, ended=1, live=0)
    queued = _make_site(directory / "queued", recording, _QUEUED, ended=0, live=live)

    turns = [
        [in_new_process(_time_polls, site, live, rounds) for site in (full, no_history)]
        for _ in range(2)
    ]
    ours, without = (min(samples, key=attrgetter("later")) for samples in zip(*turns, strict=True))
    split = min(in_new_process(_time_splitting, full, rounds) for _ in turns)
    yield Figure(_POLL, live, ours.later, split, ours.megabytes)
    yield Figure(_MEMORY, live, ours.megabytes)
    yield Figure(_HISTORY, live, ours.later, without.later)
    yield Figure(_FIRST, live, ours.first, split, ours.megabytes)
    took, megabytes = in_new_process(_time_mass_start, queued, live)
    yield Figure(_ALL_START, live, took, split, megabytes)

    yield from reading.trial(full, empty, size, rounds)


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
        ids = fill(context, live, stored_as)
    return Site.new(directory, recording.write_queue(directory / "queue", ids))


def _time_polls(site: Site, live: int, rounds: int) -> _Polls:
    site.configure_like_daemon()
    with open_session(site) as session:
        poller = Poller(session)
        with poller.changing_nothing():
            first = seconds(poller.poll)
            [later] = medians(poller.poll, rounds=rounds)
    return _Polls(first, later, peak_megabytes())


def _time_mass_start(site: Site, live: int) -> tuple[float, float]:
    site.configure_like_daemon()
    with open_session(site) as session:
        took = seconds(Poller(session).poll)
        check(count(session.context, "running") == live, "each job has started")
    return took, peak_megabytes()


def _time_splitting(site: Site, rounds: int) -> float:
    site.configure_like_daemon()
    text = (site.directory / "queue").read_text()

    def split() -> dict[str, list[str]]:
        rows = (row.split(SEPARATOR) for row in text.split(f"{END}\n"))
        return {fields[0]: fields for fields in rows}

    return medians(split, rounds=rounds)[0]
