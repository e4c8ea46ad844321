"""The adopt command."""

from collections.abc import Sequence
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.completion import CLUSTER, FILE
from tracker.cli.session import Session, count, pass_session, say


@click.command()
@click.argument("native_ids", nargs=-1, metavar="NATIVE_ID... | --all")
@click.option("--cluster", type=CLUSTER, help="Whose jobs they are.")
@click.option("--all", "everything", is_flag=True, help="All of your jobs that it lists.")
@click.option("--name", metavar="GLOB", help="With --all: only those with such a name.")
@click.option("--all-users", is_flag=True, help="With --all: other users' too, read-only.")
@click.option("--read-only", is_flag=True, help="Never cancel, hold or release them.")
@click.option("--group", metavar="NAME", help="They take slots in this group.")
@click.option("--cleanup", metavar="CMD", help="Run here after each has ended.")
@click.option("--label", multiple=True, metavar="K=V", help="A label to find them by.")
@click.option("--key", metavar="KEY", help="For a single job.")
@click.option("--output", type=FILE, help="Where `tracker logs` finds their output.")
@click.option("--error", type=FILE, help="The same for a separate error file.")
@click.option("--scheduler-log", type=FILE, help="Where Cobalt says how they end.")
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
    """Track jobs that were submitted without the tracker, and print their ids.

    Jobs that have ended can be adopted too. One that is tracked already keeps its id.
    """
    from tracker.status import explain

    if bool(native_ids) == everything:
        raise click.UsageError("Give either native ids, or --all.")
    if not everything and (name is not None or options["all_users"]):
        raise click.UsageError("--name and --all-users go with --all.")
    began = session.context.now()
    jobs = session.tracker.adopt(
        None if everything else native_ids,
        name=name or "*",
        labels=job_selection.labels(label),
        **options,
    )
    for job in jobs:
        click.echo(job.id)
    if known := sum(job.created_at < began for job in jobs):
        say(f"Tracked already, so no option was applied: {count(known, 'job')}.")
    if not jobs:
        say("The queue has no such job.")
    elif hint := explain.missing_daemon(session.context, [job.id for job in jobs]):
        say(hint)
