"""A small figure is never rounded to nothing in the tables of usage."""

from tracker.status.usage_words import format_percent, format_seconds


def test_only_zero_is_shown_as_zero():
    assert list(map(format_percent, (0, 0.001, 3 / 600, 0.0051))) == ["0%", "<1%", "<1%", "1%"]
    assert list(map(format_seconds, (0, 0.016, 0.05))) == ["0s", "<0.1s", "0.1s"]
