"""This module builds the arguments, the script and the environment for bsub."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from tracker.core.arrays import as_ranges
from tracker.jobfiles.wrapper import TOKEN_PREFIX
from tracker.schedulers.base import Submission
from tracker.schedulers.job_options import Size
from tracker.schedulers.lsf import resources, syntax
from tracker.schedulers.lsf.options import FOR_THE_WRAPPER
from tracker.schedulers.lsf.settings import LsfSettings
from tracker.system.files import encode_text

SERVER_VARIABLES = ("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR")
ONE_TRY = {"LSB_NTRIES": "1"}
"""Without this, a command tries for ever, and each try of bsub may leave another job."""

_LONGEST_INDEX_LIST = 255


def flags(submission: Submission, site: LsfSettings) -> list[str]:
    """Return the flags that submit the job on hold, with the token in its description."""
    spec, log = submission.spec, str(submission.scheduler_log)
    options = resources.with_size(syntax.parse(spec.scheduler_options), Size.of_spec(spec), site)
    chosen = {
        "-J": _name(submission),
        "-Jd": f"{TOKEN_PREFIX}{submission.token} {syntax.value(options, '-Jd')}".strip(),
        "-q": spec.partition,
        "-P": spec.account,
        # LSF writes its report of the job here, and would mail it if it had no file.
        "-o": log if re.fullmatch(r"[\w/.+@-]+", log, re.ASCII) else os.devnull,
    }
    own = {flag: (value,) for flag, value in chosen.items() if value}
    return ["-H", *syntax.words({**syntax.without(options, *FOR_THE_WRAPPER), **own})]


def script(submission: Submission) -> bytes:
    """Return what bsub reads on its standard input.

    It is not the wrapper itself, in whose text a job's argument could pass for a `#BSUB` line.
    """
    wrapper = shlex.quote(str(submission.wrapper))
    return encode_text(f"#!/bin/sh\nunset {' '.join(ONE_TRY)}\nexec /bin/bash -p {wrapper}\n")


def environment(submission: Submission, from_tracker: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for bsub, which the site's esub reads and the job inherits.

    It is the submitter's, but leads to the cluster that the tracker polls. The variables that start
    with `BSUB_` would hide bsub's reply, or make it wait for the job.
    """
    dropped = ("BSUB_", *SERVER_VARIABLES)
    own = {k: v for k, v in submission.environment.items() if not k.startswith(dropped)}
    server = {name: from_tracker[name] for name in SERVER_VARIABLES if name in from_tracker}
    path = {"PATH": from_tracker["PATH"]} if "PATH" in from_tracker else {}
    return path | own | server | ONE_TRY


def can_number(indices: Sequence[int], site: LsfSettings) -> bool:
    """Return whether an array can have these indices. With a 0, LSF would run one plain job."""
    is_in_range = min(indices) >= 1 and max(indices) <= site.max_array_size
    return is_in_range and len(as_ranges(indices)) <= _LONGEST_INDEX_LIST


def _name(submission: Submission) -> str:
    """Return the value of `-J`, which also has an array's indices and its limit."""
    name = re.sub(r"[^\w .,:=+@-]|^-", "_", submission.spec.name, flags=re.ASCII)
    if not (submission.tasks and (array := submission.array)):
        return name
    return f"{name}[{as_ranges(array.indices)}]" + (f"%{array.limit}" if array.limit else "")
