"""This module recognises a job that a routing queue has dropped.

qsub refuses a job that fits no destination of its routing queue. But PBS does not route a held job,
so it accepts the tracker's, and aborts it after the release without recording why.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath

from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.hosts.base import Host, HostDownError
from tracker.hosts.operations import Read, Write
from tracker.schedulers.pbs import output, records
from tracker.schedulers.pbs.output import Attributes
from tracker.system.files import encode_text
from tracker.system.shell import Result

_LONGEST_NAME = 1024


def note_destination(host: Host, scheduler_log: PurePath, destination: str) -> None:
    """Store the queue that a job names, which a server without history forgets with the job."""
    if queue := destination.partition("@")[0]:
        with suppress(OSError, HostDownError):
            host.do(Write(scheduler_log.with_suffix(".queue"), encode_text(queue)))


def noted_destinations(host: Host, scheduler_logs: Mapping[str, str]) -> dict[str, str | None]:
    """Return each job's queue from `note_destination`, or None. Both mappings are by native id."""
    reads = {
        native_id: Read(PurePath(log).with_suffix(".queue"), _LONGEST_NAME)
        for native_id, log in scheduler_logs.items()
    }
    outcomes, queues = host.perform(reads.values()), dict.fromkeys(reads)
    for native_id, read in reads.items():
        with suppress(OSError):
            queues[native_id] = outcomes[read].data.decode(errors="replace")
    return queues


class Routing:
    """A `Routing` knows which of one server's queues route their jobs to others."""

    def __init__(self, qstat: Callable[[Sequence[str]], Result], realm: str) -> None:
        self._qstat = qstat
        self._realm = realm
        self._answers: dict[tuple[str, ...], str | None] = {}

    def explain_ended(self, record: SchedulerRecord, job: Attributes) -> SchedulerRecord:
        """Return the record of a job in the history, as a rejection if its routing failed."""
        queue = job.get("queue")
        if records.was_aborted_in_queue(job) and queue and self._routes(queue):
            detail = f"F (the routing queue {queue} found no destination that takes the job)"
            return record._replace(phase=Phase.FAILED, reason=Reason.REJECTED, detail=detail)
        return record

    def explain_forgotten(self, native_id: str, queue: str | None) -> SchedulerRecord | None:
        """Return an `IMPOSSIBLE` record if a forgotten job was submitted to a routing queue."""
        queue = queue or self._ask("default_queue", "-B", *filter(None, [self._realm]))
        if not (queue and self._routes(queue)):
            return None
        detail = (
            f"gone from the routing queue {queue} on its release, "
            "as a job is that no destination of that queue takes"
        )
        return SchedulerRecord(native_id, Phase.IMPOSSIBLE, detail=detail, realm=self._realm)

    def _routes(self, queue: str) -> bool:
        kind = self._ask("queue_type", "-Q", f"{queue}@{self._realm}" if self._realm else queue)
        return (kind or "").lower().startswith("route")

    def _ask(self, name: str, *arguments: str) -> str | None:
        """Return an attribute of a queue or of the server, or None if qstat does not give it."""
        if arguments not in self._answers:
            self._answers[arguments] = output.parse_attribute(self._qstat(["-f", *arguments]), name)
        return self._answers[arguments]
