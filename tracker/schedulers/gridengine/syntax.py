"""This module parses qsub's options, wherever they are written."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.schedulers.job_options import words_of

_VALUE_COUNTS = {
    **dict.fromkeys(["-clear", "-cwd", "-h", "-hard", "-help", "-notify", "-soft", "-terse"], 0),
    **dict.fromkeys(["-V", "-verify"], 0),
    **dict.fromkeys(["-@", "-A", "-a", "-ac", "-ar", "-b", "-C", "-c", "-ckpt", "-dc", "-dl"], 1),
    **dict.fromkeys(["-e", "-hold_jid", "-hold_jid_ad", "-i", "-j", "-js", "-jsv", "-l", "-M"], 1),
    **dict.fromkeys(["-m", "-masterq", "-N", "-now", "-o", "-P", "-p", "-q", "-R", "-r", "-S"], 1),
    **dict.fromkeys(["-sc", "-shell", "-sync", "-t", "-tc", "-v", "-w", "-wd"], 1),
    "-pe": 2,
}
"""Any other flag takes the words up to the next flag, since each Grid Engine adds its own."""
_REPEATABLE = {
    *("-@", "-ac", "-dc", "-hold_jid", "-hold_jid_ad", "-jsv"),
    *("-l", "-M", "-m", "-q", "-v"),
}
_MAY_BE_SOFT = ("-l", "-q")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


class Option(NamedTuple):
    flag: str
    values: tuple[str, ...] = ()
    is_soft: bool = False
    """A soft request is a wish, which the scheduler may ignore."""

    @property
    def words(self) -> tuple[str, ...]:
        words = (self.flag, *self.values)
        return ("-soft", *words, "-hard") if self.is_soft else words


@dataclass(frozen=True, slots=True)
class Options:
    """An `Options` holds qsub's options in the order in which they apply."""

    items: tuple[Option, ...] = ()

    def __contains__(self, flag: str) -> bool:
        return self.last(flag) is not None

    def last(self, *flags: str) -> Option | None:
        """Return the last option that has one of these flags."""
        return next((item for item in reversed(self.items) if item.flag in flags), None)

    def value(self, flag: str) -> str | None:
        option = self.last(flag)
        return option.values[0] if option else None

    def values(self, flag: str) -> list[str]:
        """Return the value of each option with this flag, unless the option is soft."""
        return [item.values[0] for item in self.items if item.flag == flag and not item.is_soft]

    def is_yes(self, flag: str) -> bool:
        answer = (self.value(flag) or "n").lower()
        if answer not in ("y", "yes", "n", "no"):
            raise InputError(f"qsub's {flag} takes y or n, not {answer!r}")
        return answer.startswith("y")

    def without(self, *flags: str) -> "Options":
        return Options(tuple(item for item in self.items if item.flag not in flags))

    def then(self, later: "Options") -> "Options":
        """Return these options with others on top, as a command line is on top of a script.

        Later queues replace earlier ones, but the hard and the soft ones are separate lists.
        """
        replaced = {(item.flag, item.is_soft) for item in later.items if item.flag == "-q"}
        earlier = (item for item in self.items if (item.flag, item.is_soft) not in replaced)
        return _simplified((*earlier, *later.items))

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(word for item in self.items for word in item.words)


def parse(words: Sequence[str]) -> Options:
    """Parse a command line without its script. Raise `InputError` for what is not an option."""
    return _simplified(_options_in(words))


def parse_given(texts: Iterable[str]) -> Options:
    """Parse scheduler options, each of which is one word, or several such as `-pe smp 4`."""
    return parse(words_of(texts))


def parse_lines(text: str, prefix: str, source: str) -> Options:
    """Parse the lines that start with a prefix, which is empty for a file of options.

    As in qsub, such a line counts anywhere in a script, ends at any `#`, and has no escapes.
    """
    found: list[Option] = []
    for line in text.split("\n"):
        if line.startswith(prefix):
            try:
                found += _options_in(_split(line.removeprefix(prefix).partition("#")[0]))
            except InputError as error:
                raise InputError(f"cannot read {line[:200]!r} in {source}: {error}") from None
    return _simplified(found)


def _split(text: str) -> list[str]:
    if _WORD.sub("", text).strip():
        raise InputError("a quotation is not closed")
    return [_QUOTED.sub(r"\1\2", word) for word in _WORD.findall(text)]


def _options_in(words: Sequence[str]) -> Iterator[Option]:
    position, is_soft = 0, False
    while position < len(words):
        flag, start = words[position], position + 1
        if not re.fullmatch(r"-(@|[A-Za-z]\w*)", flag):
            raise InputError(f"{flag[:50]!r} is not an option of qsub, such as -q all.q")
        position = start + _VALUE_COUNTS.get(flag, 0)
        if position > len(words):
            raise InputError(f"qsub's {flag} lacks a value")
        if flag not in _VALUE_COUNTS:
            while position < len(words) and not words[position].startswith("-"):
                position += 1
        if flag in ("-soft", "-hard"):
            is_soft = flag == "-soft"
        else:
            yield Option(flag, tuple(words[start:position]), is_soft and flag in _MAY_BE_SOFT)


def _simplified(items: Iterable[Option]) -> Options:
    """Leave out what a later option overrides or clears, since qsub would warn about it."""
    kept: dict[object, Option] = {}
    for position, item in enumerate(items):
        if item.flag == "-clear":
            kept.clear()
        adds_up = item.flag in _REPEATABLE or item.flag not in _VALUE_COUNTS
        key = position if adds_up else item.flag
        kept.pop(key, None)
        kept[key] = item
    return Options(tuple(kept.values()))
