"""The rules that decide how a job ended once the queue no longer lists it.

The scheduler's accounting is believed first, and then the wrapper's exit file. Success needs one of
the two. A job that is merely gone is lost, but only after a grace period in which either may
appear.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tracker.core.job import JobSnapshot
from tracker.core.records import ExitFile, Phase, SchedulerRecord, latest_of
from tracker.core.states import Action, Reason, State

_HIGH_BIT = 128
_ROUNDING = timedelta(seconds=1)
_WRAPPER_DELAY = timedelta(seconds=30)
"""The longest that the wrapper is taken to start after the scheduler has started the job."""
_NOTICE_DELAY = timedelta(minutes=2)
"""The longest that a scheduler and a poll are taken to need to show that a job has been killed."""
_KILLED = 137


@dataclass(frozen=True, slots=True)
class GracePeriod:
    """How long a job may be missing or interrupted before that counts as its end.

    Time before the end of the last outage does not count.
    """

    length: timedelta
    good_since: datetime
    now: datetime

    def has_expired(self, job: JobSnapshot) -> bool:
        since = job.attempt.doubt_since or self.now
        return self.now - max(since, self.good_since) >= self.length


def judge_listed(job: JobSnapshot, record: SchedulerRecord, grace: GracePeriod) -> SchedulerRecord:
    """Turn an interruption into a failure, once the scheduler has had time to requeue the job."""
    if record.phase is Phase.INTERRUPTED and grace.has_expired(job):
        ended_at = record.ended_at or job.attempt.doubt_since
        return record._replace(phase=Phase.FAILED, ended_at=ended_at)
    return record


def judge_missing(
    job: JobSnapshot,
    accounts: Sequence[SchedulerRecord],
    exits: Sequence[ExitFile],
    grace: GracePeriod,
    *,
    array_is_known: bool = False,
    accounting_lags: bool = False,
) -> SchedulerRecord | None:
    """Return a final record for a job that has left the queue, or None if it is too early to say.

    `accounts` are the job's own accounting records, one for each run, in order. `array_is_known`
    says that the scheduler still knows other tasks that were submitted with this one.
    `accounting_lags` says that a job's record usually comes only some time after its end.
    """
    account = latest_of(accounts) if accounts else None
    if account and account.phase is Phase.IMPOSSIBLE:
        return _judge_dropped(job, account, exits, grace)
    restarts = (account.restarts or 0) if account else 0
    last_run = max([job.past_runs, restarts, *(file.run for file in exits)])
    file = _find_exit_file(job, last_run, exits)
    if account and account.phase.final and account.reason is not Reason.LOST:
        account = _with_wrappers_run(account, file, counts_runs=accounts[-1].restarts is not None)
        if _hides_a_cancel(job, account, file):
            return account._replace(phase=Phase.CANCELLED, reason=None, exit_code=None)
        if account.ended_at is None:
            return _complete_account(account, file, may_wait=not grace.has_expired(job))
        is_unconfirmed = not job.policy.adopted and (file is None or file.status is None)
        if account.exit_code_caveat and is_unconfirmed:
            return account._replace(detail=f"{account.detail}; {account.exit_code_caveat}")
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
    cancelled = _was_sent_a_cancel(job)
    # A script may have been warned, and still have succeeded. Only the scheduler knows.
    is_in_doubt = accounting_lags and file is not None and file.signal is not None
    conclusive = cancelled or (file is not None and file.status is not None and not is_in_doubt)
    # An accounting record that is not final is only late, and will be better than our own guess.
    lagging = account is not None and not account.phase.final
    if not grace.has_expired(job) and (lagging or suspected or not conclusive):
        return None
    if suspected:
        detail = job.detail or gone.detail
        return gone._replace(reason=suspected, detail=detail, ended_at=job.attempt.doubt_since)
    if cancelled:
        detail = "gone from the scheduler after the cancel"
        ended_at = file.written_at if file and file.tells_of_an_end else job.attempt.doubt_since
        return gone._replace(phase=Phase.CANCELLED, reason=None, detail=detail, ended_at=ended_at)
    if file and file.tells_of_an_end:
        # The time limit counts from the scheduler's start time, which is earlier than the
        # wrapper's.
        began = (job.started_at if last_run == job.past_runs else None) or file.started_at
        ended = _judge_by_exit_file(gone, file, file.written_at - began, job.attempt.time_limit)
        return ended._replace(detail=ended.detail + last_heard)
    missed_at = job.attempt.doubt_since or grace.now
    if file and _is_at_the_limit(missed_at - file.started_at, job.attempt.time_limit):
        detail = f"gone from the scheduler at its time limit, with no record of it{last_heard}"
        return gone._replace(reason=Reason.TIMEOUT, detail=detail, ended_at=missed_at)
    if array_is_known and not (accounts or exits or job.attempt.runs):
        detail = "left its array without a trace, as a task does that is cancelled while pending"
        return gone._replace(phase=Phase.CANCELLED, reason=None, detail=detail)
    return gone


def judge_despite(
    problem: str, job: JobSnapshot, verdict: SchedulerRecord | None
) -> SchedulerRecord | None:
    """Return the verdict that stands although an exit file or a log cannot be read.

    `verdict` is what the rest of the evidence gives. The job is never lost, because the file may
    become readable again. But a person can give up on it, by cancelling it.
    """
    if verdict and verdict.reason is not Reason.LOST:
        return verdict
    if job.wants(Action.CANCEL):
        detail = f"gone from the scheduler, and it is not known how it ended: {problem}"
        return SchedulerRecord(job.attempt.native_id or "", Phase.CANCELLED, detail)
    return None


def _was_sent_a_cancel(job: JobSnapshot) -> bool:
    return job.wish is not None and job.wish.action is Action.CANCEL and job.wish.sent


def _with_wrappers_run(
    account: SchedulerRecord, file: ExitFile | None, *, counts_runs: bool
) -> SchedulerRecord:
    """Take the number and the times of the last run from its exit file, where that knows better."""
    if file and not counts_runs:
        account = account._replace(restarts=max(account.restarts or 0, file.run))
    if file and file.status is not None and account.has_rough_times:
        account = account._replace(
            started_at=file.started_at, ended_at=file.written_at, has_rough_times=False
        )
    return account


def _hides_a_cancel(job: JobSnapshot, account: SchedulerRecord, file: ExitFile | None) -> bool:
    """Return whether the job was cancelled, although its scheduler does not record that.

    The wrapper outlives a script that is killed, but not a cancel. An adopted job has no wrapper,
    so only the tracker's own cancel of it is known.
    """
    if account.cancel_warning is None:
        return False
    if job.policy.adopted:
        return account.reason is Reason.SIGNAL and _was_sent_a_cancel(job)
    if file and file.signal == account.cancel_warning:
        return True
    was_killed = account.reason is Reason.SIGNAL and account.exit_code == _KILLED
    return was_killed and (file.status is None if file else _was_sent_a_cancel(job))


def _is_at_the_limit(until_missed: timedelta, limit: timedelta | None) -> bool:
    """Return whether a run was first missed just after its time limit.

    Nothing else shows that limit where the scheduler enforces it with SIGKILL, and keeps no record.
    """
    if not limit:
        return False
    return -_ROUNDING - min(_WRAPPER_DELAY, limit / 10) <= until_missed - limit <= _NOTICE_DELAY


def _judge_dropped(
    job: JobSnapshot, suspicion: SchedulerRecord, exits: Sequence[ExitFile], grace: GracePeriod
) -> SchedulerRecord | None:
    """Judge a job that the scheduler may have dropped on its release.

    The job counts as rejected only if it would otherwise be lost, and was last seen on hold.
    """
    verdict = judge_missing(job, (), exits, grace)
    never_queued = job.state is State.HELD and not (exits or job.attempt.runs)
    if verdict and verdict.reason is Reason.LOST and never_queued:
        return verdict._replace(reason=Reason.REJECTED, detail=suspicion.detail)
    return verdict


def _find_exit_file(job: JobSnapshot, run: int, exits: Sequence[ExitFile]) -> ExitFile | None:
    """Find the exit file of a run.

    A wrapper that counts the runs itself misses a launch that failed, so its number can be too low.
    Then the file is recognised by its start time.
    """
    since = job.started_at if run == job.past_runs else None
    numbered = (file for file in exits if file.run == run)
    timed = (file for file in exits if since and file.started_at >= since)
    return next(numbered, None) or max(timed, key=lambda file: file.run, default=None)


def _complete_account(
    account: SchedulerRecord, file: ExitFile | None, *, may_wait: bool
) -> SchedulerRecord | None:
    """Complete an accounting record that has a verdict, but no end time or exit code yet.

    Accounting can be in that state after an outage.
    """
    if file and file.status is not None:
        account = account._replace(ended_at=file.written_at)
    if account.reason is not Reason.EXIT_CODE or account.exit_code:
        return _with_true_exit_code(account, file)
    if file and file.status:
        return _with_true_exit_code(account._replace(exit_code=file.status), file)
    return None if may_wait else account


def _with_true_exit_code(account: SchedulerRecord, file: ExitFile | None) -> SchedulerRecord:
    """Correct an exit code from the exit file.

    Slurm's accounting drops a code's high bit, and other schedulers give a signal as a code.
    """
    code = account.exit_code or 0
    if account.reason is Reason.EXIT_CODE and file and file.status in (code, code + _HIGH_BIT):
        reason = Reason.SIGNAL if file.killed else Reason.EXIT_CODE
        return account._replace(reason=reason, exit_code=file.status)
    return account


def _judge_by_exit_file(
    gone: SchedulerRecord, file: ExitFile, lasted: timedelta, limit: timedelta | None
) -> SchedulerRecord:
    """Decide how a job ended from its exit file alone.

    Exit status 0 proves nothing after a signal, because a script may trap that. Nor does it at the
    time limit, because a script can run on past its killed steps before any signal reaches it.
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
