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
from pathlib import Path
from typing import Self

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.schedulers.base import NativeOptions

PREFIX = "#PBS"

_GRAMMAR = "a:A:c:C:e:fhIj:J:k:l:m:M:N:o:p:P:q:r:R:S:u:v:VW:Xz"
_HANDLED_BY_TRACKER = ("-N", "-o", "-e", "-j", "-h", "-J", "-v", "-V", "-k", "-R", "-f", "-z")
"""qsub is not given these flags. The tracker does what they ask for, or makes them needless."""
_INTERACTIVE = "an interactive job cannot be tracked; run qsub itself for that"
_REFUSED = {
    "-I": _INTERACTIVE,
    "-X": _INTERACTIVE,
    "-C": "the tracker reads only #PBS lines",
    "-u": "the job must run as you, since its files are private",
    "-W interactive": _INTERACTIVE,
    "-W block": "it would block the tracker; use `tracker submit --wait`",
    "-W hold_types": "the tracker must submit on a hold of its own; use --hold",
    "-W variable_list": "it would replace the tracker's token; use --env",
    "-W array_indices_submitted": "use -J or --array",
}
_ITEM = re.compile(r"""(?:\\.|"[^"]*"|'[^']*'|[^,])+""", re.DOTALL)
_ATTRIBUTE = re.compile(r"(?:^|,)\s*(\w+)\s*=\s*([^,]*)")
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
    request: Request, script: Script | None, environment: Mapping[str, str]
) -> NativeOptions:
    """Read a job's options, in which scheduler options override `#PBS` lines."""
    given = Options.parse(
        [word for text in request.scheduler_options for word in _option_words(text)]
    )
    options = given.merged_over(_directives(script.text)) if script else given
    _check(options, script)
    flags, array = options.flags, _array(options)
    output, error = _outputs(flags, request.workdir or ".", array=bool(array or request.array))
    return NativeOptions(
        options=_left_for_pbs(options).words(),
        name=flags.get("-N"),
        output=output,
        error=error,
        hold="-h" in flags,
        realm=(request.partition or flags.get("-q", "")).partition("@")[2],
        array=array,
        env=dict(_variables(flags.get("-v", ""), environment)),
    )


def _directives(text: str) -> Options:
    """Parse the script's `#PBS` lines.

    As in qsub, the last value of a flag counts, but the first value of a resource.
    """
    found = Options()
    for line in _header(text):
        try:
            options = Options.parse(_split(line.removeprefix(PREFIX)))
        except InputError as error:
            raise InputError(f"cannot read {line!r}: {error}") from None
        options.resources |= found.resources
        found = options.merged_over(found)
    return found


def _header(text: str) -> Iterator[str]:
    """Yield the directives before the first command.

    A directive may be indented, or be continued on the next line.
    """
    lines = map(str.strip, text.split("\n"))
    for line in takewhile(lambda line: line[:1] in ("", "#", ":"), lines):
        if line.startswith(PREFIX):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, "")
            yield line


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


def _check(options: Options, script: Script | None) -> None:
    """Raise `InputError` for an option that the tracker refuses or cannot honour."""
    attributes = (pair for text in options.attributes for pair in _ATTRIBUTE.findall(text))
    used = [f"-W {name.lower()}" for name, value in attributes if value.lower() != "false"]
    for option in (*options.flags, *used):
        if option in _REFUSED:
            raise InputError(f"qsub's {option} is refused: {_REFUSED[option]}")
    shell = options.flags.get("-S", "bash").partition("@")[0]
    if script and not script.text.startswith("#!") and Path(shell).name not in ("bash", "sh"):
        raise InputError(f"-S does not choose what runs the script; start it with #!{shell}")


def _left_for_pbs(options: Options) -> Options:
    """Return the options without those that the tracker handles itself."""
    flags = {
        flag: value for flag, value in options.flags.items() if flag not in _HANDLED_BY_TRACKER
    }
    if "-m" in flags:  # PBS refuses mail about subjobs for a job that is not an array.
        flags["-m"] = flags["-m"].replace("j", "")
    attributes = (_MAX_AT_ONCE.sub("", text).lstrip(",") for text in options.attributes)
    return Options(flags, options.resources, list(filter(None, attributes)))


def _array(options: Options) -> str | None:
    indices, limits = options.flags.get("-J"), _MAX_AT_ONCE.findall(",".join(options.attributes))
    return f"{indices}%{limits[-1]}" if indices and limits else indices


def _outputs(
    flags: Mapping[str, str], workdir: str, *, array: bool
) -> tuple[str | None, str | None]:
    """Return the file name patterns for the output and the errors.

    The second is None if the errors go with the output, as they do unless they have their own file.
    """

    def pattern(stream: str) -> str | None:
        # A host name before the path is ignored.
        path = re.sub(r"^[\w.-]+:", "", flags.get(f"-{stream}", ""))
        written = "%a".join(map(output_patterns.literal, path.split("^array_index^")))
        if path and (path.endswith("/") or Path(workdir, path).is_dir()):
            return f"{written.rstrip('/')}/%x.{stream}{'%A.%a' if array else '%J'}"
        return written or None

    match flags.get("-j", "n"):
        case "oe":
            return pattern("o"), None
        case "eo":
            return pattern("e"), None
        case "n":
            return pattern("o"), pattern("e")
        case other:
            raise InputError(f"qsub's -j takes oe, eo or n, not {other!r}")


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
