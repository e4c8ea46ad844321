"""The commands print what docs/looking.md shows."""

import re
import shlex
from contextlib import closing

from tests.support.manual import every
from tests.support.terminal import converse
from tracker import config
from tracker.store import ids, schema

EXAMPLES = every("console", "docs/looking.md")
TERMINAL = {"TERM": "dumb", "COLUMNS": "100", "LC_ALL": "C.UTF-8"}
TRAIN = """#!/bin/sh
case $1,$2 in 1.0,*) echo loss is nan; exit 1;; 0.01,3) exit 2;; esac
"""


def comparable(text):
    """Return the words of each line, without styles and durations."""
    text = re.sub(r"\x1b\[\d+m|\b[\d.m]+s\b", "", text)
    return [line.split() for line in text.splitlines()]


def test_a_sweep_looks_as_it_is_shown(reader):
    with (
        closing(schema.open_current(config.load(reader.config))) as database,
        database.write() as to,
    ):
        ids.skip_to(to, {"tracker_jobs": 39})
    reader.run("submit", "--wait", reader.write("setup.sh", "true\n"))
    grid = ("--param", "lr=0.01,0.1,1.0,0.5", "--param", "seed=1..3")
    reader.run(
        "submit", "--wait", *grid, reader.write("train.sh", TRAIN), "{lr}", "{seed}", status=2
    )
    for example in EXAMPLES:
        command, _, shown = example.text.removeprefix("$ tracker ").partition("\n")
        _, printed = converse(
            lambda screen, command=command: reader.start(
                *shlex.split(command), stdout=screen, stderr=screen, env=TERMINAL
            )
        )
        assert comparable(printed.strip()) == comparable(shown)
