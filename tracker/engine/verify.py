"""Verifies the verdicts of jobs that the scheduler is done with, and ends those jobs.

A job is verified by the checks that its user asked for, or else by its source. The progress of a
verification is not stored, so after a restart it begins again, with the same deadline.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from threading import Event
from typing import NamedTuple

from tracker.context import Context
from tracker.core.job import JobSnapshot, Verdict
from tracker.core.public import Job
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
from tracker.lifecycle import rules
from tracker.lifecycle.machine import JobUpdate
from tracker.schedulers.base import ClusterSettings
from tracker.sources.registry import AnySource
from tracker.store import components, jobs, queries
from tracker.store.database import DatabaseError
from tracker.store.leases import Lease
from tracker.system import log
from tracker.system.shell import CommandError

_PAUSE_AFTER_FAILURE = timedelta(seconds=30)


class Conclusion(NamedTuple):
    """The result of one verification."""

    job_id: int
    verified: Verdict
    """The scheduler's verdict, which the verification started from."""
    final: Verdict


@dataclass(slots=True)
class _Progress:
    job: Job
    verdict: Verdict
    due: datetime | None
    """When the verification should continue. It is None if this verifier cannot do it."""
    verification: Verification | None = None


class Verifier:
    """Runs many verifications in turns, so that a long one does not delay the others.

    The verification worker keeps one of these. A source that verifies from what its poll fetched
    gets one after each poll, as `polled`; only such a verifier takes on that source's jobs.
    """

    def __init__(self, context: Context, stopping: Event, polled: AnySource | None = None) -> None:
        self.searcher = Searcher(context.environment)
        self._context, self._stopping, self._polled = context, stopping, polled
        self._in_progress: dict[int, _Progress] = {}

    def run_due(self, lease: Lease) -> datetime | None:
        """Continue each verification that is due, and return when the next one will be."""
        for conclusion in self.conclusions():
            conclude(self._context, lease, [conclusion])
        return min((p.due for p in self._in_progress.values() if p.due), default=None)

    def conclusions(self) -> Iterator[Conclusion]:
        """Give each verification that is due one turn, and yield the results. Nothing is stored."""
        now = self._context.now()
        self._refresh(now)
        for job_id, progress in list(self._in_progress.items()):
            if self._stopping.is_set():
                break
            if progress.due and progress.due <= now and (final := self._continue(progress)):
                del self._in_progress[job_id]
                yield Conclusion(job_id, progress.verdict, final)

    def _refresh(self, now: datetime) -> None:
        """Add the jobs that have begun to wait for verification, and drop those that have ended."""
        with self._context.database.read() as connection:
            verdicts = jobs.verdicts(connection)
            kept = {
                id_: p for id_, p in self._in_progress.items() if verdicts.get(id_) == p.verdict
            }
            new = queries.get(connection, [id_ for id_ in verdicts if id_ not in kept])
        added = {
            job.id: _Progress(job, verdicts[job.id], now if self._takes_on(job) else None)
            for job in new
        }
        self._in_progress = added | kept  # Most need only one turn, so the new ones go first.

    def _takes_on(self, job: Job) -> bool:
        source = self._context.sources.get(job.source)
        needs_poll_of = source if source and source.verifies_from_polls else None
        return needs_poll_of is self._polled

    def _continue(self, progress: _Progress) -> Verdict | None:
        """Run one turn of a verification, and return the final verdict if it has reached one."""
        now = self._context.now
        try:
            progress.verification = progress.verification or self._begin(progress)
            progress.due = (next(progress.verification) or now()) if progress.verification else None
        except StopIteration as end:
            final: Verdict = end.value
            return final
        except (OSError, CommandError, DatabaseError) as error:
            if not self._stopping.is_set():
                log.warning("review_failed", job=progress.job.id, error=error)
        except Exception:  # A fault with this job must not stop the others.
            log.crash("review_crashed", job=progress.job.id)
        else:
            return None
        progress.verification, progress.due = None, now() + _PAUSE_AFTER_FAILURE
        return None

    def _begin(self, progress: _Progress) -> Verification | None:
        context, job = self._context, progress.job
        with context.database.read() as connection:
            spec = jobs.get_specs(connection, [job.id])[job.id]
        cluster, source = context.clusters.get(job.cluster), context.sources.get(job.source)
        grace = (cluster.settings if cluster else ClusterSettings(scheduler="")).check_grace
        subject = VerificationInput(job, spec, progress.verdict, grace, self.searcher, context.now)
        if spec.require_line or spec.require_file:
            return repeat_until_final(subject, _Requirements(context, subject).check)
        return source.verify(subject) if source else None


