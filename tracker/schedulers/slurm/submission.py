"""This module builds the arguments and the environment for sbatch."""

import math
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from tracker.core.spec import Spec
from tracker.jobfiles import output_patterns
from tracker.jobfiles.script_link import levels_to_root
from tracker.jobfiles.wrapper import TOKEN_PREFIX, Launch
from tracker.schedulers.base import Submission
from tracker.schedulers.slurm import options
from tracker.schedulers.slurm.records import PRIORITY_PREFIX

_TOP_PRIORITY = "4294967293"
_MEMORY_PER = re.compile(r"(?<!\S)--mem-per-[cg]pu(=|\s+)\S+")
_HANDSHAKE_BREAKERS = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SLURM_RESTART_COUNT")
_CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER")
"""These variables come from the tracker's environment, not the submitter's.

The job then goes to the same controller that the tracker polls.
"""


def environment(submission: Submission, from_tracker: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for sbatch, which passes it on to the job."""
    unwanted = {*_HANDSHAKE_BREAKERS, *_CONNECTION}
    if submission.array:
        unwanted.remove("SBATCH_ARRAY_INX")  # The flag overrides it.
    from_user = {k: v for k, v in submission.environment.items() if k not in unwanted}
    if submission.launch is Launch.DIRECT:
        from_user["TRACKER_JOB_ID"] = str(submission.job_id)
    return from_user | {name: from_tracker[name] for name in _CONNECTION if name in from_tracker}


def flags(submission: Submission) -> list[str]:
    """Return the flags that submit the job on hold, with the token in its comment."""
    array = submission.array and submission.array.notation
    if submission.array and not submission.tasks:
        # An empty value overrides an `--array` in the script's directives.
        submission, array = _as_lone_task(submission, submission.array.indices[0]), ""
    spec = submission.spec
    found = options.read(submission.directives, spec.scheduler_options, submission.environment)
    comment = f"{found.get('comment', '')} {TOKEN_PREFIX}{submission.token}".lstrip()
    priority = found.get("priority", "").upper().replace("TOP", _TOP_PRIORITY)
    if re.fullmatch(r"[1-9][0-9]{0,9}", priority):
        comment += f"{PRIORITY_PREFIX}{priority}"
    has_own_mode = spec.output or spec.error or "open-mode" in found
    values = {
        "job-name": spec.name,
        "chdir": spec.workdir,
        "output": spec.output or _default_output(submission),
        # Appending to the default file keeps the output of every run.
        "open-mode": None if has_own_mode else "append",
        "error": spec.error,
        "export": "ALL" if spec.export else _export(found.get("export"), submission.overridden),
        "cpus-per-task": spec.cpus,
        "ntasks": spec.ntasks,
        "nodes": spec.nodes,
        "gpus": spec.gpus if spec.gpus != "0" else None,
        "mem": None if spec.memory_mb is None else f"{spec.memory_mb}M",
        "time": None if spec.time_seconds is None else math.ceil(spec.time_seconds / 60),
        "partition": spec.partition,
        "account": spec.account,
        "array": array,
        "comment": comment,
    }
    for name in _left_to_sbatch(submission, found):
        del values[name]
    from_tracker = [f"--{name}={value}" for name, value in values.items() if value is not None]
    # The tracker's flags come last, because the last value of a flag counts. A user's flag that
    # lacks its value would take the next word, so a spare --parsable follows the user's flags.
    from_user = [*filter(None, without_memory_conflicts(spec.scheduler_options, spec))]
    from_user += ["--parsable"] if from_user else []
    return ["--parsable", "--hold", *from_user, *from_tracker]


def without_memory_conflicts(texts: Sequence[str], spec: Spec) -> Sequence[str]:
    """Remove `--mem-per-cpu` and `--mem-per-gpu` from the texts if the spec sets the memory.

    sbatch refuses them together with `--mem`, whereas other flags simply override each other.
    """
    return texts if spec.memory_mb is None else [_MEMORY_PER.sub("", text) for text in texts]


def _as_lone_task(submission: Submission, index: int) -> Submission:
    """Return the submission with the array's fields filled in, in the names of its files."""
    fill = partial(output_patterns.for_lone_task, array_id=submission.array_id, index=index)
    spec = submission.spec
    spec = replace(
        spec, output=spec.output and fill(spec.output), error=spec.error and fill(spec.error)
    )
    return replace(submission, spec=spec, default_output=fill(submission.default_output))


def _default_output(submission: Submission) -> str:
    """Return the pattern for the file in the state folder.

    Slurm runs a job in /tmp if the node cannot enter its work directory. Under plain sbatch that
    does no harm, because the job fails to open its default output there first. Where no code of
    ours runs to check, the path goes through the work directory, which has the same effect.
    """
    if submission.launch is not Launch.DIRECT:
        return submission.default_output
    workdir = submission.spec.workdir
    way_up = "/.." * levels_to_root(PurePath(workdir), submission.real_workdir)
    return output_patterns.absolute(way_up[1:] + submission.default_output, workdir)


def _left_to_sbatch(submission: Submission, found: Mapping[str, str]) -> Iterator[str]:
    """Yield the options whose values in the spec are what sbatch would use without being told.

    These are not passed as flags, because a flag also overrides what the later components of a
    heterogeneous job ask for.
    """
    spec, directory = submission.spec, submission_directory(submission)
    if spec.name == found.get("job-name"):
        yield "job-name"
    if posixpath.normpath(PurePath(directory, found.get("chdir", ""))) == spec.workdir:
        yield "chdir"
    # Slurm would take a `%` in the work directory for the start of a field.
    if not output_patterns.has_fields(spec.workdir):
        for name, pattern in (("output", spec.output), ("error", spec.error)):
            if name in found and pattern == output_patterns.absolute(found[name], spec.workdir):
                yield name


def submission_directory(submission: Submission) -> str:
    """Return the directory to run sbatch in, which becomes the job's SLURM_SUBMIT_DIR."""
    return submission.origin.directory or submission.spec.workdir


def _export(requested: str | None, overridden: Sequence[str]) -> str | None:
    """Return a value for `--export` that lets the `--env` variables through, if one is needed.

    A script's own `--export=NONE` would drop them. Only their names are listed, because other users
    can read the command line.
    """
    if not requested or not overridden or options.exports_all(requested):
        return None
    listed = [] if requested.upper() in ("NONE", "NIL") else requested.split(",")
    # A name must come again after a value in the list, which may be for the same variable.
    missing = (name for name in overridden if "=" in requested or name not in listed)
    return ",".join([*listed, *missing])
