"""This module defines the `adopt` command."""

from collections.abc import Sequence
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.completion import CLUSTER, FILE
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, count, pass_session, say


@click.command(
    cls=Command,
    examples={
        "Track two jobs of the cluster hpc": "tracker adopt --cluster hpc 1234 1235",
        "Watch all your jobs in that queue": "tracker adopt --cluster hpc --all --read-only",
    },
)
@click.argument("native_ids", nargs=-1, metavar="NATIVE_ID... | --all")
@click.option("--cluster", type=CLUSTER, help="Look for the jobs on this cluster.")
@click.option(
    "--all", "everything", is_flag=True, help="Adopt all your jobs that are in the queue."
)
@click.option("--name", metavar="GLOB", help="With --all, adopt only jobs whose name matches GLOB.")
@click.option(
    "--all-users",
    is_flag=True,
    help="With --all, adopt other users' jobs too. Their jobs are always read-only.",
)
@click.option("--read-only", is_flag=True, help="Never cancel, hold or release the jobs.")
@click.option(
    "--group",
    metavar="NAME",
    help="Put the jobs in this group, where they count towards its max_active setting.",
)
@click.option(
    "--cleanup",
    metavar="CMD",
    help="Run this bash command on the daemon's host after each job has ended.",
)
@click.option(
    "--label",
    multiple=True,
    metavar="K=V",
    help="Attach a label, by which filters can find the jobs. Repeatable.",
)
@click.option(
    "--key", metavar="KEY", help="Give the job a unique key. This works for a single job only."
)
@click.option(
    "--output", type=FILE, help="Tell `tracker logs` which file has the jobs' standard output."
)
@click.option(
    "--error", type=FILE, help="Tell `tracker logs` which file has the jobs' standard error."
)
@click.option(
    "--scheduler-log",
    type=FILE,
    help="On Cobalt, read how the jobs ended from this cobaltlog file.",
)
@pass_session
def adopt(
    session: Session,
    /,
    native_ids: Sequence[str],
    everything: bool,
    name: str | None,
    label: Sequence[str],
    **options: Any,
) -> None:
    """Track jobs that were submitted without the tracker.

    A NATIVE_ID is the scheduler's id for a job, which may have ended already. The command prints
    the tracker's id for each job. A job that is already tracked keeps its id, and the options do
    not apply to it.
    """
    from tracker.status import missing_daemon

    if bool(native_ids) == everything:
        raise click.UsageError("Give either native ids, or --all.")
    if not everything and (name is not None or options["all_users"]):
        raise click.UsageError("--name and --all-users go with --all.")
    began = session.context.now()
    jobs = session.tracker.adopt(
        None if everything else native_ids,
        name=name or "*",
        labels=job_selection.parse_labels(label),
        **options,
    )
    for job in jobs:
        click.echo(job.id)
    if known := sum(job.created_at < began for job in jobs):
        say(f"The options were not applied to {count(known, 'job')} that the tracker had already.")
    if not jobs:
        say("The queue has no such job.")
    elif hint := missing_daemon.for_jobs(session.context, [job.id for job in jobs]):
        say(hint)
