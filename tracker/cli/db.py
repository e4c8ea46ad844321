"""The commands that look after the database."""

from contextlib import closing
from pathlib import Path

import click

from tracker.cli.session import Session, format_options, pass_session, say
from tracker.core.errors import InputError

_STANDINGS = {
    "empty": "not set up yet; that happens on first use",
    "current": "up to date",
    "older": "older than this release needs; run `tracker db upgrade`",
    "newer": "newer than this release; upgrade the tracker",
}


@click.group()
def db() -> None:
    """Look after the database."""


@db.command()
@format_options("json")
@pass_session
def status(session: Session, form: str | None) -> None:
    """Say where the database is, and whether its schema is up to date."""
    from tracker.cli import output
    from tracker.store import schema

    with closing(schema.connect(session.config)) as database:
        found = schema.revisions(database)
    if form:
        revisions = {"revision": found.current, "head": found.head, "status": found.standing}
        output.print_json({"database": str(database), **revisions})
    else:
        click.echo(f"Database: {database}")
        click.echo(f"Schema:   {found.current or 'none'}, {_STANDINGS[found.standing]}")


@db.command()
@pass_session
def upgrade(session: Session) -> None:
    """Bring the schema up to date. An SQLite file is backed up first."""
    from tracker.duties.context import utc_now
    from tracker.store import schema

    with closing(schema.connect(session.config)) as database:
        before = schema.revisions(database)
        schema.upgrade(database, utc_now(), lambda backup: say(f"Backed up to {backup}"))
    if before.standing == "current":
        say(f"The schema is up to date ({before.head}).")
    else:
        say(f"Upgraded the schema from {before.current or 'nothing'} to {before.head}.")


@db.command("move-here")
@pass_session
def move_here(session: Session) -> None:
    """Let this host use an SQLite file on a network file system, in place of another.

    Stop the tracker on the other host first.
    """
    from tracker.processes import host_name
    from tracker.store import placement

    database = session.config.database
    if not isinstance(database, Path):
        raise InputError("only an SQLite file is tied to a host, and this database is PostgreSQL")
    placement.move_here(database)
    say(f"{database} now belongs to {host_name()}.")
