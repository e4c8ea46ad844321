from datetime import UTC, datetime, timedelta

import pytest

from tracker.core.estimate import time_left

NOW = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typical", "running_for", "waiting", "started_ago", "expected"),
    [
        pytest.param(60, [10, 50], 0, [], 50, id="the youngest job ends last"),
        pytest.param(60, [90], 0, [], 0, id="overdue"),
        pytest.param(60, [59, 59], 8, [59, 59], 241, id="long jobs, two at a time"),
        pytest.param(60, [59] * 10, 1, [], 60, id="a waiting job needs a whole run"),
        pytest.param(0.1, [], 900, [1, 2, 3, 4], 900, id="short jobs, one start a second"),
        pytest.param(60, [], 5, [70], None, id="only the queue knows"),
    ],
)
def test_the_time_left(typical, running_for, waiting, started_ago, expected):
    left = time_left(
        now=NOW,
        typical_run=timedelta(seconds=typical),
        running_since=[NOW - timedelta(seconds=age) for age in running_for],
        waiting=waiting,
        latest_starts=[NOW - timedelta(seconds=age) for age in started_ago],
    )
    assert (None if left is None else left.total_seconds()) == expected
