"""This module puts a backup in the database's place, and keeps what it replaces."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from tracker.config import Config
from tracker.context import Context, prepare_state_dir, utc_now
from tracker.core.errors import InputError, TrackerError
from tracker.intake.catching_up.run import CaughtUp, redo_since_backup
from tracker.store import (
    ids,
    journal,
    known,
    leases,
    redo,
    restore_postgres,
    restore_sqlite,
    schema,
    sqlite_location,
)
from tracker.store.backup import back_up
from tracker.store.database import Database, DatabaseError
from tracker.store.sqlite_backup import StaleLogError
from tracker.store.tables import LEASES
from tracker.system.files import make_private_directory

OnKept = Callable[[Path], None]
"""This is called with the file in which the replaced database has been kept."""


def put_back(config: Config, backup: Path, on_kept: OnKept) -> Mapping[str, int]:
    """Replace the database with the backup, and return the last ids that it had given out.

    Nothing is changed unless the backup is sound, and no process is working on the database.
    """
    _check_kind(config, backup)
    prepare_state_dir(config.state_dir)
    suffix = f".replaced.{utc_now():%Y%m%dT%H%M%S.%fZ}.bak"
    if isinstance(path := config.database, Path):
        _check_revision(backup, restore_sqlite.revision_of(backup))
        return _put_back_sqlite(config, path, backup, sqlite_location.beside(path, suffix), on_kept)
    with (
        closing(schema.connect(config)) as database,
        restore_postgres.unpacked(database, backup, config.state_dir) as archive,
    ):
        _check_revision(backup, archive.revision)
        last_ids = _retire(database, config.state_dir / f"tracker.db{suffix}", on_kept)
        restore_postgres.load(database, archive)
        return last_ids


def take_up(config: Config, last_ids: Mapping[str, int]) -> CaughtUp:
    """Upgrade a backup that has been put back, and take up what has happened since it was made."""
    with closing(schema.connect(config)) as database:
        _drop_leases(database)
        schema.migrate(database)
    with closing(Context.open(config)) as context:
        return redo_since_backup(context, restored_over=last_ids)


def leave_to_its_release(config: Config, last_ids: Mapping[str, int]) -> list[int]:
    """Keep a backup that has been put back from using an id again, and leave its schema as it is.

    Return the jobs that have been stored or have moved on since, if its release cannot catch up.
    """
    with closing(schema.connect(config)) as database:
        _drop_leases(database)
        with database.write() as connection:
            ids.skip_to(connection, last_ids)
            has_a_journal, since = journal.position_of(connection), known.last_change(connection)
        if has_a_journal or database.journal is None:
            return []
        missed: set[int] = set()
        for stretch in redo.stretches(database.journal.read(database.journal.inherited)):
            if since:
                stretch.drop_before(since)
            missed.update(stretch.new_ids(), (goal.job_id for goal in stretch.checkpoints))
        return sorted(missed)


def _drop_leases(database: Database) -> None:
    """Delete the leases that were held when the backup was made."""
    with database.write() as connection:
        connection.execute(LEASES.delete())


def _put_back_sqlite(
    config: Config, path: Path, backup: Path, kept_as: Path, on_kept: OnKept
) -> Mapping[str, int]:
    if sqlite_location.has_moved(path):
        raise sqlite_location.moved_error(path)
    if path.exists() and (last_ids := _overwrite_if_sound(config, backup, kept_as, on_kept)):
        return last_ids
    if holder := sqlite_location.process_with_lock(path):
        raise TrackerError(f"process {holder} is using the database; stop it, then restore")
    make_private_directory(kept_as.parent)
    restore_sqlite.replace(path, backup, kept_as)
    if kept_as.exists():
        on_kept(kept_as)
    return {}


def _overwrite_if_sound(
    config: Config, backup: Path, kept_as: Path, on_kept: OnKept
) -> Mapping[str, int] | None:
    """Restore into the present file and return its last ids, or return None if it is unusable."""
    with suppress(StaleLogError), closing(schema.connect(config)) as database:
        try:
            if schema.damage(database) or schema.revisions(database).standing == "empty":
                return None
        except DatabaseError:
            return None
        last_ids = _retire(database, kept_as, on_kept)
        restore_sqlite.overwrite(database, backup)
        return last_ids
    return None


def _retire(database: Database, kept_as: Path, on_kept: OnKept) -> Mapping[str, int]:
    """Make sure that nobody uses the database, back it up, and return its last ids."""
    with database.read() as connection:
        if not all(map(sa.inspect(connection).has_table, (*ids.TABLES, LEASES.name))):
            return {}
        if holder := next(iter(leases.users(connection)), None):
            raise TrackerError(f"{holder} is using the database; stop it, then restore")
        last_ids = ids.last(connection)
    back_up(database, kept_as)
    on_kept(kept_as)
    return last_ids


def _check_kind(config: Config, backup: Path) -> None:
    if not backup.is_file():
        raise InputError(f"{backup} {'is not a file' if backup.exists() else 'does not exist'}")
    path = config.database if isinstance(config.database, Path) else None
    if path and path.exists() and backup.samefile(path):
        raise InputError(f"{backup} is the database itself; name the backup that it came from")
    with backup.open("rb") as file:
        start = file.read(len(restore_sqlite.SIGNATURE))
    if start == restore_sqlite.SIGNATURE:
        if not path:
            raise InputError(
                f"{backup} is a backup of SQLite, and the database is PostgreSQL; restore it into "
                "an SQLite file, and then use `tracker db copy`"
            )
    elif not start.startswith(restore_postgres.SIGNATURE):
        raise InputError(f"{backup} is not a backup from `tracker db backup`; is it compressed?")
    elif path:
        raise InputError(f"{backup} is a backup of PostgreSQL, and the database is SQLite")


def _check_revision(backup: Path, revision: str | None) -> None:
    standing = schema.revisions_at(revision).standing
    if standing == "empty":
        raise InputError(f"{backup} is not a backup of a tracker's database")
    if standing == "newer":
        raise InputError(
            f"{backup} has schema {revision}, from a newer release; upgrade the tracker first"
        )
