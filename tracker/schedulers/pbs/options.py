"""This module reads qsub's options from `#PBS` lines and scheduler options.

The tracker handles some of them itself, refuses others, and puts the rest on qsub's command line.
The wrapper has no `#PBS` lines, so nothing reaches PBS that was not read here.
"""

import getopt
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import PurePath
from typing import Self

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.hosts.base import Host
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper_env import JobSetup
from tracker.schedulers.base import NativeOptions
from tracker.schedulers.pbs import output_files

PREFIX = "#PBS"
SET_BY_PBS = frozenset(
    {"HOME", "LOGNAME", "USER", "SHELL", "OMP_NUM_THREADS", "NCPUS", "TMPDIR", "ENVIRONMENT"}
)
"""PBS sets these variables for every job, and its values override those of `-v` and `-V`."""

_GRAMMAR = "a:A:c:C:e:fhIj:J:k:l:m:M:N:o:p:P:q:r:R:S:u:v:VW:Xz"
_HANDLED_BY_TRACKER = ("-N", "-o", "-e", "-j", "-h", "-J", "-v", "-V", "-k", "-C", "-f", "-z")
"""qsub is not given these flags. The tracker does what they ask for, or makes them needless."""
_INTERACTIVE = "an interactive job cannot be tracked; run qsub itself for that"
_REFUSED = {
    "-I": _INTERACTIVE,
    "-X": _INTERACTIVE,
    "-R": "the tracker keeps a job's output for `tracker logs`; use -o /dev/null, or --cleanup",
    "-u": "the job must run as you, since its files are private",
    "-W interactive": _INTERACTIVE,
    "-W block": "it would block the tracker; use `tracker submit --wait`",
    "-W hold_types": "the tracker must submit on a hold of its own; use --hold",
    "-W variable_list": "it would replace the tracker's token; use --env",
    "-W array_indices_submitted": "use -J or --array",
    "-W pwd": "the tracker has no terminal at which to ask for a password",
    "-W run_count": "the tracker counts a job's runs by it",
    "-W job_name": "use -N",
    "-W output_path": "use -o",
    "-W error_path": "use -e",
    "-W join_path": "use -j",
    "-W keep_files": "use -k",
    "-W remove_files": "use -o /dev/null, or --cleanup",
    "-W shell_path_list": "use -S",
    "-W user_list": "the job must run as you, since its files are private",
}
_NEED_THE_JOB_DIRECTORY = {"sandbox", "stagein", "stageout"}
"""A job with one of these attributes relies on starting in `PBS_JOBDIR`."""
_FOR_ONE_JOB = re.compile(r"\b(?:before(?:ok|notok|any)?|on):")
"""Dependencies of these types are counted, so an array's tasks cannot each have them."""
_ITEM = re.compile(r"""(?:\\.|"[^"]*"|'[^']*'|[^,])+""", re.DOTALL)
_ATTRIBUTE = re.compile(r"(?:^|,)\s*(\w+)\s*(?:=\s*([^,]*)|$)")
_MAX_AT_ONCE = re.compile(r"(?:^|,)\s*max_run_subjobs\s*=\s*([^,]*)")


