"""This module lays out the tables that `show` prints."""

import shlex
from collections.abc import Sequence
from datetime import timedelta

from tracker.cli import output
from tracker.core.public import AttemptRow, EffectRow, Job, Transition
from tracker.core.spec import Spec
from tracker.core.states import EffectStatus
from tracker.core.text import escape_controls
from tracker.core.units import format_duration
from tracker.logs.output_paths import Outputs
from tracker.status import explain
from tracker.status.last_seen import LastSeen


def print_heading(job: Job, why: Sequence[str]) -> None:
    name = output.Styled(f"Job {job.id}: {escape_controls(job.name)}", "bold")
    state = output.Styled(explain.summary(job), output.COLOURS[job.state])
    output.print_wrapped([name, output.Styled(output.GAP), state])
    for sentence in why:
        output.print_wrapped([output.Styled(output.one_line(sentence))])


def print_facts(job: Job, spec: Spec, files: Outputs | None, seen: LastSeen) -> None:
    ran = seen.run_time(job)
    at_least = "at least " if seen.of(job) else ""
    facts = {
        "Cluster": job.cluster,
        "Native id": job.native_id,
        "Command": shlex.join(spec.command_as_typed),
        "Directory": spec.workdir and spec.directory_of(job.array_index),
        "Submitted from": spec.submitted_from if spec.submitted_from != spec.workdir else None,
        "Uploads": shlex.join(spec.upload),
        "Downloads": shlex.join(spec.download),
        "Resources": _format_resources(spec),
        "Sweep": job.sweep_id if job.parameters or job.sweep_id != job.id else None,
        "Parameters": shlex.join(f"{name}={value}" for name, value in job.parameters.items()),
        "Array": job.array_id and f"index {job.array_index} of the array from job {job.array_id}",
        "Group": job.group_name,
        "Prepare": spec.prepare,
        "Cleanup": spec.cleanup,
        "Key": job.key,
        "Labels": " ".join(f"{name}={value}" for name, value in sorted(job.labels.items())),
        "Created": job.created_at,
        "Queued for": None if job.queue_seconds is None else _format_seconds(job.queue_seconds),
        "Ran for": None if ran is None else at_least + format_duration(ran),
        "Output": files.output if files else spec.output,
        "Errors": files.error if files else spec.error,
    }
    print()
    rows = ((output.Styled(name, "dim"), value) for name, value in facts.items() if value)
    output.print_table(("fact", "value"), rows, flexible=("value",), header=False)


def print_history(
    history: Sequence[Transition], attempts: Sequence[AttemptRow], effects: Sequence[EffectRow]
) -> None:
    """Print a job's history, attempts and effects.

    The attempts appear only if there were several attempts or runs, and the effects only if they
    are waiting or dead. Otherwise they would repeat the history.
    """
    if history:
        print()
        output.print_table(
            ("TIME", "EVENT", "STATE", "REASON", "BY", "DETAIL"),
            ((t.occurred_at, t.event, t.to_state, t.reason, t.actor, t.detail) for t in history),
            flexible=("DETAIL",),
        )
    if len(attempts) > 1 or any(attempt.runs > 1 for attempt in attempts):
        print()
        output.print_table(
            ("ATTEMPT", "NATIVE", "RUNS", "OUTCOME", "EXIT", "HOSTS"),
            ((a.attempt, a.native_id, a.runs, a.outcome, a.exit_code, a.hosts) for a in attempts),
            flexible=("HOSTS",),
        )
    if open_effects := [
        e for e in effects if e.status in (EffectStatus.WAITING, EffectStatus.DEAD)
    ]:
        print()
        output.print_table(
            ("EFFECT", "TARGET", "STATUS", "TRIES", "LAST ERROR"),
            ((e.kind, e.target, e.status, e.tries, e.last_error) for e in open_effects),
            flexible=("LAST ERROR",),
        )


def _format_seconds(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))


def _format_resources(spec: Spec) -> str:
    requested = {
        "cpus": spec.cpus,
        "ntasks": spec.ntasks,
        "nodes": spec.nodes,
        "gpus": spec.gpus,
        "memory": spec.memory_mb and f"{spec.memory_mb}M",
        "time": spec.time_seconds and _format_seconds(spec.time_seconds),
        "partition": spec.partition,
        "account": spec.account,
    }
    named = (f"{name}={value}" for name, value in requested.items() if value)
    return " ".join((*named, *spec.scheduler_options))
