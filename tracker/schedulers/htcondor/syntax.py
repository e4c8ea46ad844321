"""This module splits the text of a submit description into its statements."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, Self

from tracker.core.errors import InputError

_QUEUE = re.compile(r"queue(?:\s+(?![\s=]|@=)(.*))?", re.IGNORECASE | re.DOTALL)
_ITEMS = re.compile(
    r"(?P<head>(?:.*?[\s,])??)(?P<kind>in|from|matching)(?![^\s(\[])\s*(?:\[[^]]*])?\s*(?P<items>.*)",
    re.IGNORECASE | re.DOTALL,
)
_COMMAND = re.compile(r"(\+?[\w.]+)\s*=\s*(.*)", re.ASCII)
_BLOCK_START = re.compile(r"(\+?[\w.]+)\s+@=\s*(.*)", re.ASCII)


class Command(NamedTuple):
    """A `Command` is a statement that sets a submit command, a macro or an attribute."""

    spelling: str
    value: str
    tag: str | None = None
    """A value of several lines stands between `@=TAG` and `@TAG`."""

    @classmethod
    def parse(cls, statement: str) -> Self | None:
        first, *rest = statement.split("\n")
        if block := _BLOCK_START.fullmatch(first):
            return cls(block[1], "\n".join(rest[:-1]), block[2])
        found = _COMMAND.fullmatch(statement)
        return cls(found[1], found[2]) if found else None

    @property
    def name(self) -> str:
        """Return the name in lower case, with `my.` for the `+` that marks an attribute."""
        return self.spelling.lower().replace("+", "my.")

    def __str__(self) -> str:
        if self.tag is None:
            return f"{self.spelling} = {self.value}"
        return f"{self.spelling} @={self.tag}\n{self.value}\n@{self.tag}"


class Queue(NamedTuple):
    """A `Queue` is a `queue` statement, as in `queue 2 name, size from (...)`."""

    arguments: str
    """This text follows the word `queue`."""
    variables: tuple[str, ...] = ()
    kind: str | None = None
    """A statement with items has the kind `in`, `from` or `matching`."""
    items: str = ""

    @classmethod
    def parse(cls, statement: str) -> Self | None:
        if not (found := _QUEUE.fullmatch(statement)):
            return None
        arguments = found[1] or ""
        if not (parts := _ITEMS.fullmatch(arguments)):
            return cls(arguments)
        words = re.split(r"[\s,]+", parts["head"])
        names = tuple(word for word in words if re.fullmatch(r"[A-Za-z_][\w.]*", word))
        return cls(arguments, names or ("Item",), parts["kind"].lower(), parts["items"])

    @property
    def reads_files(self) -> bool:
        """Return whether the items come from files or a command, and not from the statement."""
        return self.kind == "matching" or (self.kind == "from" and not self.items.startswith("("))

    @property
    def jobs_per_item(self) -> int | None:
        """Return the count before the items' variables, or None unless that is a plain number."""
        parts = _ITEMS.fullmatch(self.arguments)
        words = re.findall(r"[^\s,]+", parts["head"] if parts else "")
        count = " ".join(word for word in words if word not in self.variables) or "1"
        return int(count) if re.fullmatch(r"[0-9]{1,9}", count) else None

    def for_rows(self, rows: range) -> str:
        """Return a statement that queues all the jobs of the items with these numbers."""
        head = f"queue {self.jobs_per_item} {','.join(self.variables)} {self.kind}"
        return f"{head} [{rows.start}:{rows.stop}:{rows.step}] {self.items}"

    def for_one_job(self, row: int) -> str:
        """Return a statement that queues one job, for the item with this number."""
        if not self.kind:
            return "queue"
        return f"queue 1 {','.join(self.variables)} {self.kind} [{row}:{row + 1}] {self.items}"


@lru_cache(maxsize=2)
def statements(text: str) -> tuple[str, ...]:
    """Return the statements, without comments.

    A block of lines, or a list of items, belongs to the statement that opens it. Raise `InputError`
    if it is never closed.
    """
    found, lines = [], _logical_lines(text)
    for line in lines:
        parts = [line]
        if end := _end_of_block(line):
            for inner in lines:
                parts.append(inner)
                if re.fullmatch(end, inner):
                    break
            else:
                raise InputError(f"the description never closes what `{line[:60]}` opens")
        found.append("\n".join(parts))
    return tuple(found)


def nesting(statement: str) -> int:
    """Return 1 for a statement that opens an `if`, -1 for one that closes it, and otherwise 0."""
    if Command.parse(statement):
        return 0
    return {"if": 1, "endif": -1}.get(statement.split(maxsplit=1)[0].lower(), 0)


def is_description(text: str) -> bool:
    """Return whether the text is a submit description, as opposed to a shell script.

    A shell script has no `queue` command, and no spaces around its equals signs. Raise `InputError`
    for a description that lacks its `queue` statement.
    """
    if text.startswith("#!"):
        return False
    lines = statements(text)
    if any(map(Queue.parse, lines)):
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


def _end_of_block(line: str) -> str | None:
    """Return a pattern for the line that closes what this line opens, if it opens anything."""
    if block := _BLOCK_START.fullmatch(line):
        return re.escape(f"@{block[2]}")
    queue = Queue.parse(line)
    is_open = queue and queue.items.startswith("(") and not queue.items.endswith(")")
    return r"\).*" if is_open else None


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
