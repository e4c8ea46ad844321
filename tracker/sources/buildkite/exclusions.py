"""This module reads the `exclude` setting: a host list, a list of those, or a file of them."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from tracker.core import hostlists
from tracker.core.errors import InputError
from tracker.hosts.base import Host
from tracker.hosts.operations import Read
from tracker.system.files import decode_text

_MAX_BYTES = 100_000
"""The list goes into one argument of sbatch, which Linux limits to 128 KB."""
_MAX_BRACKETS = 8
_ITEM = re.compile(rf"\w(?:[\w.-]|\[{hostlists.SPAN}(?:,{hostlists.SPAN})*\]){{0,255}}", re.ASCII)
_SPANS = re.compile(r"\[([^]]*)\]")


def parse_setting(value: object) -> str | None:
    """Return the setting as one host list, or as the full path of a file."""
    if isinstance(value, str) and value.startswith(("/", "~/")):
        return str(Path(value).expanduser())
    if isinstance(value, str) and (value.startswith(".") or "/" in value):
        raise ValueError(f"give {value[:100]!r} as a full path")
    entries: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise ValueError("must be a host list, a list of them, or the full path of a file")
    return _as_host_list(",".join(entries)) or None


def read(setting: str | None, host: Host) -> str:
    """Return the nodes to exclude now, as a host list. Raise `InputError` for a bad file."""
    if not (setting and setting.startswith("/")):
        return setting or ""
    try:
        content = host.local.do(Read(PurePath(setting), _MAX_BYTES))
        if content.size > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES:,} bytes")
        return _as_host_list(re.sub(r"#.*", "", decode_text(content.data, errors="replace")))
    except OSError as error:
        raise InputError(f"exclude: cannot read {setting}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"exclude: {setting}: {error}") from None


def _as_host_list(text: str) -> str:
    """Return the text in the form that sbatch takes, or raise `ValueError` if it is malformed."""
    if len(text) > _MAX_BYTES:
        raise ValueError(f"must not be longer than {_MAX_BYTES:,} characters")
    items = hostlists.items(re.sub(r",\s+", ",", text))
    for item in items:
        if not _ITEM.fullmatch(item) or item.count("[") > _MAX_BRACKETS:
            raise ValueError(f"{item[:100]!r} is not a node's name, or a range such as n[01-04,07]")
        spans = (span.partition("-") for found in _SPANS.findall(item) for span in found.split(","))
        if any(int(first) > int(last or first) for first, _, last in spans):
            raise ValueError(f"{item[:100]!r} has a range that goes backwards")
    return ",".join(items)
