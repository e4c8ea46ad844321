"""This module reads submit commands from a description file or from scheduler options.

It understands only as much of HTCondor's submit language as the tracker needs.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tracker.core.errors import InputError
from tracker.jobfiles import output_patterns
from tracker.schedulers.htcondor.renumbering import INDEX, renumber
from tracker.schedulers.htcondor.syntax import Command, Queue, nesting, statements

_MACRO = re.compile(r"(?<!\$)\$\(([\w.]+)(?::([^()]*))?\)")
_PATTERN_MACROS = {"cluster": "\0J", "clusterid": "\0J", "jobid": "\0j", INDEX.lower(): "\0a"}
"""These macros become fields of a file name pattern.

A NUL marks each of them, since no script can contain one.
"""
_ALIASES = {
    **dict.fromkeys(("initial_dir", "iwd", "job_iwd"), "initialdir"),
    **dict.fromkeys(("periodicrelease", "my.periodicrelease"), "periodic_release"),
    **dict.fromkeys(("periodicremove", "my.periodicremove"), "periodic_remove"),
    **dict.fromkeys(("jobbatchname", "my.jobbatchname"), "batch_name"),
    **dict.fromkeys(("materialize_max_idle", "jobmaterializemaxidle"), "max_idle"),
    "jobsuccessexitcode": "success_exit_code",
    "submiteventnotes": "submit_event_notes",
    "stdout": "output",
    "stderr": "error",
    "get_env": "getenv",
    "jobmaterializelimit": "max_materialize",
}
"""This table maps the aliases of the commands that the tracker reads or sets to their main names.
"""
_UNCERTAIN = "$UNCERTAIN()"
"""A command has this value if it stands under an `if`, or if it may differ from job to job."""
_MAX_DEPTH = 10
_LONGEST_VALUE = 10_000


@dataclass(frozen=True)
class Description:
    """A `Description` holds the commands that apply to one `queue` statement."""

    lines: Sequence[str]
    """These statements come before the `queue` statement. No other `queue` is among them."""
    queue: Queue
    varying: frozenset[str]
    """These commands and macros may differ between the jobs of the whole file."""
    is_only_queue: bool
    """This flag is true if the file has no other `queue` statement, and no `if` around this one."""

    @classmethod
    def parse(
        cls, text: str | None, before: Sequence[str], after: Sequence[str], statement: int = -1
    ) -> Self:
        """Parse a description file's text, and put other commands before and after its own.

        `statement` chooses among the `queue` statements. If `text` is None, the description has
        only the other commands. Raise `InputError` for an `include`.
        """
        lines = statements(text or "queue")
        queues = {n: queue for n, line in enumerate(lines) if (queue := Queue.parse(line))}
        at = list(queues)[statement]
        own = [line for n, line in enumerate(lines[:at]) if n not in queues]
        if any(re.match(r"@?include\b[\w\s./-]*:", line, re.IGNORECASE) for line in own):
            raise InputError(
                "the tracker cannot follow an `include`; put its lines in the description"
            )
        open_ifs = sum(map(nesting, own))
        *renumbered, last = renumber([*own, *["endif"] * open_ifs, *after, lines[at]])
        between = filter(None, map(Command.parse, lines[min(queues) : max(queues)]))
        varying = {command.name for command in between}
        varying |= {name.lower() for other in queues.values() for name in other.variables}
        return cls(
            [*before, *(form for line in renumbered for form in _with_canonical_name(line))],
            Queue.parse(last) or queues[at],
            frozenset(varying | {_ALIASES.get(name, name) for name in varying}),
            is_only_queue=len(queues) == 1 and not open_ifs,
        )

    @cached_property
    def count(self) -> int | None:
        """Return the number of jobs of a plain `queue N`, or None for any other description."""
        count = self._resolve(self.queue.arguments or "1")
        is_plain = self.is_only_queue and count.isascii() and count.isdigit() and len(count) < 10
        return int(count) if is_plain else None

    @property
    def item_variables(self) -> set[str]:
        """Return the names that the `queue` statement sets, which no other line can override."""
        return {_ALIASES.get(name.lower(), name.lower()) for name in self.queue.variables}

    def is_matched_late(self, name: str) -> bool:
        """Return whether a command's value has a `$$()`, which is expanded when the job starts."""
        return "$$(" in self._resolve(self._commands.get(name, ""))

    def __contains__(self, name: str) -> bool:
        return bool(self._commands.get(name))

    def get(self, name: str) -> str | None:
        """Return a command's value, or None if it is unset or only HTCondor can expand it."""
        value = self._resolve(self._commands.get(name, ""))
        return None if re.search(r"\$\w*\(|\0", value) else value or None

    def as_written(self, name: str) -> str | None:
        """Return a command's value with its macros, or None if that is not one certain line."""
        value = self._commands.get(name, "")
        is_certain = _UNCERTAIN not in value and "\n" not in value and len(value) < _LONGEST_VALUE
        return value if is_certain else None

    def is_true(self, name: str) -> bool:
        return (self.get(name) or "").lower() in ("true", "yes", "t", "y", "1")

    def file(self, name: str, *, is_array: bool) -> str | None:
        """Return a command's path as a file name pattern, or None if the path is unset or unknown.

        A relative pattern starts from the directory in which the job is submitted.
        """
        commands, step = self._commands, self.count is not None
        path = self._resolve(commands.get(name, ""), step=step)
        directory = self._resolve(commands.get("initialdir", ""), step=step)
        if path and directory and not path.startswith("/"):
            path = f"{directory}/{path}"
        # Unless the description is a plain `queue N`, a job's ProcId need not be its index.
        if not path or re.search(r"\$\w*\(|\\", path) or ("\0a" in path and not step):
            return None
        return output_patterns.literal(path if is_array else path.replace("\0a", "0")).replace(
            "\0", "%"
        )

    @cached_property
    def _commands(self) -> dict[str, str]:
        """Return the last value of each command, with references to its earlier value filled in."""
        found: dict[str, str] = {}
        depth = 0
        for line in self.lines:
            if command := Command.parse(line):
                name = command.name
                itself = rf"(?i)\$\({re.escape(name)}\)"
                around = re.split(itself, command.value, maxsplit=_MAX_DEPTH)
                value = found.get(name, "").join(around)[:_LONGEST_VALUE]
                found[name] = _UNCERTAIN if depth else value
            else:
                depth += nesting(line)
        for name in self.varying & found.keys() | self.item_variables:
            found[name] = _UNCERTAIN
        return found

    def _resolve(self, value: str, *, step: bool = False) -> str:
        """Expand the macros that the description defines, and leave any others as they are.

        With `step`, the macro `Step` is the task's index unless the description defines it.
        """
        macros = dict.fromkeys(self.varying, _UNCERTAIN) | ({"step": "\0a"} if step else {})
        macros |= self._commands | _PATTERN_MACROS

        def expand(macro: re.Match[str]) -> str:
            return macros.get(macro[1].lower(), macro[0] if macro[2] is None else macro[2])

        for _ in range(_MAX_DEPTH):
            value = _MACRO.sub(expand, value[:_LONGEST_VALUE])
        return value[:_LONGEST_VALUE]


def _with_canonical_name(line: str) -> list[str]:
    """Return lines that set this line's command by its main name, if it uses an alias.

    A line that sets the job's attribute directly is replaced, because it would override the
    tracker's command. Any other alias is kept too, because it may be in use as a macro.
    """
    command = Command.parse(line)
    if not command or (name := command.name) not in _ALIASES:
        return [line]
    if name.startswith("my."):
        return [str(command._replace(spelling=_ALIASES[name]))]
    return [line, f"{_ALIASES[name]} = $({name})"]
