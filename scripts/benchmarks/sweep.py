"""This trial times `tracker submit --each`, from the start of the command until it has ended.

It then times the page of that sweep.
"""

import secrets
import time
from collections.abc import Iterator
from pathlib import Path

import requests
import sqlalchemy as sa

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, long_rounds, seconds
from benchmarks.sites import Site, count
from tracker.web.cache import FRESH_FOR

_STORED = Work("A sweep from a table, stored", target=Target(10, 100_000))
_PAGE = Work("Its page, once it has ended")
_SORTED = Work("That page again, sorted by a parameter")
_END_ALL = """
    UPDATE tracker_jobs SET attempt = 1, started_at = created_at, ended_at = created_at,
        state = CASE id % 10 WHEN 0 THEN 'failed' ELSE 'finished' END,
        reason = CASE id % 10 WHEN 0 THEN 'timeout' END
"""
_ADD_USAGE = """
    INSERT INTO tracker_usage (job_id, attempt, run, cluster, outcome, reason, status, tries,
        run_seconds, max_rss_bytes, requested_memory_bytes, time_limit_seconds)
    SELECT id, 1, 1, cluster, state, reason, 'recorded', 0,
        id % 3600, id % 999 * 1048576, (1 + id % 4) * 1073741824, 3600
    FROM tracker_jobs
"""


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    """Store a sweep whose rows each have their own arguments, name, output and variables."""
    script, table = directory / "train.sh", directory / "params.csv"
    script.write_text('#!/bin/sh\necho "$@"\n')
    rows = (f"0.{row % 1000:03},{row // 1000},{1 + row % 4}G\n" for row in range(size))
    table.write_text("lr,seed,mem\n" + "".join(rows))
    options = ["--each", str(table), "--key=sweep", "--name=train-{lr}", "--memory={mem}"]
    options += ["--output", f"{directory}/runs-{{lr}}/{{seed}}.log"]

    def store(number: int) -> float:
        site = Site.new(directory / f"site-{number}", scheduler="local")
        site.run("db", "upgrade")
        took = seconds(lambda: site.run("submit", *options, script, "--lr={lr}", "--seed={seed}"))
        with site.open() as context:
            check(count(context, "pending") == size, "each row is a pending job")
        return took

    yield Figure.of_turns(_STORED, size, ([store(turn)] for turn in long_rounds(rounds)))
    yield from _time_page(directory / "site-0", size, len(long_rounds(rounds)))


def _time_page(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    """Make up an end and a run for each job, and time the sweep's page with its parameters."""
    (file := directory / "token").touch(mode=0o600)
    file.write_text(token := secrets.token_hex())
    web = f'[web]\ntoken_file = "{file}"\nshow_parameters = true'
    site = Site.new(directory, web, scheduler="local")
    with site.open() as context, context.database.write(patient=True) as connection:
        connection.execute(sa.text(_END_ALL))
        connection.execute(sa.text(_ADD_USAGE))
    with site.serving() as url, requests.Session() as browser:
        browser.trust_env, browser.auth = False, ("", token)

        def time_get(query: str) -> float:
            began, reply = time.perf_counter(), browser.get(f"{url}sweeps/1{query}", timeout=60)
            check(f"{size:,} of {size:,} ended" in reply.text, "the page has every job")
            return time.perf_counter() - began

        times = []
        for number in range(rounds):
            time.sleep(FRESH_FOR.total_seconds() if number else 0)  # The cache must expire first.
            times.append((time_get(""), time_get("?sort=-lr")))
    for work, samples in zip((_PAGE, _SORTED), zip(*times, strict=True), strict=True):
        yield Figure.of_turns(work, size, zip(samples))
