"""Only those values are named that tell failures from successes."""

from itertools import product

import pytest

from tracker.core.shared_parameters import telling

GRID = [{"data": "d", "lr": lr, "size": n, "seed": s} for lr, n, s in product("abc", "12", "wxyz")]


def of(fails):
    return telling([row for row in GRID if fails(**row)], [row for row in GRID if not fails(**row)])


def test_a_value_that_no_success_has():
    assert of(lambda lr, **_: lr == "a") == ({"lr": "a"}, 0)


def test_a_combination_that_no_success_has():
    assert of(lambda lr, size, **_: lr + size == "a2") == ({"lr": "a", "size": "2"}, 0)


def test_a_value_that_nearly_always_fails():
    assert of(lambda lr, size, seed, **_: lr == "a" and size + seed != "1w") == ({"lr": "a"}, 1)


def test_a_column_that_names_the_rows_tells_nothing_about_a_lone_failure():
    failure, *successes = [{"run": str(n), "size": "1" if n else "2"} for n in range(4)]
    assert telling([failure], successes) == ({"size": "2"}, 0)


@pytest.mark.parametrize(
    "failed",
    [["a1w"], ["a1w", "b2x"], ["a1w", "a2x"], ["".join(p) for p in product("abc", "12", "wxyz")]],
)
def test_nothing_is_named_by_chance_or_without_a_success(failed):
    assert of(lambda lr, size, seed, **_: lr + size + seed in failed) is None
