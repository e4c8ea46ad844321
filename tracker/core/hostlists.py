"""This module reads lists of hosts in Slurm's notation, such as `n[01-03,7],gpu1`."""

import re
from collections.abc import Iterator
from itertools import islice

MAX_HOSTS = 2**17
SPAN = r"\d{1,9}(?:-\d{1,9})?"

_ITEM = re.compile(r"(?:\[[^][]*\]|[^,\s])+")
_BRACKETS = re.compile(rf"\[({SPAN}(?:,{SPAN})*)\]", re.ASCII)


def items(text: str) -> list[str]:
    """Split a list at its white space, and at the commas that are not between brackets."""
    return _ITEM.findall(text)


def expand(text: str) -> list[str]:
    """Return the names in a list, up to `MAX_HOSTS`. A malformed item is returned as it is."""
    return list(islice((name for item in items(text) for name in expand_item(item)), MAX_HOSTS))


def expand_item(item: str) -> Iterator[str]:
    """Yield the names that one item, such as `r[1-2]n[1,3]`, stands for."""
    if brackets := _BRACKETS.search(item):
        before, after = item[: brackets.start()], item[brackets.end() :]
        for span in brackets[1].split(","):
            for number in expand_span(span):
                yield from expand_item(before + number + after)
    else:
        yield item


def expand_span(span: str) -> Iterator[str]:
    """Yield the numbers in a span such as `01-03`, padded with zeros to the width of the first."""
    first, _, last = span.partition("-")
    # No span is empty, so that the work of expanding an item is bounded by its names.
    numbers = range(int(first), max(int(first), int(last or first)) + 1)
    return (str(number).zfill(len(first)) for number in numbers)
