"""This module reads what a job asks of HTCondor, and writes the description that submits it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import TOKEN_PREFIX
from tracker.schedulers.base import NativeOptions, Submission
from tracker.schedulers.htcondor import ads, queued_jobs
from tracker.schedulers.htcondor.description import Description
from tracker.schedulers.htcondor.queued_jobs import QueuedJob
from tracker.schedulers.htcondor.renumbering import INDEX
from tracker.schedulers.htcondor.syntax import as_command, is_description, statements
from tracker.schedulers.slurm.options import array_in

NATIVE_ID = "TRACKER_NATIVE_ID"

ListJobs = Callable[[str], Sequence[QueuedJob]]
"""Such a function gives a description to a dry run of condor_submit, and returns its jobs."""

_WRAPPER_COMMANDS = ("executable", "arguments", "args", "environment", "env", "initialdir")
_HANDSHAKE_COMMANDS = (
    *("my.jobstatus", "my.jobstatusonrelease", "my.holdreasoncode"),
    f"my.{ads.TOKEN.lower()}",
)
_GUARDED_COMMANDS = ("periodic_release", "periodic_remove")
"""HTCondor evaluates these expressions, and no other periodic ones, for a job that is held."""
_ROW, _STEP = "TrackerRow", "TrackerStep"
_NEEDS_A_ROW = f"My.{_ROW} = $INT({_ROW})"
"""This option is stored with a job that a dry run has listed.

A daemon of an older release would submit such a job without its item. That daemon does not define
the macro, so condor_submit refuses the job instead.
"""
_LATE_MATERIALIZATION = (
    *("max_materialize", "JobMaterializeLimit"),
    *("max_idle", "materialize_max_idle", "JobMaterializeMaxIdle"),
)
_EMPTY_MACRO = "$(TrackerNothing:)"
"""This macro expands to nothing.

Around a value, it preserves the spaces at the ends, and keeps a final backslash from continuing the
line.
"""
_UNESCAPABLE = re.compile(r"[\r\n]|\$\$")
"""A value cannot escape a line break, or the `$$(` that is expanded when the job is matched."""
_UNESCAPABLE_IN_PATH = re.compile(rf"{_UNESCAPABLE.pattern}|\\")
_PAST_THE_LIMIT = f"JobStatus == 2 && time() - JobCurrentStartDate >= {ads.TIME_LIMIT}"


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
        options = (f"SUBMIT_FILE = {_escape_text(request.script or '')}", *options)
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
                "the tracker submits each proc alone, so a parallel job must have only one; "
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
    """A `SubmitFile` is the description that submits one job."""

    text: str
    has_unknown_output: bool
    """This flag is true if only HTCondor can work out the name of the job's output file."""


def describe(submission: Submission, list_jobs: ListJobs, *, spooled: bool) -> SubmitFile:
    """Return the submit description for a submission.

    The tracker's commands follow the user's, because the last value of each command counts.
    `spooled` says that condor_submit is run with `-spool` or `-remote`.
    """
    spec = submission.spec
    text = submission.script.text if submission.script else None
    text = text if text and is_description(text) else None
    macros = _macros(spec.argv[2:]) if text else ()
    index = submission.array.indices[0] if submission.array else 0
    job = QueuedJob(statement=0, row=0, step=index, process=index)
    if text and _NEEDS_A_ROW in spec.scheduler_options:
        options = [option for option in spec.scheduler_options if option != _NEEDS_A_ROW]
        jobs = list_jobs(queued_jobs.marked([*macros, *statements(text)], options))
        if index >= len(jobs):
            raise InputError(f"the description no longer queues a job with the index {index}")
        job = jobs[index]
    description = Description.parse(text, macros, spec.scheduler_options, job.statement)

    from_tracker = (
        _commands_for_description(submission, description)
        if text
        else _commands_for_wrapper(submission, description)
    )
    from_tracker |= _resource_commands(submission, description)
    from_tracker |= _handshake_commands(submission, description, spooled=spooled)
    if spec.time_seconds:
        own = "$(periodic_remove:false)" if "periodic_remove" in description else None
        from_tracker |= _time_limit_commands(
            spec.time_seconds, from_tracker.get("periodic_remove", own)
        )
    commands = {name: value for name, value in from_tracker.items() if value is not None}
    for name in description.item_variables & commands.keys():
        raise InputError(f"the queue statement sets {name}, and so does an option of the tracker")
    # The numbers come last, because condor_submit decides each `if` before it numbers any job.
    commands |= {INDEX: job.process, _STEP: job.step, _ROW: job.row}
    # The description may define `Step` and `SUBMIT_FILE` for purposes of its own.
    defaults: dict[str, object] = {INDEX: 0, _STEP: 0, "Step": f"$({_STEP})"}
    if text and spec.script:
        defaults |= {"SUBMIT_FILE": _escape_text(PurePath(spec.script).name)}
    lines = [
        *(f"{name} = {value}" for name, value in defaults.items()),
        *description.lines,
        *(f"{name} = {value}" for name, value in commands.items()),
        description.queue.for_one_job(job.row),
    ]
    is_unknown = bool(text) and "output" in description and not spec.output
    return SubmitFile("\n".join([*lines, ""]), is_unknown)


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
    return inherited | _identity_variables(submission)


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
    for name in description.item_variables & set(_GUARDED_COMMANDS):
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
    return [f"{pair[1]} = {_escape_text(pair[2])}" for pair in pairs if pair]


