"""Lets each source amend or defer its jobs, just before they are submitted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from tracker.context import ClusterSession, Context
from tracker.core.job import JobSnapshot
from tracker.core.spec import Spec
from tracker.lifecycle import handshake
from tracker.lifecycle.machine import JobUpdate
from tracker.schedulers.registry import Cluster
from tracker.sources.base import Amendment, AmendmentInput, Deferral, ReadyJob
from tracker.store import components, jobs, leases, queries
from tracker.store import specs as stored_specs
from tracker.system import log


def ask_sources(
    context: Context, cluster: Cluster, specs: Mapping[int, Spec], pass_began: datetime
) -> dict[int, Amendment | Deferral]:
    """Return what their sources want for these jobs, by id. Nothing is written here."""
    sources = {
        s.name: s for s in context.sources.values() if s.amends and s.cluster.name == cluster.name
    }
    if not (sources and specs):
        return {}
    ready = defaultdict(list)
    with context.database.read() as connection:
        for job in queries.get(connection, list(specs)):
            if job.source in sources:
                ready[job.source].append(ReadyJob(job.id, specs[job.id], job.labels))
        cursors = {name: components.cursor(connection, leases.for_source(name)) for name in ready}
    answers: dict[int, Amendment | Deferral] = {}
    for name, its_jobs in ready.items():
        try:
            answers |= sources[name].amend(AmendmentInput(its_jobs, cursors[name], pass_began))
        except Exception as error:  # A fault with this source must not stop the other jobs.
            log.crash("amend_crashed", source=name, cluster=cluster.name)
            failure = Deferral(f"the tracker failed while amending it: {error!r}")
            answers |= {job.id: failure for job in its_jobs}
    return answers


def keep_specs(session: ClusterSession, sent: Sequence[tuple[JobSnapshot, Spec]]) -> None:
    """Store each amended spec as what its job's latest attempt ran with."""
    if sent:
        with session.lease.write() as connection:
            jobs.lock(connection, [job.id for job, _ in sent])
            stored_specs.keep_for_attempts(connection, sent, session.context.now())


def defer(session: ClusterSession, deferrals: Mapping[int, Deferral]) -> None:
    """Make these jobs wait for one `poll_interval`, after which their sources are asked again."""
    now = session.context.now()

    def wait(update: JobUpdate) -> None:
        until = now + session.cluster.settings.poll_interval
        handshake.postpone(update, deferrals[update.job.id].why, until)

    jobs.update_locked(session.lease, sorted(deferrals), now, wait)
