"""This module writes a backup that a person has asked for."""

from contextlib import closing
from pathlib import Path

from tracker.config import Config
from tracker.core.errors import InputError, TrackerError
from tracker.store import backup, schema


def back_up(config: Config, file: Path) -> None:
    """Copy the database, whatever its schema, to a file that does not exist yet."""
    if file.exists():
        raise InputError(f"{file} exists already; name a new file")
    if not file.parent.is_dir():
        raise InputError(f"the directory {file.parent} does not exist")
    with closing(schema.connect(config)) as database:
        if schema.revisions(database).standing == "empty":
            raise TrackerError(f"the database {database} is empty; are these the right settings?")
        backup.back_up(database, file)
