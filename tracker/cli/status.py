"""This module defines the `status` command."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from tracker.cli.help_layout import Command
from tracker.cli.job_selection import LIVE
from tracker.cli.session import Session, count, format_options, pass_session
from tracker.core.text import escape_controls
from tracker.core.units import format_duration

if TYPE_CHECKING:
    from tracker.status.health import ClusterStatus, ServiceStatus
    from tracker.store.leases import Holder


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
    reporter, and counts each cluster's live jobs by state. It also names what is paused, any
    settings that are not in effect, and any waiting command that does the daemon's work.
    """
    from tracker.cli import output
    from tracker.core.arrays import as_ranges
    from tracker.daemon import service
    from tracker.status import health, settings, transfers

    context = session.open_despite_bad_settings()
    if form:
        output.print_json(session.tracker.status())
        return
    daemons, commands = service.daemons(context), service.commands_at_work(context)
    clusters, services, now = health.clusters(context), health.services(context), context.now()
    problems = settings.problems(context)
    for line in _describe_processes(daemons, commands, now):
        click.echo(line)
    if clusters:
        _print_clusters(clusters, now)
    if services:
        _print_services(services, now)
    notes = [f"Settings: {problem.explanation}; {problem.next_step}" for problem in problems]
    components: list[ClusterStatus | ServiceStatus] = [*services, *clusters]
    notes += _describe_pauses(components, now)
    explained = tuple(problem.explanation for problem in problems)
    for component in components:
        for error in filter(None, (component.pass_error, component.error)):
            if not error.startswith(explained):
                notes.append(f"{component.name}: {output.one_line(error)}")
    for cluster in clusters:
        if cluster.skipped:
            skipped = count(cluster.skipped, "job")
            notes.append(f"{cluster.name}: a fault holds up {skipped}; see `tracker stuck`")
        if daemons and not cluster.attended:
            notes.append(f"{cluster.name}: the daemon is frozen, or has no settings for it")
    for transfer in transfers.running(context):
        jobs = f"job{'s' if transfer.job_ids[1:] else ''} {as_ranges(transfer.job_ids)}"
        notes.append(f"{transfer.cluster}: {transfer}, for {jobs}")
    for note in notes:
        click.echo(f"\n{escape_controls(note)}")


def _describe_processes(
    daemons: Sequence[Holder], commands: Mapping[Holder, Sequence[str]], now: datetime
) -> Iterator[str]:
    def where(holder: Holder) -> str:
        return f"pid {holder.process.pid} on {holder.process.host}"

    for daemon in daemons:
        length = format_duration(now - daemon.since)
        yield f"A daemon has been running for {length} ({where(daemon)})."
    if not daemons:
        yield "No daemon is running; start one with `tracker run --detach`."
    for command, held in commands.items():
        yield f"A waiting command ({where(command)}) works on {', '.join(held)}."


def _describe_pauses(
    components: Sequence[ClusterStatus | ServiceStatus], now: datetime
) -> Iterator[str]:
    from tracker.status import pauses

    for component in components:
        if component.paused:
            kind = getattr(component, "kind", "cluster")
            yield pauses.describe(f"{kind}:{component.name}", component.paused, now)


def _print_clusters(clusters: Sequence[ClusterStatus], now: datetime) -> None:
    from tracker.cli import output

    numbers = [state.upper() for state in LIVE]
    rows = (
        (cluster.name, *_health_cells(cluster, now), *(cluster.jobs[state] for state in LIVE))
        for cluster in clusters
    )
    click.echo()
    output.print_table(("CLUSTER", "HEALTH", "REACHED", *numbers), rows, right=numbers)


def _print_services(services: Sequence[ServiceStatus], now: datetime) -> None:
    from tracker.cli import output

    rows = (
        (
            f"{service.kind} {service.name}",
            *_health_cells(service, now),
            service.waiting if service.kind == "reporter" else None,
        )
        for service in services
    )
    click.echo()
    output.print_table(("SERVICE", "HEALTH", "REACHED", "WAITING"), rows, right=["WAITING"])


def _health_cells(
    component: ClusterStatus | ServiceStatus, now: datetime
) -> tuple[str, str | None]:
    reached = component.reached_at
    health = f"{component.health}, paused" if component.paused else component.health
    return health, f"{format_duration(now - reached)} ago" if reached else None
