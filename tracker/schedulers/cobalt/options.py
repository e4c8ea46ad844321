"""This module reads qsub's options from `#COBALT` lines and from a job's scheduler options."""

import optparse
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NoReturn

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.jobfiles import output_patterns
from tracker.schedulers.base import NativeOptions

_SWITCHES = (
    "-d --debug, -v --verbose, -h --held, -I --interactive, --preemptable, --run_project, "
    "--disable_preboot"
)
_WITH_A_VALUE = (
    "-n --nodecount, --proccount, -t --time, -q --queue, -A --project, -M --notify, -u --umask, "
    "--cwd, -O --outputprefix, -o --output, -e --error, -i --inputfile, --debuglog, --jobname, "
    "--env, --mode, --attrs, --dependencies, --run_users --user_list, --geometry, --kernel, "
    "-K --kerneloptions, --ion_kernel, --ion_kerneloptions"
)

_HANDLED_BY_TRACKER = (
    "jobname",
    "cwd",
    "outputprefix",
    "output",
    "error",
    "held",
    "env",
    "debuglog",
)
"""The tracker handles these options itself, so qsub is not given the user's values."""
_REFUSED = {
    "interactive": "an interactive job (-I) needs a terminal; run qsub itself for that",
    "mode": "the tracker's jobs are scripts, so qsub's --mode can only be 'script'",
    "umask": "a job has its submitter's umask; in place of qsub's -u, run `umask` in the script",
}
_OWN_ID = re.compile(r"\$(?:jobid|\{jobid\}|COBALT_JOBID)")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)


def interpret(
    request: Request, directives: Sequence[str], *, default_files: bool = False
) -> NativeOptions:
    """Read a job's options, in which scheduler options override directives.

    Whatever must still be given to qsub, from either place, is returned in `options`. With
    `default_files`, a stream that has no file of its own gets the one that qsub would choose.
    """
    _check_resources(request)
    flags = [word for flag in request.scheduler_options for word in _flag_words(flag)]
    given = [*_scan(_directive_words(directives), "#COBALT"), *_scan(flags, "scheduler options")]
    found = dict(given)
    if found.get("mode") == "script":
        del found["mode"]
    for name, why in _REFUSED.items():
        if name in found:
            raise InputError(why)

    prefix = found.get("outputprefix") or (
        "$jobid" if default_files and not request.output else None
    )
    output = found.get("output", prefix and f"{prefix}.output")
    error = found.get("error", prefix and f"{prefix}.error")
    return NativeOptions(
        name=found.get("jobname"),
        workdir=found.get("cwd"),
        output=output and _pattern(output),
        error=error and _pattern(error),
        hold="held" in found,
        env=dict(pair for name, text in given if name == "env" for pair in _variables(text)),
        options=as_flags({k: v for k, v in found.items() if k not in _HANDLED_BY_TRACKER}),
    )


def as_flags(options: Mapping[str, object]) -> tuple[str, ...]:
    """Write each option as one word, so that no value can be taken for an option.

    An option whose value is None is a switch.
    """
    return tuple(f"--{k}" if value is None else f"--{k}={value}" for k, value in options.items())


def from_flags(flags: Sequence[str]) -> dict[str, str | None]:
    """Parse the words that `as_flags` wrote."""
    parts = (flag.removeprefix("--").partition("=") for flag in flags)
    return {name: value if equals else None for name, equals, value in parts}


def _check_resources(request: Request) -> None:
    gpus = None if request.gpus == "0" else request.gpus
    for name, value in {"cpus": request.cpus, "memory": request.memory, "gpus": gpus}.items():
        if value is not None:
            raise InputError(
                f"Cobalt gives out whole nodes, so it has no use for --{name}; "
                "choose them with --nodes, --partition or --scheduler-option=--attrs=..."
            )


def _directive_words(lines: Sequence[str]) -> list[str]:
    """Return the words of the `#COBALT` lines.

    As in qsub, quotes have no special meaning. Unlike in qsub, a line may end in a comment.
    """
    words: list[str] = []
    for marker, *rest in filter(None, map(str.split, lines)):
        if marker == "#COBALT":
            words += takewhile(lambda word: not word.startswith("#"), rest)
    return words


def _flag_words(flag: str) -> Sequence[str]:
    """Split a flag from its value, if they were given as one piece of text such as `-q debug`."""
    spaced = re.fullmatch(r"(--?\w+)\s+(.+)", flag, re.DOTALL)
    return spaced.groups() if spaced else [flag]


def _scan(words: Sequence[str], where: str) -> list[tuple[str, str | None]]:
    """Return the full name and the value of each option.

    qsub uses optparse too, so the same abbreviations work.
    """
    found = []

    class Parser(optparse.OptionParser):
        def error(self, msg: str) -> NoReturn:
            raise InputError(f"{where}: {msg}")

    def collect(option: optparse.Option, _written: str, value: str | None, _parser: object) -> None:
        found.append((option.get_opt_string().removeprefix("--"), value))

    parser = Parser(add_help_option=False)
    for spellings in _SWITCHES.split(","):
        parser.add_option(*spellings.split(), action="callback", callback=collect)
    for spellings in _WITH_A_VALUE.split(","):
        parser.add_option(*spellings.split(), action="callback", callback=collect, type="string")
    if operands := parser.parse_args(list(words))[1]:
        parser.error(f"{operands[0]!r} is neither an option of qsub's nor the value of one")
    return found


def _variables(text: str | None) -> Iterator[tuple[str, str]]:
    """Yield the variables in `A=1:B=/bin:/usr/bin`, where a backslash escapes `:` and `=`."""
    for item in re.split(r"(?<!\\):(?=\w+=)", text or ""):
        if not (variable := _VARIABLE.fullmatch(item)):
            raise InputError("qsub's --env takes NAME=VALUE, or several with colons between them")
        if _OWN_ID.search(variable[2]):
            raise InputError(
                f"--env cannot put the job's id in {variable[1]}; use $COBALT_JOBID in the script"
            )
        yield variable[1], re.sub(r"\\([:=])", r"\1", variable[2])


def _pattern(path: str) -> str:
    """Turn a path that may contain Cobalt's `$jobid` into a file name pattern."""
    pieces = _OWN_ID.split(path)
    if pieces[1:] and "\\" in path:
        raise InputError(f"the job's id cannot be put in {path!r}, which has a backslash")
    return "%j".join(map(output_patterns.literal, pieces))
