"""Percentiles from a histogram are those of the sorted values."""

import math

from hypothesis import given
from hypothesis import strategies as st

from tracker.core.stats import Histogram

LENGTHS = st.lists(st.integers(0, 10**10).map(lambda ms: ms / 1000), min_size=1)


def histogram(lengths):
    made = Histogram()
    for seconds in lengths:
        made.add(seconds)
    return made


@given(LENGTHS, LENGTHS, st.integers(1, 100))
def test_a_percentile_is_the_nearest_rank_to_four_figures(some, others, percent):
    both = histogram(some)
    both.absorb(histogram(others))
    ordered = sorted(some + others)
    exact = ordered[math.ceil(len(ordered) * percent / 100) - 1]
    assert math.isclose(both.percentile(percent), exact, rel_tol=0.0005)
    assert len(both) == len(ordered)


def test_a_length_that_is_not_known_does_not_count():
    assert histogram([None]).percentile(50) is None
    assert histogram([None, None, 0, 8, 9]).percentile(50) == 8
