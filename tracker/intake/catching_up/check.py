"""This module notices that the database is behind the state folder. Every command asks it."""

from tracker.context import Context
from tracker.core.errors import TrackerError
from tracker.store import sqlite_backup
from tracker.system import log

_IF_IT_WAS_LOST = (
    "the state folder has the jobs of an earlier database, which this one does not track; "
    "if that was lost, run `tracker db restore BACKUP` before you submit more"
)


def catch_up(context: Context) -> None:
    """Bring the database up to date if it is behind. Call this before changing any job."""
    database = context.database
    if database.journal is None:
        return
    with database.read() as connection:
        is_behind = database.journal.is_ahead_of_database(connection)
    if is_behind:
        from tracker.intake.catching_up.run import redo_since_backup

        redo_since_backup(context)
    else:
        sqlite_backup.mark_as_in_use(database)


def caught_up(context: Context) -> Context:
    """Catch up a context that has just been opened, so that even reading tells the truth.

    A backup that is opened in some other place is left as it is, until a job is to be changed.
    """
    database = context.database
    if database.journal is None or database.has_moved:
        return context
    try:
        with database.read() as connection:
            is_in_its_place = database.journal.is_in_its_place(connection)
            if database.journal.is_new_beside_another(connection):
                log.warning("database_is_new", database=database, next_step=_IF_IT_WAS_LOST)
        if is_in_its_place:
            catch_up(context)
    except (TrackerError, OSError) as error:
        log.warning("catching_up_failed", error=error)
    return context
