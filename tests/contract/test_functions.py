"""A function runs as a job on every scheduler."""

import pytest


def test_a_map_gives_each_result_and_each_exception(site):
    with site.api.executor() as pool:
        results = pool.map(lambda n: 6 // n, [1, 2, 3, 0], chunksize=2)
    assert [next(results) for _ in range(3)] == [6, 3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert [job.state for job in site.api.list()] == ["finished", "failed"]
