"""This module builds the arguments and the environment for qsub."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from tracker.core.arrays import as_progression
from tracker.schedulers import qsub_environment
from tracker.schedulers.base import Submission
from tracker.schedulers.gridengine import resources, syntax
from tracker.schedulers.gridengine.listings import TOKEN_KEY
from tracker.schedulers.gridengine.options import starting_shell
from tracker.schedulers.gridengine.settings import GridEngineSettings
from tracker.schedulers.job_options import Size

STARTER = b'#!/bin/sh\nexec /bin/bash -p "$1"\n'
"""qsub is given this script, with the wrapper's path as its argument.

Grid Engine runs a script with a login shell of the site's choice, which may be csh. This line means
the same in all of them, so the job gets the profile that it would get under plain qsub.
"""

_LONGEST_NAME = 200
_KEYWORDS = ("ALL", "NONE", "TEMPLATE")
_SUBMITTER_VARIABLES = ("HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "TERM", "TZ")
"""qsub passes these variables on as `SGE_O_HOME` and so on, and reads `-a` in the zone `TZ`."""


def starter(submission: Submission) -> PurePath:
    return submission.wrapper.with_name("start.sh")


def directory(submission: Submission) -> str:
    """Return the directory to run qsub in, which becomes the job's `SGE_O_WORKDIR`."""
    return submission.origin.directory or submission.spec.workdir


def environment(submission: Submission, from_tracker: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for qsub."""
    variables = qsub_environment.for_submission(submission, from_tracker, _SUBMITTER_VARIABLES)
    return variables | {"PWD": directory(submission)}


def flags(submission: Submission, site: GridEngineSettings) -> list[str]:
    """Return the flags that submit the job on hold, with the token in its context.

    They override whatever in an `sge_request` file would break the handshake.
    """
    spec, log = submission.spec, str(submission.scheduler_log)
    options = resources.with_size(syntax.parse(spec.scheduler_options), Size.of_spec(spec), site)
    shell, array = starting_shell(options), submission.array if submission.tasks else None
    chosen = {
        "-N": job_name(spec.name),
        "-q": spec.partition,
        "-A": spec.account,
        "-S": shell and shell.values[0],
        # Grid Engine would expand a variable in these paths. The wrapper enters the directory too.
        "-wd": "/" if "$" in spec.workdir else spec.workdir,
        "-o": os.devnull if re.search(r"[$,]", log) else f":{log}",
        "-j": "y",
        **dict.fromkeys(["-b", "-now", "-sync"], "n"),
        "-t": array and as_range(array.indices),
        "-tc": array and array.limit,
        "-ac": f"{TOKEN_KEY}={submission.token}",
    }
    own = [word for flag, value in chosen.items() if value for word in (flag, str(value))]
    merged = options.without("-clear", "-e").then(syntax.parse(own))
    # `-clear` drops what precedes it. The hold comes next, where no user's word can displace it.
    return [*["-clear"] * ("-clear" in options), "-terse", "-h", *merged.words]


def job_name(name: str) -> str:
    """Return a name that Grid Engine takes, which is the job's own wherever that is possible."""
    plain = re.sub(r"[^A-Za-z0-9_.+=-]", "_", name)[:_LONGEST_NAME]
    return f"_{plain}" if plain[:1].isdigit() or plain.upper() in _KEYWORDS else plain


def as_range(indices: Sequence[int]) -> str | None:
    """Return sorted indices in the notation of `-t`, or None if that cannot express them."""
    span = as_progression(indices)
    return f"{span[0]}-{span[-1]}:{span.step}" if span and span[0] > 0 else None
