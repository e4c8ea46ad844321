"""This module keeps squeue's output as it came, and parses only the rows that are asked for."""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate, pairwise

from tracker.core.arrays import whole_of
from tracker.core.listing import Digests, Listing, digest_of
from tracker.core.records import SchedulerRecord
from tracker.jobfiles import wrapper
from tracker.schedulers.commands import unreadable
from tracker.schedulers.slurm import records
from tracker.system.shell import decode

_BLOCK_BYTES = 2**18
_SEPARATOR = records.SEPARATOR.encode()
_ROW = re.compile(records.ROW_START.pattern.encode())
_PRIORITY, _START, _END = map(records.QUEUE_FIELDS.index, ("PriorityLong", "StartTime", "EndTime"))
_REQUESTED_PRIORITY = re.compile(
    rf"{wrapper.TOKEN_PREFIX}({wrapper.TOKEN})(?:_\d+)?{records.PRIORITY_PREFIX}(\d{{1,10}})\b"
)
_LATER_COMPONENT = -1
"""This stands for the digest of a row that is left out, as `records.native_id_in` explains."""


class Queue(Listing):
    """A `Queue` is the output of one squeue. It takes little more memory than its text."""

    def __init__(
        self,
        output: bytes | bytearray,
        terminator: str,
        own_uid: str,
        *,
        named_realm: bool,
        known: Digests | None = None,
    ) -> None:
        """Find the rows, or raise `QueryFailedError` if any is malformed or was cut short.

        `named_realm` is true if squeue was run with `--clusters`.
        """
        self._output, self._ending = output, f"{terminator}\n".encode()
        self._own_uid, self._named_realm = own_uid, named_realm
        self._starts = array("q")
        self.digests = (known or Digests()).of(self._rows(), _digest)
        if _LATER_COMPONENT in self.digests:
            kept = [n for n, digest in enumerate(self.digests) if digest != _LATER_COMPONENT]
            self._starts = array("q", map(self._starts.__getitem__, kept))
            self.digests = array("q", map(self.digests.__getitem__, kept))

    def native_id(self, position: int) -> str:
        start = self._starts[position]
        return decode(self._output[start : self._output.index(_SEPARATOR, start)]).partition("+")[0]

    def record(self, position: int) -> SchedulerRecord:
        row = self._row(position)
        record = records.queue_row(row, self._own_uid, named_realm=self._named_realm)
        if record is None:
            raise unreadable("squeue", row)
        return record

    def requested_priorities(self) -> dict[str, str]:
        """Return the `--priority` of each job that was submitted with one, by its whole id."""
        found = {}
        if records.PRIORITY_PREFIX.encode() in self._output:
            for position in range(len(self)):
                if match := _REQUESTED_PRIORITY.search(self._row(position)):
                    record = self.record(position)
                    if whole_of(record.token or "") == match[1]:
                        found[whole_of(record.native_id)] = match[2]
        return found

    def live_tasks(self, realm: str, arrays: Collection[str]) -> dict[str, set[str]]:
        """Return the ids of the live tasks of each of these arrays."""
        tasks = defaultdict(set)
        for position in range(len(self) if arrays else 0):
            whole, is_task, _ = self.native_id(position).partition("_")
            if is_task and whole in arrays:
                record = self.record(position)
                if record.realm == realm and not record.phase.final:
                    tasks[whole].add(record.native_id)
        return tasks

    def _row(self, position: int) -> str:
        start = self._starts[position]
        return decode(self._output[start : self._output.index(self._ending, start)])

    def _rows(self) -> Iterator[list[bytes]]:
        """Yield the rows in blocks, and note where each starts."""
        output, ending, edges = self._output, self._ending, [0]
        end_of_rows = output.rfind(ending) + len(ending) if ending in output else 0
        if output[end_of_rows:].strip():
            raise unreadable("squeue", decode(output[end_of_rows:][:_BLOCK_BYTES]))
        while edges[-1] < end_of_rows:
            found = output.find(ending, edges[-1] + _BLOCK_BYTES)
            edges.append(end_of_rows if found < 0 else found + len(ending))
        for start, end in pairwise(edges):
            *rows, _ = bytes(output[start:end]).split(ending)
            lengths = map(len(ending).__add__, map(len, rows[:-1]))
            self._starts.extend(accumulate(lengths, initial=start))
            yield rows


def _digest(row: bytes) -> int:
    """Return the digest of what a row says, or raise `QueryFailedError` if it is malformed.

    A waiting job's priority and estimated times keep changing, but its record does not.
    """
    if row.count(_SEPARATOR) < len(records.QUEUE_FIELDS) - 2 or not _ROW.match(row):
        raise unreadable("squeue", decode(row))
    job, state, _ = row.split(_SEPARATOR, 2)
    if b"+" in job and records.native_id_in(decode(job)) is None:
        return _LATER_COMPONENT
    if state == b"PENDING":
        fields = row.split(_SEPARATOR, _END + 1)
        fields[_START] = fields[_END] = b""
        fields[_PRIORITY] = b"0" if fields[_PRIORITY] == b"0" else b""
        row = _SEPARATOR.join(fields)
    return digest_of(row)