def _commands_for_wrapper(submission: Submission, description: Description) -> dict[str, object]:
    """Return the commands that run a script or a program in the wrapper."""
    streams = _escape_path(str(submission.scheduler_log.with_suffix(".out")))
    workdir = submission.spec.workdir
    return {
        "executable": _escape_path(str(submission.wrapper)),
        "transfer_executable": "false",
        "should_transfer_files": None if "should_transfer_files" in description else "NO",
        # The wrapper enters the work directory itself, so "/" will do if the path cannot be given.
        "initialdir": "/" if _UNESCAPABLE_IN_PATH.search(workdir) else _escape_path(workdir),
        "environment": f'"{NATIVE_ID}=$(ClusterId).$(ProcId)"',
        # With -spool, HTCondor would keep the job for ten days, for output that it does not have.
        "leave_in_queue": None if "leave_in_queue" in description else "false",
        "output": streams,
        "error": streams,
    }


def _commands_for_description(
    submission: Submission, description: Description
) -> dict[str, object]:
    """Return the commands to add to a user's own description file.

    Such a job has no wrapper, because it may run on a node that cannot see the state folder.
    """
    spec = submission.spec
    passed = " ".join([*_identity_variables(submission), *submission.overridden])
    getenv = description.get("getenv") if "getenv" in description else "false"
    if getenv and getenv.lower() not in ("false", "no"):
        passed = f"{getenv} {passed}"

    def from_option(name: str, pattern: str | None) -> str | None:
        """Return the spec's path for `output` or `error`, unless it came from the description."""
        read = description.file(name, is_array=submission.array is not None)
        if pattern and pattern != (read and output_patterns.absolute(read, spec.workdir)):
            return _translate_pattern(pattern, submission)
        return None

    output, error = from_option("output", spec.output), from_option("error", spec.error)
    # Errors share only an output that the tracker chose. The description's own may hold data.
    is_shared = bool(output) or "output" not in description
    commands: dict[str, object] = {
        "TrackerOutput": _translate_pattern(submission.default_output, submission),
        "output": output or "$(output:$(TrackerOutput))",
        "error": error or ("$(error:$(output))" if is_shared else None),
        "getenv": passed if getenv and not description.is_true("getenv") else None,
    }
    for name, given in (("output", output), ("error", error), ("getenv", None)):
        if name in description.item_variables and not given:
            del commands[name]
    return commands


def _resource_commands(submission: Submission, description: Description) -> dict[str, object]:
    spec = submission.spec
    cpus = (spec.cpus or 1) * (spec.ntasks or 1) if spec.cpus or spec.ntasks else None
    # If only HTCondor can expand the description's batch name, the job is named after its file.
    keeps_name = "batch_name" in description and spec.name == PurePath(spec.script or "").name
    values: dict[str, object] = {
        "batch_name": None if keeps_name else _escape_text(re.sub(r"\$(?=\$)", "$ ", spec.name)),
        "request_cpus": cpus,
        "request_gpus": spec.gpus,
        "request_memory": spec.memory_mb or None,
        "accounting_group": spec.account and _escape_text(spec.account),
    }
    return values


