"""This module prints the failures among many jobs, and says how to run those jobs again."""

from collections.abc import Sequence

from tracker.cli.output import one_line
from tracker.cli.session import Session, say
from tracker.core.public import Job
from tracker.status import failures

_IN_FULL = failures.Quoting(one_line, lambda name, value: one_line(f"{name}={value}"))


def report(session: Session, jobs: Sequence[Job]) -> None:
    """Print the failed jobs by cause, the commonest first, and the commands to go on with."""
    for line in failures.describe(jobs, _IN_FULL):
        say(line)
    for line in failures.next_commands(session.context, jobs, session.config_file):
        say(line)
