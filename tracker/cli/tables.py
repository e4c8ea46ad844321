"""This module lays out the tables that `list` and `show` print."""

import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from rich.text import Text

from tracker.cli import output
from tracker.cli.session import escape_controls
from tracker.core.public import AttemptRow, EffectRow, Job, Transition
from tracker.core.spec import Spec
from tracker.core.states import EffectStatus, Reason, Stage, State
from tracker.core.units import format_duration
from tracker.engine.output_paths import Outputs
from tracker.status import explain

_MIN_NAME_WIDTH = 10
_GAP = 2


def print_jobs(jobs: Iterable[Job], now: datetime) -> None:
    """Print a line for each job, and shorten the names if the terminal is narrow.

    The jobs are read twice.
    """
    columns = ("ID", "CLUSTER", "NATIVE", "STATE", "REASON", "EXIT", "RAN", "AGE")

    def facts(job: Job) -> tuple[object, ...]:
        return (
            *(job.cluster, job.native_id, job.state, _describe_reason(job), job.exit_code),
            *(_format_run_time(job, now), format_duration(now - job.created_at)),
        )

    widths = list(map(len, columns))
    for job in jobs:
        widths = list(map(max, widths, (len(str(cell or "")) for cell in (job.id, *facts(job)))))
    name_width = max(
        output.console().width - sum(width + _GAP for width in widths), _MIN_NAME_WIDTH
    )
    output.print_table(
        (columns[0], "NAME", *columns[1:]),
        ((job.id, _format_name(job, name_width), *facts(job)) for job in jobs),
        right=("ID", "NATIVE", "EXIT", "RAN", "AGE"),
        flexible=("NAME",),
    )


def print_heading(job: Job, why: Sequence[str]) -> None:
    screen = output.console()
    title = Text.assemble(
        (f"Job {job.id}: {escape_controls(job.name)}", "bold"),
        "  ",
        (explain.summary(job), output.COLOURS[job.state]),
    )
    for line in (title, *map(output.cell, why)):
        screen.print(line)


def print_facts(job: Job, spec: Spec, files: Outputs | None, now: datetime) -> None:
    script = spec.argv.index(spec.script) if spec.script else None
    command = (
        spec.argv if script is None else (Path(spec.argv[script]).name, *spec.argv[script + 1 :])
    )
    facts = {
        "Cluster": job.cluster,
        "Native id": job.native_id,
        "Command": shlex.join(command),
        "Directory": spec.workdir,
        "Resources": _format_resources(spec),
        "Array": job.array_id and f"index {job.array_index} of the array from job {job.array_id}",
        "Group": job.group_name,
        "Prepare": spec.prepare,
        "Cleanup": spec.cleanup,
        "Key": job.key,
        "Labels": " ".join(f"{name}={value}" for name, value in sorted(job.labels.items())),
        "Created": job.created_at,
        "Queued for": None if job.queue_seconds is None else _format_seconds(job.queue_seconds),
        "Ran for": _format_run_time(job, now),
        "Output": files.output if files else spec.output,
        "Errors": files.error if files else spec.error,
    }
    print()
    rows = ((Text(name, "dim"), value) for name, value in facts.items() if value)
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


def _describe_reason(job: Job) -> str | None:
    """Return the text of the REASON column: an unconfirmed wish, a stage or the job's reason."""
    if job.wish and job.reason is not Reason.HANDSHAKE:
        return f"{job.wish} asked"
    return job.stage if job.state is State.PENDING and job.stage is not Stage.ACTIVE else job.reason


def _format_name(job: Job, name_width: int) -> Text:
    name, index = output.cell(job.name), "" if job.array_index is None else f"[{job.array_index}]"
    name.truncate(max(name_width - len(index), 1), overflow="ellipsis")
    return name.append(index)


def _format_seconds(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))


def _format_run_time(job: Job, now: datetime) -> str | None:
    return format_duration((job.ended_at or now) - job.started_at) if job.started_at else None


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
