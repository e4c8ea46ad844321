"""This module reads the jobs in a `--from` file: JSON Lines or CSV, with option names as keys."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import PurePath
from typing import Any

from tracker.core.arrays import MAX_JOBS
from tracker.core.errors import InputError
from tracker.core.request import Request, option_name
from tracker.core.validation import validate
from tracker.intake import csv_rows
from tracker.system.files import decode_text

LARGEST = 256 * 2**20
_TABLES = ("env", "labels")
_LISTS = ("scheduler_options", "require_line", "require_file")
_FORMAT_HINT = 'each line should be one JSON object, such as {"command": ["echo", "hi"]}'


def read(content: bytes, name: str, defaults: Mapping[str, Any]) -> Iterator[tuple[str, Request]]:
    """Yield each row's place in the file, for messages, and its request.

    Raise `InputError` if the file or any of its rows is invalid.
    """
    if len(content) > LARGEST:
        raise InputError(f"{name} is larger than {LARGEST >> 20} MB; split it")
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name} is a workbook; save it as CSV in UTF-8")
    try:
        text = decode_text(content)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}, line {line}: this is not UTF-8; save the file as UTF-8"
        ) from None
    if not text.strip():
        raise InputError(f"{name} is empty")
    is_json = re.match(r'\s*(\{|\[\s*[{\["\]])', text)
    found = list(islice((_read_json_lines if is_json else csv_rows.read)(text, name), MAX_JOBS + 1))
    if not found:
        raise InputError(f"{name} has a header, and no jobs")
    if len(found) > MAX_JOBS:
        raise InputError(f"{name} has more than {MAX_JOBS:,} rows; split it")
    for number, row in found:
        where = f"{name}, line {number}"
        yield where, to_request(row, defaults, where)


def _read_json_lines(text: str, name: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for number, written in enumerate(text.split("\n"), start=1):
        # Files that were joined with `cat` keep their BOMs.
        if line := written.lstrip("\N{ZERO WIDTH NO-BREAK SPACE}").strip():
            yield number, _parse_line(line, f"{name}, line {number}")


def to_request(row: Mapping[str, Any], defaults: Mapping[str, Any], where: str = "") -> Request:
    """Merge a row with the defaults and validate it, or raise `InputError`.

    A value in the row replaces the default. Variables, labels, scheduler options and result checks
    are the exception: the row's are added to the defaults.
    """
    try:
        merged = _normalize(defaults)
        for key, value in _normalize(row).items():
            if key in _TABLES and isinstance(value, Mapping):
                value = {**merged.get(key, {}), **value}
            elif key in _LISTS and isinstance(value, list | tuple):
                value = [*merged.get(key, ()), *value]
            merged[key] = value
    except ValueError as error:
        raise InputError(f"{where}: {error}" if where else str(error)) from None
    return validate(Request, merged, noun="option", where=where)


def _parse_pairs(words: Iterable[object], what: str) -> dict[str, str]:
    """Parse `NAME=VALUE` words. The error quotes none, because a bare word may be a secret."""
    split = [str(word).partition("=") for word in words]
    if not all(name and equals for name, equals, _ in split):
        raise ValueError(f"{what}: write each as NAME=VALUE")
    return {name: value for name, _, value in split}


def _normalize(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row with canonical option names, no nulls, and its tables and lists in one form."""
    options = _dict_without_duplicates(
        (option_name(key), value) for key, value in row.items() if value is not None
    )
    for key in (*_TABLES, *_LISTS):
        if isinstance(options.get(key), str | PurePath):
            options[key] = [options[key]]
        if key in _TABLES and isinstance(options.get(key), list | tuple):
            options[key] = _parse_pairs(options[key], key)
    return options


def _dict_without_duplicates(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in items:
        if key in found:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


def _parse_line(line: str, where: str) -> Mapping[str, Any]:
    try:
        # A number stays as it was written, so that a label of 1.10 does not become 1.1.
        row = json.loads(line, object_pairs_hook=_dict_without_duplicates, parse_float=str)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InputError(f"{where}: not JSON ({problem}); {_FORMAT_HINT}") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    except RecursionError:
        raise InputError(f"{where}: nested too deeply") from None
    if not isinstance(row, dict):
        raise InputError(f"{where}: {_FORMAT_HINT}")
    return row
