"""A sweep from Python is the one that the command line makes of the same values as text."""

import enum
from datetime import date, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tracker import InputError
from tracker.intake import parameter_values
from tracker.intake.parameter_table import ONE_EMPTY_ROW

Colour = enum.Enum("Colour", {"RED": "red"})


def texts(values):
    return [text for (text,) in parameter_values.with_grid(ONE_EMPTY_ROW, {"x": values}).rows]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 1.0, 1e-5, Decimal("0.10"), " a,b "], ["1", "1.0", "1e-05", "0.10", " a,b "]),
        ([True, np.False_, Path("a/b"), Colour.RED], ["true", "false", "a/b", "red"]),
        (np.float32([0.1, 2]), ["0.1", "2.0"]),
        (np.arange(2), ["0", "1"]),
        ([None, float("nan"), pd.NA, pd.NaT, np.float32("nan"), 0.5], [""] * 5 + ["0.5"]),
        (pd.Series([1, None, 3]), ["1", "", "3"]),
        ([date(2026, 3, 1), timedelta(days=1)], ["2026-03-01", "86400s"]),
        ([[np.int64(1), "é"], {"p": Path("a")}, np.ones(1)], ['[1, "é"]', '{"p": "a"}', "[1.0]"]),
        ({"b", "c", "a"}, ["a", "b", "c"]),
    ],
)
def test_how_values_become_text(values, expected):
    assert texts(values) == expected


def test_rows_and_a_grid_are_one_array_and_the_same_as_on_the_command_line(rig):
    frame = pd.DataFrame({"cpus": [2, None], "data": [Path("a b"), Path("c")]})
    options = {"cpus": "{cpus}", "time": timedelta(days=1), "key": "k", "workdir": rig.site.folder}
    command = ["train", Path("{data}"), "{seed}", 7]
    jobs = rig.api.submit_sweep(
        command=command, each=frame.to_dict("records"), grid={"seed": range(2)}, **options
    )
    assert [list(job.parameters.values()) for job in jobs] == [
        [*row, seed] for row in (["2", "a b"], ["", "c"]) for seed in "01"
    ]
    assert {job.array_id for job in jobs} == {1}
    assert repr(jobs[0]) == "<Job 1 'train[0]' pending cpus=2 data=a b seed=0>"
    assert rig.api.list(parameters={"seed": np.int64(1), "data": Path("c")}) == [jobs[3]]

    table = rig.site.write("rows.csv", "cpus,data\n2,a b\n,c\n")
    flags = ["--each", table, "--param", "seed=0..1", "-c", "{cpus}", "-t", "1d", "--key", "k"]
    assert rig.site.run("submit", *flags, "--", *command).stdout.split() == list("1234")
    lines = rig.api.preview(command=command, each=table, grid={"seed": [0, 1]}, **options)
    printed = rig.site.run("submit", "--dry-run", *flags, "--", *command).stdout.splitlines()
    assert (lines[:4], len(lines)) == (printed[:4], len(printed))
    assert lines[0].startswith("train[0]: train 'a b' 0 7  # ")


def test_an_empty_cell_of_a_frame_leaves_its_option_out(rig):
    frame = pd.DataFrame({"name": ["a", None], "cpus": [None, 2]})
    jobs = rig.api.submit_many(frame.to_dict("records"), command="true")
    assert [job.name for job in jobs] == ["a", "true"]
    assert len(rig.api.submit_many(rig.site.write("jobs.csv", "command\nx\ny\n"))) == 2


def test_a_wrong_sweep_stores_nothing(rig):
    for problem, options in {
        "needs each, grid or both": {},
        "each has no rows": {"each": []},
        "to_dict": {"each": pd.DataFrame({"x": [1]})},
        "row 2: should be a dict": {"each": [{"x": 1}, 2]},
        "row 2: 'x' is missing": {"each": [{"x": 1}, {"y": 1}]},
        "grid x: give a list": {"grid": {"x": "1..5"}},
        "grid x has no values": {"grid": {"x": []}},
        "grid x has more than 500,000": {"grid": {"x": count()}},
        "the type bytes has no text": {"grid": {"x": [b"a"]}},
        "NUL": {"grid": {"x": ["\0"]}},
        "a shell would expand": {"grid": {"x": ["$(reboot)"]}},
        "Did you mean {xx}": {"grid": {"xx": [1]}},
        "env: should be a table": {"grid": {"x": [1]}, "env": 5},
    }.items():
        with pytest.raises(InputError, match=problem):
            rig.api.submit_sweep(command="echo {x}", **options)
    assert rig.api.list() == []
