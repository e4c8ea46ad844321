"""This module splits an event log into events. The log may be JSON, classic text or a mixture."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from pydantic_core import from_json

from tracker.schedulers.htcondor.attributes import Attributes

HEADER, JOB_AD = 8, 28
LARGEST = 2**20
"""Any longer stretch of a log in which no event ends is treated as damaged."""

_END = re.compile(rb"\n(?:\}|\.\.\.)\r?\n")
# This pattern starts with a literal character, which makes searching for it fast.
_JSON_START = re.compile(r'\{(?<!": \{)\r?\n  "')
_TEXT_START = re.compile(
    r"(\d{3}) \((-?\d{1,10})\.(-?\d{1,10})\.-?\d{1,10}\) ([\d/-]{5,10}[ T][\d:.]{8,15}Z?) ?(.*)",
    re.ASCII,
)
_ASSIGNMENT = re.compile(r"^\t?(\w+) = (.*)$", re.MULTILINE)
_SENTENCES = (
    re.compile(r"^\t\(\d\) Normal termination \(return value (?P<ReturnValue>\d{1,9})\)", re.M),
    re.compile(r"^\t\(\d\) Abnormal termination \(signal (?P<TerminatedBySignal>\d{1,3})\)", re.M),
    re.compile(r"^\tCode (?P<HoldReasonCode>\d{1,9}) Subcode", re.M),
    re.compile(r"\AJob executing on host: (?P<ExecuteHost>.*)"),
    re.compile(r"^\tSlotName: (?P<SlotName>.*)", re.M),
    re.compile(r"\AJob submitted from .*\n +(?P<LogNotes>.*)"),
    re.compile(r"\AJob was held.*\n\t(?P<HoldReason>.*)"),
    re.compile(r"\AJob was aborted.*\n\t(?P<Reason>.*)"),
    re.compile(r"^\t\t(?P<RunRemoteUsage>Usr .*)  -  Run Remote Usage", re.M),
)
"""These patterns find what the text form says in words.

Each group has the name that the JSON form uses for the same fact.
"""


_RESOURCES = re.compile(r"^\tPartitionable Resources *:( *Usage)( *Request)( *Allocated).*", re.M)
_RESOURCE = re.compile(r"^\t   (\w+)[^:\n]*:(.*)", re.M)
_DECIMAL = re.compile(r"\d{1,12}\.\d{1,9}", re.ASCII)


class LogEvent(NamedTuple):
    """A `LogEvent` is one parsed event of a log."""

    number: int
    native_id: str | None
    """The id is None if the event is not about a single job."""
    stamp: str
    """The stamp is the event's time as it was written, which may lack the zone or the year."""
    attributes: Attributes


class Stretch(NamedTuple):
    """A `Stretch` is a range of bytes in a log, which normally holds exactly one event."""

    start: int
    end: int
    event: LogEvent | None
    damaged: bool
    """A stretch is damaged if it holds anything besides an event, or instead of one."""


def stretches(file: IO[bytes], offset: int) -> Iterator[Stretch]:
    """Yield the stretches of the file, starting at the offset.

    An event that is still being written at the end of the file is left for the next call.
    """
    file.seek(offset)
    rest = b""
    while block := file.read(LARGEST // 4):
        data, start = rest + block, 0
        for end in _END.finditer(data):
            text = data[start : end.end()].decode(errors="replace")
            yield Stretch(offset + start, offset + end.end(), *_parse(text))
            start = end.end()
        if len(data) - start > LARGEST:  # Keep the tail, where a good event may have begun.
            yield Stretch(offset + start, offset + len(data) - LARGEST // 2, None, damaged=True)
            start = len(data) - LARGEST // 2
        rest, offset = data[start:], offset + start


def _parse(text: str) -> tuple[LogEvent | None, bool]:
    """Return the last event that begins in the text, and whether the text is damaged.

    Any earlier event in it was cut short, for example by a full disk.
    """
    # Nearly every stretch is one whole JSON event, so that case is tried first.
    if _JSON_START.match(text) and (event := _parse_json(text)):
        return event, False
    is_json = text.rstrip().endswith("}")
    starts = list((_JSON_START if is_json else _TEXT_START).finditer(text))
    # A line inside an event may quote a header, but is then indented or follows a name.
    if not is_json:
        starts = [s for s in starts if not _is_quoted(text, s)] or starts
    if not starts:
        return None, True
    start = starts[-1]
    event = (
        _parse_json(text[start.start() :])
        if is_json
        else _parse_text(start, text[start.start(5) :])
    )
    return event, event is None or bool(text[: start.start()].strip())


def _is_quoted(text: str, start: re.Match[str]) -> bool:
    line = text[text.rfind("\n", 0, start.start()) + 1 : start.start()]
    return re.match(r'[\t ]|\w+ = "', line) is not None


def _parse_json(text: str) -> LogEvent | None:
    try:
        attributes = Attributes(_decode(text))
    except (ValueError, RecursionError):
        return None
    number, stamp = attributes.number("eventtypenumber"), attributes.text("eventtime")
    if number is None or stamp is None:
        return None
    cluster, proc = attributes.number("cluster"), attributes.number("proc")
    return LogEvent(
        number, _native_id(cluster or -1, -1 if proc is None else proc), stamp, attributes
    )


def _decode(text: str) -> Any:
    """Decode JSON with pydantic's parser, which is twice as fast as the standard library's.

    Fall back to the latter for control characters and lone surrogates, which pydantic refuses.
    """
    try:
        return from_json(text)
    except ValueError:
        return json.loads(text, strict=False)


def _parse_text(header: re.Match[str], body: str) -> LogEvent:
    values = {name: _value(value.rstrip()) for name, value in _ASSIGNMENT.findall(body)}
    for found in filter(None, (sentence.search(body) for sentence in _SENTENCES)):
        name, words = str(found.lastgroup), found[1].strip()
        values[name] = _value(words) if words.isdigit() else words
    values.update(_resources(body))
    native_id = _native_id(int(header[2]), int(header[3]))
    return LogEvent(int(header[1]), native_id, header[4], Attributes(values))


def _resources(body: str) -> Iterator[tuple[str, Any]]:
    """Yield the cells of the table of resources, under the names that the JSON form gives them.

    A cell may be empty, so they are told apart by the widths of the headings.
    """
    if heading := _RESOURCES.search(body):
        for resource, cells in _RESOURCE.findall(body, heading.end()):
            names, start = (f"{resource}Usage", f"Request{resource}", resource), 0
            for name, column in zip(names, heading.groups(), strict=True):
                cell, start = cells[start : start + len(column)].strip(), start + len(column)
                yield name, float(cell) if _DECIMAL.fullmatch(cell) else _value(cell)


def _native_id(cluster: int, proc: int) -> str | None:
    return f"{cluster}.{proc}" if cluster > 0 and proc >= 0 else None


def _value(text: str) -> Any:
    """Parse a number, a string or a boolean. Return None for an expression or a list."""
    if text.isascii() and text.isdigit() and len(text) < 20:
        return int(text)
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('\\"', '"')
    return {"true": True, "false": False}.get(text)
