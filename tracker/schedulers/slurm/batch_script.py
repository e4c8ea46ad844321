"""This module decides which file sbatch is given, so that a job behaves as under plain sbatch."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from tracker.core.records import Accepted, SubmitResult, Unclear
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.hosts.operations import Read, Remove
from tracker.jobfiles import output_patterns, script_link
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import Launch
from tracker.schedulers.base import Submission
from tracker.schedulers.responses import not_set_up
from tracker.schedulers.slurm import options
from tracker.schedulers.slurm.submission import without_memory_conflicts
from tracker.system.files import encode_text

_MAX_ARGUMENT_CHARACTERS = 4096
"""Slurm's accounting stores sbatch's whole command line, in a column of limited size."""


def directives(script: Script, spec: Spec) -> Sequence[str]:
    """Return the lines of the script from which sbatch takes options, less any that conflict."""
    return without_memory_conflicts(options.directive_lines(script), spec)


def needs_launcher(script: Script, spec: Spec, environment: Mapping[str, str]) -> bool:
    """Return whether anything keeps the script from being the batch script itself."""
    lines = options.directive_lines(script)
    found = options.read(lines, spec.scheduler_options, environment)
    exports_all = spec.export or options.exports_all(found.get("export"))
    return any(
        (
            # TRACKER_JOB_ID differs between tasks, or would not be exported.
            spec.array_shape,
            not exports_all or "export-file" in found,
            # Something must be recorded on the node as the job starts.
            spec.require_line,
            output_patterns.has_unknown_fields(spec.output, spec.error),
            # The work directory cannot be made a part of the default output's pattern.
            spec.output is None and "\\" in spec.workdir,
            # sbatch would refuse the script, or would not pass its arguments on.
            not script.is_executable_as_is,
            directives(script, spec) != lines,
            arguments(spec) != _all_arguments(spec),
        )
    )


def arguments(spec: Spec) -> Sequence[str]:
    """Return the script's arguments, or none if sbatch could not take them unchanged."""
    given = _all_arguments(spec)
    # sbatch drops a lone colon, which separates the components of a heterogeneous job.
    is_safe = ":" not in given and sum(map(len, given)) + len(given) <= _MAX_ARGUMENT_CHARACTERS
    return given if is_safe else ()


def submit(
    host: Host, submission: Submission, sbatch: Callable[[PurePath], SubmitResult]
) -> SubmitResult:
    """Call `sbatch` with the script's own path if that is safe, or with one that leads there."""
    ours, origin, link = submission.wrapper, submission.origin, submission.script_link
    if origin.script is None or link is None:
        return sbatch(ours)
    original = PurePath(origin.script)
    try:
        if submission.launch is Launch.DIRECT and _may_give_original(host, submission, link):
            result = sbatch(original)
            if origin.script_is_untouched(host):
                return result
            if isinstance(result, Accepted | Unclear):
                # Slurm may have the wrong text. The next poll abandons this attempt.
                return Unclear("the script changed while sbatch was reading it")
        with script_link.standing_in(host, ours, original, link) as path:
            return sbatch(path)
    except OSError as error:
        return not_set_up(error)


def _may_give_original(host: Host, submission: Submission, link: PurePath) -> bool:
    """Return whether the user's file is untouched, and its text was stored without a change.

    Any earlier link is removed, since a poll takes a link as a sign that sbatch read our own file.
    """
    stored = encode_text(submission.script.text) if submission.script else b""
    read, removal = Read(PurePath(str(submission.origin.script)), len(stored) + 1), Remove(link)
    outcomes = host.perform([read, removal])
    try:
        outcomes.check()
    except OSError:
        return False
    return (outcomes[read].revision, outcomes[read].data) == (submission.origin.revision, stored)


def _all_arguments(spec: Spec) -> Sequence[str]:
    return spec.argv[spec.argv.index(spec.script) + 1 :] if spec.script else ()
