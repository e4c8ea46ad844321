"""This module finds the placeholders in a sweep's options, and fills in each row's values.

A value is text. Wherever the tracker or a scheduler would read something into it, as in a pattern,
it is escaped. Where it cannot be escaped, as in a shell's command, a special character is refused.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from tracker.core.parameters import Template, names_in, variable_of
from tracker.jobfiles import output_patterns

Filler = Callable[[Sequence[str]], str]
"""A filler returns one text for a row of values, or raises `ValueError`."""

RESOURCES = ("cpus", "ntasks", "nodes", "gpus", "memory", "time", "partition", "account")
_FILLED = (
    *RESOURCES,
    *("scheduler_options", "args", "command", "name", "output", "error", "env"),
    *("require_line", "require_file", "upload", "download"),
)
_PATHS = ("output", "error", "require_file")
_WHY_NOT_FILLED = {
    "key": "one key names the whole sweep",
    "labels": "jobs can be filtered by their parameters instead",
    "prepare": 'a shell runs it, so write "${variable}"',
    "cleanup": 'a shell runs it, so write "${variable}"',
    "workdir": 'let the job `cd "${variable}"`',
}
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish")
_SPECIAL_TO_A_SCHEDULER = re.compile(r"""[\s$%\\"']""")


def placeholders_in(options: Mapping[str, Any]) -> set[str]:
    """Return all that stands in braces in the options."""
    return {name for value in options.values() for text in _texts(value) for name in names_in(text)}


def refuse_misplaced(options: Mapping[str, Any], names: Sequence[str]) -> None:
    """Raise `ValueError` for a placeholder in an option where it would not be filled in."""
    for option in sorted(options.keys() - set(_FILLED)):
        for name in placeholders_in({option: options[option]}).intersection(names):
            why = _WHY_NOT_FILLED.get(option, "it is the same for all of a sweep's jobs")
            why = why.format(variable=variable_of(name))
            raise ValueError(f"{option}: {{{name}}} is not filled in here; {why}")


class SweepTemplates:
    """This class holds a filler for each text that may differ between the rows of a sweep."""

    def __init__(self, options: Mapping[str, Any], names: Sequence[str], home: str) -> None:
        """Parse the options, which have a request's fields. Raise `ValueError` if one is wrong."""
        self._names, self._options, self._home = names, options, home
        self.used: set[str] = set()
        """These parameters are named by some placeholder."""

        self._resources = {o: self._parse(o, options[o]) for o in RESOURCES if o in options}
        flags = self._parse_each("scheduler_options")
        self._flags = [partial(self._fill_flag, template) for template in flags]
        chosen = (column for t in (*self._resources.values(), *flags) for column in t.columns)
        self.resource_columns = sorted(set(chosen))
        """Rows that have the same values in these columns ask for the same resources."""

        self.words = list(self._words())
        self.name = self._parse("name", options["name"]) if "name" in options else None
        self.streams = {o: self._parse(o, options[o]) for o in ("output", "error") if o in options}
        self.env = {name: self._parse("env", text) for name, text in options.get("env", {}).items()}
        self.checks: dict[str, list[Filler]] = {
            "require_line": [partial(_fill_regex, t) for t in self._parse_each("require_line")],
            "require_file": [
                pattern_filler(t, _escape_glob) for t in self._parse_each("require_file")
            ],
            "download": [pattern_filler(t, _escape_glob) for t in self._parse_each("download")],
        }
        """These fill in the patterns that are matched against what a job has left."""
        self.uploads = self._parse_each("upload")

    def resources(self, row: Sequence[str]) -> dict[str, Any]:
        """Return a row's resources. An empty value leaves its option out."""
        filled = {name: template.fill(row) or None for name, template in self._resources.items()}
        return filled | {"scheduler_options": [*filter(None, (fill(row) for fill in self._flags))]}

    def _parse(self, option: str, text: object) -> Template:
        try:
            template = Template.parse(str(text), self._names)
        except ValueError as error:
            raise ValueError(f"{option}: {error}") from None
        self.used.update(self._names[column] for column in template.columns)
        start, *rest = template.texts
        if option in _PATHS and start.startswith("~/"):  # A `~` that starts a value stays text.
            return replace(template, texts=(f"{self._home}{start[1:]}", *rest))
        return template

    def _parse_each(self, option: str) -> list[Template]:
        return [self._parse(option, text) for text in self._options.get(option, ())]

    def _words(self) -> Iterator[Filler]:
        """Yield a filler for each of the script's arguments, or each word of the command."""
        option = "command" if "command" in self._options else "args"
        words = self._options.get(option, ())
        code = _shell_code_among(words)
        for position, template in enumerate(self._parse_each(option)):
            yield partial(self._fill_shell_code, template) if position in code else template.fill

    def _fill_shell_code(self, template: Template, row: Sequence[str]) -> str:
        for column in template.columns:
            if row[column] and shlex.quote(row[column]) != row[column]:
                name = self._names[column]
                raise ValueError(
                    f"a shell would expand or split the value of {{{name}}}; in its command, "
                    f'write "${variable_of(name)}" instead'
                )
        return template.fill(row)

    def _fill_flag(self, template: Template, row: Sequence[str]) -> str:
        for column in template.columns:
            if special := _SPECIAL_TO_A_SCHEDULER.search(row[column]):
                raise ValueError(
                    f"scheduler_options: the value of {{{self._names[column]}}} has "
                    f"{special[0]!r}, which the scheduler could expand or split"
                )
        return template.fill(row)


def pattern_filler(template: Template, escape: Callable[[str], str] = str) -> Filler:
    """Return a filler for a file name pattern, in which no value becomes a field such as `%j`."""
    if not template.columns:
        return template.fill
    if any("\\" in text for text in template.texts):  # A backslash turns all fields off.
        return partial(template.fill, escape=lambda value: escape(value).replace("\\", "\\\\"))
    # A `%` just before a placeholder would make a field with the value's first letter.
    texts = (re.sub(r"%%|%(?=\d*\Z)", "%%", text) for text in template.texts[:-1])
    guarded = replace(template, texts=(*texts, template.texts[-1]))
    has_fields = any(output_patterns.letters(text) - {"%"} for text in guarded.texts)

    def fill(row: Sequence[str]) -> str:
        pattern = guarded.fill(row, lambda value: escape(value).replace("%", "%%"))
        if "\\" not in pattern:
            return pattern
        if has_fields:
            raise ValueError("a value with a backslash cannot be in a file name with a % field")
        return output_patterns.literal(pattern.replace("%%", "%"))

    return fill


def _escape_glob(value: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", value)


def _fill_regex(template: Template, row: Sequence[str]) -> str:
    regex = template.fill(row, re.escape)
    if not all(row[column] for column in template.columns):  # Nothing else changes its syntax.
        try:
            re.compile(regex)
        except re.error as error:
            raise ValueError(f"require_line: {regex!r} is not a regular expression") from error
    return regex


def _shell_code_among(words: Sequence[str]) -> set[int]:
    """Return the positions of the words that a shell would run, as in `srun bash -c CODE`."""
    found, is_in_a_shell, takes_code = set(), False, False
    for position, word in enumerate(words):
        if PurePath(word).name in _SHELLS:
            is_in_a_shell = True
        elif is_in_a_shell and re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*", word):
            takes_code = True
        elif takes_code and not word.startswith("-"):
            found.add(position)
            is_in_a_shell = takes_code = False
    return found


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(inner)
