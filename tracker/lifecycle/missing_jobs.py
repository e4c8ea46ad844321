"""What became of a job that the queue has stopped vouching for.

The scheduler's verdict comes first, then the wrapper's exit file. Success needs one of them; a job
that is merely gone is lost, and only after a long enough wait for either to turn up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tracker.core.job import JobSnapshot
from tracker.core.records import ExitFile, Phase, SchedulerRecord, latest_of
from tracker.core.states import Action, Reason

_HIGH_BIT = 128
_ROUNDING = timedelta(seconds=1)
_WRAPPER_DELAY = timedelta(seconds=30)
"""How much later than the scheduler's clock the wrapper's may have started."""


@dataclass(frozen=True, slots=True)
class GracePeriod:
    """How long a job may stay in doubt. Time before the last outage ended does not count."""

    length: timedelta
    good_since: datetime
    now: datetime

    def has_expired(self, job: JobSnapshot) -> bool:
        since = job.attempt.doubt_since or self.now
        return self.now - max(since, self.good_since) >= self.length


def of_listed(job: JobSnapshot, record: SchedulerRecord, patience: GracePeriod) -> SchedulerRecord:
    """An interruption is the end, once the scheduler has had time to requeue the job."""
    if record.phase is Phase.INTERRUPTED and patience.has_expired(job):
        return record._replace(phase=Phase.FAILED)
    return record


def of_missing(
    job: JobSnapshot,
    accounts: Sequence[SchedulerRecord],
    exits: Sequence[ExitFile],
    patience: GracePeriod,
    *,
    array_is_known: bool = False,
) -> SchedulerRecord | None:
    """None while it is too early to say. `accounts` are the job's own, a run each, in order.

    `array_is_known` says that the scheduler still knows other tasks that were submitted with it.
    """
    account = latest_of(accounts) if accounts else None
    restarts = (account.restarts or 0) if account else 0
    last_run = max([job.past_runs, restarts, *(file.run for file in exits)])
    file = _file_of(job, last_run, exits)
    if account and account.phase.final and account.reason is not Reason.LOST:
        if account.ended_at is None:
            return _of_partial_account(account, file, may_wait=not patience.has_expired(job))
        return _with_true_exit_code(account, file)
    if account and account.phase is Phase.INTERRUPTED and restarts == last_run:
        return account._replace(phase=Phase.FAILED)

    last_heard = f" (last heard: {account.detail})" if account else ""
    gone = SchedulerRecord(
        native_id=job.attempt.native_id or "",
        phase=Phase.FAILED,
        detail=f"gone from the scheduler, with no record of how it ended{last_heard}",
        reason=Reason.LOST,
        restarts=last_run,
        started_at=file.started_at if file else account and account.started_at,
        hosts=file.host if file else None,
    )
    suspected = job.attempt.suspected if last_run == job.past_runs else None
    cancelled = job.wish is not None and job.wish.action is Action.CANCEL and job.wish.sent
    conclusive = cancelled or (file is not None and file.status is not None)
    # An account that is not final is only lagging, and will outrank whatever we conclude.
    lagging = account is not None and not account.phase.final
    if not patience.has_expired(job) and (lagging or suspected or not conclusive):
        return None
    if suspected:
        return gone._replace(reason=suspected, detail=job.detail or gone.detail)
    if cancelled:
        detail = "gone from the scheduler after the cancel"
        return gone._replace(phase=Phase.CANCELLED, reason=None, detail=detail)
    if file is not None and (file.signal or file.status is not None):
        # The scheduler's clock started before the wrapper's, so it is the better one if we saw it.
        began = (job.started_at if last_run == job.past_runs else None) or file.started_at
        ended = _of_exit_file(gone, file, file.written_at - began, job.attempt.time_limit)
        return ended._replace(detail=ended.detail + last_heard)
    if array_is_known and not (accounts or exits or job.attempt.runs):
        detail = "left its array without a trace, as a task does that is cancelled while pending"
        return gone._replace(phase=Phase.CANCELLED, reason=None, detail=detail)
    return gone


def _file_of(job: JobSnapshot, run: int, exits: Sequence[ExitFile]) -> ExitFile | None:
    """A wrapper that counts runs itself misses a launch that failed. Then its time tells."""
    since = job.started_at if run == job.past_runs else None
    numbered = (file for file in exits if file.run == run)
    timed = (file for file in exits if since and file.started_at >= since)
    return next(numbered, None) or max(timed, key=lambda file: file.run, default=None)


def _of_partial_account(
    account: SchedulerRecord, file: ExitFile | None, *, may_wait: bool
) -> SchedulerRecord | None:
    """After an outage, accounting may have the verdict before it has the time and the exit code."""
    if file and file.status is not None:
        account = account._replace(ended_at=file.written_at)
    if account.reason is not Reason.EXIT_CODE or account.exit_code:
        return _with_true_exit_code(account, file)
    if file and file.status:
        return _with_true_exit_code(account._replace(exit_code=file.status), file)
    return None if may_wait else account


def _with_true_exit_code(account: SchedulerRecord, file: ExitFile | None) -> SchedulerRecord:
    """Accounting may drop a code's high bit, as Slurm's did; or give a signal as a code."""
    code = account.exit_code or 0
    if account.reason is Reason.EXIT_CODE and file and file.status in (code, code + _HIGH_BIT):
        reason = Reason.SIGNAL if file.killed else Reason.EXIT_CODE
        return account._replace(reason=reason, exit_code=file.status)
    return account


def _of_exit_file(
    gone: SchedulerRecord, file: ExitFile, lasted: timedelta, limit: timedelta | None
) -> SchedulerRecord:
    """Exit 0 proves nothing after a signal, which a script may trap; or past the time limit, when a
    script may run on from its killed steps to its end before any signal reaches it.
    """
    noted = f"received SIG{file.signal}" if file.signal else f"status {file.status}"
    ended = gone._replace(detail=f"exit file: {noted}", ended_at=file.written_at)
    if limit and lasted >= limit - (min(_WRAPPER_DELAY, limit / 10) if file.signal else _ROUNDING):
        return ended._replace(reason=Reason.TIMEOUT, detail=f"{ended.detail}, at the time limit")
    if file.signal:
        return ended._replace(reason=Reason.SIGNAL, exit_code=file.status or None)
    if file.status == 0:
        return ended._replace(phase=Phase.COMPLETED, reason=None, exit_code=0)
    reason = Reason.SIGNAL if file.killed else Reason.EXIT_CODE
    return ended._replace(reason=reason, exit_code=file.status)
