"""This module defines the `connect` command."""

import click

from tracker.cli.completion import CLUSTER
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, pass_session, say


@click.command(
    cls=Command,
    examples={
        "Log in to hpc, with a second factor if it asks": "tracker connect hpc",
        "End the connection": "tracker connect hpc --close",
    },
)
@click.argument("cluster", required=False, type=CLUSTER)
@click.option("--close", is_flag=True, help="End the connection. Jobs carry on.")
@pass_session
def connect(session: Session, cluster: str | None, close: bool) -> None:
    """Log in to a cluster over SSH, and leave the connection for the daemon.

    The tracker logs in by itself if a key or an agent is enough. Use this command if ssh must ask
    you something: a password, a second factor, or whether to trust a host's key. It also ends the
    pause that follows a refused login.

    The connection lasts until it drops. `tracker status` then says to run this again.
    """
    from tracker.operations import connect as connecting

    say((connecting.close if close else connecting.connect)(session.context, cluster))
