"""This module takes snapshots of uploads, so that later edits do not affect a job.

A snapshot is a tar archive in the state folder, named by its SHA-256 digest. So all the jobs that
upload the same files share one, and the cluster can check what it has received.
"""

import errno
import hashlib
import os
import shutil
import stat
import tarfile
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from tracker.core.transfers import Upload, format_size
from tracker.system.files import make_private_directory, open_regular

MAX_ENTRIES = 100_000
DRAFT_PREFIX = ".draft-"
_BLOCK = 2**20


def store_of(state_dir: PurePath) -> PurePath:
    """Return the directory of the archives, on the tracker's machine or on a cluster's host."""
    return state_dir / "uploads"


def archive_of(state_dir: PurePath, digest: str) -> PurePath:
    return store_of(state_dir) / f"{digest}.tar"


class Entry(NamedTuple):
    """One file, directory or symbolic link of an upload."""

    path: Path
    name: PurePath
    status: os.stat_result

    @property
    def size(self) -> int:
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else 0


class Snapshot(NamedTuple):
    digest: str
    identity: str
    """This covers the names, the modes and the content. Unlike `digest`, it ignores the times."""


class Snapshots:
    """This class takes snapshots as drafts, which are removed unless `keep` is called."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir, self._store = state_dir, Path(store_of(state_dir))
        self._taken: dict[Upload, Snapshot] = {}
        self._drafts: dict[str, Path] = {}
        weakref.finalize(self, _remove, self._drafts)

    def entries(self, upload: Upload) -> list[Entry]:
        """Return all that an upload consists of, or raise `OSError` if it cannot be uploaded."""
        source = Path(upload.source)
        walk = _Walk(source.resolve(), self._state_dir.stat())
        found = list(islice(walk.below(source, upload.name, source.stat()), MAX_ENTRIES + 1))
        if len(found) > MAX_ENTRIES:
            problem = f"it has more than {MAX_ENTRIES:,} files; pack them into an archive"
            raise OSError(errno.EFBIG, problem, str(source))
        return found

    def take(self, upload: Upload) -> Snapshot:
        """Return a snapshot of the upload as it was at the first call, or raise `OSError`."""
        if upload not in self._taken:
            self._taken[upload] = self._write_draft(self.entries(upload))
        return self._taken[upload]

    def path_of(self, digest: str) -> Path:
        """Return where a snapshot is, whether it is one of these drafts or has been kept."""
        return self._drafts.get(digest) or Path(archive_of(self._state_dir, digest))

    def keep(self) -> None:
        """Put the drafts in place. Call this before storing a row that names them."""
        while self._drafts:
            digest, draft = self._drafts.popitem()
            draft.replace(archive_of(self._state_dir, digest))
            self.path_of(digest).touch()  # A recent time keeps `prune` from removing it.

    def discard(self) -> None:
        _remove(self._drafts)

    def _write_draft(self, entries: Sequence[Entry]) -> Snapshot:
        make_private_directory(self._store)
        size, free = sum(entry.size for entry in entries), shutil.disk_usage(self._store).free
        if size > free:
            problem = f"a copy needs {format_size(size)}, and only {format_size(free)} are free"
            raise OSError(errno.ENOSPC, problem, str(self._store))
        descriptor, name = tempfile.mkstemp(dir=self._store, prefix=DRAFT_PREFIX)
        draft, identity = Path(name), hashlib.sha256()
        try:
            with os.fdopen(descriptor, "w+b") as file:
                with tarfile.TarFile(fileobj=file, mode="w", copybufsize=_BLOCK) as archive:
                    for entry in entries:
                        identity.update(ascii(_add(archive, entry)).encode())
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                os.fsync(descriptor)
        except BaseException:
            draft.unlink()
            raise
        if self._drafts.setdefault(digest, draft) != draft:
            draft.unlink()
        return Snapshot(digest, identity.hexdigest())


def files_in(archive: PurePath) -> set[tuple[str, int, float]]:
    """Return the name, the size and the time of each file in an archive, as it is unpacked."""
    with open_regular(Path(archive)) as file, tarfile.TarFile(fileobj=file) as members:
        return {(member.name, member.size, member.mtime) for member in members if member.isfile()}


class _Walk(NamedTuple):
    """A walk keeps a link that would work in a copy of the upload, and follows any other."""

    root: Path
    state_dir: os.stat_result
    """The state folder is left out, because it holds secrets, and the snapshots themselves."""

    def below(
        self, path: Path, name: PurePath, status: os.stat_result, *above: os.stat_result
    ) -> Iterator[Entry]:
        if stat.S_ISLNK(status.st_mode):
            if not path.exists() or self._stays_inside(path):
                yield Entry(path, name, status)
                return
            status = path.stat()
        if stat.S_ISREG(status.st_mode):
            if not os.access(path, os.R_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
            yield Entry(path, name, status)
        elif not stat.S_ISDIR(status.st_mode):
            raise OSError(errno.EINVAL, "it is a pipe, a socket or a device", str(path))
        elif any(os.path.samestat(status, other) for other in above):
            raise OSError(errno.ELOOP, "it links to a directory that contains it", str(path))
        elif not os.path.samestat(status, self.state_dir):
            if name.parts:  # The work directory itself keeps its own mode.
                yield Entry(path, name, status)
            for child in sorted(path.iterdir()):
                yield from self.below(child, name / child.name, child.lstat(), *above, status)

    def _stays_inside(self, link: Path) -> bool:
        directory, target = link.parent.resolve(), link.readlink()
        if target.is_absolute() or not directory.is_relative_to(self.root):
            return False
        place = os.path.normpath(directory.relative_to(self.root) / target)
        return ".." not in PurePath(place).parts and self.root / place == link.resolve()


class _HashingReader:
    def __init__(self, path: Path) -> None:
        self.file, self.hash = open_regular(path), hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        self.hash.update(data := self.file.read(size))
        if len(data) < size:
            raise _changed(self.file.name)
        return data


def _add(archive: tarfile.TarFile, entry: Entry) -> tuple[object, ...]:
    """Add an entry to an archive, and return what it adds to the snapshot's identity."""
    member, content = tarfile.TarInfo(str(entry.name)), ""
    member.mode, member.mtime = entry.status.st_mode & 0o777, int(entry.status.st_mtime)
    if stat.S_ISLNK(entry.status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, str(entry.path.readlink())
        archive.addfile(member)
    elif stat.S_ISDIR(entry.status.st_mode):
        # Its owner must be able to fill the directory, and to remove it again.
        member.type, member.mode = tarfile.DIRTYPE, member.mode | stat.S_IRWXU
        archive.addfile(member)
    else:
        reader = _HashingReader(entry.path)
        with reader.file:
            before = os.fstat(reader.file.fileno())
            member.size = before.st_size
            archive.addfile(member, reader)
            if os.fstat(reader.file.fileno()).st_mtime_ns != before.st_mtime_ns:
                raise _changed(str(entry.path))
        content = reader.hash.hexdigest()
    return member.name, member.type, member.mode & stat.S_IXUSR, member.linkname, content


def _changed(path: str) -> OSError:
    return OSError(errno.EAGAIN, "it changed while it was being read", path)


def _remove(drafts: dict[str, Path]) -> None:
    while drafts:
        drafts.popitem()[1].unlink(missing_ok=True)
