"""This module reads submit commands from a description file or from scheduler options.

It understands only as much of HTCondor's submit language as the tracker needs.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from tracker.core.errors import InputError
from tracker.jobfiles import output_patterns

INDEX = "TrackerIndex"
"""This macro replaces `$(Process)`, because each task is a submission of its own."""

_QUEUE = re.compile(r"queue(?:\s+(?![\s=])(.*))?", re.IGNORECASE)
_COMMAND = re.compile(r"(\+?[\w.]+)\s*=\s*(.*)", re.ASCII)
_MACRO = re.compile(r"\$\(([\w.]+)(?::([^()]*))?\)")
_PROCESS = re.compile(r"(?<!\$)(\$\w*\()(?:Process|ProcId|Step)\b", re.IGNORECASE)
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
    "stdout": "output",
    "stderr": "error",
    "get_env": "getenv",
    "jobmaterializelimit": "max_materialize",
}
"""This table maps the aliases of the commands that the tracker reads or sets to their main names.
"""
_UNCERTAIN = "$UNCERTAIN()"
"""A command under an `if` is given this value, because only HTCondor can decide the condition."""
_MAX_DEPTH = 10
_LONGEST_VALUE = 10_000


@dataclass(frozen=True, slots=True)
class Description:
    """A `Description` holds the commands of a submit description with one `queue` statement."""

    lines: Sequence[str]
    """These lines come before the `queue` statement."""
    queue: str
    """This text follows the word `queue`."""

    @classmethod
    def parse(cls, text: str | None, before: Sequence[str], after: Sequence[str]) -> Self:
        """Parse a description file's text, and put other commands before and after its own.

        If `text` is None, the description has only those other commands. Raise `InputError` for an
        `include`, or for several `queue` statements.
        """
        lines = list(_logical_lines(text or "queue"))
        at, *others = [n for n, line in enumerate(lines) if _QUEUE.fullmatch(line)]
        if others:
            raise InputError("the description has several queue statements; submit each by itself")
        if any(re.match(r"include\b[\w\s]*:", line, re.IGNORECASE) for line in lines[:at]):
            raise InputError(
                "the tracker cannot follow an `include`; put its lines in the description"
            )
        renumbered = (_PROCESS.sub(rf"\1{INDEX}", line) for line in (*lines[:at], *after))
        return cls(
            [*before, *(form for line in renumbered for form in _with_canonical_name(line))],
            lines[at][len("queue") :].strip(),
        )

    @property
    def count(self) -> int:
        """Return the number of jobs that are queued.

        Raise `InputError` if it is unknown or zero.
        """
        count = self._resolve(self.queue or "1")
        if not (count.isascii() and count.isdigit() and len(count) < 10):
            raise InputError(
                f"the tracker cannot count the jobs of `queue {self.queue[:60]}`. Use `queue N`; "
                "or a plain `queue`, and --from with a row for each job and NAME=VALUE in its args"
            )
        if not int(count):
            raise InputError("the description queues no job")
        return int(count)

    def __contains__(self, name: str) -> bool:
        return bool(self._commands().get(name))

    def get(self, name: str) -> str | None:
        """Return a command's value, or None if it is unset or only HTCondor can expand it."""
        value = self._resolve(self._commands().get(name, ""))
        return None if re.search(r"\$\w*\(|\0", value) else value or None

    def is_true(self, name: str) -> bool:
        return (self.get(name) or "").lower() in ("true", "yes", "t", "y", "1")

    def file(self, name: str, *, is_array: bool) -> str | None:
        """Return a command's path as a file name pattern, or None if the path is unset or unknown.

        A relative pattern starts from the directory in which the job is submitted.
        """
        commands = self._commands()
        path = self._resolve(commands.get(name, ""))
        directory = self._resolve(commands.get("initialdir", ""))
        if path and directory and not path.startswith("/"):
            path = f"{directory}/{path}"
        if not path or re.search(r"\$\w*\(|\\", path):
            return None
        return output_patterns.literal(path if is_array else path.replace("\0a", "0")).replace(
            "\0", "%"
        )

    def _commands(self) -> dict[str, str]:
        """Return the last value of each command, with references to its earlier value filled in."""
        found: dict[str, str] = {}
        depth = 0
        for line in self.lines:
            if match := _COMMAND.fullmatch(line):
                name = _name(match)
                around = re.split(rf"(?i)\$\({re.escape(name)}\)", match[2], maxsplit=_MAX_DEPTH)
                value = found.get(name, "").join(around)[:_LONGEST_VALUE]
                found[name] = _UNCERTAIN if depth else value
            else:
                depth += {"if": 1, "endif": -1}.get(line.split()[0].lower(), 0)
        return found

    def _resolve(self, value: str) -> str:
        """Expand the macros that the description defines, and leave any others as they are."""
        macros = self._commands() | _PATTERN_MACROS

        def expand(macro: re.Match[str]) -> str:
            return macros.get(macro[1].lower(), macro[0] if macro[2] is None else macro[2])

        for _ in range(_MAX_DEPTH):
            value = _MACRO.sub(expand, value)[:_LONGEST_VALUE]
        return value


def is_description(text: str) -> bool:
    """Return whether the text is a submit description, as opposed to a shell script.

    A shell script has no `queue` command, and no spaces around its equals signs. Raise `InputError`
    for a description that lacks its `queue` statement.
    """
    if text.startswith("#!"):
        return False
    lines = list(_logical_lines(text))
    if any(_QUEUE.fullmatch(line) for line in lines):
        return True
    if any(re.match(r"(executable|universe)\s+=", line, re.IGNORECASE) for line in lines):
        raise InputError("the submit description has no queue statement")
    return False


def as_command(option: str) -> str:
    """Return a scheduler option as one submit command, or raise `InputError` if it is not one."""
    if not (option.isprintable() and _COMMAND.fullmatch(option.strip())) or option.endswith("\\"):
        raise InputError(
            f"the scheduler option {option!r} is not a submit command such as request_disk=2G"
        )
    return option.strip()


def _name(command: re.Match[str]) -> str:
    return command[1].lower().replace("+", "my.")


def _with_canonical_name(line: str) -> list[str]:
    """Return lines that set this line's command by its main name, if it uses an alias.

    A line that sets the job's attribute directly is replaced, because it would override the
    tracker's command. Any other alias is kept too, because it may be in use as a macro.
    """
    command = _COMMAND.fullmatch(line)
    if not command or (name := _name(command)) not in _ALIASES:
        return [line]
    if name.startswith("my."):
        return [f"{_ALIASES[name]} = {command[2]}"]
    return [line, f"{_ALIASES[name]} = $({name})"]


def _logical_lines(text: str) -> Iterator[str]:
    """Yield the lines with their continuations joined, and without comments.

    A comment may also stand between the parts of a continued line.
    """
    begun = ""
    for line in map(str.strip, text.split("\n")):
        if line.startswith("#"):
            continue
        if line.endswith("\\"):
            begun += line[:-1]
        elif whole := (begun + line).strip():
            yield whole
            begun = ""
    if begun.strip():
        yield begun.strip()
