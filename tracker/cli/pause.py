"""This module defines the commands that stop and restart new work: pause and resume."""

from collections.abc import Callable

import click

from tracker.cli.completion import CLUSTER
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, pass_session, say


def _component_arguments(command: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        click.option("--source", metavar="NAME", help="Name a source, and never a cluster."),
        click.option("--cluster", type=CLUSTER, help="Name a cluster, and never a source."),
        click.argument("name", required=False, type=CLUSTER),
    ):
        command = decorate(command)
    return command


@click.command(
    cls=Command,
    examples={"Submit nothing more to hpc": "tracker pause hpc --reason 'maintenance until 14:00'"},
)
@_component_arguments
@click.option("--reason", metavar="TEXT", help="Say why. Anyone who can read the page sees this.")
@pass_session
def pause(
    session: Session, name: str | None, cluster: str | None, source: str | None, reason: str | None
) -> None:
    """Stop a cluster or a source from taking new work.

    Its pending jobs stay pending, and so do jobs that you submit meanwhile. Jobs that the scheduler
    has already are not held. Tracking, cancels and reports go on.

    The pause lasts until `tracker resume`, even if the daemon is restarted.
    """
    from tracker.operations import pause as pausing

    paused = pausing.pause(session.context, _one_of(name, cluster, source), reason)
    say(f"Paused the {paused.replace(':', ' ')}. Jobs that the scheduler has already carry on.")


@click.command(cls=Command, examples={"Submit to hpc again": "tracker resume hpc"})
@_component_arguments
@pass_session
def resume(session: Session, name: str | None, cluster: str | None, source: str | None) -> None:
    """Let a paused cluster or source take new work again."""
    from tracker.operations import pause as pausing

    resumed, was_paused = pausing.resume(session.context, _one_of(name, cluster, source))
    which = resumed.replace(":", " ")
    say(f"Resumed the {which}." if was_paused else f"The {which} was not paused.")


def _one_of(name: str | None, cluster: str | None, source: str | None) -> str:
    given = [name, cluster and f"cluster:{cluster}", source and f"source:{source}"]
    if len(names := [text for text in given if text]) != 1:
        raise click.UsageError("Name one cluster or source.")
    return names[0]
