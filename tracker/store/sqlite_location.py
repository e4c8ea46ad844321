"""Guards an SQLite file against use from two hosts, and against use after it has been copied.

SQLite's WAL needs memory that hosts cannot share, and many network file systems only pretend to
lock files. So the name of the one host that may use the file is kept beside it, and any other host
is refused before it opens anything. Links are followed, as SQLite follows them.
"""

import os
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from tracker.core.errors import TrackerError
from tracker.system.files import read_regular, write_private
from tracker.system.processes import host_name

MOUNTS = Path("/proc/self/mounts")
_NETWORK = re.compile(
    r"nfs\d?|lustre|gpfs|beegfs|panfs|wekafs|ceph|cifs|smb3|afs|dvs|9p|pvfs2|ocfs2|gfs2"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|daos|dfuse|quobyte|juicefs|mfs|lizardfs)"
)


def network_file_system(path: Path) -> str | None:
    """Return the type of the path's file system, or None if other hosts cannot mount that type."""
    path = _real(path)  # This comes first, because it makes an automounter mount the path.
    try:
        lines = MOUNTS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return None
    # Of several mounts on one point, the last is the one in use.
    kinds = {Path(_unescape(point)): kind for _, point, kind, *_ in map(str.split, lines)}
    kind = next((kinds[place] for place in (path, *path.parents) if place in kinds), "")
    return kind if _NETWORK.fullmatch(kind) else None


def require_this_host(database: Path) -> None:
    """Raise `TrackerError` if the file is on a network file system and belongs to another host."""
    file_system = network_file_system(database)
    if file_system is None:
        return
    host_file = _host_file(database)
    if not host_file.exists():
        _assign(database, _host_at_work(database) or host_name())
    host = _read_mark(host_file)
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
    """Make the file belong to this host."""
    _assign(database, host_name())


def mark_as_moved(database: Path, target: str) -> None:
    """Make the file read-only, now that it has been copied to PostgreSQL.

    Otherwise both copies would submit the pending jobs, and give out the same ids.
    """
    write_private(_moved_file(database), f"{target}\n".encode(), durable=True)


def has_moved(database: Path) -> bool:
    return _moved_file(database).exists()


def moved_error(database: Path) -> TrackerError:
    mark = _moved_file(database)
    return TrackerError(
        f"{database} is read-only, since it was copied to {_read_mark(mark)}; "
        f"set `database` to that, or delete {mark} to go back"
    )


def process_with_lock(database: Path) -> int | None:
    """Return the id of a process on this host that has the file locked, as WAL's users have."""
    with suppress(OSError):
        status = database.stat()
        file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
        if match := re.search(rf" (\d+) {file} ", Path("/proc/locks").read_text()):
            return int(match[1])
    return None


def beside(database: Path, suffix: str) -> Path:
    """Return the path of a file such as the WAL, which is named after the real database file."""
    return Path(f"{_real(database)}{suffix}")


def _assign(database: Path, host: str) -> None:
    write_private(_host_file(database), f"{host}\n".encode(), durable=True)


def _host_at_work(database: Path) -> str | None:
    """Return the host of a process that has a lease in a file that belongs to no host yet.

    The file may be open in WAL mode on that host, so it is read with no lock and no shared memory.
    """
    if not beside(database, "-wal").exists():
        return None
    uri = f"{database.as_uri()}?mode=ro&vfs=unix-none"
    query = "SELECT host FROM tracker_leases WHERE expires > CAST(strftime('%s') AS REAL)"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as raw:
        raw.execute("PRAGMA locking_mode = EXCLUSIVE")
        return next((str(host) for (host,) in raw.execute(query)), None)
    return None


def _moved_file(database: Path) -> Path:
    return _mark(database, ".moved")


def _host_file(database: Path) -> Path:
    return _mark(database, ".host")


def _mark(database: Path, suffix: str) -> Path:
    """Return the path of a mark. The first release left its marks beside a link to the file."""
    beside_link = Path(f"{database}{suffix}")
    return beside_link if beside_link.exists() else beside(database, suffix)


def _read_mark(mark: Path) -> str:
    try:
        return read_regular(mark).decode(errors="replace").strip()
    except OSError as error:
        raise TrackerError(f"cannot read {mark}: {error.strerror}") from None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `Path.resolve`, this does not raise on a loop.


def _unescape(point: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point)
