"""This module gives a job its submitter's umask, group, niceness and limits, as sbatch does."""

import os
import re
import resource
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from tracker.system import switch_group

EXEC_FUNCTION = Path(__file__).with_name("exec.sh").read_text()
"""This bash code defines `tracker_exec`, which hides from a command that bash has started it."""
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
    """Return this process's soft limits, keyed by `ulimit` flag, its `umask`, `group` and `nice`.

    A value of -1 means unlimited.
    """
    limits = {flag: resource.getrlimit(which)[0] // unit for flag, (which, unit) in _LIMITS.items()}
    # `os.umask` can read the mask only by changing it, which would affect other threads.
    mask = re.search(rb"Umask:\s*(\d+)", Path(f"/proc/{os.getpid()}/status").read_bytes())
    limits |= {"group": os.getegid(), "nice": os.nice(0)}
    return limits | ({"umask": int(mask[1], 8)} if mask else {})


def under(limits: Mapping[str, int], argv: Sequence[str]) -> list[str]:
    """Return a command line that applies these limits and then executes `argv`.

    A limit that is above the hard limit is skipped, and so is a niceness below our own.
    """
    if (nicer := limits.get("nice", 0) - os.nice(0)) > 0:
        argv = ["/usr/bin/nice", "-n", str(nicer), *argv]
    script = EXEC_FUNCTION + f"{{ {'; '.join([':', *setters(limits)])}; }} 2>/dev/null; "
    if (group := limits.get("group")) is not None:
        # The shell compares the groups, because it may be started by a process other than this one.
        switch = shlex.join([*switch_group.PROGRAM, str(group)])
        script += f'[[ $GROUPS == {group} ]] || set -- {switch} "$@"; '
    script += 'tracker_command=("$@"); tracker_exec'
    return ["/bin/bash", "-p", "-c", script, "tracker", *argv]


def setters(limits: Mapping[str, int]) -> list[str]:
    """Return the commands with which bash takes on the umask and the resource limits."""
    return [
        f"umask {value:o}" if flag == "umask" else f"ulimit -S{flag} {_format_limit(value)}"
        for flag, value in limits.items()
        if flag not in ("group", "nice")
    ]


def _format_limit(value: int) -> str:
    return "unlimited" if value < 0 else str(value)
