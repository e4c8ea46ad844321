"""This module stores a placeholder for each job that is known to exist, but not what it runs.

A placeholder has the job's own id, and is tracked like an adopted job, so it is never submitted.
"""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.policy import Policy
from tracker.core.spec import Spec
from tracker.jobfiles.traces import Trace
from tracker.jobfiles.wrapper import AttemptFiles
from tracker.store import new_jobs
from tracker.store.new_jobs import NewJob
from tracker.system.processes import user_name

_SOURCE = "adopt"
_NAME = "unknown"


class Placeholder(NamedTuple):
    cluster: str
    trace: Trace | None = None


def insert(
    context: Context, connection: sa.Connection, placeholders: Mapping[int, Placeholder]
) -> None:
    """Store a pending job for each id. The caller must give it an attempt, or end it."""
    created = [
        (id_, new_jobs.creation_of(_new_job(context, it), _SOURCE, context.now()))
        for id_, it in sorted(placeholders.items())
    ]
    new_jobs.insert_again(connection, created)
    tasks = {
        id_: (trace.array_id, trace.array_index)
        for id_, (_, trace) in placeholders.items()
        if trace and trace.array_id
    }
    new_jobs.make_tasks(connection, tasks)


def any_cluster(context: Context) -> str:
    """Name a cluster for a job whose own is not known."""
    return context.config.default_cluster or next(iter(context.config.clusters), "local")


def _new_job(context: Context, placeholder: Placeholder) -> NewJob:
    output = None
    if trace := placeholder.trace:
        host = context.host_of(placeholder.cluster)
        files = AttemptFiles(host, trace.job_id, trace.token, trace.array_id, trace.array_index)
        output = files.output
    return NewJob(
        key=None,
        cluster=placeholder.cluster,
        owner=user_name(),
        group=None,
        labels={},
        spec=Spec(name=_NAME, argv=(), workdir="", environment="", output=output),
        policy=Policy(adopted=True),
        fingerprint="",
    )
