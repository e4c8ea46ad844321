"""This module defines the `db` commands, which maintain the database."""

from contextlib import closing
from datetime import timedelta
from pathlib import Path

import click

from tracker.cli.help_layout import Group
from tracker.cli.session import Session, count, duration_option, format_options, pass_session, say
from tracker.core.errors import InputError, TrackerError

_MAX_IDS_SHOWN = 20
_SCHEMA_DESCRIPTIONS = {
    "empty": "not set up yet; that happens on first use",
    "current": "up to date",
    "older": "older than this release needs; run `tracker db upgrade`",
    "newer": "newer than this release; upgrade the tracker",
}


@click.group(
    cls=Group,
    examples={
        "See where the database is": "tracker db status",
        "Back up the database": "tracker db backup tracker-backup.db",
    },
)
def db() -> None:
    """Upgrade, back up, restore, prune or move the database.

    `tracker db COMMAND --help` shows a command's options and examples.
    """


@db.command(examples={"Check the schema after installing a new release": "tracker db status"})
@format_options("json")
@pass_session
def status(session: Session, form: str | None) -> None:
    """Show where the database is, and whether it needs an upgrade."""
    from tracker.cli import output
    from tracker.store import schema

    with closing(schema.connect(session.config)) as database:
        found = schema.revisions(database)
    if form:
        revisions = {"revision": found.current, "head": found.head, "status": found.standing}
        output.print_json({"database": str(database), **revisions})
    else:
        click.echo(f"Database: {database}")
        click.echo(f"Schema:   {found.current or 'none'}, {_SCHEMA_DESCRIPTIONS[found.standing]}")


@db.command(examples={"Upgrade after installing a new release": "tracker db upgrade"})
@pass_session
def upgrade(session: Session) -> None:
    """Upgrade the schema to the one that this release needs.

    Stop the daemon first. An SQLite file is backed up automatically; back up a PostgreSQL database
    yourself.
    """
    from tracker.context import utc_now
    from tracker.store import schema

    with closing(schema.connect(session.config)) as database:
        before = schema.revisions(database)
        schema.upgrade(database, utc_now(), lambda backup: say(f"Backed up to {backup}"))
    if before.standing == "current":
        say(f"The schema is up to date ({before.head}).")
    else:
        say(f"Upgraded the schema from {before.current or 'nothing'} to {before.head}.")


@db.command(examples={"Back up into the current directory": "tracker db backup tracker-backup.db"})
@click.argument("file", type=click.Path(path_type=Path))
@pass_session
def backup(session: Session, file: Path) -> None:
    """Write a backup of the database to a new file.

    The backup is consistent even while the daemon runs. For SQLite, FILE is a database that the
    tracker can open. For PostgreSQL, it is an archive of pg_dump's. `tracker db restore` puts it
    back.
    """
    from tracker.operations.backup import back_up

    back_up(session.config, file)
    say(f"Backed up to {file}")


@db.command(examples={"Go back to a backup": "tracker db restore tracker-backup.db"})
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--keep-schema",
    is_flag=True,
    help="Do not upgrade the backup, in order to go back to the release that made it.",
)
@pass_session
def restore(session: Session, file: Path, keep_schema: bool) -> None:
    """Replace the database with a backup.

    Stop the daemon first. The present database is kept as another backup. Jobs that were submitted,
    or have moved on, since FILE was made are then taken up from the state folder, so that none is
    forgotten or runs twice.
    """
    from tracker.operations import restore as restoring

    last_ids = restoring.put_back(
        session.config, file, lambda kept: say(f"Kept the replaced database as {kept}")
    )
    say(f"Restored {file}")
    if keep_schema:
        if missed := restoring.leave_to_its_release(session.config, last_ids):
            shown = ", ".join(map(str, missed[:_MAX_IDS_SHOWN]))
            say(
                f"Warning: the backup's release cannot take up {count(len(missed), 'job')} that "
                f"had been submitted or had moved on since: {shown}"
                f"{' and more' if missed[_MAX_IDS_SHOWN:] else ''}. It does not track the later "
                "ones, and submits again those that it lists as pending, so cancel these with it "
                "before you start its daemon. `tracker db upgrade` takes them all up instead."
            )
        return
    found = restoring.take_up(session.config, last_ids)
    if found.changed:
        say(f"Took up {count(len(found.changed), 'job')} that had moved on since the backup.")
    if found.added:
        say(f"Took up {count(len(found.added), 'job')} that had been submitted since the backup.")
    if found.unknown:
        say(
            f"Found traces of {count(len(found.unknown), 'later job')}, from id "
            f"{min(found.unknown)}. They have the name `unknown`; see `tracker list`."
        )


@db.command(
    examples={
        "Move to a database on the server db1": "tracker db copy postgresql://ada@db1/tracker"
    }
)
@click.argument("url")
@pass_session
def copy(session: Session, url: str) -> None:
    """Copy the SQLite database into PostgreSQL.

    URL must name an empty PostgreSQL database. Stop the daemon first. Afterwards the SQLite file is
    read-only, so set `database` in the settings to the URL.

    Keep the password in ~/.pgpass or PGPASSWORD, because other users can read a command line.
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


@db.command(
    examples={
        "Count the jobs that ended over 90 days ago": "tracker db prune --older-than 90d --dry-run",
        "Delete those jobs": "tracker db prune --older-than 90d",
    }
)
@duration_option(
    "--older-than", required=True, help="Delete jobs that ended longer ago than this, such as 90d."
)
@click.option("--dry-run", is_flag=True, help="Count the jobs, and delete nothing.")
@pass_session
def prune(session: Session, older_than: timedelta, dry_run: bool) -> None:
    """Delete old jobs, with their history and files.

    The files in the state folder are deleted. They include a job's output, unless --output put it
    elsewhere. So is a work directory that the tracker made for a job over SSH, with all its files.
    """
    from tracker.operations import prune as pruning

    number = pruning.prune(session.context, older_than, dry_run=dry_run)
    say(f"{'Would delete' if dry_run else 'Deleted'} {count(number, 'job')}.")


@db.command(
    "move-here", examples={"Take over the database from another login node": "tracker db move-here"}
)
@pass_session
def move_here(session: Session) -> None:
    """Assign a shared SQLite file to this host.

    Only one host may use an SQLite file on a network file system. Stop the tracker on the host that
    has used it so far, and then run this command on the new host.
    """
    from tracker.store import sqlite_location
    from tracker.system.processes import host_name

    database = session.config.database
    if not isinstance(database, Path):
        raise InputError("only an SQLite file is tied to a host, and this database is PostgreSQL")
    sqlite_location.move_here(database)
    say(f"{database} now belongs to {host_name()}.")
