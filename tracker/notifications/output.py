"""This module reads the end of a failed job's output, for the notifiers that ask for it."""

import io

from tracker.context import Context
from tracker.core.public import Job
from tracker.engine import output_paths
from tracker.hosts.streams import open_each

_TAIL_BYTES = 2**16


def last_lines(context: Context, job: Job, count: int) -> list[str]:
    """Return the last lines of the job's error file, or of its output if that has none."""
    files = output_paths.locate(context, job)
    paths = [str(path) for path in reversed(files or ()) if path]
    for _, open_file in open_each(context.host_of(job.cluster), paths):
        stream = open_file().stream
        stream.seek(max(stream.seek(0, io.SEEK_END) - _TAIL_BYTES, 0))
        if lines := stream.read().decode(errors="replace").splitlines()[-count:]:
            return lines
    return []
