"""This module finds the few sbatch options that the tracker must know about.

Users can give them in directives, in environment variables and as flags.
"""

import getopt
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.jobfiles.scripts import Script
from tracker.schedulers.slurm import spellings

_NEEDED = {
    "account": "SBATCH_ACCOUNT",
    "array": "SBATCH_ARRAY_INX",
    "chdir": None,
    "clusters": "SBATCH_CLUSTERS",
    "comment": None,
    "dependency": None,
    "error": "SBATCH_ERROR",
    "export": "SBATCH_EXPORT",
    "export-file": None,
    "hold": None,
    "ignore-pbs": "SBATCH_IGNORE_PBS",
    "job-name": "SBATCH_JOB_NAME",
    "open-mode": "SBATCH_OPEN_MODE",
    "output": "SBATCH_OUTPUT",
    "partition": "SBATCH_PARTITION",
    "priority": None,
    "qos": "SBATCH_QOS",
    "test-only": None,
    "uid": None,
    "wait": None,
    "wrap": None,
}
"""These are the options that the tracker must know about, each with the variable that sets it."""
_RESOURCES = {
    **{name: name for name in ("account", "gpus", "nodes", "ntasks", "partition")},
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), "memory_mb"),
    "cpus-per-task": "cpus",
    "time": "time_seconds",
}
"""Each of these options has no effect if the spec has a value in this field."""
_QUOTED = r""""(?>(?:[^"\\]++|\\.)*)"|'(?>(?:[^'\\]++|\\.)*)'"""
"""Before Python 3.11.5, `*+` after a group matches wrongly, so this has atomic groups instead."""
_WORD = re.compile(rf"""\s*((?>(?:[^\s\\"'#]++|\\.?|{_QUOTED})+))""")
_QUOTED_OR_ESCAPED = re.compile(rf"({_QUOTED})|\\.?")


class Dialect(NamedTuple):
    """A `Dialect` describes another scheduler's directives, which sbatch translates."""

    marker: str
    letters: str
    """These are all the flags that sbatch knows, in getopt's notation."""
    long_names: str
    """Each of these words is a long flag and the letter that it stands for, as in `out=o`."""
    options: Mapping[str, str]
    """This maps the letters that the tracker must know about to sbatch's options."""


_DIALECTS = (
    Dialect(
        "#BSUB",
        "c:e:J:m:M:n:o:q:W:x",
        "cwd=c error_file=e job_name=J hostname=m memory_limit=M output_file=o queue_name=q time=W "
        "exclusive=x",
        {"o": "output", "e": "error", "J": "job-name", "c": "chdir", "q": "partition"},
    ),
    Dialect(
        "#PBS",
        "a:A:c:C:d:e:hIj:J:k:l:m:M:N:o:p:q:r:S:t:u:v:VW:w:z",
        "start_time=a account=A checkpoint=c working_dir=C error=e hold=h interactive=I join=j "
        "job_array=J keep=k resource_list=l mail_options=m mail_user_list=M job_name=N out=o "
        "priority=p destination=q rerunable=r script_path=S array=t running_user=u variable_list=v "
        "all_env=V attributes=W no_std=z",
        {"o": "output", "e": "error", "N": "job-name", "d": "chdir", "w": "chdir"}
        | {"t": "array", "J": "array", "h": "hold", "v": "export"}
        | {"q": "partition", "A": "account"},
    ),
)
"""sbatch translates only the first of these that a script uses."""
_MARKERS = tuple(dialect.marker for dialect in _DIALECTS)
_MAX_COMMAND_LINES = 100
"""sbatch looks for other schedulers' directives until it has passed this many other lines."""

_REFUSED = {
    "test-only": "--test-only would submit nothing; run sbatch itself for that",
    "uid": "the tracker cannot follow a job of another user; leave out --uid",
    "wait": "sbatch's --wait would block the tracker; use `tracker submit --wait`",
    "wrap": "sbatch's --wrap would replace the job; use `tracker submit --wrap`",
}


def directive_lines(script: Script) -> list[str]:
    """Return the lines from which sbatch takes options.

    `#SBATCH` counts only above the first command, but `#PBS` and `#BSUB` count below it too.
    """
    lines = [line for line in script.directives if not line.startswith(_MARKERS)]
    commands = 0
    for line in script.text.split("\n"):
        commands += not line.startswith("#")
        if commands > _MAX_COMMAND_LINES:
            break
        if line.startswith(_MARKERS):
            lines.append(line)
    return lines


def exports_all(export: str | None) -> bool:
    """Return whether a value of `--export` gives the job all of the submitter's variables."""
    return not export or "ALL" in export.upper().split(",")


def default_output(*, is_array: bool) -> str:
    """Return the pattern that sbatch uses for a job that names no output file."""
    return "slurm-%A_%a.out" if is_array else "slurm-%j.out"


