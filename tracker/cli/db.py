"""The commands that look after the database."""

from contextlib import closing
from datetime import timedelta
from pathlib import Path

import click

from tracker.cli.session import Session, count, duration_option, format_options, pass_session, say
from tracker.core.errors import InputError, TrackerError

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
    from tracker.context import utc_now
    from tracker.store import schema

    with closing(schema.connect(session.config)) as database:
        before = schema.revisions(database)
        schema.upgrade(database, utc_now(), lambda backup: say(f"Backed up to {backup}"))
    if before.standing == "current":
        say(f"The schema is up to date ({before.head}).")
    else:
        say(f"Upgraded the schema from {before.current or 'nothing'} to {before.head}.")


@db.command()
@click.argument("file", type=click.Path(path_type=Path))
@pass_session
def backup(session: Session, file: Path) -> None:
    """Copy the database to a new FILE, as it is at one moment. The daemon may be running.

    For PostgreSQL, FILE is an archive for pg_restore.
    """
    from tracker.store import schema
    from tracker.store.backup import back_up

    if file.exists():
        raise InputError(f"{file} exists already; name a new file")
    if not file.parent.is_dir():
        raise InputError(f"the folder {file.parent} does not exist")
    with closing(schema.connect(session.config)) as database:
        if schema.revisions(database).standing == "empty":
            raise TrackerError(f"the database {database} is empty; are these the right settings?")
        back_up(database, file)
    say(f"Backed up to {file}")


@db.command()
@click.argument("url")
@pass_session
def copy(session: Session, url: str) -> None:
    """Copy all that is in the SQLite file into the empty PostgreSQL database at URL.

    Stop the daemon first. Keep the password in ~/.pgpass or PGPASSWORD, since others can read a
    command line.
    """
    from dataclasses import replace

    from tracker.config import is_postgresql
    from tracker.store import copy_to_postgres, schema, sqlite_location

    config = session.config
    if not is_postgresql(url):
        raise InputError("the URL should look like postgresql://user@host:5432/name")
    if not isinstance(config.database, Path):
        raise InputError("the database is PostgreSQL already; copy it with `tracker db backup`")
    if not config.database.exists():
        raise TrackerError(f"there is no database {config.database}; are these the right settings?")
    source = session.context.database
    with closing(schema.open_current(replace(config, database=url))) as target:
        number = copy_to_postgres.copy(source, target)
    sqlite_location.mark_as_moved(config.database, str(target))
    say(f"Copied {count(number, 'job')} to {target}.")
    say(f"Now set `database` to it; {source} is read-only from here on.")


@db.command()
@duration_option("--older-than", required=True, help="Those that ended before, say, 90d ago.")
@click.option("--dry-run", is_flag=True, help="Count them, and delete nothing.")
@pass_session
def prune(session: Session, older_than: timedelta, dry_run: bool) -> None:
    """Delete old jobs, with their history and their files in the state folder."""
    from tracker.operations import prune as duty

    number = duty.prune(session.context, older_than, dry_run=dry_run)
    say(f"{'Would delete' if dry_run else 'Deleted'} {count(number, 'job')}.")


@db.command("move-here")
@pass_session
def move_here(session: Session) -> None:
    """Let this host use an SQLite file on a network file system, in place of another.

    Stop the tracker on the other host first.
    """
    from tracker.store import sqlite_location
    from tracker.system.processes import host_name

    database = session.config.database
    if not isinstance(database, Path):
        raise InputError("only an SQLite file is tied to a host, and this database is PostgreSQL")
    sqlite_location.move_here(database)
    say(f"{database} now belongs to {host_name()}.")
