"""This module holds what the commands share: the session, messages and common options."""

from __future__ import annotations

import math
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

from tracker.cli.help_layout import option
from tracker.core.text import escape_controls
from tracker.core.units import count as count
from tracker.core.units import parse_duration
from tracker.system.signals import is_ignored

if TYPE_CHECKING:
    from tracker.api import Tracker
    from tracker.config import Config
    from tracker.context import Context
    from tracker.core.public import Job

NO_EXIT_CODE = 125
"""A waiting command exits with this status if the job has no exit code, or the tracker fails."""


class Session:
    """A session holds one command's settings and database, and opens each on first use."""

    def __init__(
        self,
        config_file: str | None,
        *,
        debug: bool,
        words: Sequence[str] = (),
        only_reads: bool = False,
    ) -> None:
        self._words, self._only_reads = words, only_reads
        self.config_file = config_file
        self.debug = debug
        self.failure_status = 1
        """The command exits with this status if the tracker fails."""

    @cached_property
    def config(self) -> Config:
        from tracker import config

        return config.load(self.config_file)

    @cached_property
    def context(self) -> Context:
        from tracker.intake.catching_up.check import caught_up
        from tracker.reconfigure import last_good

        context = caught_up(last_good.open_context(self.config, only_reads=self._only_reads))
        if self._only_reads:
            return context
        from tracker.core.command_line import without_secrets

        return replace(context, command_line=without_secrets(["tracker", *self._words]))

    def open_for_waiting(self, timeout: timedelta | None) -> Context:
        """Open the context for a command that waits anyway, even if the database is away."""
        from tracker.daemon.database_outage import open_patiently

        seconds = math.inf if timeout is None else timeout.total_seconds()
        return open_patiently(lambda: self.context, seconds)

    def open_despite_bad_settings(self) -> Context:
        """Open the context, with the settings that are still in effect if the file's are not."""
        from tracker.config import SettingsFile
        from tracker.intake.catching_up.check import caught_up
        from tracker.reconfigure import last_good

        origin = SettingsFile.find(self.config_file)
        self.context = caught_up(last_good.open_despite_problem(origin))
        return self.context

    @cached_property
    def tracker(self) -> Tracker:
        from tracker.api import Tracker

        return Tracker(self.context)

    def jobs(self, names: Iterable[int | str]) -> list[Job]:
        """Return the jobs that a user has named, each once. This is quicker than `tracker.get`,
        whose first use imports all of the API.
        """
        from tracker.store import queries, references

        with self.context.database.read() as connection:
            ids = (id_ for name in names for id_ in references.resolve(connection, name))
            return queries.get(connection, list(dict.fromkeys(ids)))

    def job(self, name: str) -> Job:
        """Return the job that a user has named, or raise `InputError` if that is several."""
        from tracker.store import references

        found = self.jobs([name])
        references.require_one(name, [job.id for job in found])
        return found[0]

    def close(self) -> None:
        if "context" in vars(self):
            self.context.close()


pass_session = click.make_pass_decorator(Session)


def say(message: str) -> None:
    """Print a message to stderr, which keeps stdout free for data."""
    click.echo(escape_controls(message), err=True)


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Collect SIGINT, SIGTERM and SIGHUP in the yielded list, instead of exiting on them.

    The caller checks the list whenever it is safe to stop.
    """
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # SIGHUP is ignored under nohup, and should stay so.
    handled = [n for n in numbers if n != signal.SIGHUP or not is_ignored(n)]
    previous = {n: signal.signal(n, lambda number, _: received.append(number)) for n in handled}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _parse_duration_or_zero(text: str) -> timedelta:
    return timedelta(0) if text == "0" else parse_duration(text)


def duration_option(name: str, **options: Any) -> Callable[[Any], Any]:
    """Declare an option that takes a duration with a unit, such as `2h`, or a bare `0`."""
    return option(name, type=_parse_duration_or_zero, metavar="DURATION", **options)


def format_options(*formats: str) -> Callable[[Any], Any]:
    """Declare a flag for each output format, such as `--json`.

    The command receives the chosen format as `form`, which is None if no flag was given.
    """

    def decorate(command: Any) -> Any:
        for form in formats:
            description = f"Print the result as {form.upper()}."
            flag = click.option(f"--{form}", "form", flag_value=form, help=description)
            command = flag(command)
        return command

    return decorate
