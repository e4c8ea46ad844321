"""This module checks what new jobs upload, and takes the snapshots."""

import errno
import filecmp
import os
import posixpath
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import islice, permutations
from pathlib import Path, PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.errors import InputError
from tracker.core.spec import Spec
from tracker.core.transfers import LATE, Upload, may_write
from tracker.hosts.base import Host
from tracker.jobfiles.transfers.snapshots import Snapshot, Snapshots
from tracker.system.files import describe

_MAX_NOTES = 3
_MAX_WORDS = 20
_NOT_TAKEN = Snapshot(LATE, "")


class Taken(NamedTuple):
    """The uploads of one job that have to be moved, as its spec and its fingerprint need them."""

    paths: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    identities: tuple[str, ...] = ()


class Uploads:
    """An `Uploads` serves one command. It reads each path once, however many jobs name it."""

    def __init__(self, context: Context, *, dry_run: bool = False) -> None:
        self._context, self._is_dry_run = context, dry_run
        self._snapshots = Snapshots(context.config.state_dir)
        self._snapshot_of = cache(self._take)
        self._check_in_place = cache(self._refuse_to_replace)
        self._downloads_before = cache(self._read_downloads)
        self._is_a_file = cache(os.path.isfile)
        self._notes: dict[str, None] = {}

    def notes(self) -> list[str]:
        """Return sentences about the first few files that are uploaded later, or not at all."""
        return list(islice(self._notes, _MAX_NOTES))

    def take(self, host: Host, spec: Spec, paths: Sequence[str], after: Collection[int]) -> Taken:
        """Return a job's uploads, or raise `InputError`. `after` has the jobs that it waits for.

        Without SSH, a path that is in the work directory already is only checked.
        """
        if not (paths or spec.has_own_directory):
            return Taken()
        given = dict.fromkeys(map(host.local.expand_home, paths))
        uploads = {path: Upload.of(path, str(spec.submitted_from)) for path in given}
        _refuse_clashes(uploads)
        if spec.has_own_directory:
            self._check_command(spec, uploads.values())
        taken = {}
        for path, upload in uploads.items():
            with _explaining(path, upload):
                why_late = self._why_late(upload, spec, after)
                if not host.is_remote and _is_in_place(upload, spec.workdir):
                    if not why_late:
                        Path(upload.source).stat()
                elif why_late:
                    note = f"{path} is uploaded when the job's turn comes, since {why_late}."
                    self._notes[note], taken[path] = None, _NOT_TAKEN
                else:
                    if not host.is_remote:
                        self._check_in_place(upload, spec.workdir)
                    taken[path] = self._snapshot_of(upload)
        return Taken(tuple(taken), *zip(*taken.values(), strict=True))

    def take_again(self, spec: Spec) -> tuple[Spec, tuple[str, ...]]:
        """Return a stored spec with its uploads as they are now, and sentences that say so."""
        digests, remarks = [], []
        for path, (upload, digest) in zip(spec.upload, spec.uploads, strict=True):
            if digest != LATE and not Path(upload.source).exists():
                remarks.append(f"The upload {path} is gone, so its stored copy is used.")
            elif digest != LATE:
                with _explaining(path, upload):
                    old, digest = digest, self._snapshot_of(upload).digest
                if digest != old:
                    remarks.append(f"The upload {path} has changed, and is used as it is now.")
            digests.append(digest)
        return replace(spec, upload_digests=tuple(digests)), tuple(remarks)

    def keep(self) -> None:
        """Store the snapshots, or raise `OSError`. Call this before storing a row with one."""
        self._snapshots.keep()

    def _take(self, upload: Upload) -> Snapshot:
        if self._is_dry_run:
            self._snapshots.entries(upload)
            return _NOT_TAKEN
        return self._snapshots.take(upload)

    def _check_command(self, spec: Spec, uploads: Collection[Upload]) -> None:
        """Look for words of the command that name files which a new directory will not have."""
        directory = str(spec.submitted_from)
        for position, word in enumerate(spec.arguments[:_MAX_WORDS]):
            named = Upload.of(word, directory)
            if word.startswith("/") or "{" in word or any(map(named.overlaps, uploads)):
                continue
            if position == 0 and "/" in word and not spec.script:
                raise InputError(
                    f"the job gets a new directory on the cluster, which will not have {word}; "
                    f"add --upload {word}, or give --workdir"
                )
            is_a_result = any(may_write(glob, directory, named.source) for glob in spec.download)
            if self._is_a_file(named.source) and not is_a_result:
                self._notes[f"{word} is not uploaded; if the job needs it, add --upload."] = None

    def _why_late(self, upload: Upload, spec: Spec, after: Collection[int]) -> str | None:
        """Say what may yet write the upload. A snapshot from before that would be out of date."""
        if spec.prepare:
            return "--prepare may change it"
        downloads = self._downloads_before(tuple(after)) if after else ()
        if any(may_write(glob, directory, upload.source) for glob, directory in downloads):
            return "a job that this one waits for may download it"
        return "it does not exist yet" if after and not os.path.lexists(upload.source) else None

    def _read_downloads(self, after: tuple[int, ...]) -> set[tuple[str, str]]:
        from tracker.store import transfers

        with self._context.database.read() as connection:
            return transfers.downloads_before(connection, after)

    def _refuse_to_replace(self, upload: Upload, workdir: str) -> None:
        """Raise `OSError` if the upload would replace another of the user's files here."""
        for entry in self._snapshots.entries(upload):
            target = Path(workdir, entry.name)
            is_taken = stat.S_ISREG(entry.status.st_mode) and target.exists()
            if is_taken and not filecmp.cmp(entry.path, target, shallow=False):
                raise OSError(errno.EEXIST, "it would be replaced; move it away", str(target))


def _is_in_place(upload: Upload, workdir: str) -> bool:
    return os.path.realpath(upload.source) == os.path.realpath(PurePath(workdir, upload.name))


def _refuse_clashes(uploads: dict[str, Upload]) -> None:
    """Raise `InputError` if two different files would have one name in the work directory."""
    for (path, upload), (other_path, other) in permutations(uploads.items(), 2):
        if other.name.is_relative_to(upload.name):
            inside = PurePath(upload.source, other.name.relative_to(upload.name))
            is_same = posixpath.normpath(inside) == posixpath.normpath(other.source)
            if not is_same and (upload.name == other.name or os.path.lexists(inside)):
                raise InputError(
                    f"the uploads {path} and {other_path} would both be {other.name} in the work "
                    "directory; upload a directory that has them under different names"
                )


@contextmanager
def _explaining(path: str, upload: Upload) -> Iterator[None]:
    """Raise an `OSError` as an `InputError` that names the upload."""
    try:
        yield
    except OSError as error:
        why = error.strerror if error.filename == str(upload.source) else describe(error)
        raise InputError(f"cannot upload {path}: {why}") from None
