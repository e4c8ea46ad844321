"""This module defines the daemon's commands: run, status and stop."""

import logging
import os

import click

from tracker.cli.help_layout import Command
from tracker.cli.job_selection import LIVE
from tracker.cli.session import (
    Session,
    count,
    deferring_signals,
    escape_controls,
    format_options,
    pass_session,
    say,
)
from tracker.core.errors import TrackerError
from tracker.core.units import format_duration
from tracker.system import log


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
    jobs running.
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
        service.run(
            context,
            passes=1 if once else passes,
            until_idle=until_idle,
            may_stand_by=not (detached or context.database.path),
            told_to_stop=lambda: bool(received),
        )


@click.command(
    cls=Command,
    examples={
        "Check on the daemon and the clusters": "tracker status",
        "Get the same facts for a script": "tracker status --json",
    },
)
@format_options("json")
@pass_session
def status(session: Session, form: str | None) -> None:
    """Show the state of the daemon and the clusters.

    The command says whether a daemon is running, shows the health of each cluster, source and
    reporter, and counts each cluster's live jobs by state.
    """
    from tracker.cli import output
    from tracker.daemon import service
    from tracker.status import health

    context = session.context
    daemons, clusters, now = service.daemons(context), health.clusters(context), context.now()
    services = health.services(context)
    if form:
        output.print_json(
            {
                "running": bool(daemons),
                "daemons": [
                    {"pid": d.process.pid, "host": d.process.host, "started_at": d.since}
                    for d in daemons
                ],
                "database": str(context.database),
                "clusters": list(map(output.as_row, clusters)),
                "services": list(map(output.as_row, services)),
            }
        )
        return
    for daemon in daemons:
        where = f"pid {daemon.process.pid} on {daemon.process.host}"
        click.echo(
            f"A daemon has been running for {format_duration(now - daemon.since)} ({where})."
        )
    if not daemons:
        click.echo("No daemon is running; start one with `tracker run --detach`.")
    if clusters:
        click.echo()
        numbers = [state.upper() for state in LIVE]
        rows = (
            (
                cluster.name,
                cluster.health,
                cluster.reached_at and f"{format_duration(now - cluster.reached_at)} ago",
                *(cluster.jobs[state] for state in LIVE),
            )
            for cluster in clusters
        )
        output.print_table(("CLUSTER", "HEALTH", "REACHED", *numbers), rows, right=numbers)
    if services:
        click.echo()
        lines = (
            (
                f"{component.kind} {component.name}",
                component.health,
                component.reached_at and f"{format_duration(now - component.reached_at)} ago",
                component.waiting if component.kind == "reporter" else None,
            )
            for component in services
        )
        output.print_table(("SERVICE", "HEALTH", "REACHED", "WAITING"), lines, right=["WAITING"])
    for component in services:
        for error in filter(None, (component.pass_error, component.error)):
            click.echo(f"\n{component.name}: {output.cell(error).plain}")
    for cluster in clusters:
        for error in filter(None, (cluster.pass_error, cluster.error)):
            click.echo(f"\n{cluster.name}: {output.cell(error).plain}")
        if cluster.skipped:
            skipped = count(cluster.skipped, "job")
            click.echo(f"\n{cluster.name}: a fault holds up {skipped}; see `tracker stuck`")
        if daemons and not cluster.attended:
            click.echo(f"\n{cluster.name}: the daemon is frozen, or has no settings for it")


@click.command(
    cls=Command, examples={"Stop the daemon, for example before an upgrade": "tracker stop"}
)
@pass_session
def stop(session: Session) -> None:
    """Stop the daemon on this host.

    Jobs keep running, and the next daemon goes on tracking them.
    """
    from tracker.daemon import service

    daemons = service.daemons(session.context)
    local_daemons = [daemon.process for daemon in daemons if daemon.process.is_here]
    if daemons and not local_daemons:
        raise TrackerError(f"no daemon runs here; {daemons[0]} must be stopped where it runs")
    for process in local_daemons:
        service.stop(process)
        say(f"Stopped the daemon (pid {process.pid}). Jobs carry on.")
    if not daemons:
        say("No daemon is running.")


def _dry_run(session: Session) -> None:
    from tracker.operations.dry_run import dry_run

    line = None
    for line in dry_run(session.context):
        click.echo(escape_controls(line))
    if line is None:
        say("A pass would do nothing.")
