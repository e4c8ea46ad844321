"""This module writes the shell code that gives a job its variables and its output files.

Slurm does both itself. The other schedulers would show the variables to every user of the cluster,
and have no patterns for file names.
"""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tracker.jobfiles import output_patterns

_FUNCTION = re.compile(r"BASH_FUNC_([\w.:+@-]+)(?:%%|\(\))", re.ASCII)
_NOT_TO_BE_SET = re.compile(
    r"BASH(OPTS|PID|_VERSINFO)|SHELLOPTS|E?UID|PPID|(OLD)?PWD|SHLVL|_|tracker_.*"
    r"|TRACKER_(JOB_ID|ARRAY_INDEX)|SLURM_ARRAY_.*"
)
_ABOUT_THE_NODE = re.compile(
    r"(PBS|COBALT|SGE|_CONDOR)_.*|BATCH_SYSTEM|HOSTNAME|NCPUS|TMPDIR|TE?MP|KRB5CCNAME"
    r"|.*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
"""If the scheduler has set one of these variables, its value overrides the submitter's."""


class JobSetup(NamedTuple):
    """A `JobSetup` says what the wrapper must keep of the way the scheduler starts a job."""

    scheduler_variables: Collection[str] = ()
    """The scheduler's values for these variables override the submitter's."""
    keeps_umask: bool = False
    """The job asked the scheduler for a umask, so the submitter's does not apply."""
    directory_variable: str | None = None
    """The job starts in the directory that this variable names, and not in its work directory."""
    appends: bool = False
    """The output is added to files that exist, even if the job has named them."""
    output_variables: tuple[str, str] | None = None
    """The scheduler's own jobs find the paths of their output and errors in these variables."""
    scheduler_prefixes: tuple[str, ...] = ()
    """The variables that start with one of these count as `scheduler_variables` too."""
    commands: Sequence[str] = ()
    """These run in the work directory before the output is opened. If one fails, so does the job.
    """


def setup_code(
    variables: Mapping[str, str], overridden: Collection[str], umask: int, setup: JobSetup
) -> str:
    """Return the shell code that the wrapper sources just before it starts the job."""
    code = "" if setup.keeps_umask else f"umask {umask:03o}\n"
    if setup.directory_variable:
        code += f'cd -- "${setup.directory_variable}" || return\n'
    if setup.appends:
        code += "tracker_afresh=\n"
    if setup.output_variables:
        code += "export {}=$tracker_output {}=$tracker_error\n".format(*setup.output_variables)
    code += "".join(f"{command} || return\n" for command in setup.commands)
    prefixed = (name for name in variables if name.startswith(setup.scheduler_prefixes))
    return code + exports(variables, overridden, {*setup.scheduler_variables, *prefixed})


def quote(word: str) -> str:
    """Quote a word for bash.

    A carriage return is escaped, because sbatch refuses a script that holds a CRLF, even inside
    quotes.
    """
    return shlex.quote(word).replace("\r", "'$'\\r''")


def exports(
    variables: Mapping[str, str], overridden: Collection[str], from_scheduler: Collection[str]
) -> str:
    """Return shell code that exports the variables.

    Exported functions, such as `module`, are among the variables.
    """
    lines = []
    for name, value in variables.items():
        if (function := _FUNCTION.fullmatch(name)) and value.startswith("() {"):
            definition = quote(f"function {function[1]} {value}")
            lines.append(f"builtin eval {definition} && builtin export -f -- {function[1]}")
        elif name.isascii() and name.isidentifier() and not _NOT_TO_BE_SET.fullmatch(name):
            scheduler_sets_it = name in from_scheduler or _ABOUT_THE_NODE.fullmatch(name)
            scheduler_wins = scheduler_sets_it and name not in overridden
            guard = f"[[ -v {name} ]] || " if scheduler_wins else ""
            lines.append(f"{guard}builtin export {name}={quote(value)}")
    return "".join(f"{line}\n" for line in lines)


def file_name(
    pattern: str,
    *,
    name: str,
    user: str,
    task: tuple[str | None, int] | None,
    on_node: Mapping[str, str] | None = None,
) -> str:
    """Return a shell word that expands on the node as `output_patterns.expand` would.

    The word expects the native id in `$tracker_id`. If the task has no array id, it takes Slurm's.
    `on_node` has a shell expression for any other field that is known only there.
    """
    late = {"j": "$tracker_id", "J": "${tracker_id%%.*}", "N": "${HOSTNAME%%.*}"}
    if task is None or task[0] is None:
        late["A"] = "$SLURM_ARRAY_JOB_ID" if task else late["J"]
    late |= on_node or {}
    known = task and (task[0] or "", task[1])
    words = []
    for part in output_patterns.parts(pattern):
        if isinstance(part, str):
            words.append(quote(part))
        elif part.letter not in late:
            words.append(quote(part.value(own_id="", name=name, user=user, hosts=None, task=known)))
        elif part.width and part.letter != "N":
            words.append(f'"$(printf %{part.width}s "{late[part.letter]}" | command -p tr " " 0)"')
        else:
            words.append(f'"{late[part.letter]}"')
    return "".join(words)