@dataclass(slots=True)
class Options:
    """An `Options` holds qsub's options in parsed form."""

    flags: dict[str, str] = field(default_factory=dict)
    """This mapping has every option except `-l` and `-W`, which may be repeated."""
    resources: dict[str, str] = field(default_factory=dict)
    """The resources come from `-l`."""
    attributes: list[str] = field(default_factory=list)
    """Each `-W` is kept whole, because only PBS knows which of its commas belong to a value."""

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        """Parse qsub's arguments.

        Raise `InputError` for any word that is not one of its options.
        """
        try:
            pairs, operands = getopt.getopt(list(words), _GRAMMAR)
        except getopt.GetoptError as error:
            raise InputError(f"qsub's {error.msg}") from None
        if operands:
            raise InputError(f"{operands[0]!r} is not an option of qsub, such as -q workq")
        options = cls()
        for flag, value in pairs:
            if flag == "-l":
                options.resources |= {name: amount or "" for name, amount in _items(value)}
            elif flag == "-W":
                options.attributes.append(value)
            else:
                options.flags[flag] = value
        return options

    @property
    def named_attributes(self) -> dict[str, str]:
        """Return the `-W` attributes by their names in lower case. A value ends at a comma."""
        pairs = (pair for text in self.attributes for pair in _ATTRIBUTE.findall(text))
        return {name.lower(): value for name, value in pairs}

    def merged_over(self, other: "Options") -> "Options":
        """Return both sets of options together, with this one overriding `other`."""
        return Options(
            other.flags | self.flags,
            other.resources | self.resources,
            other.attributes + self.attributes,
        )

    def words(self) -> tuple[str, ...]:
        """Return the options as arguments for qsub. Every remaining flag must take a value."""
        resources = (
            f"{name}={amount}".removesuffix("=") for name, amount in self.resources.items()
        )
        pairs = [*self.flags.items()]
        pairs += [("-l", resource) for resource in resources]
        pairs += [("-W", attribute) for attribute in self.attributes]
        return tuple(word for pair in pairs for word in pair)


def interpret(
    request: Request,
    script: Script | None,
    environment: Mapping[str, str],
    host: Host,
    *,
    default_files: bool = False,
) -> NativeOptions:
    """Read a job's options, in which scheduler options override `#PBS` lines.

    With `default_files`, a stream that has no file of its own gets the one that qsub would choose.
    """
    given = Options.parse(
        [word for text in request.scheduler_options for word in _option_words(text)]
    )
    prefix = given.flags.get("-C", environment.get("PBS_DPREFIX", PREFIX))
    options = given.merged_over(_directives(script.text, prefix)) if script and prefix else given
    flags, array = options.flags, _array(options)
    is_array = bool(array or request.array)
    _check(options, script, is_array=is_array)
    home = environment.get("HOME") or host.user.home
    output, error = output_files.patterns(
        flags, request, host, home, is_array=is_array, default_files=default_files
    )
    return NativeOptions(
        options=_left_for_pbs(options).words(),
        name=flags.get("-N"),
        output=output,
        error=error,
        hold="-h" in flags,
        has_dependency="depend" in options.named_attributes,
        realm=_server(request.partition or flags.get("-q", ""), environment),
        array=array,
        env={k: v for k, v in _variables(flags.get("-v", ""), environment) if k not in SET_BY_PBS},
    )


def job_setup(scheduler_options: Sequence[str]) -> JobSetup:
    """Return what the wrapper must leave as PBS has set it for a job with these options."""
    attributes = Options.parse(scheduler_options).named_attributes
    directory = "PBS_JOBDIR" if _NEED_THE_JOB_DIRECTORY & attributes.keys() else None
    return JobSetup(SET_BY_PBS, "umask" in attributes, directory)


def is_rerunnable(scheduler_options: Sequence[str]) -> bool:
    """Return whether PBS may run the job again, as it must be allowed to for an array."""
    options = Options.parse(scheduler_options)
    as_attribute = options.named_attributes.get("rerunable", "true").lower()
    return options.flags.get("-r", "y") == "y" and as_attribute[:1] in ("t", "y", "1")


def _server(destination: str, environment: Mapping[str, str]) -> str:
    """Return the server that the submitter's qsub would choose, or "" for the site's default."""
    default = environment.get("PBS_DEFAULT") or environment.get("PBS_SERVER", "")
    return destination.partition("@")[2] or default


def _directives(text: str, prefix: str) -> Options:
    """Parse the script's `#PBS` lines, or those with another prefix.

    As in qsub, the last value of a flag counts, but the first value of a resource.
    """
    found = Options()
    for line in _header(text, prefix):
        try:
            options = Options.parse(_split(line.removeprefix(prefix)))
            if "-C" in options.flags:
                raise InputError("give -C as a scheduler option, or set PBS_DPREFIX")
        except InputError as error:
            raise InputError(f"cannot read {line!r}: {error}") from None
        found.flags |= options.flags
        found.attributes += options.attributes
        for name, amount in options.resources.items():
            found.resources.setdefault(name, amount)
    return found


