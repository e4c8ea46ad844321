"""All about one job that others may see. Its spec is never read, and messages are cut to a gist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tracker.context import Context
from tracker.core.public import AttemptRow, EffectRow, Job, Transition
from tracker.status import explain, links
from tracker.status.redaction import gist
from tracker.store import queries


@dataclass(frozen=True, slots=True, kw_only=True)
class Dossier:
    job: Job
    why: Sequence[str]
    links: Sequence[links.Link]
    history: Sequence[Transition]
    attempts: Sequence[AttemptRow]
    effects: Sequence[EffectRow]


def of(context: Context, job_id: int) -> Dossier:
    with context.database.read() as connection:
        (job,) = queries.get(connection, [job_id])
        history = queries.history(connection, job_id)
        attempts = queries.attempts(connection, job_id)
        effects = queries.effects(connection, job_id)
    return Dossier(
        job=replace(job, detail=gist(job.detail)),
        why=explain.why(context, job_id, gist),
        links=list(links.of(context.config, job)),
        history=[replace(change, detail=gist(change.detail)) for change in history],
        attempts=attempts,
        effects=[replace(effect, last_error=_error(effect)) for effect in effects],
    )


def _error(effect: EffectRow) -> str | None:
    return effect.last_error and (gist(effect.last_error) or "not shown here")
