"""This module turns a scheduler's node list into the host names that the server knows."""

import re
from collections.abc import Iterator
from itertools import islice

_MAX_HOSTS = 2**17
_ITEM = re.compile(r"(?:\[[^]]*\]|[^,\s])+")
_SPAN = r"\d{1,9}(?:-\d{1,9})?"
_BRACKETS = re.compile(rf"\[({_SPAN}(?:,{_SPAN})*)\]", re.ASCII)
_BARE_NUMBERS = re.compile(_SPAN, re.ASCII)
_ADDRESS = re.compile(r"[\d.]+|.*:.*")


def expand(nodes: str) -> list[str]:
    """Return the distinct short host names in a list such as `n[01-03,7],gpu1.example.org`."""
    names = (short(name) for item in _ITEM.findall(nodes) for name in _expand_item(item))
    return list(dict.fromkeys(islice(names, _MAX_HOSTS)))


def short(host: str) -> str:
    """Return a host's name without its domain. An IP address is returned whole."""
    return host if _ADDRESS.fullmatch(host) else host.partition(".")[0]


def _expand_item(item: str) -> Iterator[str]:
    if _BARE_NUMBERS.fullmatch(item):  # Cobalt lists a Cray's nodes by number.
        yield from (f"nid{number:0>5}" for number in _expand_range(item))
    elif brackets := _BRACKETS.search(item):
        before, after = item[: brackets.start()], item[brackets.end() :]
        for span in brackets[1].split(","):
            for number in _expand_range(span):
                yield from _expand_item(before + number + after)
    else:
        yield item


def _expand_range(span: str) -> Iterator[str]:
    """Yield the numbers in a range such as `01-03`, padded with zeros to the width of the first."""
    first, _, last = span.partition("-")
    return (str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1))
