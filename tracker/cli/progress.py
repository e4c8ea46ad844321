"""This module waits for jobs in a terminal: it shows progress, and reports how they ended."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from tracker.cli import failures, output, state_counts, terminal, transfer_bars
from tracker.cli.session import NO_EXIT_CODE, Session, count, say
from tracker.cli.spooled_output import spooled_output
from tracker.cli.tail import Tail
from tracker.core.errors import TrackerError
from tracker.core.public import Job, Progress
from tracker.core.states import State
from tracker.core.units import format_duration
from tracker.daemon import waiting
from tracker.logs.growing_logs import GrowingLogs
from tracker.status import explain, job_warnings, notifiers
from tracker.status.obstacles import ObstacleWatch

_MAX_LINES = 10


class _SignalledError(Exception):
    pass


def watch(
    session: Session,
    jobs: Sequence[int | str],
    timeout: timedelta | None,
    *,
    follow: bool = False,
    cancel_on_exit: bool = False,
    received: Sequence[int],
) -> tuple[int, Sequence[Job]]:
    """Wait for the jobs, report how they ended, and return the command's exit status and the jobs.

    `received` is the list from `deferring_signals`. The wait stops when a signal appears in it.
    """

    def check_signals() -> None:
        if received:
            raise _SignalledError

    patience = waiting.Patience(timeout, check_signals)
    ended: Sequence[Job] = ()
    try:
        with _output_follower(session) if follow else _progress_line(session) as display:
            named = patience.retry(lambda: session.tracker.get(jobs))
            ids = list(dict.fromkeys(job.id for job in named))
            obstacles = ObstacleWatch(session.context)

            def progress(jobs: Sequence[Job]) -> None:
                display(jobs)
                for warning in obstacles.news(jobs):
                    say(f"Warning: {warning}.")

            ended = waiting.wait(session.context, ids, patience, progress)
    except _SignalledError:
        if not cancel_on_exit:
            say("Stopped waiting; no job was cancelled.")
        return 128 + received[0], ()
    finally:
        if cancel_on_exit and not ended:
            report(session.tracker.cancel(jobs))
    if len(ended) > _MAX_LINES:
        _report_counts(ended)
    else:
        report(ended)
    if len(ended) > 1:
        failures.report(session, ended)
    if len(ended) == 1 and ended[0].state is State.FAILED and ended[0].exit_code is None:
        say(explain.why(session.context, ended[0].id)[0])
    with suppress(TrackerError):  # The wait has succeeded, so an outage now is no error.
        for warning in job_warnings.of_jobs(session.context, [job.id for job in ended]):
            say(f"Warning: {warning}")
        for warning in notifiers.left_unsent(session.context):
            say(warning)
    unsuccessful = next((job for job in ended if job.state is not State.FINISHED), None)
    return 0 if unsuccessful is None else unsuccessful.exit_code or NO_EXIT_CODE, ended


def report(jobs: Sequence[Job]) -> None:
    """Print a line about each job. For many jobs, print only the first failures and a count."""
    notable = jobs if len(jobs) <= _MAX_LINES else [j for j in jobs if j.state is State.FAILED]
    for job in notable[:_MAX_LINES]:
        unconfirmed = f"; the {job.wish} is not confirmed yet" if job.wish else ""
        if job.state is State.PENDING:
            unconfirmed = f", with a {job.wish} on record" if job.wish else ""
        say(f"Job {job.id}: {explain.summary(job)}{unconfirmed}")
    if len(jobs) > _MAX_LINES:
        _report_counts(jobs)


def _report_counts(jobs: Sequence[Job]) -> None:
    say(f"{count(len(jobs), 'job')}: {_count_states(jobs).plain}")


@contextmanager
def _output_follower(session: Session) -> Iterator[Progress]:
    logs = GrowingLogs(session.context)
    print_new_output = Tail(logs).print_new_output
    with spooled_output(), transfer_bars.with_bars(session.context, print_new_output) as follow:
        yield follow
    for problem in logs.problems.values():
        say(f"Warning: {problem}")


@contextmanager
def _progress_line(session: Session) -> Iterator[Progress]:
    """Yield a function that redraws a progress line, or does nothing if stderr is no terminal."""
    if not sys.stderr.isatty():
        yield lambda jobs: None
        return
    began, spinner = time.monotonic(), Spinner("dots")

    def draw(jobs: Sequence[Job]) -> None:
        line = Table.grid(padding=(0, 1))
        elapsed = Text(format_duration(timedelta(seconds=int(time.monotonic() - began))), "dim")
        if len(jobs) == 1:
            job = jobs[0]
            state = Text(explain.summary(job), output.COLOURS[job.state])
            line.add_row(spinner, f"Job {job.id}", state, terminal.cell(job.detail), elapsed)
        else:
            done = sum(job.state.ended for job in jobs)
            bar = ProgressBar(total=len(jobs), completed=done, width=20)
            line.add_row(spinner, bar, f"{done}/{len(jobs)}", _count_states(jobs), elapsed)
        live.update(Group(line, transfer_bars.bars(session.context, jobs)), refresh=True)

    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as live:
        yield draw


def _count_states(jobs: Sequence[Job]) -> Text:
    return terminal.as_text(state_counts.in_words(Counter(job.state for job in jobs)))
