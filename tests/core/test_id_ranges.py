from hypothesis import given
from hypothesis import strategies as st

from tracker.core.id_ranges import MOST_RANGES, covering


@given(st.sets(st.integers(1, 2000), max_size=300))
def test_a_few_ranges_cover_every_id_and_no_other_while_that_is_possible(ids):
    ranges = covering((id_, id_) for id_ in ids)
    covered = {id_ for first, last in ranges for id_ in range(first, last + 1)}
    assert covered == ids or (covered > ids and len(ranges) == MOST_RANGES)


def test_the_widest_gaps_are_kept():
    ranges = covering((id_, id_) for id_ in (*range(1, 400, 2), 10**6))
    assert (len(ranges), ranges[-1]) == (MOST_RANGES, (10**6, 10**6))
