"""This module finds out which CI job each runner has taken."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tracker.core.errors import RefusedError, TransientError
from tracker.core.records import Description
from tracker.core.request import LONGEST_WORD
from tracker.sources.base import printable
from tracker.sources.runners import labels
from tracker.sources.runners.files import Order
from tracker.sources.runners.runner import Runner
from tracker.sources.runners.service import CiService, Listing, Status


def with_taken_jobs(
    runners: Sequence[Runner], listing: Listing, service: CiService
) -> list[Runner]:
    """Return the runners, each with the present state of the CI job that it has taken, if any.

    The service is asked only about what the listing lacks. Its errors are added to the listing's.
    """
    started = [job for job in listing.jobs if job.status not in (Status.WAITING, Status.NOT_READY)]
    by_ref, by_runner = {job.ref: job for job in started}, {job.runner: job for job in started}

    def with_taken_job(runner: Runner) -> Runner:
        ref = runner.bound_to
        if ref and not service.has_taken_another(runner.facts, ref):
            taken = by_ref.get(ref) or (None if runner.job.state.ended else service.fetch(ref))
        elif (taken := by_runner.get(runner.name)) is None and _may_have_taken_one(runner):
            taken = service.find_taken(runner.facts)
        # A token that has lost its access is told that there is no such job.
        is_unheard_of = taken is None and runner.has_worked
        is_in_doubt = is_unheard_of and runner.pool.scope in listing.incomplete
        return replace(runner, taken=taken, is_in_doubt=is_in_doubt)

    found = []
    for runner in runners:
        try:
            found.append(with_taken_job(runner))
        except (TransientError, RefusedError) as error:
            listing.errors.append(f"cannot ask about job {runner.job.id}: {error}")
            found.append(replace(runner, is_in_doubt=True))
    return found


def descriptions(runners: Sequence[Runner], title: str) -> Iterator[Description]:
    """Yield the name and the labels of its CI job for each runner's job that lacks them."""
    for runner in runners:
        job, taken = runner.job, runner.taken
        if taken and not (new := labels.of_taken(taken)).items() <= job.labels.items():
            name = printable(taken.name, LONGEST_WORD).strip() or job.name
            note = f"its runner took {title}'s job {taken.ref.id} of {taken.ref.repository}"
            is_news = runner.bound_to != taken.ref
            kept = labels.without_taken(job.labels) if is_news else job.labels
            yield Description(job.id, name, {**kept, **new}, note if is_news else None)


def _may_have_taken_one(runner: Runner) -> bool:
    """Return whether the node says so, or died before it could."""
    notes = runner.notes
    died_unheard = runner.has_exited and notes.order == Order.GO and not notes.end
    return notes.job is not None or died_unheard
