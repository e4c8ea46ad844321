"""This trial times storing an HTCondor JSON log, against HTCondor's bindings only parsing it."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Event

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, in_new_process, long_rounds, peak_megabytes, seconds
from benchmarks.sites import CLUSTER, Site, count, hold_lease
from sandboxes import TESTS
from tracker.engine.poll_source import poll_source
from tracker.store import leases

_LOG = Work("An HTCondor JSON log, stored", "the bindings, parsing only", Target(1.5, 200_000))
_JOBS_AT_ONCE = 1000


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    job_events = _load_job_events()
    jobs = max(size // len(job_events), 1)
    with (path := directory / "EventLog").open("w") as file:
        file.writelines(_generate_events(job_events, jobs))
    source = f"""
        [sources.pool]
        kind = "htcondor-log"
        cluster = "{CLUSTER}"
        path = {json.dumps(str(path))}
    """
    turns = []
    for turn in long_rounds(rounds):
        site = Site.new(directory / str(turn), source, scheduler="htcondor")
        took, megabytes = in_new_process(_store, site, jobs)
        turns.append((took, in_new_process(_parse, path, jobs * len(job_events))))
    yield Figure.of_turns(_LOG, size, turns, megabytes)


def _load_job_events() -> list[str]:
    """Return the events of one job, as a real pool logged them."""
    text = (TESTS / "captures/htcondor/events.json").read_text()
    return [event for event in re.findall(r"(?s)\{\n.*?\n\}\n", text) if '"Cluster": 1,' in event]


def _generate_events(job_events: list[str], jobs: int) -> Iterator[str]:
    """Yield a copy of the events for each job.

    Many jobs are live at once, so that one job's events are far apart, as in a busy pool.
    """
    at = datetime.now(UTC).astimezone().replace(tzinfo=None) - timedelta(hours=12)
    for first in range(1, jobs + 1, _JOBS_AT_ONCE):
        for event, ad in zip(job_events[::2], job_events[1::2], strict=True):
            for job in range(first, min(first + _JOBS_AT_ONCE, jobs + 1)):
                at += timedelta(milliseconds=10)
                stamp = f'"EventTime": "{at.isoformat(timespec="milliseconds")}"'
                text = (event + ad).replace('"Cluster": 1,', f'"Cluster": {job},')
                yield re.sub(r'"EventTime": ".*"', stamp, text)


def _store(site: Site, jobs: int) -> tuple[float, float]:
    site.configure_like_daemon()
    with site.open() as context, hold_lease(context, leases.for_source("pool")) as lease:
        took = seconds(lambda: poll_source(context, context.sources["pool"], lease, Event()))
        check(count(context, "finished") == jobs, "each job in the log has finished")
    return took, peak_megabytes()


def _parse(path: Path, events: int) -> float:
    import htcondor2  # A late import does not count as the tracker's memory.

    def parse() -> None:
        read = sum(1 for _ in htcondor2.JobEventLog(str(path)).events(stop_after=0))
        check(read == events, "the bindings read each event")

    return seconds(parse)
