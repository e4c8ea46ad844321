"""This module builds the arguments and the environment for qsub."""

import os
import re
from collections.abc import Mapping

from tracker.core.arrays import Array
from tracker.core.spec import Spec
from tracker.schedulers import qsub_environment
from tracker.schedulers.base import Submission
from tracker.schedulers.job_options import Size
from tracker.schedulers.pbs import resources
from tracker.schedulers.pbs.options import Options
from tracker.schedulers.pbs.records import TOKEN_VARIABLE
from tracker.schedulers.pbs.resources import GpuNames

_LONGEST_NAME = 230
_SUBMITTER_VARIABLES = ("HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ")
"""qsub passes these variables on as `PBS_O_HOME` and so on, and reads `-a` in the zone `TZ`."""


def environment(submission: Submission, from_tracker: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for qsub, which must not look for directives with another prefix."""
    variables = qsub_environment.for_submission(submission, from_tracker, _SUBMITTER_VARIABLES)
    variables.pop("PBS_DPREFIX", None)
    return variables | {"PWD": submission.spec.workdir}


def destination(spec: Spec) -> str:
    """Return the job's destination, such as `workq` or `workq@server`, or "" for the default."""
    given = spec.partition or Options.parse(spec.scheduler_options).flags.get("-q", "")
    return f"{given}@{spec.realm}" if spec.realm and "@" not in given else given


def arguments(submission: Submission, gpu: GpuNames) -> list[str]:
    """Return the arguments that submit the wrapper on hold, with the token in a variable."""
    spec = submission.spec
    options = Options.parse(spec.scheduler_options)
    size = Size.of_spec(spec)
    options.resources = resources.with_size(options.resources, size, gpu)
    options.resources = resources.with_time(options.resources, spec.time_seconds)
    variables = f"{TOKEN_VARIABLE}={submission.token}"
    log = str(submission.scheduler_log)
    if submission.array and submission.tasks:
        _make_array(options, submission.array)
        log = f"{submission.scheduler_log.with_suffix('')}_^array_index^.log"
    elif submission.array:
        variables += f",PBS_ARRAY_INDEX={submission.array.indices[0]}"
        # The tasks share this id. No server has its name, so qdel cannot take it for another job.
        variables += f",PBS_ARRAY_ID={submission.array_id}[].tracker.invalid"
    from_tracker = {
        "-N": re.sub(r"[^A-Za-z0-9_+.-]", "_", spec.name)[:_LONGEST_NAME],
        "-q": destination(spec) or None,
        "-A": spec.account,
        "-j": "oe",
        # qsub accepts only printable ASCII in this path.
        "-o": log if log.isascii() and log.isprintable() else os.devnull,
        "-v": variables,
    }
    options.flags |= {flag: value for flag, value in from_tracker.items() if value is not None}
    # Without -f, qsub hands the submission to its own daemon, which a timeout would not stop.
    return ["-f", "-h", *options.words(), str(submission.wrapper)]


def _make_array(options: Options, array: Array) -> None:
    """Add the options for a native array, whose indices must all be the same step apart."""
    first, second, last = *array.indices[:2], array.indices[-1]
    step = f":{second - first}" if second - first > 1 else ""
    options.flags["-J"] = f"{first}-{last}{step}"
    if array.limit and array.limit < len(array.indices):
        options.attributes.append(f"max_run_subjobs={array.limit}")
    if options.flags.get("-m", "n") != "n":  # Each task sends its mail, as one alone does.
        options.flags["-m"] += "j"
