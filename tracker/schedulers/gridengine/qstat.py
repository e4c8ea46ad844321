"""This module decides how qstat is asked about the queue.

Its list has a job's state but not its token, and `qstat -j` has the token but not the state. So the
details of each job are fetched once, and kept for as long as the job is listed.
"""

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from tracker.core.arrays import whole_of
from tracker.core.identity import CLOCK_SKEW
from tracker.core.records import Phase, SchedulerRecord
from tracker.hosts.base import Host
from tracker.schedulers.base import AccountingQuery
from tracker.schedulers.gridengine import listings, records
from tracker.schedulers.gridengine.listings import Details, Entry
from tracker.schedulers.ids import IdFormat
from tracker.system.shell import Result

IDS = IdFormat(
    re.compile(r"[1-9]\d{0,9}(_[1-9]\d{0,9})?", re.ASCII),
    "a Grid Engine job, such as 7 or 7.1",
    adoptable=re.compile(r"[1-9]\d{0,9}([_.][1-9]\d{0,9})?", re.ASCII),
)
_IDS_PER_QUERY = 5000
_TRUSTED_SECONDS = 600
"""After a longer gap between polls, a job that is listed again may be another with the same id."""
_HIDDEN = "qstat knows the job, but leaves it out of its list; look for a filter in sge_qstat files"


class Qstat:
    def __init__(self, run: Callable[[Sequence[str]], Result], host: Host) -> None:
        self._run, self._host = run, host
        self._details: dict[str, Details] = {}
        self._listed: Collection[str] = ()
        self._polled_at = 0.0

    def poll(self, users: Sequence[str]) -> list[SchedulerRecord]:
        """Return a record for each of these users' jobs and tasks."""
        entries = self._list(users)
        kept = self._details if time.time() - self._polled_at < _TRUSTED_SECONDS else {}
        stale = {entry.number for entry in entries if not _explains(kept.get(entry.number), entry)}
        listed = {entry.number for entry in entries}
        details = {number: kept[number] for number in listed - stale} | self._fetch(stale)
        self._details, self._listed, self._polled_at = details, listed, time.time()
        return [record for record, _ in self._records(entries, details, users)]

    def describe(self, users: Sequence[str]) -> list[tuple[SchedulerRecord, Details]]:
        """Return these users' jobs with fresh details. The user `*` stands for everyone."""
        entries = self._list(users)
        return self._described(entries, self._fetch(entry.number for entry in entries), users)

    def find(self, numbers: Iterable[str]) -> list[tuple[SchedulerRecord, Details]]:
        """Return the live jobs with these numbers, whoever owns them."""
        details = self._fetch(numbers)
        owners = sorted({it.owner for it in details.values()})
        entries = [it for it in self._list(owners) if it.number in details] if owners else []
        return self._described(entries, details, owners)

    def hidden(self, jobs: Sequence[AccountingQuery]) -> Iterator[SchedulerRecord]:
        """Yield a record for each of these jobs that the last list left out although it is live.

        A defaults file can filter the list by queue or by resource, and no flag undoes that.
        """
        unlisted = [job for job in jobs if whole_of(job.native_id) not in self._listed]
        details = self._fetch(whole_of(job.native_id) for job in unlisted)
        for job in unlisted:
            found = details.get(whole_of(job.native_id))
            if found and found.submitted_at and abs(found.submitted_at - job.since) < CLOCK_SKEW:
                yield SchedulerRecord(job.native_id, Phase.UNREADABLE, _HIDDEN)

    def _list(self, users: Sequence[str], states: str = "prs") -> list[Entry]:
        return listings.parse_list(self._run(["-xml", "-r", "-s", states, "-u", ",".join(users)]))

    def _fetch(self, numbers: Iterable[str]) -> dict[str, Details]:
        found: dict[str, Details] = {}
        for batch in IDS.batches(sorted(numbers), _IDS_PER_QUERY):
            found |= listings.parse_details(self._run(["-j", ",".join(batch)]))
        return found

    def _described(
        self, entries: Sequence[Entry], details: dict[str, Details], users: Sequence[str]
    ) -> list[tuple[SchedulerRecord, Details]]:
        return [(record, it) for record, it in self._records(entries, details, users) if it]

    def _records(
        self, entries: Sequence[Entry], details: dict[str, Details], users: Sequence[str]
    ) -> Iterator[tuple[SchedulerRecord, Details | None]]:
        """Yield the records. The list does not say who holds a job, so that takes another query."""
        has_holds = any(records.phase_of(entry) is Phase.HELD for entry in entries)
        held = self._list(users, "hu") if has_holds else ()
        held_by_user = {native_id for entry in held for native_id in entry.native_ids}
        for entry in entries:
            its_details = details.get(entry.number)
            for record in records.of_entry(entry, its_details, held_by_user, self._host.user.name):
                yield record, its_details


def _explains(details: Details | None, entry: Entry) -> bool:
    """Return whether details from an earlier poll will do. An error's reason must be fresh."""
    is_in_error = records.phase_of(entry) is Phase.IMPOSSIBLE
    return details is not None and details.are_about(entry) and not is_in_error
