"""Advice has headroom, can be pasted, and is given only where the runs support it."""

import pytest

from tracker.core.advice import Peaks, advise
from tracker.core.units import parse_memory, parse_time_limit

M, G = 2**20, 2**30
PLAIN = {"cluster": "hpc", "nodes": 1, "cpus": 1, "gpus": None, "runs": 10, "finished": 10}
PLAIN |= {"memory_bytes": 16 * G, "time_limit_seconds": 4 * 3600, "busiest_cpus": 1.0}
PLAIN |= {"largest_bytes": int(2.1 * G), "longest_seconds": 38 * 60 + 4, "unmeasured": 0}
PLAIN |= {"out_of_memory": 0, "timed_out": 0, "needs_memory": False, "needs_time": False}
ALL_STOPPED = {"finished": 0, "largest_bytes": None, "longest_seconds": None, "busiest_cpus": None}


def advice(**changes):
    return advise(Peaks(**PLAIN | changes))


def test_less_is_advised_in_one_line():
    assert str(advice()) == (
        "asked for 16G and 4h; the largest used 2.1G and 38m; try --mem 3G --time 50m"
    )


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"largest_bytes": 15 * G, "longest_seconds": 14000}, "--mem 19G --time 5h"),
        ({"largest_bytes": 12 * G, "longest_seconds": 10800}, ""),
        ({"largest_bytes": None, "unmeasured": 10}, "--time 50m"),
        ({"time_limit_seconds": None}, "--mem 3G"),
        ({"time_limit_seconds": 120, "longest_seconds": 3}, "--mem 3G"),
        ({"finished": 0, "largest_bytes": 17 * G}, "--mem 22G"),
        ({"finished": 1, "unmeasured": 1}, "--time 50m"),
    ],
)
def test_each_limit_is_judged_by_itself(changes, options):
    assert " ".join(advice(**changes).options) == options


def test_instant_runs_of_unknown_memory_are_not_said_to_have_used_nothing():
    found = advice(largest_bytes=None, unmeasured=10, longest_seconds=0)
    assert "; the longest took under 1s; try --time 5m\n" in found.text


def test_runs_that_stopped_early_give_no_advice():
    assert advice(finished=0) is None


def test_runs_that_hit_a_limit_are_counted_and_get_more():
    found = advice(finished=7, out_of_memory=2, timed_out=1, needs_memory=True)
    assert found.options == ("--mem", "3G", "--time", "50m")
    assert found.text.splitlines()[1] == (
        "2 runs ran out of memory and 1 run hit the time limit, and are left out; "
        "for those, try --mem 32G"
    )
    found = advice(**ALL_STOPPED, timed_out=10, needs_time=True)
    assert (found.options, found.options_after_limit) == ((), ("--time", "8h"))


def test_idle_cpus_are_pointed_out():
    assert "at most 1.0 of the 8 CPUs were busy" in advice(cpus=8).text
    assert "CPUs" not in advice(cpus=8, longest_seconds=5).text


@pytest.mark.parametrize("used", [int(1.7**power) for power in range(1, 25)])
def test_what_is_advised_can_be_read_back_and_has_headroom(used):
    huge = {"memory_bytes": 2**50, "time_limit_seconds": 2**30}
    _, memory, _, time = advice(**huge, largest_bytes=used * M, longest_seconds=used).options
    assert 1.25 * used <= parse_memory(memory) <= max(2 * used, 100)
    assert 1.25 * used <= parse_time_limit(time).total_seconds() <= max(2.5 * used, 300)
