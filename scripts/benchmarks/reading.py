"""This trial times the read-only commands and pages, with a long history and with none."""

import time
from collections.abc import Iterator
from functools import partial

import requests

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import long_rounds, seconds, take_turns
from benchmarks.sites import Site
from tracker.web.cache import FRESH_FOR

_EMPTY = "with one job"
_QUICK = Target(1.3, 1_000_000)
_COMMANDS = {
    "list": _QUICK,
    "show 1": _QUICK,
    "stuck": _QUICK,
    "stats": Target(1.5, 1_000_000),
    "list --state=failed": None,
    "list --label=sweep=1": _QUICK,
    "list --label=run=7": _QUICK,
    "list --group=group-1": _QUICK,
    "list --cluster=retired": _QUICK,
    "list --since=1s": _QUICK,
    "list --since=30d": _QUICK,
    "list --name=solve-1-*": _QUICK,
    "list --name=*-1": _QUICK,
    "list --sweep=1 --limit=50": _QUICK,
    "list --param=seed=1": _QUICK,
    "stats --label=sweep=1": None,
    "stats --since=7d": None,
}
"""The first sweep is the oldest, so a scan from the newest job would find it last."""
_PAGES = {"The status page": "", "A job's page": "jobs/1", "`/metrics`": "metrics"}


def trial(full: Site, empty: Site, size: int, rounds: int) -> Iterator[Figure]:
    for command, target in _COMMANDS.items():
        candidates = (partial(site.run, *command.split()) for site in (full, empty))
        work = Work(f"`tracker {command}`", _EMPTY, target)
        yield Figure.of_turns(work, size, take_turns(*candidates, rounds=rounds))

    with full.serving() as url, requests.Session() as browser:
        browser.trust_env = False

        def get(path: str) -> None:
            browser.get(url + path, timeout=60).raise_for_status()

        for path in _PAGES.values():
            get(path)
        turns = []
        for _ in long_rounds(rounds):
            times = []
            for path in _PAGES.values():
                if rounds > 1:
                    time.sleep(FRESH_FOR.total_seconds())  # The cached result must expire first.
                times.append(seconds(partial(get, path)))
            turns.append(times)
    for name, samples in zip(_PAGES, zip(*turns, strict=True), strict=True):
        yield Figure.of_turns(Work(name), size, zip(samples))
