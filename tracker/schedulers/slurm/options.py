"""This module finds the few sbatch options that the tracker must know about.

Users can give them in directives, in environment variables and as flags.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tracker.core.errors import InputError


class Option(NamedTuple):
    """An `Option` lists the ways in which one of sbatch's options can be written."""

    name: str
    shortest: str
    """sbatch accepts any abbreviation of the name that is at least this long."""
    letter: str | None = None
    variable: str | None = None
    has_value: bool = True


_OPTIONS = (
    Option("array", "ar", "a", "SBATCH_ARRAY_INX"),
    Option("chdir", "ch", "D"),
    Option("clusters", "cluster", "M", "SBATCH_CLUSTERS"),
    Option("comment", "com"),
    Option("error", "er", "e", "SBATCH_ERROR"),
    Option("export", "export", None, "SBATCH_EXPORT"),
    Option("hold", "ho", "H", has_value=False),
    Option("job-name", "j", "J", "SBATCH_JOB_NAME"),
    Option("output", "ou", "o", "SBATCH_OUTPUT"),
    Option("test-only", "te", has_value=False),
    Option("wait", "wait", "W", has_value=False),
    Option("wrap", "wr"),
)
_OPTIONS_BY_LETTER = {option.letter: option for option in _OPTIONS}
_LETTERS_WITHOUT_VALUE = "HOQsvW"

_FOREIGN_DIRECTIVES = {
    "PBS": {"t": "array", "J": "array", "N": "job-name", "o": "output", "e": "error"},
    "BSUB": {"J": "job-name", "o": "output", "e": "error", "cwd": "chdir"},
}
"""sbatch also reads these directives of other schedulers. Each flag maps to sbatch's option."""

_REFUSED = {
    "test-only": "--test-only would submit nothing; run sbatch itself for that",
    "wait": "sbatch's --wait would block the tracker; use `tracker submit --wait`",
    "wrap": "sbatch's --wrap would replace the job; use `tracker submit -- PROGRAM`",
}


def read(
    directives: Sequence[str], flags: Sequence[str], environment: Mapping[str, str]
) -> dict[str, str]:
    """Return the value of each known option that is set, by its full name.

    As in sbatch, flags override variables, which override `#SBATCH` lines. Raise `InputError` for
    an option that the tracker refuses.
    """
    found = dict(_scan_foreign_directives(directives)) | dict(_scan(_directive_words(directives)))
    for option in _OPTIONS:
        if value := environment.get(option.variable or ""):
            found[option.name] = value
    if value := environment.get("SLURM_CLUSTERS"):
        found["clusters"] = value
    found.update(_scan(flags))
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


def _scan_foreign_directives(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        for marker, names in _FOREIGN_DIRECTIVES.items():
            if line.startswith(f"#{marker}"):
                for flag, value in re.findall(
                    rf"""\s-({"|".join(names)})\s*["']?([^\s"']+)""", line
                ):
                    yield names[flag], value


def _directive_words(lines: Sequence[str]) -> list[str]:
    words = []
    for line in lines:
        if match := re.match(r"#(?:SBATCH|SLURM)(.*)", line):
            try:
                found = shlex.split(match[1], comments=True)
            except ValueError as error:
                raise InputError(f"cannot read {line!r}: {str(error).lower()}") from None
            if found and found[0].lower() in ("hetjob", "packjob"):
                break  # The batch script runs in the first component.
            words += found
    return words


def _scan(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the full name and the value of each known option among the words."""
    rest = iter(words)
    for word in rest:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            for option in _OPTIONS:
                if name.startswith(option.shortest) and option.name.startswith(name):
                    yield option.name, value if equals or not option.has_value else next(rest, "")
        elif word.startswith("-"):
            for position, letter in enumerate(word[1:], start=2):
                has_no_value = letter in _LETTERS_WITHOUT_VALUE
                if known := _OPTIONS_BY_LETTER.get(letter):
                    yield known.name, "" if has_no_value else word[position:] or next(rest, "")
                if not has_no_value:
                    break
