"""This module reads what a job asks of HTCondor, and writes the description that submits it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.schedulers.base import NativeOptions, Submission
from tracker.schedulers.htcondor import ads, procs, queued_jobs
from tracker.schedulers.htcondor.description import Description
from tracker.schedulers.htcondor.queued_jobs import QueuedJob
from tracker.schedulers.htcondor.renumbering import INDEX
from tracker.schedulers.htcondor.submit_commands import (
    GUARDED_COMMANDS,
    JOB_ID,
    commands_for,
    escape_text,
    identity_variables,
)
from tracker.schedulers.htcondor.syntax import as_command, is_description, statements
from tracker.schedulers.slurm.options import array_in

ListJobs = Callable[[str], Sequence[QueuedJob]]
"""Such a function gives a description to a dry run of condor_submit, and returns its jobs."""

_WRAPPER_COMMANDS = ("executable", "arguments", "args", "environment", "env", "initialdir")
_HANDSHAKE_COMMANDS = (
    *("my.jobstatus", "my.jobstatusonrelease", "my.holdreasoncode"),
    f"my.{ads.TOKEN.lower()}",
)
_ROW, _STEP = "TrackerRow", "TrackerStep"
_NEEDS_A_ROW = f"My.{_ROW} = $INT({_ROW})"
"""This option is stored with a job that a dry run has listed.

A daemon of an older release would submit such a job without its item. That daemon does not define
the macro, so condor_submit refuses the job instead.
"""


def interpret(
    request: Request, script: Script | None, list_jobs: ListJobs, *, keep_output: bool = True
) -> NativeOptions:
    """Read a job's description file and scheduler options.

    Without `keep_output`, a description that names no output has none, as under condor_submit.
    Raise `InputError` for a command that conflicts with the wrapper or the handshake.
    """
    _check_resources(request)
    text = script.text if script and is_description(script.text) else None
    macros = _macros(request.args) if text else ()
    options = tuple(map(as_command, request.scheduler_options))
    # condor_submit is given a file in the state folder, so this macro must be set by hand.
    if text and script and request.script != script.name and "submit_file" in text.lower():
        options = (f"SUBMIT_FILE = {escape_text(request.script or '')}", *options)
    description = Description.parse(text, macros, options)
    _check_commands(request, description, is_file=text is not None)

    array = array_in(script.directives) if script and not text else None
    count = description.count
    if count is None:
        count = len(list_jobs(queued_jobs.marked([*macros, *statements(text or "")], options)))
        options = (*options, _NEEDS_A_ROW)
        if request.array and request.array.indices[-1] >= count > 0:
            raise InputError(f"the description has jobs only for the indices 0 to {count - 1}")
    if not count:
        raise InputError("the description queues no job")
    if count > 1:
        if (description.get("universe") or "").lower() == "parallel":
            raise InputError(
                "the tracker may submit a proc alone, so a parallel job must have only one; "
                "use a plain `queue` with machine_count"
            )
        array = f"0-{count - 1}%{description.get('max_materialize') or ''}"
    is_array = bool(array or request.array)
    output = description.file("output", is_array=is_array)
    if text and not (keep_output or request.output or "output" in description):
        if request.require_line and not (request.error or "error" in description):
            raise InputError("--require-line needs an output, and the description names none")
        output = os.devnull
    return NativeOptions(
        options=options,
        name=(description.get("batch_name") or "").strip('"') or None,
        output=output,
        error=description.file("error", is_array=is_array),
        hold=description.is_true("hold"),
        array=array,
    )


class SubmitFile(NamedTuple):
    """A `SubmitFile` is the description that submits one job, or one native array."""

    text: str
    has_unknown_output: bool
    """This flag is true if only HTCondor can work out the name of the job's output file."""


def can_be_array(spec: Spec, script: Script | None, indices: Sequence[int]) -> bool:
    """Return whether these tasks can be the procs of one cluster."""
    text = _description_text(script)
    macros = _macros(spec.argv[2:]) if text else []
    if spec.sweep_name:  # Each row has its own values.
        macros = [f"{macro.partition(' ')[0]} = $(TrackerValue)" for macro in macros]
    description = Description.parse(text, macros, spec.scheduler_options)
    is_sweep = bool(text and spec.sweep_name)
    return (
        len(indices) > 1
        and not (is_sweep and description.queue.kind)
        and all(map(_suits_procs, filter(None, (spec.output, spec.error))))
        and procs.can_share_cluster(description, indices, is_sweep=is_sweep)
    )


