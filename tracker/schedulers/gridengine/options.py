"""This module works out what a job's `#$` lines, scheduler options and default files ask for.

The tracker handles some options itself, refuses others, and puts the rest on qsub's command line.
qsub never sees the script, so nothing in it reaches Grid Engine that was not read here.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper_env import JobSetup
from tracker.schedulers.base import NativeOptions
from tracker.schedulers.gridengine import output_files, syntax, values
from tracker.schedulers.gridengine.default_files import DefaultFiles, with_option_files
from tracker.schedulers.gridengine.syntax import Option, Options

PREFIX = "#$"
SET_BY_GRID_ENGINE = frozenset(
    {
        *("ARC", "ENVIRONMENT", "HOME", "JOB_ID", "JOB_NAME", "JOB_SCRIPT", "LOGNAME", "NHOSTS"),
        *("NQUEUES", "NSLOTS", "PE", "PE_HOSTFILE", "QUEUE", "REQNAME", "REQUEST", "RESTARTED"),
        *("SHELL", "USER"),
    }
)
"""Grid Engine's values for these variables override those of `-v` and `-V`."""

_HANDLED_BY_TRACKER = (
    *("-b", "-C", "-cwd", "-h", "-j", "-N", "-now", "-shell", "-sync", "-t", "-tc", "-terse"),
    *("-V", "-v", "-wd"),
)
"""qsub is not given these flags. The tracker does what they ask for, or makes them needless."""
_NO_JOB = "it submits no job; use `tracker submit --dry-run`, or run qsub itself"
_REFUSED = {
    "-now y": "a job that is submitted on hold cannot start at once",
    "-sync y": "it would block the tracker; use `tracker submit --wait`",
    **dict.fromkeys(["-help", "-verify", "-w p", "-w v"], _NO_JOB),
}
_BOURNE_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_SHELLS = (*_BOURNE_SHELLS, "csh", "tcsh")
_QUEUES_SHELL = ("/bin/bash", "-pc", 'exec "${SHELL:-/bin/sh}" "$0" "$@"')
"""This runs a script with the shell of the job's queue, which Grid Engine names in `SHELL`."""


def interpret(
    request: Request,
    script: Script | None,
    environment: Mapping[str, str],
    host: Host,
    defaults: DefaultFiles,
    *,
    default_output: bool,
) -> NativeOptions:
    """Read a job's options. Scheduler options override `#$` lines, which override default files.

    With `default_output`, a stream that has no file of its own gets the one that qsub would choose.
    """
    directory = request.workdir or "."
    is_still_to_be_made = host.is_remote and not request.workdir
    usual = defaults.options(None if is_still_to_be_made else host.absolute(directory))
    usual = with_option_files(usual, host, directory)
    given = with_option_files(syntax.parse_given(request.scheduler_options), host, directory)
    prefix = usual.then(given).value("-C")
    directives = _directives(script, PREFIX if prefix is None else prefix)
    own = with_option_files(directives, host, directory).then(given)
    options = usual.then(own)
    _check(options)

    workdir = _workdir(options, request, host, is_for_qsub=bool(directives.items))
    array = _array(options, request)
    output, error = output_files.patterns(
        options,
        request,
        host,
        request.workdir or workdir or ".",
        is_array=bool(array or request.array),
        default_output=default_output,
    )
    # The submission needs these options too, wherever they were written.
    needed = filter(None, (options.last(flag) for flag in ("-S", "-o", "-e", "-pe")))
    return NativeOptions(
        options=own.then(Options(tuple(needed))).without(*_HANDLED_BY_TRACKER).words,
        name=options.value("-N"),
        workdir=workdir,
        output=output,
        error=error,
        hold="-h" in options,
        has_dependency="-hold_jid" in options or "-hold_jid_ad" in options,
        array=array,
        interpreter=_interpreter(options, script, bool(directives.items)) if script else None,
        env={k: v for k, v in _variables(options, environment) if k not in SET_BY_GRID_ENGINE},
    )