def after_poll(context: Context, source: AnySource, stopping: Event) -> list[Conclusion]:
    """Verify the jobs of a source that has just been polled, if it verifies from its polls."""
    if not source.verifies_from_polls:
        return []
    return list(Verifier(context, stopping, source).conclusions())


def conclude(context: Context, lease: Lease, conclusions: Sequence[Conclusion]) -> None:
    """End jobs with their final verdicts, or retry them if their policy says so."""
    by_job = {conclusion.job_id: conclusion for conclusion in conclusions}

    def decide(update: JobUpdate) -> None:
        _, verified, final = by_job[update.job.id]
        rules.conclude(update, verified, final)

    updates = jobs.update_locked(lease, sorted(by_job), context.now(), decide)
    if to_wake := {u.job.cluster for u in updates if u.changed and _may_submit(context, u.job)}:
        with lease.write() as connection:
            components.wake(connection, to_wake)


def _may_submit(context: Context, job: JobSnapshot) -> bool:
    """Return whether the job is to be retried, or has made room under its cluster's limit."""
    cluster = context.clusters.get(job.cluster)
    return job.state is State.PENDING or bool(cluster and cluster.settings.max_active)


class _Requirements:
    """The checks that `--require-line` and `--require-file` ask for."""

    def __init__(self, context: Context, subject: VerificationInput) -> None:
        self._context, self._subject = context, subject
        self._search: LineSearch | None = None
        with context.database.read() as connection:
            self._job = jobs.get(connection, subject.job.id)
        self._files = context.files(self._job)

    def check(self) -> CheckRun:
        """Look at the job's files once, and say whether they meet the requirements."""
        subject, exits = self._subject, self._files.exits()
        last_run = max([self._job.attempt.runs - 1, 0, *(file.run for file in exits)])
        sizes = self._sizes_before(last_run)
        # The sizes are read each time, since a network file system may show them late too.
        starts = dict(zip(self._outputs(), sizes or (0, 0), strict=False))
        if self._search is None or self._search.starts != starts:
            self._search = LineSearch(subject.searcher, starts, subject.spec.require_line)
        yield from (search := self._search).read_on()

        expand = output_paths.expander(subject.job, self._job.attempt, exits)
        globs = list(map(expand, subject.spec.require_file))
        absent = subject.searcher.missing_files(subject.spec.workdir, globs)
        misses = [
            *(f"cannot read {path}: {problem}" for path, problem in search.unreadable.items()),
            *(f"no line of output matches '{regex}'" for regex in search.missing),
            *(f"the search for '{regex}' took too long" for regex in search.too_slow),
            *(f"no file matches '{glob}'" for glob in absent),
        ]
        if search.missing or search.too_slow or absent:
            failed = replace(subject.verdict, state=State.FAILED, reason=Reason.CHECK_FAILED)
            # A path need not be UTF-8.
            detail = "; ".join(misses).encode(errors="replace").decode()
            return CheckResult(replace(failed, detail=detail, exit_code=None), is_firm=False)
        has_run_before = last_run > 0 or subject.job.attempt > 1
        may_be_stale = bool(subject.spec.require_line) and has_run_before and not sizes
        return CheckResult(subject.verdict, is_firm=not may_be_stale)

    def _outputs(self) -> list[Path]:
        return list(filter(None, output_paths.locate(self._context, self._subject.job) or ()))

    def _sizes_before(self, run: int) -> list[int]:
        """Return the sizes that the output and error files had when a run began.

        The list is empty if the wrapper has not recorded them.
        """
        try:
            text = (self._files.directory / f"exit-{self._files.token}-{run}.sizes").read_bytes()
            output, error = map(int, text.split())
        except (FileNotFoundError, ValueError):
            return []
        return [output, error]
