"""Takes, renews and gives back the leases of one process.

A command works only in place of a daemon, whose settings and PATH are the ones that should count.
So a daemon that finds a lease with a command asks for it, by taking a second lease whose name says
so. The command then gives the first back, and leaves it alone.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from tracker.store import leases
from tracker.store.database import Database, DatabaseError
from tracker.store.leases import Holder, Lease
from tracker.system import log

RENEWAL_SECONDS = leases.TERM_SECONDS / 4


class LeaseKeeper:
    """Only `renew` and `end_stalled_writes` may be called from other threads."""

    def __init__(self, database: Database, holder: Holder, *, asks_commands: bool) -> None:
        self.holder = holder
        self.held: dict[str, Lease] = {}
        self.taken: dict[str, Holder] = {}
        """The wanted leases that another process holds, or has asked for."""
        self.asked_for: set[str] = set()
        """The leases of ours that a daemon has asked for."""
        self.requested: set[str] = set()
        """The leases that we have asked a command for."""
        self._database = database
        self._asks_commands = asks_commands
        self._looked_at = time.monotonic()

    def look(self, wanted: Collection[str]) -> list[str]:
        """Find out who has the wanted leases, and return the names of those that are free."""
        with self._database.read() as connection:
            holders = leases.holders(connection)
        self._looked_at = time.monotonic()
        others = {name: it for name, it in holders.items() if it.id != self.holder.id}
        if self.holder.role == "command":
            askers = {n: others[r] for n in wanted if (r := leases.request_for(n)) in others}
            self.asked_for = self.held.keys() & askers.keys()
            others = askers | others
        missing = [name for name in wanted if name not in self.held]
        self.taken = {name: others[name] for name in missing if name in others}
        return [name for name in missing if name not in others]

    def take(self, names: Collection[str]) -> None:
        """Take these free leases, and ask for those that the last look found with a command."""
        for name in names:
            if lease := leases.take(self._database, name, self.holder):
                self.held[name] = lease
        if not self._asks_commands:
            return
        with_commands = {name for name, holder in self.taken.items() if holder.role == "command"}
        for name in with_commands - self.requested:
            if leases.take(self._database, leases.request_for(name), self.holder):
                self.requested.add(name)
        for name in self.requested - with_commands:
            leases.give_back(self._database, self.holder, leases.request_for(name))
            self.requested.remove(name)

    def lost(self) -> set[str]:
        """Return the names of our leases that another process has taken over."""
        with self._database.read() as connection:
            return self.held.keys() - leases.held_by(connection, self.holder)

    def give_back(self, name: str) -> None:
        leases.give_back(self._database, self.holder, name)
        del self.held[name]
        if not self.held:
            self._database.close_idle_connections()  # Waiting alone needs only one.

    def give_all_back(self) -> None:
        try:
            leases.give_back(self._database, self.holder)
        except DatabaseError as error:  # The leases will expire by themselves.
            if self.held:
                log.warning("leases_kept", error=error)

    def renew(self) -> None:
        if self._is_at_work():
            try:
                leases.renew(self._database, self.holder)
            except DatabaseError as error:
                log.warning("renewal_failed", error=error)

    def end_stalled_writes(self) -> None:
        """End stalled writes.

        This is separate from the renewal, which such a write may be blocking.
        """
        if self._is_at_work():
            with suppress(DatabaseError):  # The renewal reports an outage.
                self._database.end_stalled_writes()

    def _is_at_work(self) -> bool:
        """Return False for a command that has no lease, and so needs no second connection.

        Also return False for one that no longer looks at the leases, as when its output is piped to
        a pager. It would never give them back, so they are left to expire.
        """
        is_looking = time.monotonic() - self._looked_at < leases.TERM_SECONDS
        return self.holder.role == "daemon" or (bool(self.held) and is_looking)