def job_setup(spec: Spec) -> JobSetup:
    """Return how the wrapper must set up a job. Only the tracker's own `--output` starts afresh."""
    options = syntax.parse(spec.scheduler_options)
    is_named_by_id = not output_patterns.letters(spec.output or "").isdisjoint("AJ")
    return JobSetup(
        SET_BY_GRID_ENGINE,
        appends=is_named_by_id or "-o" in options or "-e" in options,
        output_variables=("SGE_STDOUT_PATH", "SGE_STDERR_PATH"),
    )


def starting_shell(options: Options) -> Option | None:
    """Return the `-S` with which Grid Engine is to start the job, which must name a shell."""
    if (option := options.last("-S")) is None:
        return None
    return option if _name_of(_shell(options)) in _SHELLS else Option("-S", ("/bin/sh",))


def _directives(script: Script | None, prefix: str) -> Options:
    if script is None or not prefix:
        return Options()
    return syntax.parse_lines(script.text, prefix, script.name).without("-C")


def _check(options: Options) -> None:
    """Raise `InputError` for an option that the tracker refuses or cannot honour."""
    for flag, words, _ in options.items:
        for spelling in (flag, f"{flag} {''.join(words)[:1].lower()}"):
            if spelling in _REFUSED:
                raise InputError(f"qsub's {spelling} is refused: {_REFUSED[spelling]}")
    if (options.value("-sync") or "n").lower() not in ("n", "no"):
        raise InputError(f"qsub's -sync is refused: {_REFUSED['-sync y']}")


def _workdir(options: Options, request: Request, host: Host, *, is_for_qsub: bool) -> str | None:
    """Return where the job starts, or None for the directory from which it is submitted.

    A script that was written for qsub starts at home, unless it says otherwise. Where the tracker
    moves a job's files, the job starts beside them.
    """
    if chosen := options.last("-cwd", "-wd"):
        return output_files.with_user(chosen.values[0], host) if chosen.values else None
    has_transfers = host.is_remote or request.upload or request.download
    return host.user.home if is_for_qsub and not has_transfers else None


def _array(options: Options, request: Request) -> str | None:
    indices, limit = options.value("-t"), options.value("-tc")
    if indices and not re.fullmatch(r"\d+(-\d+(:\d+)?)?", indices):
        raise InputError(f"qsub's -t takes one range such as 1-10:2, not {indices[:50]!r}")
    if limit and not indices and not (request.array and request.array.limit):
        raise InputError("qsub's -tc needs -t; with --array, write the limit as in 1-100%10")
    return f"{indices}%{limit}" if indices and limit else indices


def _interpreter(options: Options, script: Script, is_for_qsub: bool) -> tuple[str, ...] | None:
    """Return what runs the script, or None to go by its `#!` line.

    A site chooses whether `-S` or that line counts. `-S` is taken unless it names a Bourne shell
    for a script in another language, which can only be meant for a site that obeys the line.
    """
    has_line = script.text.lstrip().startswith("#!")
    if not (shell := _shell(options)):
        return _QUEUES_SHELL if is_for_qsub and not has_line else None
    is_in_another_language = has_line and not _is_bourne_shell(script.interpreter)
    return None if is_in_another_language and _is_bourne_shell([shell]) else (shell,)


def _shell(options: Options) -> str:
    return output_files.for_any_host(options, "-S")


def _is_bourne_shell(command: Sequence[str]) -> bool:
    return any(_name_of(word) in _BOURNE_SHELLS for text in command for word in text.split())


def _name_of(path: str) -> str:
    return PurePath(path).name


def _variables(options: Options, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the variables of each `-v`. A name with no value takes the submitter's value."""
    for text in options.values("-v"):
        for name, value in values.pairs(text).items():
            if not (name.isascii() and name.isidentifier()):
                raise InputError(f"{name[:50]!r}, in qsub's -v, is not the name of a variable")
            if value is not None or name in environment:
                yield name, environment[name] if value is None else value
