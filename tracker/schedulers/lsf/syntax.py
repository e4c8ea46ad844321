"""This module parses bsub's options, on a command line and in `#BSUB` lines."""

import re
from collections.abc import Iterator, Mapping, Sequence

from tracker.core.errors import InputError

Options = Mapping[str, tuple[str, ...]]
"""This maps each flag to its values. A switch has none, and only a few flags have several."""

INTERACTIVE = ("-I", "-Ip", "-Is", "-IS", "-ISp", "-ISs", "-IX", "-tty", "-XF")
_SWITCHES = {
    *INTERACTIVE,
    *("-ar", "-B", "-H", "-h", "-hl", "-K", "-N", "-Ne", "-r", "-rn", "-ti", "-ul", "-V", "-x"),
    "-Zs",
}
"""Every other flag takes one value."""
_REPEATABLE = ("-R", "-data", "-f")
_PAIRS = {"-o": "-oo", "-e": "-eo", "-i": "-is", "-r": "-rn"}
_RIVALS = _PAIRS | {second: first for first, second in _PAIRS.items()}
"""Each of these flags takes the place of another."""
_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*BSUB[ \t]*(-.*)")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+|["']""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


def parse(words: Sequence[str]) -> Options:
    """Parse a command line without its command. Raise `InputError` for what is not an option."""
    found: dict[str, tuple[str, ...]] = {}
    rest = iter(words)
    for flag in rest:
        if not re.fullmatch(r"-[A-Za-z]\w*", flag, re.ASCII):
            raise InputError(f"{flag[:50]!r} is not an option of bsub, such as -q normal")
        found.pop(_RIVALS.get(flag, ""), None)
        if flag in _SWITCHES:
            found[flag] = ()
        elif (given := next(rest, None)) is None or re.fullmatch(r"-[A-Za-z]+", given):
            raise InputError(f"bsub's {flag} lacks a value; write a space between the two")
        else:
            found[flag] = (*found.get(flag, ()), given) if flag in _REPEATABLE else (given,)
    return found


def parse_script(text: str, name: str) -> Options:
    """Parse a script's `#BSUB` lines, which count even after its first command."""
    found: list[str] = []
    for line in filter(None, map(_DIRECTIVE.match, text.split("\n"))):
        try:
            found += words(parse(list(_split(line[1]))))
        except InputError as error:
            raise InputError(f"cannot read {line[0][:200]!r} in {name}: {error}") from None
    return parse(found)


def merged(earlier: Options, later: Options) -> Options:
    """Return options with others on top, as a command line is on top of a script."""
    return {**without(earlier, *(_RIVALS.get(flag, flag) for flag in later)), **later}


def without(options: Options, *flags: str) -> Options:
    return {flag: values for flag, values in options.items() if flag not in flags}


def value(options: Options, *flags: str) -> str:
    """Return the value of the first of these flags that is given, or else an empty text."""
    return next((options[flag][-1] for flag in flags if flag in options), "")


def each(options: Options) -> Iterator[tuple[str, ...]]:
    """Yield the words of each option."""
    for flag, values in options.items():
        yield from ((flag, it) for it in values) if values else [(flag,)]


def words(options: Options) -> tuple[str, ...]:
    return tuple(word for option in each(options) for word in option)


def _split(line: str) -> Iterator[str]:
    """Yield a line's words up to any comment. Quotes group words, and nothing is an escape."""
    for word in _WORD.findall(line):
        if word.startswith("#"):
            return
        if word in ("'", '"'):
            raise InputError("a quotation is not closed")
        yield _QUOTED.sub(r"\1\2", word)
