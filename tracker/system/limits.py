"""This module passes a submitter's umask, group and resource limits on to a job, as sbatch does."""

import os
import re
import resource
import shlex
from collections.abc import Sequence
from pathlib import Path

from tracker.system import switch_group

_KILOBYTE = 1024
_LIMITS = {
    "c": (resource.RLIMIT_CORE, _KILOBYTE),
    "d": (resource.RLIMIT_DATA, _KILOBYTE),
    "f": (resource.RLIMIT_FSIZE, _KILOBYTE),
    "l": (resource.RLIMIT_MEMLOCK, _KILOBYTE),
    "m": (resource.RLIMIT_RSS, _KILOBYTE),
    "n": (resource.RLIMIT_NOFILE, 1),
    "s": (resource.RLIMIT_STACK, _KILOBYTE),
    "t": (resource.RLIMIT_CPU, 1),
    "u": (resource.RLIMIT_NPROC, 1),
    "v": (resource.RLIMIT_AS, _KILOBYTE),
}
"""This table maps each flag of bash's `ulimit` to its resource, and to the size of its unit."""


def current() -> dict[str, int]:
    """Return this process's soft limits, keyed by `ulimit` flag, its `umask` and its `group`.

    A value of -1 means unlimited.
    """
    limits = {flag: resource.getrlimit(which)[0] // unit for flag, (which, unit) in _LIMITS.items()}
    # `os.umask` can read the mask only by changing it, which would affect other threads.
    mask = re.search(rb"Umask:\s*(\d+)", Path(f"/proc/{os.getpid()}/status").read_bytes())
    limits["group"] = os.getegid()
    return limits | ({"umask": int(mask[1], 8)} if mask else {})


def under(limits: dict[str, int], argv: Sequence[str]) -> list[str]:
    """Return a command line that applies these limits and then executes `argv`.

    A limit that is above the hard limit is skipped.
    """
    settings = [
        f"umask {value:o}" if flag == "umask" else f"ulimit -S{flag} {_format_limit(value)}"
        for flag, value in limits.items()
        if flag != "group"
    ]
    script = f"{{ {'; '.join([':', *settings])}; }} 2>/dev/null; "
    if (group := limits.get("group")) is not None:
        # The shell compares the groups, because it may be started by a process other than this one.
        switch = shlex.join([*switch_group.PROGRAM, str(group)])
        script += f'[[ $GROUPS == {group} ]] || set -- {switch} "$@"; '
    script += 'exec -- "$@"'
    return ["/bin/bash", "-p", "-c", script, "tracker", *argv]


def _format_limit(value: int) -> str:
    return "unlimited" if value < 0 else str(value)
