"""This module reads what a job asks of HTCondor, and writes the description that submits it."""

import re
from collections.abc import Mapping, Sequence

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import TOKEN_PREFIX
from tracker.schedulers.base import NativeOptions, Submission
from tracker.schedulers.htcondor import ads
from tracker.schedulers.htcondor.description import INDEX, Description, as_command, is_description
from tracker.schedulers.slurm.options import array_in
from tracker.system.processes import user_name

NATIVE_ID = "TRACKER_NATIVE_ID"

_WRAPPER_COMMANDS = ("executable", "arguments", "args", "environment", "env", "initialdir")
_HANDSHAKE_COMMANDS = ("my.jobstatus", "my.holdreasoncode", f"my.{ads.TOKEN.lower()}")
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


def interpret(request: Request, script: Script | None) -> NativeOptions:
    """Read a job's description file and scheduler options.

    Raise `InputError` for a command that conflicts with the wrapper or the handshake.
    """
    _check_resources(request)
    description_text = script.text if script and is_description(script.text) else None
    options = tuple(map(as_command, request.scheduler_options))
    description = Description.parse(
        description_text, _macros(request.args) if description_text else (), options
    )
    for name in (*_HANDSHAKE_COMMANDS, *(() if description_text else _WRAPPER_COMMANDS)):
        if name in description:
            hint = "" if name in _HANDSHAKE_COMMANDS else "; to do so, submit a description file"
            raise InputError(f"a job cannot set {name}, since the tracker does{hint}")
    for name in ("hold", *(["getenv"] if request.env else ())):
        if name in description and description.get(name) is None:
            raise InputError(f"the tracker must know the value of {name}; write it plainly")

    array = array_in(script.directives) if script and not description_text else None
    if (count := description.count) > 1:
        array = f"0-{count - 1}%{description.get('max_materialize') or ''}"
    is_array = bool(array or request.array)
    return NativeOptions(
        options=options,
        name=(description.get("batch_name") or "").strip('"') or None,
        output=description.file("output", is_array=is_array),
        error=description.file("error", is_array=is_array),
        hold=description.is_true("hold"),
        array=array,
    )


def describe(submission: Submission) -> str:
    """Return the text of the submit description for a submission.

    The tracker's commands follow the user's, because the last value of each command counts.
    """
    spec = submission.spec
    text = Script.read(spec.script).text if spec.script else None
    description_text = text if text and is_description(text) else None
    description = Description.parse(
        description_text, _macros(spec.argv[2:]) if description_text else (), spec.scheduler_options
    )
    from_tracker = (
        _commands_for_description(submission, description)
        if description_text
        else _commands_for_wrapper(submission, description)
    )
    from_tracker |= _resource_commands(submission, description)
    from_tracker |= _handshake_commands(submission, description)
    index = submission.array.indices[0] if submission.array else 0
    commands = (f"{name} = {value}" for name, value in from_tracker.items() if value is not None)
    return "\n".join([f"{INDEX} = {index}", *description.lines, *commands, "queue", ""])


def environment(submission: Submission, from_tracker: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for condor_submit.

    It is the submitter's, which `getenv` reads. But the variables that choose the pool are the
    tracker's, so that the job goes to the same pool that the tracker polls.
    """

    def is_about_the_pool(name: str) -> bool:
        return name == "CONDOR_CONFIG" or name.upper().startswith("_CONDOR_")

    return {
        **{k: v for k, v in submission.environment.items() if not is_about_the_pool(k)},
        **{k: v for k, v in from_tracker.items() if is_about_the_pool(k)},
        **_identity_variables(submission),
    }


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

    def stream(name: str, pattern: str | None, default: str) -> str:
        """Return the value for `output` or `error`.

        If the spec's pattern was merely read from the description, the description's own value
        stays.
        """
        read = description.file(name, is_array=submission.array is not None)
        if pattern and pattern != (read and output_patterns.absolute(read, spec.workdir)):
            return _translate_pattern(pattern, submission)
        return f"$({name}:$({default}))"

    return {
        "TrackerOutput": _translate_pattern(submission.default_output, submission),
        "output": stream("output", spec.output, "TrackerOutput"),
        "error": stream("error", spec.error, "output"),
        "getenv": passed if getenv and not description.is_true("getenv") else None,
    }


def _resource_commands(submission: Submission, description: Description) -> dict[str, object]:
    spec = submission.spec
    cpus = (spec.cpus or 1) * (spec.ntasks or 1) if spec.cpus or spec.ntasks else None
    values: dict[str, object] = {
        "batch_name": _escape_text(re.sub(r"\$(?=\$)", "$ ", spec.name)),
        "request_cpus": cpus,
        "request_gpus": spec.gpus,
        "request_memory": spec.memory_mb or None,
        "accounting_group": spec.account and _escape_text(spec.account),
    }
    if spec.time_seconds:
        besides = "($(periodic_remove:false)) || " if "periodic_remove" in description else ""
        values[f"My.{ads.TIME_LIMIT}"] = spec.time_seconds
        values["periodic_remove"] = f"{besides}({_PAST_THE_LIMIT})"
    return values


def _handshake_commands(submission: Submission, description: Description) -> dict[str, object]:
    """Return the commands that submit the job on hold, with its token and a log of its own."""
    only_later_holds = f"HoldReasonCode =!= {ads.SUBMITTED_ON_HOLD} && ($(periodic_release:false))"
    return {
        "hold": "true",
        f"My.{ads.TOKEN}": f'"{submission.token}"',
        "submit_event_notes": f"{TOKEN_PREFIX}{submission.token}",
        "periodic_release": only_later_holds if "periodic_release" in description else None,
        # A job that is materialized late would not be in the queue at first.
        **dict.fromkeys(
            _LATE_MATERIALIZATION
            if "max_materialize" in description or "max_idle" in description
            else (),
            "",
        ),
        # The user may set `log`. HTCondor writes a second log if it is given under this name.
        "dagman_log": _escape_path(str(submission.scheduler_log)),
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
                    part.value(own_id="", name=name, user=user_name(), hosts=None, task=task)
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
