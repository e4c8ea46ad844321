"""This module turns what qstat says about a job into records."""

import re
from collections.abc import Container, Iterator

from tracker.core.arrays import of_task
from tracker.core.records import Allocation, Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.schedulers.gridengine import values
from tracker.schedulers.gridengine.listings import Details, Entry

_STATES = (
    ("d", Phase.ENDING),
    ("E", Phase.IMPOSSIBLE),
    ("sSTNP", Phase.SUSPENDED),
    ("r", Phase.RUNNING),
    ("t", Phase.QUEUED),  # The job is on its way to a node, and may still fail to start.
    ("h", Phase.HELD),
    ("qw", Phase.QUEUED),
)
"""A state is a set of letters. The first row that has one of them gives the phase."""
_LONGEST_REASON = 300
_NO_ACCOUNT = ("sge", "NONE")
_WHEN_AND_WHO = re.compile(r"^[\d/-]+ [\d:.]+ \[\d+:\d+\]: (error: )?")


def phase_of(entry: Entry) -> Phase:
    matching = (phase for letters, phase in _STATES if set(letters) & set(entry.state))
    return next(matching, Phase.UNKNOWN)


def of_entry(
    entry: Entry, details: Details | None, held_by_user: Container[str], user: str
) -> Iterator[SchedulerRecord]:
    """Yield a record for the job, or for each of the entry's tasks."""
    phase, token = phase_of(entry), details.token if details else None
    has_started = phase in (Phase.RUNNING, Phase.SUSPENDED, Phase.ENDING) and entry.started_at
    common = SchedulerRecord(
        entry.number,
        phase,
        entry.state,
        uid=None if entry.owner == user else entry.owner,
        time_limit_seconds=values.time_limit(entry.requests.get("h_rt")),
        queued_at=details.submitted_at if details else entry.submitted_at,
    )
    if has_started:
        queue, _, node = entry.queue.partition("@")
        fields = details.fields if details else {}
        project = payer(fields.get("account"), fields.get("project"))
        common = common._replace(
            started_at=entry.started_at,
            hosts=node or None,
            allocation=Allocation(project=project, cpus=entry.slots, partition=queue or None),
        )
    for index in entry.tasks or (None,):
        record = common._replace(
            native_id=of_task(entry.number, index), token=token and of_task(token, index)
        )
        if phase is Phase.HELD:
            record = _with_kind_of_hold(record, entry, held_by_user)
        elif phase is Phase.IMPOSSIBLE and details and (why := details.errors.get(index or 1)):
            detail = f"{entry.state}: {_WHEN_AND_WHO.sub('', why)[:_LONGEST_REASON]}"
            record = record._replace(detail=detail)
        yield record


def payer(account: str | None, project: str | None) -> str | None:
    """Return the job's account, or else its project, unless they are Grid Engine's defaults."""
    return next((it for it in (account, project) if it and it not in _NO_ACCOUNT), None)


def _with_kind_of_hold(
    record: SchedulerRecord, entry: Entry, held_by_user: Container[str]
) -> SchedulerRecord:
    """A user's hold counts first, because it may be the handshake's, which must be released."""
    if record.native_id in held_by_user:
        return record._replace(reason=Reason.USER)
    if entry.has_predecessors:
        detail = f"{entry.state} (waiting for a dependency)"
        return record._replace(phase=Phase.QUEUED, detail=detail)
    return record._replace(reason=Reason.SCHEDULER)
