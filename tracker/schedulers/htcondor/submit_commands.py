"""This module chooses the commands that the tracker adds to a submit description."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from tracker.core.errors import InputError
from tracker.jobfiles import output_patterns
from tracker.jobfiles.wrapper import TOKEN_PREFIX
from tracker.schedulers.base import Submission
from tracker.schedulers.htcondor import ads, procs
from tracker.schedulers.htcondor.description import Description
from tracker.schedulers.htcondor.renumbering import INDEX

NATIVE_ID, PROC = "TRACKER_NATIVE_ID", "TRACKER_PROC_ID"
JOB_ID = "TrackerJobId"
"""This macro holds the tracker's id for each proc of a native array."""
GUARDED_COMMANDS = ("periodic_release", "periodic_remove")
"""HTCondor evaluates these expressions, and no other periodic ones, for a job that is held."""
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


def commands_for(
    submission: Submission,
    description: Description,
    variables: Mapping[str, str],
    *,
    is_file: bool,
    spooled: bool,
) -> dict[str, object]:
    """Return the tracker's commands. `variables` are those that a row of a sweep has to itself."""
    from_tracker = (
        _commands_for_description(submission, description, variables)
        if is_file
        else _commands_for_wrapper(submission, description)
    )
    from_tracker |= _resource_commands(submission, description)
    from_tracker |= _handshake_commands(submission, description, spooled=spooled)
    if seconds := submission.spec.time_seconds:
        own = "$(periodic_remove:false)" if "periodic_remove" in description else None
        from_tracker |= _time_limit_commands(seconds, from_tracker.get("periodic_remove", own))
    commands = {name: value for name, value in from_tracker.items() if value is not None}
    for name in description.item_variables & commands.keys():
        raise InputError(f"the queue statement sets {name}, and so does an option of the tracker")
    return commands


def _commands_for_wrapper(submission: Submission, description: Description) -> dict[str, object]:
    """Return the commands that run a script or a program in the wrapper."""
    streams = (
        f"{_escape_path(str(submission.scheduler_log.with_suffix('')))}{_proc(submission)}.out"
    )
    proc = f" {PROC}=$(ProcId)" if submission.tasks else ""
    workdir = submission.spec.workdir
    return {
        "executable": _escape_path(str(submission.wrapper)),
        "transfer_executable": "false",
        "should_transfer_files": None if "should_transfer_files" in description else "NO",
        # The wrapper enters the work directory itself, so "/" will do if the path cannot be given.
        "initialdir": "/" if _UNESCAPABLE_IN_PATH.search(workdir) else _escape_path(workdir),
        "environment": f'"{NATIVE_ID}=$(ClusterId).$(ProcId){proc}"',
        # With -spool, HTCondor would keep the job for ten days, for output that it does not have.
        "leave_in_queue": None if "leave_in_queue" in description else "false",
        "output": streams,
        "error": streams,
    }


def _commands_for_description(
    submission: Submission, description: Description, variables: Mapping[str, str]
) -> dict[str, object]:
    """Return the commands to add to a user's own description file.

    Such a job has no wrapper, because it may run on a node that cannot see the state folder.
    """
    spec = submission.spec
    passed = " ".join([*identity_variables(submission), *submission.overridden])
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
        "TrackerOutput": _translate_pattern(submission.default_output, submission, "Process"),
        "output": output or "$(output:$(TrackerOutput))",
        "error": error or ("$(error:$(output))" if is_shared else None),
        "getenv": passed if getenv and not description.is_true("getenv") else None,
    }
    if submission.tasks:  # `getenv` would give every proc the same values.
        if any(_UNESCAPABLE.search(value) for value in variables.values()):
            raise procs.NotAlikeError("a row's variable has `$$` or several lines")
        own = {name: value.replace("$", "$(DOLLAR)") for name, value in variables.items()}
        own |= {"TRACKER_JOB_ID": f"$({JOB_ID})", "TRACKER_ARRAY_INDEX": f"$({INDEX})"}
        commands["environment"] = procs.environment_command(description, own)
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
        "batch_name": None if keeps_name else escape_text(re.sub(r"\$(?=\$)", "$ ", spec.name)),
        "request_cpus": cpus,
        "request_gpus": spec.gpus,
        "request_memory": spec.memory_mb or None,
        "accounting_group": spec.account and escape_text(spec.account),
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
    token = submission.token + _proc(submission)
    notes = [f"{TOKEN_PREFIX}{token}"]
    if "submit_event_notes" in description:
        notes.insert(0, "$(submit_event_notes:)")
    if "success_exit_code" in description:  # The event for a job's end does not have this code.
        notes.append(f"{ads.SUCCESS_NOTE}$INT(TrackerSuccess)")
    # A hold that the description asks for is the user's, so their expression may remove the job.
    guarded = ["periodic_release"] if description.is_true("hold") else GUARDED_COMMANDS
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
        f"My.{ads.TOKEN}": f'"{token}"',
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


def _proc(submission: Submission) -> str:
    """Return the ending that makes a token or a name each proc's own, if there are several."""
    return "_$(Process)" if submission.tasks else ""


def identity_variables(submission: Submission) -> dict[str, str]:
    task = {"TRACKER_ARRAY_INDEX": str(submission.array.indices[0])} if submission.array else {}
    return {"TRACKER_JOB_ID": str(submission.job_id), **task}


def _translate_pattern(pattern: str, submission: Submission, index: str = INDEX) -> str:
    """Turn a file name pattern into a path with HTCondor's macros.

    In a native array, `%a` becomes the macro that `index` names.
    """
    task = (str(submission.array_id), submission.array.indices[0]) if submission.array else None
    words = []
    for part in output_patterns.parts(pattern):
        if isinstance(part, str):
            words.append(_escape_path(part))
        elif part.letter == "j":
            proc = "$(Process)" if submission.tasks else 0
            words.append(f"$INT(ClusterId,%0{max(part.width - 2, 1)}d).{proc}")
        elif part.letter == "a" and submission.tasks:
            words.append(f"$INT({index},%0{max(part.width, 1)}d)")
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
    return escape_text(value)


def escape_text(value: str) -> str:
    if _UNESCAPABLE.search(value):
        raise InputError(f"HTCondor cannot be given {value!r}, which has `$$` or several lines")
    escaped = value.replace("$", "$(DOLLAR)")
    return (
        escaped
        if not re.search(r"^\s|[\s\\]$", value)
        else f"{_EMPTY_MACRO}{escaped}{_EMPTY_MACRO}"
    )
