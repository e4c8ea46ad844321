"""Remembers the last settings with which each settings file opened a database.

Only that can tell that a file has been pointed away from a database with live jobs. It also lets
`status` and `stuck` find the daemon while the file does not load. The record is a help and no more:
without a home directory to keep it in, everything else still works.
"""

import json
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tracker import config as settings
from tracker.config import Config, SettingsFile
from tracker.context import Context
from tracker.core.errors import InputError, TrackerError
from tracker.core.settings_problem import SettingsProblem, SettingsRefusedError
from tracker.reconfigure.watch import bad_settings, no_settings_error
from tracker.store import leases, locations, schema, sqlite_location
from tracker.store.database import DatabaseError
from tracker.store.leases import Holder
from tracker.system.files import read_regular, write_private


class _Use(NamedTuple):
    """What goes on in one database."""

    daemons: list[Holder]
    newest_live_job: tuple[int, datetime] | None


def open_context(config: Config, *, only_reads: bool = False) -> Context:
    """Open a context. Raise `SettingsRefusedError` if the settings leave live work behind.

    Raise `InputError` if the file has become empty under a daemon, which keeps its old settings.
    A job would otherwise be stored with the defaults, and go to another cluster.

    For a command that `only_reads`, the last good settings are not checked again. That would import
    every plugin that they name.
    """
    earlier = None if config.text else recall(config.origin)
    if earlier and earlier.text and has_daemon(earlier):
        raise no_settings_error(config.origin, config.text)
    if problem := left_behind(config):
        raise SettingsRefusedError(problem)
    is_known = only_reads and _read_record(config.origin) == _record_of(config)
    context = Context.open(config, is_checked=is_known)
    remember(config)
    return context


def open_despite_problem(origin: SettingsFile) -> Context:
    """Open a context, with the last good settings if those in the file cannot be used.

    Its `settings_problem` then says why. A file that does not load is still an error if no daemon
    is running, because no other settings are in effect then.
    """
    try:
        return open_context(settings.parse(origin, origin.read()))
    except SettingsRefusedError as refusal:
        earlier, problem = recall(origin), refusal.problem
        if earlier is None:
            raise
    except InputError as error:
        earlier, problem = recall(origin), bad_settings(str(error))
        if earlier is None or not has_daemon(earlier):
            raise
    return replace(Context.open(earlier), settings_problem=problem)


def has_daemon(config: Config) -> bool:
    """Return whether a daemon is known to work on the database that these settings name."""
    with suppress(TrackerError):
        return bool(_use_of(config).daemons)
    return False


def left_behind(config: Config) -> SettingsProblem | None:
    """Describe the daemon or the live jobs that the file's last database has, and this one lacks.

    A new database knows nothing of their keys, so it would run those jobs a second time.
    """
    record = _read_record(config.origin)
    if record is None or record.get("database") == str(config.database):
        return None
    earlier = recall(config.origin)
    if earlier is None or _is_given_up(earlier.database):
        return None
    setting = "database" if earlier.state_dir == config.state_dir else "state_dir"
    accept = "if they no longer matter, run `tracker accept-settings`"
    try:
        old = _use_of(earlier)
    except DatabaseError as error:
        if _has_job(config, None):  # The jobs have moved here, or only the password has changed.
            return None
        words = f"{setting} has changed, and the old database may have live jobs"
        return SettingsProblem("cut_off", words, f"set it back; {accept}", str(error))
    except TrackerError:  # The old SQLite file belongs to another host, which may go on using it.
        return None
    # Two URLs may lead to one database, but a copy of a file is never the same.
    if old.daemons and (
        isinstance(earlier.database, Path) or old.daemons[0] not in _use_of(config).daemons
    ):
        words = f"the change to {setting} needs a restart"
        step = "run `tracker stop`, and start the daemon again; or undo the change"
        return SettingsProblem("needs_restart", words, step, f"{old.daemons[0]} uses the old one")
    if old.newest_live_job and not _has_job(config, old.newest_live_job):
        return SettingsProblem(
            "cut_off",
            f"{setting} has changed, and the old database has live jobs that the new one lacks",
            f"set it back until they have ended; {accept}",
            f"the old one is {earlier.database}" if isinstance(earlier.database, Path) else None,
        )
    return None


def remember(config: Config) -> None:
    """Note that these are the last good settings of their file."""
    if (earlier := _read_record(config.origin)) != (record := _record_of(config)):
        with suppress(OSError):
            write_private(_record_file(config.origin), json.dumps(record).encode())
            if earlier is None:
                _forget_deleted_state_folders(_record_file(config.origin).parent)


def recall(origin: SettingsFile) -> Config | None:
    """Return the last good settings of a file, or None if they are not known."""
    with suppress(InputError, KeyError):
        if record := _read_record(origin):
            database = str(record["database"])
            return replace(
                settings.parse(origin, record["text"]),
                state_dir=Path(str(record["state_dir"])),
                database=database if settings.is_postgresql(database) else Path(database),
            )
    return None


def _is_given_up(database: Path | str) -> bool:
    """Return whether the database is a file that was deleted, moved, or copied to PostgreSQL."""
    return isinstance(database, Path) and (
        not database.exists() or sqlite_location.has_moved(database)
    )


def _use_of(config: Config) -> _Use:
    """Look into a database, without creating it."""
    if not _is_given_up(config.database):
        with closing(schema.connect(config)) as database:
            if schema.revisions(database).standing in ("current", "older"):
                with database.read() as connection:
                    holders = leases.holders(connection).values()
                    daemons = [holder for holder in holders if holder.role == "daemon"]
                    return _Use(daemons, locations.newest_live_job(connection))
    return _Use([], None)


def _has_job(config: Config, job: tuple[int, datetime] | None) -> bool:
    """Return whether the database has the job with this id and creation time, or else any job."""
    if _is_given_up(config.database):
        return False
    with closing(schema.connect(config)) as database:
        if schema.revisions(database).standing == "empty":
            return False
        with database.read() as connection:
            return locations.has_job(connection, job)


def _record_of(config: Config) -> dict[str, str | None]:
    return {
        "text": config.text,
        "state_dir": str(config.state_dir),
        "database": str(config.database),
    }


def _record_file(origin: SettingsFile) -> Path:
    return settings.records_directory() / "settings" / origin.key


def _read_record(origin: SettingsFile) -> dict[str, str | None] | None:
    return _parse_record(_record_file(origin))


def _parse_record(file: Path) -> dict[str, str | None] | None:
    try:
        return dict(json.loads(read_regular(file)))
    except (OSError, ValueError, TypeError):
        return None


def _forget_deleted_state_folders(directory: Path) -> None:
    for file in directory.iterdir():
        if (record := _parse_record(file)) and not Path(str(record.get("state_dir"))).exists():
            file.unlink(missing_ok=True)
