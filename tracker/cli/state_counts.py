"""This module shows how many jobs are in each state, in words and as a bar."""

from collections import Counter

from tracker.cli.charts import shows_unicode
from tracker.cli.output import COLOURS, Line, Styled
from tracker.core.states import END_STATES, State

_BAR_WIDTH = 10


def in_words(counts: Counter[State]) -> Line:
    """Return text such as `2 running, 7 finished`."""
    words = (Styled(f"{counts[s]:,} {s}", COLOURS[s]) for s in State if counts[s])
    return [part for word in words for part in (Styled(", "), word)][1:]


def with_bar(counts: Counter[State]) -> Line:
    """Return a progress bar, and then the words.

    The bar is solid for the jobs that have ended. Rounding never hides a failure or a live job.
    """
    live = sum(number for state, number in counts.items() if not state.ended)
    shares = {state: counts[state] for state in END_STATES} | {State.PENDING: live}
    widths = {state: max(_BAR_WIDTH * n // counts.total(), 1) for state, n in shares.items() if n}
    widths[max(widths, key=shares.__getitem__)] += _BAR_WIDTH - sum(widths.values())
    solid, shade = "█░" if shows_unicode() else "#-"
    parts = (
        Styled((solid if state.ended else shade) * width, COLOURS[state])
        for state, width in widths.items()
    )
    return [*parts, Styled(" "), *in_words(counts)]