def read(
    directives: Sequence[str], flags: Sequence[str], environment: Mapping[str, str]
) -> dict[str, str]:
    """Return the value of each known option that is set, by its full name.

    As in sbatch, flags override variables, which override `#PBS` or `#BSUB` lines, which override
    `#SBATCH` lines. Raise `InputError` for an option that the tracker refuses.
    """
    given = {name: value for name, key in _NEEDED.items() if (value := environment.get(key or ""))}
    if value := environment.get("SLURM_CLUSTERS"):
        given["clusters"] = value
    given.update(_scan(flags))
    found = dict(_scan(_directive_words(directives)))
    if "ignore-pbs" not in found | given:
        found |= _translate(directives, found.get("export"))
    found |= given
    found |= {k: os.devnull for k in ("output", "error") if found.get(k, "").lower() == "none"}
    for name, why in _REFUSED.items():
        if name in found:
            raise InputError(why)
    return found


def array_in(directives: Sequence[str]) -> str | None:
    """Return the value of `#SBATCH --array`, for the adapters of other schedulers.

    Those adapters ignore all other `#SBATCH` options, so none of them is refused here.
    """
    lines = [line for line in directives if re.search(r"\s(-a|--ar)", line)]
    return dict(_scan(_directive_words(lines))).get("array")


def resources_in(flags: Sequence[str]) -> dict[str, str]:
    """Map each resource of a spec that the flags set to the full name of its flag."""
    return {_RESOURCES[name]: f"--{name}" for name, _ in _scan(flags, _RESOURCES)}


def as_flags(words: Sequence[str]) -> tuple[str, ...]:
    """Return the scheduler options with each value joined to its flag.

    Raise `InputError` for a word that belongs to no flag, because sbatch would take it for the
    script, and run it.
    """
    flags: list[str] = []
    for word in words:
        spaced = re.fullmatch(r"(--?[\w-]+)\s+(.+)", word, re.DOTALL)
        for part in spaced.groups() if spaced else (word,):
            if re.match(r"--?[A-Za-z]", part):
                flags.append(part)
            elif flags and re.fullmatch(r"--[\w-]+|-\w", flags[-1]) and part != "--":
                flags[-1] += f"={part}" if flags[-1].startswith("--") else part
            else:
                raise InputError(f"the scheduler option {word!r} is not a flag such as --qos=high")
    return tuple(flags)


def _translate(lines: Sequence[str], export: str | None) -> dict[str, str]:
    """Return the known options that another scheduler's directives set."""
    found: dict[str, str] = {}
    used = (dialect for dialect in _DIALECTS for line in lines if line.startswith(dialect.marker))
    if (dialect := next(used, None)) is None:
        return found
    texts = (line.removeprefix(dialect.marker) for line in lines if line.startswith(dialect.marker))
    words = ["-c" if word == "-cwd" else word for text in texts for word in _split(text)]
    letter_of = dict(pair.split("=") for pair in dialect.long_names.split())
    long_flags = [
        name + "=" * (f"{letter}:" in dialect.letters) for name, letter in letter_of.items()
    ]
    # If the flags cannot be read, sbatch will refuse the job in its own words.
    with suppress(getopt.GetoptError):
        for flag, value in getopt.getopt(words, dialect.letters, long_flags)[0]:
            name = dialect.options.get(letter_of.get(flag[2:], flag[1:]))
            if name == "export":  # Each `-v` adds to the list.
                export = found[name] = f"{export},{value}" if export else value
            elif name:
                found[name] = value
    return found


def _split(text: str) -> list[str]:
    """Split a directive into words, as sbatch does.

    Unlike in a shell, a backslash escapes inside single quotes too, and `#` can end a word.
    """
    words, position = [], 0
    while word := _WORD.match(text, position):
        words.append(_QUOTED_OR_ESCAPED.sub(_unquoted, word[1]))
        position = word.end()
    if text[position:].lstrip().startswith(("'", '"')):
        raise InputError(f"cannot read the directive {text.strip()!r}: no closing quotation")
    return words


def _unquoted(match: re.Match[str]) -> str:
    return re.sub(r"\\(.?)", r"\1", match[1][1:-1] if match[1] else match[0])


def _directive_words(lines: Sequence[str]) -> list[str]:
    words = []
    for line in lines:
        if match := re.match(r"#(?:SBATCH|SLURM)(.*)", line):
            found = _split(match[1])
            if found and found[0].lower() in ("hetjob", "packjob"):
                break  # The batch script runs in the first component.
            words += found
    return words


def _scan(words: Sequence[str], wanted: Container[str] = _NEEDED) -> Iterator[tuple[str, str]]:
    """Yield the full name and the value of each wanted option among the words."""
    rest = iter(words)
    for word in rest:
        for _, option, value in spellings.read_word(word, rest):
            if option and option.name in wanted:
                yield option.name, value or ""
