"""This module puts downloaded files in the directory of submission, and never loses another file.

It makes only regular files and directories, and follows no link, so nothing that it writes can be
outside that directory.
"""

import errno
import filecmp
import hashlib
import json
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path, PurePath
from typing import NamedTuple

from tracker.jobfiles.transfers.on_host import Count, RemoteFile
from tracker.system.files import make_private_directory

_BLOCK = 2**20
_PLACING = threading.Lock()
"""Two sweeps may deliver the same name at once, and then one must see the other's file."""


class Receipt(NamedTuple):
    """What a sweep remembers of a file that it has delivered."""

    job_id: int
    source: str
    target: str
    size: int
    modified: float
    """This is the time of the file on the host."""
    stamp: int
    """This is the time of the file here, in nanoseconds. An edit changes it."""


class Draft(NamedTuple):
    """A file that has arrived under a hidden name, beside the place that it will take."""

    job_id: int
    file: RemoteFile
    path: Path
    target: Path


class Delivery:
    """A `Delivery` serves the jobs that were submitted together, from one directory.

    Its receipts tell a job's own earlier download, which is simply replaced, from another job's
    file and from the user's, which are both kept. Any method may raise `OSError`.
    """

    def __init__(self, directory: PurePath, receipts: PurePath) -> None:
        self._directory, self._receipts = Path(directory), Path(receipts)
        if not self._directory.is_dir():
            problem = "the directory of submission is gone; make it again"
            raise FileNotFoundError(errno.ENOENT, problem, str(directory))
        self._by_source = {receipt.source: receipt for receipt in self._read_receipts()}
        self._owners = {it.target: (it.source, it.job_id) for it in self._by_source.values()}
        self._drafts: list[Draft] = []

    def has(self, file: RemoteFile) -> bool:
        """Return whether the file has been delivered, and has not changed at either end since."""
        receipt = self._by_source.get(file.path)
        is_same = receipt and (receipt.size, receipt.modified) == (file.size, file.modified)
        return bool(receipt and is_same and _is_untouched(receipt))

    def receive(
        self, job_id: int, file: RemoteFile, content: Iterable[bytes], counted: Count
    ) -> None:
        """Write a file's content to a draft."""
        target = self._target_for(job_id, file)
        # The name is the same at each try, so a draft that a crash has left does not stay.
        name = hashlib.sha256(os.fsencode(file.path)).hexdigest()[:16]
        path = target.with_name(f".tracker-{name}.part")
        path.unlink(missing_ok=True)
        self._drafts.append(Draft(job_id, file, path, target))
        mode = file.mode & 0o777 | 0o600
        try:
            with open(path, "xb", opener=partial(os.open, mode=mode)) as draft:
                for block in content:
                    draft.write(block)
                    counted(len(block))
                draft.flush()
                os.fsync(draft.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from None
        os.utime(path, (file.modified, file.modified))

    def put_in_place(self, warn: Callable[[int, str], None]) -> None:
        """Give the drafts their names, and warn a job if that has moved a file aside."""
        make_private_directory(self._receipts.parent)
        with _PLACING, self._receipts.open("a", buffering=1) as receipts:
            while self._drafts:
                job_id, file, path, target = self._drafts[-1]
                if target.exists() and not self._may_replace(self._drafts[-1]):
                    backup = target.rename(_free_backup_name(target))
                    warn(job_id, f"{self._quote(target)} existed, and is now {self._quote(backup)}")
                stamp = path.stat().st_mtime_ns
                receipt = Receipt(job_id, file.path, str(target), file.size, file.modified, stamp)
                receipts.write(f"\n{json.dumps(receipt)}")
                path.replace(target)
                self._by_source[file.path] = receipt
                self._drafts.pop()

    def discard_drafts(self) -> None:
        while self._drafts:
            with suppress(OSError):
                self._drafts.pop().path.unlink()

    def renaming_of(self, file: RemoteFile) -> str | None:
        """Say why a file that has been delivered has another name here, if it has."""
        target, usual = Path(self._by_source[file.path].target), self._directory / file.name
        if target == usual:
            return None
        owner = self._owners.get(str(usual))
        why = f"job {owner[1]} has that name" if owner else "something else is in the way"
        return f"{self._quote(usual)} is saved as {self._quote(target)}, since {why}"

    def _may_replace(self, draft: Draft) -> bool:
        """Return whether nothing is lost if the draft replaces the file that has its name."""
        earlier = self._by_source.get(draft.file.path)
        if earlier and earlier.target == str(draft.target) and _is_untouched(earlier):
            # In a shared directory, another job may have fetched the file while it was written.
            return earlier.job_id == draft.job_id or _starts_with(draft.path, draft.target)
        return filecmp.cmp(draft.path, draft.target, shallow=False)

    def _target_for(self, job_id: int, file: RemoteFile) -> Path:
        """Choose a file's path, and make its directory.

        Where a part of the name is taken by something that must not be replaced, the job's id is
        added to that part.
        """
        *directories, name = file.name.parts
        path = self._directory

        def can_be_entered(candidate: Path) -> bool:
            return str(candidate) not in self._owners and _is_free_or(candidate, stat.S_ISDIR)

        def is_available(candidate: Path) -> bool:
            source, _ = self._owners.get(str(candidate), (file.path, job_id))
            return source == file.path and _is_free_or(candidate, stat.S_ISREG)

        for part in directories:
            path = _first_fit(path / part, job_id, can_be_entered)
            path.mkdir(exist_ok=True)
        target = _first_fit(path / name, job_id, is_available)
        self._owners.setdefault(str(target), (file.path, job_id))
        return target

    def _read_receipts(self) -> Iterator[Receipt]:
        with suppress(FileNotFoundError), self._receipts.open() as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # A crash may have cut the line short.
                    yield Receipt(*json.loads(line))

    def _quote(self, path: Path) -> str:
        return repr(str(path.relative_to(self._directory)))


def _first_fit(path: Path, job_id: int, fits: Callable[[Path], bool]) -> Path:
    while not fits(path):
        path = path.with_stem(f"{path.stem}.job{job_id}")
    return path


def _is_free_or(path: Path, is_of_the_kind: Callable[[int], bool]) -> bool:
    try:
        return is_of_the_kind(path.lstat().st_mode)
    except FileNotFoundError:
        return True


def _is_untouched(receipt: Receipt) -> bool:
    try:
        return os.lstat(receipt.target).st_mtime_ns == receipt.stamp
    except (FileNotFoundError, NotADirectoryError):
        return False


def _starts_with(path: Path, start: Path) -> bool:
    with path.open("rb") as whole, start.open("rb") as part:
        return all(whole.read(len(it)) == it for it in iter(partial(part.read, _BLOCK), b""))


def _free_backup_name(path: Path) -> Path:
    """Return the first free name such as `out.txt.~1~`, as `cp --backup=numbered` writes it."""
    names = (path.with_name(f"{path.name}.~{number}~") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
