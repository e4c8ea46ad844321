"""The labels of a runner's job. The view `ci_jobs` reads them too."""

from collections.abc import Mapping
from datetime import datetime

from tracker.core.request import LONGEST_WORD, MAX_LABEL_LENGTH
from tracker.core.serialization import iso
from tracker.sources.base import printable
from tracker.sources.runners.service import CiJob

PROFILE, REPOSITORY = "ci_profile", "ci_repository"
STARTED_FOR = "ci_started_for"
"""The run and the id of the CI job whose waiting led to the runner."""
SET_UP = "ci_set_up"
"""A digest of the settings and the runner's version with which the job was made."""
JOB, RUN, URL = "ci_job", "ci_run", "ci_url"
"""A job gets these labels, and the others of `of_taken`, once its runner has taken a CI job."""


def of_new(job: CiJob, profile: str, set_up: str) -> dict[str, str]:
    """Return the labels of a runner that is started because this CI job waits."""
    repository, run, id_ = job.ref
    return {PROFILE: profile, REPOSITORY: repository, STARTED_FOR: f"{run} {id_}", SET_UP: set_up}


def of_taken(job: CiJob) -> dict[str, str]:
    """Return the labels of a runner that has taken this CI job."""
    texts = {
        REPOSITORY: job.ref.repository,
        RUN: job.ref.run,
        JOB: job.ref.id,
        "ci_workflow": job.workflow,
        "ci_branch": job.branch,
        "ci_commit": job.commit,
        "ci_queued_at": iso(job.queued_at),
        "ci_queue_seconds": _seconds(job.queued_at, job.started_at),
        "ci_run_seconds": _seconds(job.started_at, job.ended_at),
    }
    link = {URL: printable(job.url, MAX_LABEL_LENGTH)} if job.url else {}
    return {name: printable(text, LONGEST_WORD) for name, text in texts.items() if text} | link


def without_taken(labels: Mapping[str, str]) -> dict[str, str]:
    """Return a runner's labels without those that describe the CI job that it has taken."""
    own = (PROFILE, STARTED_FOR, SET_UP)
    return {name: text for name, text in labels.items() if name in own or name[:3] != "ci_"}


def _seconds(start: datetime | None, end: datetime | None) -> str | None:
    return str(max(round((end - start).total_seconds()), 0)) if start and end else None
