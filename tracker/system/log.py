"""This module writes log lines of `key=value` pairs, each with a stable `action` to filter on."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from io import TextIOWrapper
from logging.handlers import WatchedFileHandler
from pathlib import Path

from tracker.core.errors import TrackerError
from tracker.system.files import make_private_directory, open_without_waiting

_logger = logging.getLogger("tracker")
_logger.addHandler(logging.NullHandler())
_NEEDS_NO_QUOTES = re.compile(r"[\w.:/@+-]+", re.ASCII)


class _LineFormatter(logging.Formatter):
    """This formatter puts the time and the level before each line of a message."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        start = f"{at} {record.levelname} "
        return start + record.message.replace("\n", f"\n{start}")


class _StderrHandler(logging.Handler):
    """This handler looks up `sys.stderr` for each record, because a progress line replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            sys.stderr.write(f"{self.format(record)}\n")


class _FileHandler(WatchedFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(open_file(Path(self.baseFilename)), "a", encoding="utf-8")

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, TrackerError):
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """Drop the record without a traceback, since a full disk should only cost log lines."""


def info(action: str, **fields: object) -> None:
    _emit(logging.INFO, action, fields)


def each(action: str, lines: Iterable[Mapping[str, object]]) -> None:
    """Log one line at level INFO for each mapping of fields.

    Creating a log record is slow, so the tracker's own handlers get all the lines in one record.
    Without those handlers, as in a program that uses the API, each line is a record.
    """
    if _logger.isEnabledFor(logging.INFO) and (
        texts := [_format_line(action, fields) for fields in lines]
    ):
        has_own_handler = any(
            isinstance(handler.formatter, _LineFormatter) for handler in _logger.handlers
        )
        for message in ["\n".join(texts)] if has_own_handler else texts:
            _logger.info("%s", message, extra={"action": action})


def warning(action: str, **fields: object) -> None:
    _emit(logging.WARNING, action, fields)


def crash(action: str, **fields: object) -> None:
    """Log a bug in the tracker, with its traceback. Call this while handling the exception."""
    _emit(logging.ERROR, action, fields, exc_info=True)


def to_stderr(level: int) -> None:
    """Send log lines of this level and above to standard error."""
    _attach(_StderrHandler(), level)


def to_file(path: Path) -> None:
    """Append log lines to a private file, which is reopened when logrotate moves it."""
    _attach(_FileHandler(path), logging.INFO)


def open_file(path: Path) -> int:
    """Return a descriptor that appends to a private log file, or raise `TrackerError`."""
    try:
        make_private_directory(path.parent)
        return open_without_waiting(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise TrackerError(f"cannot write the log to {path}: {error.strerror}") from None


def _attach(handler: logging.Handler, level: int) -> None:
    handler.setFormatter(_LineFormatter())
    handler.setLevel(level)
    _logger.addHandler(handler)
    _logger.setLevel(min(level, _logger.level or level))


def _emit(level: int, action: str, fields: dict[str, object], *, exc_info: bool = False) -> None:
    if _logger.isEnabledFor(level):
        message = _format_line(action, fields)
        _logger.log(level, "%s", message, exc_info=exc_info, extra={"action": action})


def _format_line(action: str, fields: Mapping[str, object]) -> str:
    pairs = [f"{key}={_quote(str(value))}" for key, value in fields.items() if value is not None]
    return " ".join([f"action={action}", *pairs])


@lru_cache(maxsize=256)
def _quote(text: str) -> str:
    return text if _NEEDS_NO_QUOTES.fullmatch(text) else json.dumps(text)
