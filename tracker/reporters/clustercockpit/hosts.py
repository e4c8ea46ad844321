"""This module turns a scheduler's node list into the host names that the server knows."""

import re
from collections.abc import Iterator
from itertools import islice

from tracker.core import hostlists

_BARE_NUMBERS = re.compile(hostlists.SPAN, re.ASCII)
_ADDRESS = re.compile(r"[\d.]+|.*:.*")


def expand(nodes: str) -> list[str]:
    """Return the distinct short host names in a list such as `n[01-03,7],gpu1.example.org`."""
    names = (short(name) for item in hostlists.items(nodes) for name in _expand_item(item))
    return list(dict.fromkeys(islice(names, hostlists.MAX_HOSTS)))


def short(host: str) -> str:
    """Return a host's name without its domain. An IP address is returned whole."""
    return host if _ADDRESS.fullmatch(host) else host.partition(".")[0]


def _expand_item(item: str) -> Iterator[str]:
    if _BARE_NUMBERS.fullmatch(item):  # Cobalt lists a Cray's nodes by number.
        return (f"nid{number:0>5}" for number in hostlists.expand_span(item))
    return hostlists.expand_item(item)
