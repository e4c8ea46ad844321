"""This module prints what `show` says about a job's provenance, and the script that it ran."""

import sys
from collections.abc import Sequence

from tracker.cli import output
from tracker.core.public import Job
from tracker.core.text import escape_controls
from tracker.status import provenance
from tracker.status.provenance import OfAttempt
from tracker.system.files import encode_text


def print_provenance(job: Job, attempts: Sequence[OfAttempt]) -> None:
    """Print a block for each stretch of attempts that one command asked for."""
    for facts in provenance.facts(job, attempts):
        print()
        rows = ((output.Styled(name, "dim"), value) for name, value in facts.items())
        output.print_table(("fact", "value"), rows, flexible=("value",), header=False)


def print_script(text: str) -> None:
    """Print a job's script. A pipe gets it byte for byte."""
    if sys.stdout.isatty():
        text = "\t".join(map(escape_controls, text.split("\t")))
    sys.stdout.buffer.write(encode_text(text))
