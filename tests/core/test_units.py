from datetime import timedelta

import pytest

from tracker.core.units import format_duration, parse_duration, parse_memory, parse_time_limit


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("5m", 300), ("1h30m", 5400), ("1d", 86400), ("0.5s", 0.5), ("2 H", 7200)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "30", "-5m", "5 minutes", "1h30", "999999999w"])
def test_what_is_no_duration_is_quoted_in_the_error(text):
    with pytest.raises(ValueError, match=repr(text)):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("10", 600),
        ("10:30", 630),
        ("01:30:00", 5400),
        ("2-12", 60 * 3600),
        ("2-12:30", 60 * 3600 + 1800),
        ("1-00:00:05", 86405),
        ("90m", 5400),
        ("UNLIMITED", 0),
    ],
)
def test_time_limits_in_sbatchs_forms(text, seconds):
    assert parse_time_limit(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("text", "megabytes"), [("500", 500), ("4G", 4096), ("1.5gb", 1536), ("2 GiB", 2048), ("1K", 1)]
)
def test_memory(text, megabytes):
    assert parse_memory(text) == megabytes


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.42, "0.4s"), (59.7, "1m"), (185, "3m05s"), (3600, "1h"), (187200, "2d04h"), (-3, "0s")],
)
def test_durations_are_shown_in_two_units(seconds, text):
    assert format_duration(timedelta(seconds=seconds)) == text
