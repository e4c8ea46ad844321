"""This module shows how many jobs are in each state, in words and as a bar."""

from collections import Counter

from rich.text import Text

from tracker.cli import output
from tracker.cli.charts import shows_unicode
from tracker.core.states import END_STATES, State

_BAR_WIDTH = 10


def in_words(counts: Counter[State]) -> Text:
    """Return text such as `2 running, 7 finished`."""
    return Text(", ").join(
        Text(f"{counts[state]:,} {state}", output.COLOURS[state])
        for state in State
        if counts[state]
    )


def with_bar(counts: Counter[State]) -> Text:
    """Return a progress bar, and then the words.

    The bar is solid for the jobs that have ended. Rounding never hides a failure or a live job.
    """
    live = sum(number for state, number in counts.items() if not state.ended)
    shares = {state: counts[state] for state in END_STATES} | {State.PENDING: live}
    widths = {state: max(_BAR_WIDTH * n // counts.total(), 1) for state, n in shares.items() if n}
    widths[max(widths, key=shares.__getitem__)] += _BAR_WIDTH - sum(widths.values())
    solid, shade = "█░" if shows_unicode() else "#-"
    parts = (
        ((solid if state.ended else shade) * width, output.COLOURS[state])
        for state, width in widths.items()
    )
    return Text.assemble(*parts, " ", in_words(counts))