def _time_limit_commands(seconds: int, besides: object) -> dict[str, object]:
    """Return the commands that remove the job at its time limit, or when `besides` is true."""
    first = f"({besides}) || " if besides else ""
    return {f"My.{ads.TIME_LIMIT}": seconds, "periodic_remove": f"{first}({_PAST_THE_LIMIT})"}


def _handshake_commands(
    submission: Submission, description: Description, *, spooled: bool
) -> dict[str, object]:
    """Return the commands that submit the job on hold, with its token and a log of its own."""
    notes = [f"{TOKEN_PREFIX}{submission.token}"]
    if "submit_event_notes" in description:
        notes.insert(0, "$(submit_event_notes:)")
    if "success_exit_code" in description:  # The event for a job's end does not have this code.
        notes.append(f"{ads.SUCCESS_NOTE}$INT(TrackerSuccess)")
    # A hold that the description asks for is the user's, so their expression may remove the job.
    guarded = ["periodic_release"] if description.is_true("hold") else _GUARDED_COMMANDS
    is_later = ads.PAST_THE_SPOOLED_HOLD if spooled else ads.PAST_THE_FIRST_HOLD
    # The schedd counts our hold, which must not use up a limit such as `NumHolds < 3`.
    hides_hold = not (spooled or description.is_true("hold")) and any(
        "numholds" in line.lower() for line in description.lines
    )
    has_log = not (spooled or "dagman_log" in description)  # A remote schedd could not write it.
    return {
        # condor_submit refuses to hold a job that it spools. The schedd releases such a job when
        # its files have arrived, but into the status that this attribute names.
        "hold": "false" if spooled else "true",
        "My.JobStatusOnRelease": ads.HELD if spooled else None,
        "My.NumHolds": -1 if hides_hold else None,
        f"My.{ads.TOKEN}": f'"{submission.token}"',
        "TrackerSuccess": "$(success_exit_code:0)" if "success_exit_code" in description else None,
        "submit_event_notes": None
        if "submit_event_notes" in description.item_variables
        else " ".join(notes),
        **{name: f"{is_later} && ($({name}:false))" for name in guarded if name in description},
        # A job that is materialized late would not be in the queue at first.
        **dict.fromkeys(
            _LATE_MATERIALIZATION
            if "max_materialize" in description or "max_idle" in description
            else (),
            "",
        ),
        # The user may set `log`. HTCondor writes a second log if it is given under this name.
        "dagman_log": _escape_path(str(submission.scheduler_log)) if has_log else None,
    }


def _identity_variables(submission: Submission) -> dict[str, str]:
    task = {"TRACKER_ARRAY_INDEX": str(submission.array.indices[0])} if submission.array else {}
    return {"TRACKER_JOB_ID": str(submission.job_id), **task}


def _translate_pattern(pattern: str, submission: Submission) -> str:
    """Turn a file name pattern into a path with HTCondor's macros."""
    task = (str(submission.array_id), submission.array.indices[0]) if submission.array else None
    words = []
    for part in output_patterns.parts(pattern):
        if isinstance(part, str):
            words.append(_escape_path(part))
        elif part.letter == "j":
            words.append(f"$INT(ClusterId,%0{max(part.width - 2, 1)}d).0")
        elif part.letter == "J" or (part.letter == "A" and not task):
            words.append(f"$INT(ClusterId,%0{max(part.width, 1)}d)")
        elif part.letter == "N":
            raise InputError("a submit description's output cannot have %N in its name")
        else:
            name = submission.spec.name
            words.append(
                _escape_path(
                    part.value(own_id="", name=name, user=submission.user, hosts=None, task=task)
                )
            )
    return "".join(words)


def _escape_path(value: str) -> str:
    if _UNESCAPABLE_IN_PATH.search(value):
        raise InputError(f"HTCondor takes no path with a backslash, `$$` or a new line: {value!r}")
    return _escape_text(value)


def _escape_text(value: str) -> str:
    if _UNESCAPABLE.search(value):
        raise InputError(f"HTCondor cannot be given {value!r}, which has `$$` or several lines")
    escaped = value.replace("$", "$(DOLLAR)")
    return (
        escaped
        if not re.search(r"^\s|[\s\\]$", value)
        else f"{_EMPTY_MACRO}{escaped}{_EMPTY_MACRO}"
    )