def describe(submission: Submission, list_jobs: ListJobs, *, spooled: bool) -> SubmitFile:
    """Return the submit description for a submission.

    The tracker's commands follow the user's, because the last value of each command counts.
    `spooled` says that condor_submit is run with `-spool` or `-remote`.
    """
    text = _description_text(submission.script)
    if text and submission.rows:
        return _describe_sweep(submission, text, spooled=spooled)
    spec = submission.spec
    macros = _macros(spec.argv[2:]) if text else ()
    indices = list(submission.tasks or (submission.array.indices if submission.array else [0]))
    jobs = _jobs_at(indices, text, macros, spec.scheduler_options, list_jobs)
    description = Description.parse(text, macros, spec.scheduler_options, jobs[0].statement)
    commands = commands_for(submission, description, {}, is_file=bool(text), spooled=spooled)
    end = description.queue.for_one_job(jobs[0].row)
    if submission.tasks:
        each = description.queue.jobs_per_item or 1
        places = [job.row * each + job.step for job in jobs]
        if not (end := procs.queue_statement(description, places) or ""):
            raise procs.NotAlikeError("no queue statement has just these jobs")
    lines = _lines(submission, description, commands, jobs, is_file=bool(text))
    is_unknown = bool(text) and "output" in description and not spec.output
    return SubmitFile("\n".join([*lines, end, ""]), is_unknown)


def _describe_sweep(submission: Submission, text: str, *, spooled: bool) -> SubmitFile:
    """Return a description with a proc for each row of a sweep, or raise `NotAlikeError`."""
    options, by_row = submission.spec.scheduler_options, procs.RowValues()
    each_macros = [
        [it.partition(" = ") for it in _macros(spec.argv[2:])] for spec, _ in submission.rows
    ]
    if len({tuple(name for name, _, _ in macros) for macros in each_macros}) > 1:
        raise procs.NotAlikeError("the rows define different macros")
    shared_macros = [
        f"{same[0][0]} = {by_row.reference([value for _, _, value in same])}"
        for same in zip(*each_macros, strict=True)
    ]
    each_commands = [
        commands_for(
            replace(submission, spec=spec),
            Description.parse(text, _macros(spec.argv[2:]), options),
            variables,
            is_file=True,
            spooled=spooled,
        )
        for spec, variables in submission.rows
    ]
    commands = {}
    for name in dict.fromkeys(name for own in each_commands for name in own):
        values = [own.get(name) for own in each_commands]
        # A command can refer to its own earlier value only where it is written.
        if len(set(values)) > 1 and any(f"$({name}:" in str(value) for value in values):
            raise procs.NotAlikeError(f"the rows need different values for {name}")
        commands[name] = by_row.reference(values)
    description = Description.parse(text, shared_macros, options)
    jobs = _plain_jobs(list(submission.tasks))
    lines = _lines(submission, description, commands, jobs, is_file=True)
    lines = [*lines, *by_row.definitions, f"queue {len(jobs)}", ""]
    is_unknown = "output" in description and not submission.spec.output
    return SubmitFile("\n".join(lines), is_unknown)


def _description_text(script: Script | None) -> str | None:
    return script.text if script and is_description(script.text) else None


def _suits_procs(pattern: str) -> bool:
    """Return whether a file name pattern serves the procs of a cluster as it serves single jobs."""
    fields = [it for it in output_patterns.parts(pattern) if isinstance(it, output_patterns.Field)]
    letters = {field.letter for field in fields}
    is_shared = "J" in letters and not letters & {"a", "j"}
    return not (is_shared or any(field.letter == "j" and field.width for field in fields))


def _plain_jobs(indices: Sequence[int]) -> list[QueuedJob]:
    return [QueuedJob(statement=0, row=0, step=index, process=index) for index in indices]


def _jobs_at(
    indices: Sequence[int],
    text: str | None,
    macros: Sequence[str],
    options: Sequence[str],
    list_jobs: ListJobs,
) -> list[QueuedJob]:
    """Return the description's jobs that have these indices."""
    if not (text and _NEEDS_A_ROW in options):
        return _plain_jobs(indices)
    options = [option for option in options if option != _NEEDS_A_ROW]
    jobs = list_jobs(queued_jobs.marked([*macros, *statements(text)], options))
    if (last := max(indices)) >= len(jobs):
        raise InputError(f"the description no longer queues a job with the index {last}")
    return [jobs[index] for index in indices]


