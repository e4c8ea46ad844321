"""This trial times the read-only commands and pages, with a long history and with none."""

import time
from collections.abc import Iterator
from functools import partial

import requests

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import medians, seconds
from benchmarks.sites import Site
from tracker.web.cache import FRESH_FOR

_EMPTY = "with one job"
_QUICK = Target(1.3, 1_000_000)
_COMMANDS = {
    "list": _QUICK,
    "show 1": _QUICK,
    "stuck": _QUICK,
    "list --state=failed": None,
    "list --label=found=nowhere": None,
}
_PAGES = {"The status page": "", "A job's page": "jobs/1", "`/metrics`": "metrics"}


def trial(full: Site, empty: Site, size: int, rounds: int) -> Iterator[Figure]:
    for command, target in _COMMANDS.items():
        candidates = (partial(site.run, *command.split()) for site in (full, empty))
        yield Figure(
            Work(f"`tracker {command}`", _EMPTY, target), size, *medians(*candidates, rounds=rounds)
        )
    candidates = (partial(site.run, "stats") for site in (full, empty))
    yield Figure(Work("`tracker stats`", _EMPTY), size, *medians(*candidates, rounds=1))

    with full.serving() as url, requests.Session() as browser:
        browser.trust_env = False

        def get(path: str) -> None:
            browser.get(url + path, timeout=60).raise_for_status()

        for path in _PAGES.values():
            get(path)
        for name, path in _PAGES.items():
            if rounds > 1:
                time.sleep(FRESH_FOR.total_seconds())  # The cached result must expire first.
            yield Figure(Work(name), size, seconds(partial(get, path)))
