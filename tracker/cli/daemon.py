"""This module defines the commands that start and stop the daemon: run and stop."""

import logging
import os
from contextlib import suppress

import click

from tracker.cli.help_layout import Command
from tracker.cli.session import (
    Session,
    deferring_signals,
    pass_session,
    say,
)
from tracker.core.errors import InputError
from tracker.core.text import escape_controls
from tracker.system import log
from tracker.system.processes import Process


@click.command(
    cls=Command,
    examples={
        "Start the daemon in the background": "tracker run --detach",
        "Make a single pass, as a cron job would": "tracker run --once",
    },
)
@click.option("--once", is_flag=True, help="Make one pass, and exit.")
@click.option("--passes", type=click.IntRange(min=1), metavar="N", help="Make N passes, and exit.")
@click.option(
    "--until-idle",
    is_flag=True,
    help="Exit when every job has ended, or waits for someone to release a hold.",
)
@click.option("--detach", is_flag=True, help="Run in the background, and log to a file.")
@click.option("--dry-run", is_flag=True, help="Print what one pass would do, and change nothing.")
@click.option("--detached", is_flag=True, hidden=True)
@pass_session
def run(
    session: Session,
    once: bool,
    passes: int | None,
    until_idle: bool,
    detach: bool,
    dry_run: bool,
    detached: bool,
) -> None:
    """Run the daemon, which submits jobs and tracks them.

    The daemon works in passes. A pass submits pending jobs, polls the schedulers, and sends
    cancels, holds and releases. Ctrl-C, SIGTERM or `tracker stop` ends the daemon, and leaves the
    jobs running. A change to the settings file takes effect at once.
    """
    if sum(map(bool, (once, passes, until_idle, detach))) > 1:
        raise click.UsageError("Give only one of --once, --passes, --until-idle and --detach.")
    if dry_run:
        if passes or until_idle or detach:
            raise click.UsageError("--dry-run shows a single pass, so it goes only with --once.")
        _dry_run(session)
        return
    with deferring_signals() as received:
        from tracker.daemon import service

        context = session.context
        if detach:
            pid = service.detach(context)
            say(f"The daemon is running (pid {pid}); its log is {service.log_file(context)}")
            return
        if detached or context.config.log_file:
            log.to_file(service.log_file(context))
        if detached:
            os.chdir("/")  # A detached daemon must not keep a file system from unmounting.
        else:
            log.to_stderr(logging.DEBUG if session.debug else logging.INFO)
        with service.exiting_if_hung(lambda: bool(received)):
            service.run(
                context,
                passes=1 if once else passes,
                until_idle=until_idle,
                may_stand_by=not (detached or context.database.path),
                told_to_stop=lambda: bool(received),
            )


@click.command(
    cls=Command, examples={"Stop the daemon, for example before an upgrade": "tracker stop"}
)
@pass_session
def stop(session: Session) -> None:
    """Stop the daemon on this host.

    Jobs keep running, and the next daemon goes on tracking them. This works even if the settings
    do not load, or the database cannot be used.
    """
    from tracker.config import SettingsFile
    from tracker.daemon import pid_files, service

    config = None
    with suppress(InputError):
        config = session.config
    processes = pid_files.find(SettingsFile.find(session.config_file), config)
    for process in processes or _ask_database_for_daemons(session):
        service.stop(process)
        say(f"Stopped the daemon (pid {process.pid}). Jobs carry on.")


def _ask_database_for_daemons(session: Session) -> list[Process]:
    """Return this host's daemons that left no pid file. If there are none, say so."""
    from tracker.daemon import service
    from tracker.store.database import DatabaseError

    try:
        daemons = service.daemons_in(session.config)
    except DatabaseError as error:
        say(f"No daemon is known to run on this host. Others cannot be looked for: {error}")
        return []
    if not daemons:
        say("No daemon is running.")
    return service.on_this_host(daemons)


def _dry_run(session: Session) -> None:
    from tracker.operations.dry_run import dry_run

    line = None
    for line in dry_run(session.context):
        click.echo(escape_controls(line))
    if line is None:
        say("A pass would do nothing.")
