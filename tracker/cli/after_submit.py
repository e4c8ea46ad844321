"""This module does what `submit` does once the jobs are stored: confirm them, wait, or leave."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from functools import cache
from typing import Any, Self

import click

from tracker.cli import sbatch_meanings
from tracker.cli.session import Session, say
from tracker.context import Context
from tracker.core.errors import InputError, TrackerError, WaitTimeoutError
from tracker.core.public import Job
from tracker.core.states import State
from tracker.intake.create import Intake
from tracker.status import missing_daemon, notifiers, pauses
from tracker.store.new_jobs import NewJob
from tracker.store.prepared_jobs import PreparedJobs

_REFUSED = 1
_HUGE = 50_000


@dataclass(frozen=True, kw_only=True)
class Manner:
    """A manner holds the options of `submit` that are about the command, and not about the jobs."""

    confirm: bool | None
    parsable: bool
    quiet: bool
    wait: bool
    wait_like_sbatch: bool
    follow: bool
    cancel_on_exit: bool
    timeout: timedelta | None
    has_dependency: bool = False
    """True if Slurm is given a `--dependency`, which it can judge only while it knows that job."""
    is_huge: bool = False
    """True if there are too many jobs to load unasked, or for any scheduler to take at once."""

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> Self:
        """Remove these options from those of the command, and return them."""
        names = {field.name for field in fields(cls)} & options.keys()
        manner = cls(**{name: options.pop(name) for name in names})
        if manner.parsable and manner.confirm is False:
            raise click.UsageError("--parsable has to confirm the job; leave out --no-confirm.")
        return manner

    def for_jobs(self, context: Context, jobs: PreparedJobs, *, has_dependency: bool) -> Self:
        """Return the manner for these jobs, or raise `InputError` if it does not suit them."""
        if self.parsable and any(
            (job.after or job.group) and context.clusters[job.cluster].is_slurm
            for job in jobs.kinds
        ):
            raise InputError(
                "--parsable prints Slurm's id, which a job lacks while the tracker keeps it back "
                "for a group or another job; leave out --parsable, or give --dependency Slurm's id"
            )
        return replace(self, has_dependency=has_dependency, is_huge=jobs.size.jobs > _HUGE)

    @property
    def must_confirm(self) -> bool:
        return bool(self.confirm or self.parsable)

    @property
    def waits(self) -> bool:
        """Return whether the command lasts until the jobs have ended."""
        asked = self.wait or self.wait_like_sbatch or self.follow or self.cancel_on_exit
        return asked or (self.timeout is not None and not self.must_confirm)

    @property
    def confirms_briefly(self) -> bool:
        is_wanted = sys.stdout.isatty() or self.has_dependency
        return is_wanted and self.confirm is None and not (self.waits or self.is_huge)


def see_through(
    session: Session,
    manner: Manner,
    ids: Sequence[int],
    intake: Intake,
    prepared: PreparedJobs,
    received: Sequence[int],
) -> int:
    """Confirm the stored jobs and wait for them, as far as is wanted. Return the exit status.

    `received` is the list from `deferring_signals`.
    """
    context, jobs, began = session.context, prepared.kinds, time.monotonic()
    with suppress(TrackerError):  # An outage must not end the wait before it has begun.
        for note in pauses.of_jobs(context, ids):
            say(note)
        for warning in notifiers.with_bad_url(context, jobs):
            say(warning)
    status, latest = 0, list[Job]()
    if manner.must_confirm or manner.confirms_briefly:
        status, latest = _confirm(session, manner, ids, intake, prepared, received)
    if manner.waits:
        spent = timedelta(seconds=time.monotonic() - began if manner.must_confirm else 0)
        timeout = manner.timeout and max(manner.timeout - spent, timedelta(0))
        if status == _REFUSED and all(job.state.ended for job in latest):
            return status
        try:
            return _wait(session, manner, ids, timeout, received)
        finally:  # The wait may have been interrupted, or have timed out.
            _warn_if_nobody_notifies(context, ids, jobs)
    if "SBATCH_WAIT" in os.environ:
        say("Note: SBATCH_WAIT has no effect here; to wait for the job, use --wait.")
    if (
        manner.must_confirm
        or manner.confirms_briefly
        or (sys.stdout.isatty() and not manner.is_huge)
    ):
        from tracker.cli.confirm import describe_missing_daemon

        latest = latest or session.tracker.get(ids)
        hint: str | None = describe_missing_daemon(context, latest, jobs)
    else:
        hint = missing_daemon.for_jobs(context, ids)
    if hint:
        say(hint)
    _warn_if_nobody_notifies(context, ids, jobs)
    if manner.has_dependency and any(
        job.state is State.PENDING for job in latest or session.tracker.get(ids)
    ):
        say(
            "Warning: Slurm does not have the job yet. If it keeps no accounting, and forgets the "
            "job in --dependency first, it will start this one whatever became of that."
        )
    return status


def _warn_if_nobody_notifies(context: Context, ids: Sequence[int], jobs: Sequence[NewJob]) -> None:
    with suppress(TrackerError):
        for warning in notifiers.without_sender(context, ids, jobs):
            say(warning)


def _confirm(
    session: Session,
    manner: Manner,
    ids: Sequence[int],
    intake: Intake,
    new: PreparedJobs,
    received: Sequence[int],
) -> tuple[int, list[Job]]:
    """Return the exit status, and the jobs as they are now unless the wait was cut short."""
    from tracker.cli import confirm
    from tracker.operations import preview

    context, doubt = session.context, cache(lambda: preview.doubt(intake, new))
    try:
        if manner.must_confirm:
            # Slurm's id is there only once Slurm has the job, so even a slot is waited for.
            skips = not (manner.parsable and _is_on_slurm(context, new.kinds))
            jobs = confirm.confirm(
                context, ids, manner.timeout, skip_waiting=skips, doubt=doubt, received=received
            )
        else:
            jobs = confirm.confirm_briefly(context, ids, received, doubt)
    except confirm.SignalledError:
        if not manner.waits:
            say(f"Stopped waiting; no job was cancelled. See `tracker show {ids[0]}`.")
        return 128 + received[0], []
    except WaitTimeoutError:
        if manner.waits:
            return 0, []  # The wait that follows has no time left, and ends as any other does.
        raise
    if manner.parsable and not manner.quiet:
        for line in confirm.parsable_ids(context, jobs):
            click.echo(line)
    return _REFUSED if confirm.report_refusals(context, jobs, doubt) else 0, jobs


def _wait(
    session: Session,
    manner: Manner,
    ids: Sequence[int],
    timeout: timedelta | None,
    received: Sequence[int],
) -> int:
    from tracker.cli.progress import watch

    status, ended = watch(
        session,
        ids,
        timeout,
        follow=manner.follow,
        cancel_on_exit=manner.cancel_on_exit,
        received=received,
    )
    if received or not status:
        return status
    like_sbatch = sbatch_meanings.exit_status(ended)
    if manner.wait_like_sbatch:
        return like_sbatch
    if manner.wait and status != like_sbatch and _is_on_slurm(session.context, ended):
        say(f"Note: the exit status is {status}. With -W it would be {like_sbatch}, as for sbatch.")
    return status


def _is_on_slurm(context: Context, jobs: Sequence[Job | NewJob]) -> bool:
    names = {job.cluster for job in jobs}
    return any(context.clusters[name].is_slurm for name in names if name in context.clusters)
