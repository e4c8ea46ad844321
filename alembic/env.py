"""This module runs the revisions, both for `tracker db upgrade` and for the `alembic` command."""

from contextlib import closing

import sqlalchemy as sa
from alembic import context
from alembic.util import CommandError

from tracker import config
from tracker.core.errors import TrackerError
from tracker.store import schema
from tracker.store.database import Database
from tracker.store.indexes import METADATA


def is_ours(name: str | None, kind: str, _parents: object) -> bool:
    """Return False for other programs' tables, which users may keep in the same database."""
    return kind != "table" or (name or "").startswith("tracker_")


def run_revisions(connection: sa.Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=METADATA,
        include_name=is_ours,
        render_as_batch=True,
        transactional_ddl=True,
    )
    context.run_migrations()
    schema.check_references(connection)


def migrate(database: Database) -> None:
    with database.engine.connect() as connection, schema.begin_migration(connection):
        run_revisions(connection)


if context.is_offline_mode():
    raise CommandError("the revisions need a connection; --sql is not supported")
if given := context.config.attributes.get("connection"):
    run_revisions(given)
elif given := context.config.attributes.get("database"):
    migrate(given)
else:
    try:
        with closing(schema.connect(config.load())) as configured, configured.explaining():
            migrate(configured)
    except TrackerError as error:
        raise CommandError(str(error)) from None
