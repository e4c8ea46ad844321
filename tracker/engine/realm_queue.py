"""One realm's queue during a poll, and which of its records have been matched to which jobs."""

from array import array
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import compress
from operator import not_
from typing import NamedTuple

from tracker.core.job import JobSnapshot
from tracker.core.listing import Listing
from tracker.core.records import SchedulerRecord
from tracker.store.poll_targets import PollTargets


class Match(NamedTuple):
    """A record in the queue that certainly belongs to one attempt of a job."""

    attempt: int
    record: SchedulerRecord


class RealmQueue:
    """A job that has the digest of one of the records is matched at once, and never read whole.

    The other jobs are looked up among the records that are left, by their positions.
    """

    def __init__(self, listing: Listing, targets: PollTargets) -> None:
        self.listing = listing
        is_unchanged = bytes(map(set(listing.digests).__contains__, targets.digests))
        columns = (targets.ids, targets.attempts, targets.digests)
        self._matches = [array("q", compress(column, is_unchanged)) for column in columns]
        """The id, the attempt and the record's digest of each job that has been matched."""
        versions = zip(targets.ids, targets.versions, strict=True)
        self.changed = sorted(
            compress(versions, map(not_, is_unchanged)) if 0 in is_unchanged else ()
        )
        """The id and the version of each of the other jobs."""
        self._is_taken = bytearray(map(set(self._matches[-1]).__contains__, listing.digests))
        self._free = array("q", self._free_positions())

    @property
    def has_matches(self) -> bool:
        return bool(self._matches[0])

    def position_of(self, job: JobSnapshot) -> int | None:
        """Return where the job's native id is listed, or its token if it has no id yet."""
        if job.attempt.native_id is None:
            return self._by_token.get(job.attempt.token)
        return self._by_id.get(job.attempt.native_id)

    def match(self, job: JobSnapshot, position: int) -> None:
        ids, attempts, digests = self._matches
        ids.append(job.id)
        attempts.append(job.attempt.number)
        digests.append(self.listing.digests[position])
        self._is_taken[position] = True

    def matches(self, job_ids: Container[int] | None) -> dict[int, Match]:
        """Return the matches of these jobs, or else of all, by the jobs' ids."""
        everything = zip(*self._matches, strict=True)
        wanted = [it for it in everything if job_ids is None or it[0] in job_ids]
        digests = {digest for _, _, digest in wanted}
        listed = enumerate(self.listing.digests)
        records = {digest: self.listing.record(n) for n, digest in listed if digest in digests}
        return {id_: Match(attempt, records[digest]) for id_, attempt, digest in wanted}

    def unmatched(self) -> Iterator[SchedulerRecord]:
        return map(self.listing.record, self._free_positions())

    def _free_positions(self) -> Iterator[int]:
        position = -1
        while (position := self._is_taken.find(False, position + 1)) >= 0:
            yield position

    @cached_property
    def _by_id(self) -> dict[str, int]:
        return {self.listing.native_id(position): position for position in self._free}

    @cached_property
    def _by_token(self) -> dict[str, int]:
        """Index the records by token. If a submission arrived twice, a live copy is preferred."""
        found: dict[str, int] = {}
        for position in self._free:
            record = self.listing.record(position)
            if record.token and not (record.phase.final and record.token in found):
                found[record.token] = position
        return found
