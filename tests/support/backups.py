"""This module backs a database up in memory, which is quicker than the real programs are."""

import sqlalchemy as sa

from tracker.store import ids
from tracker.store.tables import LEASES, Table

TABLES = [table for table in Table.metadata.sorted_tables if table is not LEASES]


class Backup:
    """A `Backup` has every row and counter, but no lease, so the present daemon can carry on."""

    def __init__(self, database):
        with database.read() as connection:
            self._rows = {t: connection.execute(t.select()).mappings().all() for t in TABLES}
            self._last_ids = ids.last(connection)

    def restore(self, database):
        """Put the rows back behind the tracker's back, as `cp` or pg_restore would."""
        with database.engine.begin() as connection:
            for table in reversed(TABLES):
                connection.execute(table.delete())
            for table, rows in self._rows.items():
                if rows:
                    connection.execute(table.insert(), list(map(dict, rows)))
            if database.path:
                connection.execute(sa.text("DELETE FROM sqlite_sequence"))
            else:
                for table in ids.TABLES:
                    connection.execute(sa.select(sa.func.setval(f"{table}_id_seq", 1, False)))
            ids.skip_to(connection, self._last_ids)
