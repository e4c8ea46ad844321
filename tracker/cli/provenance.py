"""This module prints what `show` says about a job's provenance, and the script that it ran."""

import sys
from collections.abc import Sequence
from itertools import groupby

from rich.text import Text

from tracker.cli import output
from tracker.core.provenance import Provenance
from tracker.core.public import Job
from tracker.core.text import escape_controls
from tracker.operations.details import OfAttempt
from tracker.system.files import encode_text

_MAX_SHOWN = 5


def print_provenance(job: Job, attempts: Sequence[OfAttempt]) -> None:
    """Print a block for each stretch of attempts that one command asked for."""
    stretches = [list(its) for _, its in groupby(attempts, key=lambda attempt: attempt.record)]
    for stretch in stretches[-_MAX_SHOWN:]:
        (first, record), last = stretch[0], stretch[-1].attempt
        numbers = str(first) if first == last else f"{first}-{last}"
        facts = {"Attempt": numbers if stretches[1:] else None, **_facts(job, record)}
        print()
        rows = ((Text(name, "dim"), value) for name, value in facts.items() if value)
        output.print_table(("fact", "value"), rows, flexible=("value",), header=False)


def print_script(text: str) -> None:
    """Print a job's script. A pipe gets it byte for byte."""
    if sys.stdout.isatty():
        text = "\t".join(map(escape_controls, text.split("\t")))
    sys.stdout.buffer.write(encode_text(text))


def _facts(job: Job, record: Provenance | None) -> dict[str, str | None]:
    if record is None:
        return {"Provenance": "not recorded: an earlier release stored the job, or it was adopted"}
    state = "with uncommitted changes" if record.git_dirty else "clean"
    commit = f"{record.git_commit} ({state})" if record.git_commit else None
    return {
        "Submitted": record.command_line
        or ("from Python" if job.source == "submit" else f"by the source {job.source}"),
        "On host": record.host,
        "Script": record.script,
        "SHA-256": record.script_sha256,
        "Git commit": commit or (record.git_error and f"not known: {record.git_error}"),
    }
