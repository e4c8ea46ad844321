"""What became of a job that the queue has stopped vouching for.

The scheduler's verdict comes first, then the wrapper's exit file. Success needs one of them; a job
that is merely gone is lost, and only after a long enough wait for either to turn up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tracker.core.evidence import ExitFile, Phase, Record
from tracker.core.states import Action, Reason
from tracker.core.tracked import Tracked

_HIGH_BIT = 128
_WRAPPER_DELAY = timedelta(seconds=30)
"""How much later than the scheduler's clock the wrapper's may have started."""


@dataclass(frozen=True, slots=True)
class Patience:
    """How long a job may stay in doubt. Time before the last outage ended does not count."""

    length: timedelta
    good_since: datetime
    now: datetime

    def is_spent_on(self, job: Tracked) -> bool:
        since = job.attempt.doubt_since or self.now
        return self.now - max(since, self.good_since) >= self.length


def of_listed(job: Tracked, record: Record, patience: Patience) -> Record:
    """An interruption is the end, once the scheduler has had time to requeue the job."""
    if record.phase is Phase.INTERRUPTED and patience.is_spent_on(job):
        return record._replace(phase=Phase.FAILED)
    return record


def of_missing(
    job: Tracked, accounts: Sequence[Record], exits: Sequence[ExitFile], patience: Patience
) -> Record | None:
    """None while it is too early to say. `accounts` are the job's own, a run each, in order."""
    last_run = max([job.past_runs, len(accounts) - 1, *(file.run for file in exits)])
    file = next((file for file in exits if file.run == last_run), None)
    if accounts:
        account = accounts[-1]._replace(restarts=len(accounts) - 1)
        if account.phase.final:
            return _with_true_exit_code(account, file)
        if account.phase is Phase.INTERRUPTED and account.restarts == last_run:
            return account._replace(phase=Phase.FAILED)

    gone = Record(
        native_id=job.attempt.native_id or "",
        phase=Phase.FAILED,
        detail="gone from the scheduler, with no record of how it ended",
        reason=Reason.LOST,
        restarts=last_run,
        started_at=file.started_at if file else None,
        hosts=file.host if file else None,
    )
    suspected = job.attempt.suspected if last_run == job.past_runs else None
    cancelled = job.wish is not None and job.wish.action is Action.CANCEL and job.wish.sent
    conclusive = cancelled or (file is not None and file.status is not None)
    # An account that is not final is only lagging, and will outrank whatever we conclude.
    if not patience.is_spent_on(job) and (accounts or suspected or not conclusive):
        return None
    if suspected:
        return gone._replace(reason=suspected, detail=job.detail or gone.detail)
    if file is not None and file.status is not None and file.signal is None:
        return _of_undisturbed(gone, file)
    if cancelled:
        return gone._replace(
            phase=Phase.CANCELLED, reason=None, detail="gone from the scheduler after the cancel"
        )
    if file is not None and file.signal is not None:
        return _of_signalled(gone, file, job.attempt.time_limit)
    return gone


def _with_true_exit_code(account: Record, file: ExitFile | None) -> Record:
    """Accounting may drop an exit code's high bit, as Slurm's does before 25.11."""
    if (
        account.reason is Reason.EXIT_CODE
        and file is not None
        and file.status == (account.exit_code or 0) + _HIGH_BIT
    ):
        return account._replace(exit_code=file.status)
    return account


def _of_undisturbed(gone: Record, file: ExitFile) -> Record:
    ended = gone._replace(
        detail=f"exit file: status {file.status}", exit_code=file.status, ended_at=file.written_at
    )
    if file.status == 0:
        return ended._replace(phase=Phase.COMPLETED, reason=None)
    return ended._replace(reason=Reason.SIGNAL if file.killed else Reason.EXIT_CODE)


def _of_signalled(gone: Record, file: ExitFile, limit: timedelta | None) -> Record:
    """A script may answer a signal with exit 0, so its status proves nothing."""
    ended = gone._replace(detail=f"exit file: received SIG{file.signal}", ended_at=file.written_at)
    if limit and file.written_at - file.started_at >= limit - min(_WRAPPER_DELAY, limit / 10):
        return ended._replace(reason=Reason.TIMEOUT)
    return ended._replace(reason=Reason.SIGNAL, exit_code=file.status or None)