def _lines(
    submission: Submission,
    description: Description,
    commands: Mapping[str, object],
    jobs: Sequence[QueuedJob],
    *,
    is_file: bool,
) -> list[str]:
    """Return the whole description, up to its `queue` statement."""
    # The description may define `Step` and `SUBMIT_FILE` for purposes of its own.
    defaults: dict[str, object] = {INDEX: 0, _STEP: 0, "Step": f"$({_STEP})"}
    if is_file and submission.spec.script:
        defaults |= {"SUBMIT_FILE": escape_text(PurePath(submission.spec.script).name)}
    # The numbers come last, because condor_submit decides each `if` before it numbers any job.
    numbers = procs.number(INDEX, [job.process for job in jobs])
    numbers |= procs.number(_STEP, [job.step for job in jobs])
    numbers |= procs.number(_ROW, [job.row for job in jobs])
    if is_file and submission.tasks:
        numbers |= procs.number(JOB_ID, list(submission.tasks.values()))
    return [
        *(f"{name} = {value}" for name, value in defaults.items()),
        *description.lines,
        *(f"{name} = {value}" for name, value in (*commands.items(), *numbers.items())),
    ]


def environment(submitter: Mapping[str, str], from_tracker: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for condor_submit.

    It is the submitter's, which `getenv` reads. But the variables that choose the pool are the
    tracker's, so that the job goes to the same pool that the tracker polls.
    """

    def is_about_the_pool(name: str) -> bool:
        return name == "CONDOR_CONFIG" or name.upper().startswith("_CONDOR_")

    return {
        **{k: v for k, v in submitter.items() if not is_about_the_pool(k)},
        **{k: v for k, v in from_tracker.items() if is_about_the_pool(k)},
    }


def job_variables(submission: Submission) -> dict[str, str]:
    """Return the submitter's variables, with the job's own identity in place of the submitter's."""
    inherited = {k: v for k, v in submission.environment.items() if k != "TRACKER_ARRAY_INDEX"}
    return inherited | identity_variables(submission)


def _check_commands(request: Request, description: Description, *, is_file: bool) -> None:
    for name in (*_HANDSHAKE_COMMANDS, *(() if is_file else _WRAPPER_COMMANDS)):
        if name in description:
            hint = "" if name in _HANDSHAKE_COMMANDS else "; to do so, submit a description file"
            raise InputError(f"a job cannot set {name}, since the tracker does{hint}")
    for name in ("hold", *(["getenv"] if request.env else ())):
        if name in description and description.get(name) is None:
            raise InputError(f"the tracker must know the value of {name}; write it plainly")
    hold = (description.get("hold") or "false").lower()
    if not description.is_true("hold") and hold not in ("false", "no", "f", "n", "0"):
        raise InputError("the tracker must know the value of hold; write true or false")
    if description.is_true("hold") and "periodic_release" in description:
        raise InputError(
            "periodic_release cannot lift `hold = true`, which looks like the tracker's own hold. "
            "Use --hold and `tracker release`, or deferral_time"
        )
    for name in description.item_variables & set(GUARDED_COMMANDS):
        raise InputError(f"a queue statement cannot set {name}; give the variable another name")
    if request.require_line and not request.output and description.is_matched_late("output"):
        raise InputError("--require-line cannot find an output that has `$$(` in its name")


def _check_resources(request: Request) -> None:
    if request.partition:
        raise InputError("HTCondor has no partitions; use --scheduler-option requirements=...")
    if (request.nodes or 1) > 1:
        raise InputError("for several nodes, submit a description file with universe = parallel")
    if ":" in (request.gpus or ""):
        raise InputError("give HTCondor a count of GPUs, and --scheduler-option require_gpus=...")


def _macros(args: Sequence[str]) -> list[str]:
    """Turn `NAME=VALUE` arguments into macro definitions, as condor_submit does."""
    pairs = [re.fullmatch(r"([A-Za-z_]\w*)=(.*)", arg, re.ASCII | re.DOTALL) for arg in args]
    if not all(pairs):
        raise InputError("the arguments of a submit description must each be NAME=VALUE")
    return [f"{pair[1]} = {escape_text(pair[2])}" for pair in pairs if pair]
