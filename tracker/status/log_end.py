"""This module reads the end of a job's output for its page."""

import io
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.errors import TrackerError
from tracker.core.public import Job
from tracker.hosts.base import HostDownError
from tracker.hosts.streams import open_each
from tracker.logs import kept_outputs, log_lines, output_paths

_LINES = 50
_BYTES = 2**16
"""No more than this is read from the end of a file, however long its lines are."""


class LogEnd(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    problem: str | None = None
    """The problem is a sentence that says why there are no lines."""


def read(context: Context, job: Job) -> list[LogEnd]:
    """Return the end of the job's output, and of its errors if they have a file of their own.

    Nobody is logged in to another machine for this, so a job there has only the ends that are kept.
    """
    host = context.host_of(job.cluster)
    try:
        if host.is_remote and job.attempt:
            files = kept_outputs.find_ends(context, job.id, None)
            absence = f"It is on another machine; see `tracker logs {job.id}`."
        else:
            files, absence = output_paths.locate(context, job), "There is no output."
        if files is None:
            return [LogEnd("Output", problem=absence)]
        return [
            _read_end(context, job, title, path)
            for title, path in zip(("Output", "Errors"), files, strict=True)
            if path
        ]
    except (OSError, HostDownError, TrackerError):
        return [LogEnd("Output", problem=f"It cannot be read; `tracker logs {job.id}` says why.")]


def _read_end(context: Context, job: Job, title: str, path: PurePath) -> LogEnd:
    ((_, open_file),) = open_each(context.host_of(job.cluster).local, [str(path)])
    try:
        stream = open_file().stream
    except FileNotFoundError:
        return LogEnd(title, problem="The file is missing.")
    stream.seek(max(stream.seek(0, io.SEEK_END) - _BYTES, 0))
    last = log_lines.select(io.BytesIO(stream.read()), tail=_LINES, grep=None)
    lines = list(map(log_lines.for_people, last))
    return LogEnd(title, lines, None if lines else "The file is empty.")
