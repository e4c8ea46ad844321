"""This module draws a list again and again, for `list --watch`."""

import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, SegmentLines
from rich.text import Text

from tracker.cli import output, terminal
from tracker.cli.listing import Listing
from tracker.core.errors import TrackerError
from tracker.status import missing_daemon
from tracker.store import queries

_WATCH_SECONDS = 1


def watch(listing: Listing) -> None:
    """Keep the list up to date, until the user interrupts that."""
    screen = terminal.console()
    frame = _frame(listing, screen)  # A mistake in the options is reported before any drawing.
    with Live(frame, console=screen, auto_refresh=False, redirect_stdout=False) as live:
        took = 0.0
        while True:
            time.sleep(max(_WATCH_SECONDS, 3 * took))
            began = time.monotonic()
            try:
                live.update(frame := _frame(listing, screen), refresh=True)
            except TrackerError as error:
                warning = Text(f"This is out of date: {output.one_line(error)}", "red")
                live.update(Group(warning, frame), refresh=True)
            took = time.monotonic() - began


def _frame(listing: Listing, screen: Console) -> RenderableType:
    """Return as much of the list as the screen has room for."""
    context, footer = listing.session.context, list(map(terminal.as_text, listing.summaries()))
    with context.database.read() as connection:
        clusters = list(queries.live_counts(connection))
    if advice := missing_daemon.for_clusters(context, clusters):
        footer.append(Text(advice, "yellow"))
    taken = sum(len(text.wrap(screen, screen.width)) for text in footer) + 3
    lines, left_out = listing.latest(room=max(screen.height - taken, 1))
    cropped = [
        Segment.adjust_line_length(terminal.as_segments(line), screen.width, pad=False)
        for line in lines
    ]
    status = Text(f"{left_out}Ctrl-C stops watching.", "dim")
    return Group(SegmentLines(cropped, new_lines=True), *footer, status)
