"""Gives turns to the reviews of jobs that the scheduler is done with, and applies their verdicts.

How far a review has got is not stored. After a restart it begins again, with the same deadline.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from threading import Event

from tracker.context import Context
from tracker.core.job import Verdict
from tracker.core.states import Reason, State
from tracker.engine import output_paths
from tracker.jobfiles.search import LineSearch, Searcher
from tracker.jobfiles.verification import (
    CheckResult,
    CheckRun,
    Verification,
    VerificationInput,
    repeat_until_final,
)
from tracker.lifecycle.rules import conclude
from tracker.schedulers.base import ClusterSettings
from tracker.store import components, jobs, queries
from tracker.store.database import DatabaseError
from tracker.store.leases import Lease
from tracker.system import log
from tracker.system.shell import CommandError

_AFTER_A_FAILURE = timedelta(seconds=30)


@dataclass(slots=True)
class _Open:
    verdict: Verdict
    """The scheduler's."""
    due: datetime | None
    """None if the second opinion is not ours to give."""
    review: Verification | None = None


class Verifier:
    def __init__(self, context: Context, lease: Lease, stopping: Event) -> None:
        self.searcher = Searcher(context.environment)
        self._context, self._lease, self._stopping = context, lease, stopping
        self._open: dict[int, _Open] = {}

    def take_turns(self) -> datetime | None:
        """One for each review that is due. Returns when the next is."""
        now = self._context.now()
        with self._context.database.read() as connection:
            waiting = jobs.verdicts(connection)
        begun = {id_: it for id_, it in self._open.items() if waiting.get(id_) == it.verdict}
        new = {id_: _Open(verdict, now) for id_, verdict in waiting.items() if id_ not in begun}
        self._open = new | begun  # Most need just one turn, so they go before the long ones.
        for job_id, it in list(self._open.items()):
            if self._stopping.is_set():
                break
            if it.due and it.due <= now and (final := self._take_a_turn(job_id, it)):
                del self._open[job_id]
                self._conclude(job_id, it.verdict, final)
        return min((it.due for it in self._open.values() if it.due), default=None)

    def _take_a_turn(self, job_id: int, it: _Open) -> Verdict | None:
        try:
            it.review = it.review or self._begin(job_id, it.verdict)
            it.due = (next(it.review) or self._context.now()) if it.review else None
        except StopIteration as end:
            final: Verdict = end.value
            return final
        except (OSError, CommandError, DatabaseError) as error:
            if not self._stopping.is_set():
                log.warning("review_failed", job=job_id, error=error)
        except Exception:  # This job must not hold up the others.
            log.crash("review_crashed", job=job_id)
        else:
            return None
        it.review, it.due = None, self._context.now() + _AFTER_A_FAILURE
        return None

    def _begin(self, job_id: int, verdict: Verdict) -> Verification | None:
        context = self._context
        with context.database.read() as connection:
            (job,) = queries.get(connection, [job_id])
            spec = jobs.get_specs(connection, [job_id])[job_id]
        cluster, source = context.clusters.get(job.cluster), context.sources.get(job.source)
        grace = (cluster.settings if cluster else ClusterSettings(scheduler="")).check_grace
        case = VerificationInput(job, spec, verdict, grace, self.searcher, context.now)
        if spec.require_line or spec.require_file:
            return check_requirements(context, case)
        return source.verify(case) if source else None

    def _conclude(self, job_id: int, asked_about: Verdict, final: Verdict) -> None:
        now = self._context.now()
        updates = jobs.update_locked(
            self._lease, [job_id], now, lambda s: conclude(s, asked_about, final)
        )
        if retried := [
            update.job.cluster for update in updates if update.job.state is State.PENDING
        ]:
            with self._lease.write() as connection:
                components.wake(connection, retried)


def check_requirements(context: Context, case: VerificationInput) -> Verification:
    return repeat_until_final(case, _Checks(context, case).look)


class _Checks:
    def __init__(self, context: Context, case: VerificationInput) -> None:
        self._context, self._case = context, case
        self._search: LineSearch | None = None
        with context.database.read() as connection:
            self._job = jobs.get(connection, case.job.id)
        self._files = context.files(self._job)

    def look(self) -> CheckRun:
        case, exits = self._case, self._files.exits()
        last_run = max([self._job.attempt.runs - 1, 0, *(file.run for file in exits)])
        sizes = self._sizes_before(last_run)
        # The wrapper's files, which say where to begin, can be as late as the job's.
        starts = dict(zip(self._outputs(), sizes or (0, 0), strict=False))
        if self._search is None or self._search.starts != starts:
            self._search = LineSearch(case.searcher, starts, case.spec.require_line)
        yield from (search := self._search).read_on()

        expand = output_paths.expander(case.job, self._job.attempt, exits)
        globs = list(map(expand, case.spec.require_file))
        absent = case.searcher.missing_files(case.spec.workdir, globs)
        misses = [
            *(f"cannot read {path}: {problem}" for path, problem in search.unreadable.items()),
            *(f"no line of output matches '{regex}'" for regex in search.missing),
            *(f"the search for '{regex}' took too long" for regex in search.too_slow),
            *(f"no file matches '{glob}'" for glob in absent),
        ]
        if search.missing or search.too_slow or absent:
            failed = replace(case.verdict, state=State.FAILED, reason=Reason.CHECK_FAILED)
            detail = "; ".join(misses).encode(errors="replace").decode()  # A path is any bytes.
            return CheckResult(replace(failed, detail=detail, exit_code=None), is_firm=False)
        has_run_before = last_run > 0 or case.job.attempt > 1
        may_be_stale = bool(case.spec.require_line) and has_run_before and not sizes
        return CheckResult(case.verdict, is_firm=not may_be_stale)

    def _outputs(self) -> list[Path]:
        return list(filter(None, output_paths.locate(self._context, self._case.job) or ()))

    def _sizes_before(self, run: int) -> list[int]:
        """Of the output and the error file, as the wrapper found them. Empty, if it did not say."""
        try:
            text = (self._files.folder / f"exit-{self._files.token}-{run}.sizes").read_bytes()
            output, error = map(int, text.split())
        except (FileNotFoundError, ValueError):
            return []
        return [output, error]
