"""Who and where we are, and whether some process is still the one that it was."""

import atexit
import gc
import os
import pwd
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")
_STATE, _GROUP, _START = 0, 2, 19
"""Fields of /proc/PID/stat, counted from the one after the name."""

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Process(NamedTuple):
    """A process id, with enough beside it to tell when the id has been reused."""

    host: str
    namespace: str
    """Containers may share a host name, and cannot see each other's processes."""
    pid: int
    birth: str

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(host_name(), _read_pid_namespace(), pid, _read_birth(pid) or "")

    @property
    def is_here(self) -> bool:
        return (self.host, self.namespace) == (host_name(), _read_pid_namespace())

    @property
    def is_dead(self) -> bool:
        """False where there is no telling, as for a process on another host."""
        if self.host != host_name():
            return False
        if self.birth and not self.birth.startswith(_read_boot_id()):
            return True
        return self.is_here and _read_birth(self.pid) != self.birth


def group_is_alive(group: int) -> bool:
    """Zombies do not count: in a container, nobody may ever collect them."""
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return False
    stats = (_read_stat(int(entry.name)) for entry in _PROC.iterdir() if entry.name.isdigit())
    return any(stat and int(stat[_GROUP]) == group for stat in stats)


def host_name() -> str:
    return os.uname().nodename


@cache
def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _read_birth(pid: int) -> str | None:
    stat = _read_stat(pid)
    return f"{_read_boot_id()}:{stat[_START]}" if stat else None


def _read_stat(pid: int) -> list[str] | None:
    """None for a process that has ended."""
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
    """By default, Python spends much of a start, a large poll or an exit looking for cycles."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
