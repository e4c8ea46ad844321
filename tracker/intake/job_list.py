"""This module reads the jobs in a `--from` file: JSON Lines or CSV, with option names as keys."""

import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from tracker.core.arrays import MAX_JOBS
from tracker.core.errors import InputError
from tracker.core.request import Request, option_name, parse_array
from tracker.core.sizes import SubmissionSize, room_of
from tracker.core.validation import validate
from tracker.intake import csv_rows
from tracker.intake.lines import Lines, as_utf8

LARGEST = 256 * 2**20
_PIECE_BYTES = 2**20
_TABLES = ("env", "labels")
_LISTS = ("scheduler_options", "require_line", "require_file", "upload", "download")
_MAX_ENTRIES = 100_000
"""A job may have this many variables, and as many labels."""
_START = rb"(?:\xef\xbb\xbf)?\s*+"
_HINT = 'each line should be one JSON object, such as {"command": ["echo", "hi"]}'

Rows = Iterator[tuple[str, Mapping[str, Any]]]


def load(open_file: Callable[[], AbstractContextManager[BinaryIO]], name: str) -> bytes:
    """Return a file's content, or raise `InputError` as soon as it is known to be too large."""
    try:
        with open_file() as file, io.BytesIO() as content:
            size = os.fstat(file.fileno()).st_size  # A pipe has no size.
            while max(size, content.tell()) <= LARGEST:
                if not content.write(file.read(_PIECE_BYTES)):
                    return content.getvalue()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    raise InputError(f"{name} is larger than {LARGEST >> 20} MB; split it")


def load_path(path: str | os.PathLike[str]) -> tuple[bytes, str]:
    """Return what `load` does for the file at this path, and its name for messages."""
    return load(lambda: Path(path).open("rb"), name := os.fspath(path)), name


def read(content: bytes, name: str, defaults: Mapping[str, Any]) -> Iterator[tuple[str, Request]]:
    """Yield each row's place in the file, for messages, and its request.

    Raise `InputError` if the file or any of its rows is invalid. The file is read twice, so that
    one with too many jobs is refused before any of them takes memory.
    """
    content, is_json = as_text(content, name)
    read_rows = read_json_lines if is_json else csv_rows.read
    _check_size(read_rows(content, name), name, defaults)
    defaults = {key: value for key, value in defaults.items() if value is not None}
    for where, row in read_rows(content, name):
        yield where, to_request(row, defaults, where)


def as_text(content: bytes, name: str) -> tuple[bytes, bool]:
    """Return a file as UTF-8, and whether it is JSON and not CSV, or raise `InputError`."""
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name} is a workbook; save it as CSV in UTF-8")
    content = as_utf8(content, name)
    if re.fullmatch(_START, content):
        raise InputError(f"{name} is empty")
    return content, re.match(_START + rb'(\{|\[\s*[{\["\]])', content) is not None


def _check_size(rows: Rows, name: str, defaults: Mapping[str, Any]) -> None:
    """Raise `InputError` if there are no rows, or if arrays and defaults make too much of them."""
    defaults = {option_name(key): value for key, value in defaults.items()}
    text = room_of(*map(defaults.get, ("labels", *_LISTS)))
    variables = room_of(defaults.get("env"))
    size, count, usual_jobs = SubmissionSize(), 0, _count_tasks(defaults.get("array"))
    for count, (where, row) in enumerate(rows, start=1):
        if count > MAX_JOBS:
            raise InputError(f"{name} has more than {MAX_JOBS:,} rows; split it")
        array = next((row[key] for key in row if key.strip().lower() == "array"), None)
        jobs = usual_jobs if array is None else _count_tasks(array)
        try:
            size.add(jobs, text=text, shared_text=variables)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    if not count:
        raise InputError(f"{name} has a header, and no jobs")


def _count_tasks(array: object) -> int:
    """Return the size of an array, or 1 for anything else, which validation will look at later."""
    try:
        return len(parse_array(array).indices)
    except ValueError:
        return 1


def read_json_lines(
    content: bytes, name: str, number: Callable[[str], object] | None = None, hint: str = _HINT
) -> Rows:
    """Yield each line's place and its object. `hint` says in a message what a line should be.

    A fraction stays as it was written, so that a label of 1.10 does not become 1.1. If `number` is
    given, it is called with the text of every number instead.
    """
    decoder = json.JSONDecoder(
        object_pairs_hook=_dict_without_duplicates,
        parse_float=number or str,
        parse_int=number,
        parse_constant=number,
    )
    lines = Lines(content, name)
    while lines.start_row():
        if line := next(lines).strip():
            yield (where := lines.where), _parse_line(decoder, line, where, hint)


def to_request(row: Mapping[str, Any], defaults: Mapping[str, Any], where: str = "") -> Request:
    """Merge a row with the defaults and validate it, or raise `InputError`."""
    return validate(Request, merge(row, defaults, where), noun="option", where=where)


def merge(row: Mapping[str, Any], defaults: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """Return the options of a row and the defaults, by the names of a request's fields.

    A value in the row replaces the default. Variables, labels, scheduler options, result checks and
    files to transfer are the exception: the row's are added to the defaults.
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
    return merged


def parse_variables(words: Iterable[str]) -> dict[str, str]:
    """Parse the values of `--env`, or raise `InputError`."""
    try:
        return _parse_pairs(words, "env")
    except ValueError as error:
        raise InputError(str(error)) from None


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
        if key in _TABLES and isinstance(table := options.get(key), Mapping):
            _check_count(table, key)
    _check_count(options, "a row")
    return options


def _check_count(table: Mapping[str, Any], what: str) -> None:
    """Refuse a huge table unread, since validation would describe each wrong entry of it."""
    if len(table) > _MAX_ENTRIES:
        raise ValueError(f"{what} must not have more than {_MAX_ENTRIES:,} entries")


def _dict_without_duplicates(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in items:
        if key in found:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


def _parse_line(decoder: json.JSONDecoder, line: str, where: str, hint: str) -> Mapping[str, Any]:
    try:
        row = decoder.decode(line)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InputError(f"{where}: not JSON ({problem}); {hint}") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    except RecursionError:
        raise InputError(f"{where}: nested too deeply") from None
    if not isinstance(row, dict):
        raise InputError(f"{where}: {hint}")
    return row
