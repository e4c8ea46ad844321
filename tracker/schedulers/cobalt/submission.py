"""This module builds the arguments for qsub."""

import math
import re
from datetime import timedelta
from pathlib import PurePath

from tracker.schedulers.base import Submission
from tracker.schedulers.cobalt import options, records


def arguments(submission: Submission, default_time: timedelta) -> list[str]:
    """Return the arguments that submit the wrapper on hold, with the token in a variable."""
    spec, log = submission.spec, submission.scheduler_log
    defaults = {"nodecount": 1, "time": _minutes(default_time.total_seconds())}
    from_user = options.from_flags(spec.scheduler_options)
    stdin = from_user.get("inputfile")
    from_tracker = {
        "mode": "script",
        "jobname": _in_ascii(spec.name),
        "env": f"{records.TOKEN_VARIABLE}={submission.token}",
        # qsub drops the spaces from a command's path, but not from --cwd, so the wrapper is named
        # relative to that. The wrapper then enters the job's real work directory.
        "cwd": submission.wrapper.parent,
        "inputfile": PurePath(spec.workdir, stdin) if stdin else None,
        "debuglog": log,
        "output": log.with_suffix(".output"),
        "error": log.with_suffix(".error"),
        "nodecount": spec.nodes,
        "proccount": spec.ntasks,
        "time": None if spec.time_seconds is None else _minutes(spec.time_seconds),
        "queue": spec.partition,
        "project": spec.account,
    }
    chosen = (
        defaults
        | from_user
        | {name: value for name, value in from_tracker.items() if value is not None}
    )
    return ["--held", *options.as_flags(chosen), submission.wrapper.name]


def _minutes(seconds: float) -> int:
    return math.ceil(seconds / 60)


def _in_ascii(name: str) -> str:
    """Replace each character that is not printable ASCII.

    One job name with such a character would crash `qstat -f` for every user of the cluster.
    """
    return re.sub(r"[^ -~]", "_", name)
