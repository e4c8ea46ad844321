"""This module identifies the host, the user and processes, and tells if a process has died."""

import atexit
import gc
import os
import pwd
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from resource import struct_rusage
from subprocess import Popen
from typing import NamedTuple

_PROC = Path("/proc")
_STATE, _PARENT, _GROUP, _SESSION, _CPU_TIMES, _START, _RSS = 0, 1, 2, 3, slice(11, 15), 19, 21
"""These are indexes into the fields of /proc/PID/stat that follow the program's name."""

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_OBJECTS_BEFORE_THE_FIRST_COLLECTION = 500_000
"""This is more than a short command makes, even with all its imports."""


class Process(NamedTuple):
    """A `Process` is a process id, with enough context to tell when the id has been reused."""

    host: str
    namespace: str
    """The PID namespace separates containers that share a host name but not their processes."""
    pid: int
    birth: str
    """The birth is the boot id and the start time. It is empty if the process had already ended."""

    @classmethod
    def of(cls, pid: int) -> "Process":
        """Identify the process that has this id on this host now."""
        return cls(host_name(), _read_pid_namespace(), pid, _read_birth(pid) or "")

    @property
    def is_here(self) -> bool:
        """Return whether the process belongs to this host and this PID namespace."""
        return (self.host, self.namespace) == (host_name(), _read_pid_namespace())

    @property
    def primary_group(self) -> int | None:
        """Return the id of the process's primary group, or None if it cannot be seen from here."""
        with suppress(OSError):
            return (_PROC / str(self.pid)).stat().st_gid if self.is_here else None
        return None

    @property
    def is_dead(self) -> bool:
        """Return whether the process is known to have ended.

        Return False if that cannot be checked, as for a process on another host.
        """
        if self.host != host_name():
            return False
        if self.birth and not self.birth.startswith(_read_boot_id()):
            return True
        return self.is_here and _read_birth(self.pid) != self.birth


def group_is_alive(group: int) -> bool:
    """Return whether any process in the process group is still running.

    Zombies do not count, because in a container nothing may ever collect them.
    """
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return False
    stats = (_read_stat(int(entry.name)) for entry in _PROC.iterdir() if entry.name.isdigit())
    return any(stat and int(stat[_GROUP]) == group for stat in stats)


def wait_with_usage(child: Popen[bytes], seconds: float) -> struct_rusage | None:
    """Wait as `child.wait` does, and return what the child used, or None if it is still running."""
    deadline, pause = time.monotonic() + seconds, 0.0005
    while True:
        pid, status, used = os.wait4(child.pid, os.WNOHANG)
        if pid:
            child.returncode = os.waitstatus_to_exitcode(status)
            return used
        if (left := deadline - time.monotonic()) <= 0:
            return None
        time.sleep(min(pause := min(pause * 2, 0.05), left))


class Sample(NamedTuple):
    """What a process has used so far. Its CPU time includes the children that it has waited for."""

    pid: int
    parent: int
    session: int
    cpu_seconds: float
    rss_bytes: int


def sample_processes() -> Iterator[Sample]:
    """Yield a sample of each process on this host."""
    ticks, page = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    for pid in (int(entry.name) for entry in _PROC.iterdir() if entry.name.isdigit()):
        if stat := _read_stat(pid):
            seconds = sum(map(int, stat[_CPU_TIMES])) / ticks
            yield Sample(
                pid, int(stat[_PARENT]), int(stat[_SESSION]), seconds, int(stat[_RSS]) * page
            )


def own_environment() -> dict[str, str]:
    """Return this process's variables, without the LC_CTYPE that Python sets in the C locale."""
    environment = dict(os.environ)
    if sys.flags.utf8_mode and environment.get("LC_CTYPE") == "C.UTF-8":
        del environment["LC_CTYPE"]
        inherited = re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", (_PROC / "self/environ").read_bytes())
        environment |= {"LC_CTYPE": os.fsdecode(inherited[1])} if inherited else {}
    return environment


def host_name() -> str:
    return os.uname().nodename


@cache
def user_name() -> str:
    """Return the current user's name, or the numeric id if the user has no name."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _read_birth(pid: int) -> str | None:
    stat = _read_stat(pid)
    return f"{_read_boot_id()}:{stat[_START]}" if stat else None


def _read_stat(pid: int) -> list[str] | None:
    """Return the fields of /proc/PID/stat after the name, or None if the process has ended."""
    try:
        text = (_PROC / str(pid) / "stat").read_text(errors="replace")
    except OSError:
        return None
    fields = text.rpartition(")")[2].split()
    return fields if fields and fields[_STATE] != "Z" else None


@cache
def _read_boot_id() -> str:
    with suppress(OSError):
        return (_PROC / "sys/kernel/random/boot_id").read_text().strip()
    return ""


@cache
def _read_pid_namespace() -> str:
    with suppress(OSError):
        return str((_PROC / "self/ns/pid").readlink())
    return ""


def collect_garbage_less_often() -> None:
    """Make the garbage collector run less often, and skip its work at exit.

    With the default thresholds, Python spends much of a start, a large poll or an exit looking for
    reference cycles.
    """
    gc.set_threshold(_OBJECTS_BEFORE_THE_FIRST_COLLECTION)
    gc.callbacks.append(lambda *_: gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS))
    atexit.register(gc.freeze)