def _header(text: str, prefix: str) -> Iterator[str]:
    """Yield the directives before the first command.

    A directive may be indented, or be continued on the next line.
    """
    lines = map(str.strip, text.split("\n"))
    for line in lines:
        if line.startswith(prefix):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, "")
            yield line
        elif line[:1] not in ("", "#", ":"):
            return


def _option_words(text: str) -> list[str]:
    """Split a scheduler option that is written as in a directive, such as `-q workq`."""
    return _split(text) if re.match(r"-\w+\s", text) else [text]


def _split(text: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(takewhile(lambda word: not word.startswith("#"), lexer))
    except ValueError as error:
        raise InputError(str(error).lower()) from None


def _items(text: str) -> Iterator[tuple[str, str | None]]:
    """Yield the names and values of a list such as `a=1,b="2,3",c`."""
    for item in _ITEM.findall(text):
        name, equals, value = item.partition("=")
        yield name.strip(), value.strip() if equals else None


def _check(options: Options, script: Script | None, *, is_array: bool) -> None:
    """Raise `InputError` for an option that the tracker refuses or cannot honour."""
    attributes = options.named_attributes
    used = [f"-W {name}" for name, value in attributes.items() if value.lower() != "false"]
    for option in (*options.flags, *used):
        if option in _REFUSED:
            raise InputError(f"qsub's {option} is refused: {_REFUSED[option]}")
    if not re.fullmatch(r"[0-7]{1,4}", umask := attributes.get("umask", "0")):
        raise InputError(f"qsub's -W umask takes one to four octal digits, not {umask!r}")
    if attributes.get("sandbox", "").upper() == "PRIVATE" and output_files.kept(options.flags):
        raise InputError("with -W sandbox=PRIVATE, PBS deletes the files of -k; add d to -k")
    is_counted = "depend" in attributes and _FOR_ONE_JOB.search(",".join(options.attributes))
    if is_array and (is_counted or "-W create_resv_from_job" in used):
        raise InputError(
            "a task that is run again is a PBS job of its own, so an array cannot have "
            "-W create_resv_from_job, or a dependency of the type `before` or `on`"
        )
    for entry in options.flags.get("-S", "bash").split(","):
        _check_shell(entry.partition("@")[0], script)


def _check_shell(shell: str, script: Script | None) -> None:
    """Refuse a `-S` that cannot start the wrapper, or that was meant to interpret the script."""
    name = PurePath(shell).name
    if not name.endswith("sh"):
        raise InputError(f"-S must name a shell; leave it out, and start the script with #!{shell}")
    if script and not script.text.startswith("#!") and name not in ("bash", "sh"):
        raise InputError(f"-S does not choose what runs the script; start it with #!{shell}")


def _left_for_pbs(options: Options) -> Options:
    """Return the options without those that the tracker handles itself."""
    flags = {
        flag: value for flag, value in options.flags.items() if flag not in _HANDLED_BY_TRACKER
    }
    if "-m" in flags:  # PBS allows mail about subjobs only if the submission is an array.
        flags["-m"] = flags["-m"].replace("j", "")
    attributes = (_MAX_AT_ONCE.sub("", text).lstrip(",") for text in options.attributes)
    return Options(flags, options.resources, list(filter(None, attributes)))


def _array(options: Options) -> str | None:
    indices, limits = options.flags.get("-J"), _MAX_AT_ONCE.findall(",".join(options.attributes))
    return f"{indices}%{limits[-1]}" if indices and limits else indices


def _variables(text: str, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the variables of `-v`. A name with no value takes the submitter's value."""
    for name, value in _items(text):
        if not (name.isascii() and name.isidentifier()):
            raise InputError(f"{name!r}, in qsub's -v, is not the name of a variable")
        if value is not None:
            quoted = re.fullmatch(r"""(["'])(.*)\1""", value, re.DOTALL)
            yield name, quoted[2] if quoted else value.replace("\\,", ",")
        elif name in environment:
            yield name, environment[name]
