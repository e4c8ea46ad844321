"""Keeps an SQLite file on a network file system to one host, and one that has moved from use.

WAL needs memory that hosts cannot share, and file locks between hosts are often only pretended.
The host's name is kept beside the file, so that another host is refused before it opens anything.
"""

import re
from pathlib import Path

from tracker.core.errors import TrackerError
from tracker.system.files import write_private
from tracker.system.processes import host_name

MOUNTS = Path("/proc/self/mounts")
_NETWORK = re.compile(
    r"nfs\d?|lustre|gpfs|beegfs|panfs|wekafs|ceph|cifs|smb3|afs|dvs|9p|pvfs2|ocfs2|gfs2"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|daos|quobyte|juicefs)"
)


def network_file_system(path: Path) -> str | None:
    """The type of the file system that holds the path, if other hosts may mount it too."""
    try:
        lines = MOUNTS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return None
    # Of several mounts on one point, the last is the one in use.
    kinds = {Path(_unescape(point)): kind for _, point, kind, *_ in map(str.split, lines)}
    kind = next((kinds[place] for place in (path, *path.parents) if place in kinds), "")
    return kind if _NETWORK.fullmatch(kind) else None


def require_this_host(database: Path) -> None:
    file_system = network_file_system(database)
    if file_system is None:
        return
    pin = _pin(database)
    if not pin.exists():
        move_here(database)
    host = pin.read_text().strip()
    if host != host_name():
        raise TrackerError(
            f"{database} is on a network file system ({file_system}) and belongs to the host "
            f"{host}; using it from two hosts could damage it. You can:\n"
            f"  - log in to {host} and work there\n"
            f"  - stop the tracker there, then run `tracker db move-here`\n"
            f"  - set trust_locks = true, if file locks work across your hosts\n"
            f"  - set database to a PostgreSQL server"
        )


def move_here(database: Path) -> None:
    write_private(_pin(database), f"{host_name()}\n".encode(), durable=True)


def mark_as_moved(database: Path, target: str) -> None:
    """Two copies would each submit the pending jobs, and give out the same ids."""
    write_private(_mark(database), f"{target}\n".encode(), durable=True)


def has_moved(database: Path) -> bool:
    return _mark(database).exists()


def moved_error(database: Path) -> TrackerError:
    return TrackerError(
        f"{database} is read-only, since it was copied to {_mark(database).read_text().strip()}; "
        f"set `database` to that, or delete {_mark(database)} to go back"
    )


def _mark(database: Path) -> Path:
    return database.with_name(f"{database.name}.moved")


def _pin(database: Path) -> Path:
    return database.with_name(f"{database.name}.host")


def _unescape(point: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point)
