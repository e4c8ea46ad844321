"""This module works out what a job's `#BSUB` lines and scheduler options ask for.

The tracker handles some options itself, refuses others, and puts the rest on bsub's command line.
bsub never sees the script, so nothing in it reaches LSF that was not read here.
"""

import re
from collections.abc import Iterator
from posixpath import join

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.jobfiles.output_patterns import literal
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper_env import JobSetup, quote
from tracker.schedulers.base import NativeOptions
from tracker.schedulers.job_options import names_a_directory, words_of
from tracker.schedulers.lsf import syntax
from tracker.schedulers.lsf.syntax import Options

OUTPUT, ERROR = ("-o", "-oo"), ("-e", "-eo")
FOR_THE_WRAPPER = (*OUTPUT, *ERROR, "-i")
"""These flags are stored with the job, but the wrapper does what they ask for, and not LSF."""

_HANDLED_BY_TRACKER = ("-cwd", "-env", "-H", "-J", "-outdir")
_REFUSED = {
    **dict.fromkeys(syntax.INTERACTIVE, "a tracked job has no terminal"),
    **dict.fromkeys(["-h", "-V"], "it submits no job"),
    **dict.fromkeys(
        ["-jsdl", "-jsdl_strict", "-json", "-pack", "-yaml"],
        "the options in its file could start the job before the tracker has stored its id",
    ),
    "-K": "it would block the tracker; use `tracker submit --wait`",
    "-Zs": "the tracker keeps its own copy of the script, so leave it out",
}
_ARRAY_NAME = re.compile(r"([^][]*)\[([\d,:\s-]+)\](%\d+)?", re.ASCII)
_FIELD = re.compile(r"(%[JI])")
_ENV_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def interpret(
    request: Request, script: Script | None, host: Host, *, default_output: bool
) -> NativeOptions:
    """Read a job's options. Scheduler options override `#BSUB` lines.

    With `default_output`, a job that names no file gets the one that `-o .` would give it.
    """
    directives = syntax.parse_script(script.text, script.name) if script else {}
    options = syntax.merged(directives, syntax.parse(words_of(request.scheduler_options)))
    for flag in sorted(options.keys() & _REFUSED.keys()):
        raise InputError(f"bsub's {flag} is refused: {_REFUSED[flag]}")
    name, array = _name_and_array(syntax.value(options, "-J"))
    workdir, outdir = _directory(options, "-cwd"), _directory(options, "-outdir")

    def pattern(path: str, suffix: str) -> str | None:
        if not path:
            return None
        path, is_array = join(outdir, path), bool(array or request.array)
        if names_a_directory(host, request.workdir or workdir or ".", path):
            path = join(path, f"%J{'.%I' * is_array}.{suffix}")
        return _as_pattern(path, is_array=is_array)

    replaced = (*(OUTPUT if request.output else ()), *(ERROR if request.error else ()))
    return NativeOptions(
        options=syntax.words(syntax.without(options, *_HANDLED_BY_TRACKER, *replaced)),
        name=name or None,
        workdir=workdir or None,
        output=pattern(syntax.value(options, *OUTPUT) or "./" * default_output, "out"),
        error=pattern(syntax.value(options, *ERROR), "err"),
        hold="-H" in options,
        has_dependency="-w" in options,
        array=array,
        env=dict(_variables(syntax.value(options, "-env"))),
    )


def job_setup(spec: Spec) -> JobSetup:
    """Return how the wrapper must set up a job, so that its files are opened as LSF would."""
    options = syntax.parse(spec.scheduler_options)
    appends = "-o" in options or "-e" in options
    emptied = {"-oo": "$tracker_output", "-eo": "$tracker_error"} if appends else {}
    commands = [f'builtin : >"{file}"' for flag, file in emptied.items() if flag in options]
    if path := syntax.value(options, "-i"):
        fields = {"%J": '"$LSB_JOBID"', "%I": '"$LSB_JOBINDEX"'}
        word = "".join(fields.get(part) or quote(part) for part in _FIELD.split(path))
        commands.append(f"command exec <{word}")
    return JobSetup(
        ("HOME", "OMP_NUM_THREADS", "USER"),
        scheduler_prefixes=("LS_", "LSB_", "LSF_"),
        appends=appends,
        output_variables=("LSB_OUTPUTFILE", "LSB_ERRORFILE"),
        commands=commands,
    )


def _name_and_array(given: str) -> tuple[str, str | None]:
    """Split the value of `-J`, such as `solve[1-100]%10`."""
    if match := _ARRAY_NAME.fullmatch(given):
        return match[1], match[2] + (match[3] or "")
    if "[" in given or "]" in given:
        raise InputError(f"bsub's -J takes a name such as run or run[1-9]%3, not {given[:50]!r}")
    return given, None


def _directory(options: Options, flag: str) -> str:
    path = syntax.value(options, flag)
    if field := re.search(r"%[GHIJPU]", path):
        raise InputError(
            f"bsub's {flag} cannot have {field[0]}, since the tracker must know the directory "
            "before it submits the job; let the script make that directory"
        )
    return path


def _as_pattern(path: str, *, is_array: bool) -> str:
    """Turn a file name with LSF's `%J` and `%I` into a pattern of the tracker's."""
    if "\\" in path:
        raise InputError(f"the path of bsub's -o or -e cannot have a backslash: {path[:200]}")
    fields = {"%J": "%A", "%I": "%a"} if is_array else {"%J": "%J", "%I": "0"}
    return "".join(fields.get(part) or literal(part) for part in _FIELD.split(path))


def _variables(given: str) -> Iterator[tuple[str, str]]:
    """Yield the variables that `-env` sets. It must start with `all`, if it is given."""
    first, *items = map(str.strip, _ENV_ITEM.findall(given) or ["all"])
    settings = [re.fullmatch(r"""([A-Za-z_]\w*)=(["']?)(.*)\2""", it, re.ASCII) for it in items]
    if first.lower() != "all" or not all(settings):
        raise InputError(
            f'bsub\'s -env must be like "all, NAME=value", unlike {given[:50]!r}; '
            "to pass on fewer variables, use --export none and --env"
        )
    return ((match[1], match[3]) for match in settings if match)
