"""This module rewords messages that name options of the command line, for a Python program.

It replaces only whole phrases of the tracker's own, because a message may also quote a scheduler's
option of the same name.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tracker.core.errors import InputError

_PHRASES = {
    r"--notify (needs|would)": r"notify= \1",
    r"--retry-memory-factor needs --memory": "retry_memory_factor= needs memory=",
    r"the array --after-ok; or put it in a --group": "the array after_ok=; or give it group=",
    r"give --(output|error) a name": r"give \1= a name",
    r"to watch the output, use --follow": "to watch the output, call follow",
    r"with --env instead": "with env= instead",
    r"Without --workdir,": "Without workdir=,",
    r"add --upload (.*), or give --workdir": r"add \1 to upload=, or give workdir=",
    r"add --upload\.": "add it to upload=.",
    r"--(prepare) may change": r"\1= may change",
    r"--require-file also": "require_file= also",
    r"give --script FILE, or --same-script": "give script=, or same_script=True",
    r"so --script does": "so script= does",
    r"to run with --cluster": "to run with cluster=",
    r"--cluster (\w+)(?=, or |, since | for this host)": r'cluster="\1"',
}


def in_python(message: str) -> str:
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return message


@contextmanager
def errors_in_python() -> Iterator[None]:
    """Reword an `InputError` that leaves the block."""
    try:
        yield
    except InputError as error:
        error.args = (in_python(str(error)),)
        raise
