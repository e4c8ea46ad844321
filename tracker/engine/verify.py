"""Verifies the verdicts of jobs that the scheduler is done with, and ends those jobs.

A job is verified by the checks that its user asked for, or else by its source. The progress of a
verification is not stored, so after a restart it begins again, with the same deadline.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import PurePath
from threading import Event
from typing import NamedTuple

from tracker.context import Context
from tracker.core.job import JobSnapshot, Verdict
from tracker.core.job_warnings import Topic
from tracker.core.public import Job
from tracker.core.states import Reason, State, Step
from tracker.engine import leftovers
from tracker.jobfiles.search import LineSearch
from tracker.jobfiles.verification import (
    CheckResult,
    CheckRun,
    Verification,
    VerificationInput,
    repeat_until_final,
)
from tracker.lifecycle import rules
from tracker.lifecycle.machine import JobUpdate
from tracker.logs import output_paths
from tracker.schedulers.base import ClusterSettings
from tracker.sources.registry import AnySource
from tracker.store import components, faults, jobs, queries
from tracker.store.database import DatabaseError
from tracker.store.leases import Lease
from tracker.system import log
from tracker.system.files import describe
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
        self._context, self._stopping, self._polled = context, stopping, polled
        self._in_progress: dict[int, _Progress] = {}
        self._errors: dict[int, str | None] = {}
        """The error of each turn since these were last stored, or None if the turn went well."""

    def run_due(self, lease: Lease) -> datetime | None:
        """Continue each verification that is due, and return when the next one will be."""
        for conclusion in self.conclusions():
            conclude(self._context, lease, [conclusion])
        tried, self._errors = self._errors, {}
        errors = {job_id: (Step.VERIFY, error) for job_id, error in tried.items() if error}
        faults.record(lease, self._context.now(), tried, errors)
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
            verdicts = jobs.unverified(connection)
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
        now, job_id = self._context.now, progress.job.id
        self._errors[job_id] = None
        try:
            progress.verification = progress.verification or self._begin(progress)
            progress.due = (next(progress.verification) or now()) if progress.verification else None
        except StopIteration as end:
            final: Verdict = end.value
            return final
        except (OSError, CommandError, DatabaseError) as error:
            if not self._stopping.is_set():
                self._errors[job_id] = describe(error) if isinstance(error, OSError) else str(error)
                log.warning("review_failed", job=job_id, error=self._errors[job_id])
        except Exception as error:  # A fault with this job must not stop the others.
            self._errors[job_id] = f"the tracker failed: {error!r}"
            log.crash("review_crashed", job=job_id)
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
        host = context.host_of(job.cluster)
        subject = VerificationInput(job, spec, progress.verdict, grace, host, context.now)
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

    wake_clusters(context, lease, jobs.update_locked(lease, sorted(by_job), context.now(), decide))


def wake_clusters(context: Context, lease: Lease, updates: Sequence[JobUpdate]) -> None:
    """Wake the clusters that may have something to submit, now that these jobs are concluded."""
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
        sizes = self._files.sizes_before(last_run)
        # The sizes are read each time, since a network file system may show them late too.
        starts = dict(zip(self._outputs(), sizes or (0, 0), strict=False))
        if self._search is None or self._search.starts != starts:
            self._search = LineSearch(subject.host, starts, subject.spec.require_line)
        yield from (search := self._search).read_on()

        expand = output_paths.expander(subject.job, self._job.attempt, exits)
        globs = list(map(expand, subject.spec.require_file))
        workdir = subject.spec.directory_of(subject.job.array_index)
        since = leftovers.threshold(self._job.attempt, exits)
        fresh = subject.host.search_files(workdir, globs, since) if globs else ()
        others = [glob for glob in globs if glob not in fresh]
        old = subject.host.search_files(workdir, others) if others else ()
        absent = [glob for glob in others if glob not in old]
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
        notes = tuple(Topic.CHECK.note(leftovers.warning(glob)) for glob in old)
        return CheckResult(replace(subject.verdict, notes=notes), is_firm=not may_be_stale)

    def _outputs(self) -> list[PurePath]:
        return list(filter(None, output_paths.locate(self._context, self._subject.job) or ()))
