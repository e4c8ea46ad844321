"""This module gathers the data for a job's web page.

Other people may see the page. So the job's spec is never read, and unless the settings say
otherwise, its output and its parameters are left out and every message is redacted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tracker.context import Context
from tracker.core.provenance import Provenance
from tracker.core.public import AttemptRow, EffectRow, Job
from tracker.status import (
    explain,
    job_links,
    log_end,
    next_steps,
    provenance,
    redaction,
    timeline,
    usage,
    usage_words,
)
from tracker.status.explain import Redactor
from tracker.store import queries, relations, sweep_counts
from tracker.store.sweep_counts import SweepCounts

MAX_RELATED = 20
_NOT_SHOWN = "not shown here"


@dataclass(frozen=True, slots=True, kw_only=True)
class JobDetail:
    """A job detail holds everything that the web page shows about one job."""

    job: Job
    why: Sequence[str]
    next_steps: Sequence[next_steps.NextStep]
    links: Sequence[job_links.Link]
    is_in_a_sweep: bool
    needs: Sequence[Job | SweepCounts]
    """If this or `needed_by` has more than `MAX_RELATED` entries, then some are missing."""
    needed_by: Sequence[Job | SweepCounts]
    parameters: Mapping[str, str]
    timeline: Mapping[int, Sequence[timeline.Step]]
    attempts: Sequence[AttemptRow]
    effects: Sequence[EffectRow]
    usage: Mapping[str, str]
    provenance: Sequence[Mapping[str, str]]
    logs: Sequence[log_end.LogEnd]


def job_detail(context: Context, job_id: int) -> JobDetail:
    """Load what may be shown of a job, or raise `JobNotFoundError`."""
    with context.database.read() as connection:
        (job,) = queries.get(connection, [job_id])
        attempts = queries.attempts(connection, job_id)
        effects = queries.effects(connection, job_id)
        is_in_a_sweep = sweep_counts.has_others(connection, job)
        needs = relations.needed(connection, job_id, MAX_RELATED + 1)
        needed_by = relations.dependents(connection, job_id, MAX_RELATED + 1)
    settings = context.config.web
    redact = redaction.for_page(settings, job)
    runs = [replace(run, note=_quote(redact, run.note)) for run in usage.runs(context, [job_id])]
    advice = usage.advice(context, [job_id], runs[-1].attempt) if runs else []
    parameters = dict(job.parameters) if settings.show_parameters else {}
    redaction.hide_secrets_among([parameters])
    origins = [
        origin._replace(record=origin.record and _redact_provenance(context, origin.record, redact))
        for origin in provenance.of_attempts(context, job)
    ]
    return JobDetail(
        job=replace(job, detail=redact(job.detail)),
        why=explain.why(context, job_id, redact),
        next_steps=list(next_steps.of_job(context, job, advice)),
        links=list(job_links.links_of(context.config, job)),
        is_in_a_sweep=is_in_a_sweep,
        needs=needs,
        needed_by=needed_by,
        parameters=parameters,
        timeline=timeline.by_attempt(context, job, attempts, redact),
        attempts=attempts,
        effects=[replace(it, last_error=_quote(redact, it.last_error)) for it in effects],
        usage=usage_words.facts(job, runs, advice) if runs else {},
        provenance=list(provenance.facts(job, origins)),
        logs=log_end.read(context, job) if settings.show_logs else [],
    )


def _quote(redact: Redactor, message: str | None) -> str | None:
    return message and (redact(message) or _NOT_SHOWN)


def _redact_provenance(context: Context, record: Provenance, redact: Redactor) -> Provenance:
    """Leave out the command line and the script's path, unless parameters may be shown."""
    record = record._replace(git_error=_quote(redact, record.git_error))
    if context.config.web.show_parameters:
        return record
    return record._replace(command_line=record.command_line and "by a command", script=None)
