"""A submission that is past a limit is refused whole, also if small inputs multiply to reach it."""

import pytest

from tracker.core import sizes
from tracker.core.errors import InputError
from tracker.intake import job_list
from tracker.intake.lines import LONGEST_ROW

pytestmark = pytest.mark.sqlite


@pytest.mark.parametrize(
    ("rows", "defaults", "message"),
    [
        ([{"array": "1-60"}] * 2, {}, "row 2: .* at most 100 jobs"),
        ([{}] * 2, {"array": "1-60"}, "row 2: .* at most 100 jobs"),
        ([{"array": "1-60"}], {"after_ok": [1, 2]}, "at most 100 dependencies"),
        ([{"array": "1-60"}], {"prepare": "x" * 2**15, "group": "g"}, "at most 1 MB of commands"),
        ([{}] * 60, {"env": {"A": "x" * 2**15}}, "row 32: .* at most 1 MB of commands"),
    ],
)
def test_what_rows_arrays_and_defaults_multiply_to(rig, monkeypatch, rows, defaults, message):
    rig.submit(array="1-2")
    monkeypatch.setattr(sizes, "MAX_JOBS", 100)
    monkeypatch.setattr(sizes, "MAX_TEXT", 2**20)
    with pytest.raises(InputError, match=message):
        rig.api.submit_many(rows, command="true", **defaults)
    assert len(rig.api.list()) == 2


def test_a_file_with_too_many_jobs_is_refused_before_its_first_row_is_returned():
    rows = job_list.read(b'{"command": "true", "array": "1-300000"}\n' * 2, "jobs", {})
    with pytest.raises(InputError, match=r"line 2: .* at most 500,000 jobs"):
        next(rows)


def test_a_row_that_is_too_long_is_named():
    with pytest.raises(InputError, match="line 2: the row is longer than 8 MB"):
        next(job_list.read(b"command\n" + b"x" * (LONGEST_ROW + 1), "jobs", {}))


def test_an_error_quotes_only_the_ends_of_a_huge_value():
    with pytest.raises(InputError, match=r"^memory: '9{400,500}\.\.\.9{400,500}' is not an amount"):
        job_list.to_request({"command": "true", "memory": "9" * 10_000}, {})
