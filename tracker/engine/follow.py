"""Applies a source's sightings to the jobs that it reports on, and starts to track the new ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.identity import ANYONE
from tracker.core.job import Targets
from tracker.core.policy import Policy
from tracker.core.records import Sighting
from tracker.core.spec import Spec
from tracker.intake import subscriptions
from tracker.intake.create import as_name
from tracker.jobfiles import wrapper
from tracker.lifecycle import observations
from tracker.lifecycle.machine import Step
from tracker.reporters.base import Subject
from tracker.sources.registry import AnySource
from tracker.store import jobs, native_ids, new_jobs
from tracker.store.database import take_turn
from tracker.store.new_jobs import NewJob

_POLICY = Policy(adopted=True, read_only=True)


def apply(
    context: Context,
    connection: sa.Connection,
    source: AnySource,
    sightings: Sequence[Sighting],
    labels: Mapping[str, str],
) -> list[Step]:
    """In the caller's transaction. Jobs that are tracked in another way are left to that."""
    if not sightings:
        return []
    by_job: dict[str, list[Sighting]] = defaultdict(list)
    for sighting in sightings:
        by_job[sighting.record.native_id].append(sighting)
    cluster, now = source.cluster, context.now()

    take_turn(connection)
    firsts = [its[0].record._replace(uid=ANYONE) for its in by_job.values()]
    known = native_ids.tracked(connection, cluster.name, firsts)
    owners = native_ids.followed(connection, source.name, list(known.values()))
    ours = {id_: by_job[native_id] for native_id, id_ in known.items() if id_ in owners}
    late_names = {id_: _names(its) for id_, its in ours.items() if owners[id_] == ANYONE}
    native_ids.rename(connection, {id_: n for id_, n in late_names.items() if n[0] != ANYONE})

    unknown = [its for native_id, its in by_job.items() if native_id not in known]
    subject = Subject(cluster.name, source.name, None, labels)
    targets = subscriptions.targets(context, subject)
    new = [_new_job(subject, targets, its) for its in unknown]
    ours |= zip(new_jobs.insert(connection, source.name, new, now).ids, unknown, strict=True)

    steps = jobs.begin_steps(connection, list(ours), now)
    for step in steps:
        its = ours[step.job.id]
        if step.job.latest is None:
            observations.begin(step, its[0], wrapper.new_token())
        for sighting in its:
            observations.see(step, sighting, cluster.settings.lost_after)
    jobs.write(connection, steps)
    return steps


def _names(sightings: Sequence[Sighting]) -> tuple[str, str]:
    """The owner's and the job's."""
    owner = next((sighting.owner for sighting in sightings if sighting.owner), ANYONE)
    name = next((s.name for s in sightings if s.name), sightings[0].record.native_id)
    return as_name(owner), as_name(name)


def _new_job(subject: Subject, targets: Targets | None, sightings: Sequence[Sighting]) -> NewJob:
    owner, name = _names(sightings)
    return NewJob(
        key=None,
        cluster=subject.cluster,
        owner=owner,
        group=None,
        labels=subject.labels,
        targets=targets,
        spec=Spec(name=name, argv=(), workdir="", environment=""),
        policy=_POLICY,
        fingerprint="",
        followed=True,
    )
