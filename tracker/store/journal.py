"""The journal: files in the state folder that tell a restored database what it has missed.

A transaction that stores a job, or makes a checkpoint of one, reserves the next bytes of the
journal by moving a position that is kept in the database. The bytes are written after the commit.
So the journal holds only what was committed, and it reaches past the database's position only if
the database has gone back in time.

Nothing is flushed. A crash can leave a gap, which readers skip, since each line stands alone.
"""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, Self

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.errors import TrackerError
from tracker.store.tables import StoredComponent
from tracker.system import log
from tracker.system.files import describe

Kind = Literal[
    "jobs", "checkpoints", "ids", "pauses", "specs", "provenance", "descriptions", "notified"
]

_FILE_BYTES = 4 * 2**20
"""Once a file has reached this size, the next transaction starts another."""
_IN_MEMORY_BYTES = 16 * 2**20
_DESCRIBE_JOBS = (b'["jobs"', b'["specs"', b'["provenance"', b'["descriptions"')
"""Lines that start like this say what jobs run. Each of their items starts with an id."""
_ROW = "duty:journal"
_OF_JOURNAL = col(StoredComponent.name) == _ROW
_READ = select(StoredComponent.cursor).where(_OF_JOURNAL)
_LOCK = _READ.with_for_update()
_MOVE = sa.update(StoredComponent).where(_OF_JOURNAL)
_encode = json.JSONEncoder(
    default=datetime.isoformat, separators=(",", ":"), check_circular=False
).encode


class BehindError(TrackerError):
    """The database must catch up with the state folder before any job may change."""

    def __init__(self) -> None:
        super().__init__("the database has been replaced by a backup; try again")


class Position(NamedTuple):
    """How much of which journal a database has seen."""

    journal: str
    """The journal's name. Databases that share a state folder each have a journal of their own."""
    place: str = ""
    """A digest of where the database was at the time, which tells a copy from the original."""
    file: int = 0
    offset: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        journal, place, file, offset = text.split(":")
        return cls(journal, place, int(file), int(offset))

    def __str__(self) -> str:
        return ":".join(map(str, self))


class Line(NamedTuple):
    kind: Kind
    items: Sequence[Any]


def begin_new(connection: sa.Connection) -> None:
    """Give a new database a journal of its own."""
    set_position(connection, Position(uuid.uuid4().hex))


def position_of(connection: sa.Connection) -> Position | None:
    """Return the database's position, or None if the first release was the last to use it."""
    text = connection.scalar(_READ)
    return Position.parse(text) if text else None


def set_position(connection: sa.Connection, position: Position) -> None:
    if not connection.execute(_MOVE, {"cursor": str(position)}).rowcount:
        row = {"name": _ROW, "nudges": 0, "cursor": str(position)}
        connection.execute(sa.insert(StoredComponent), row)


class Lines:
    """The lines that wait for a commit. They are kept in a temporary file if there are many."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self.size = 0

    def add(self, kind: Kind, items: Sequence[object]) -> None:
        for chunk in chunks(items):
            self.size += self._file.write(f"\n{_encode((kind, chunk))}".encode())

    def copy_to(self, file: BinaryIO) -> None:
        self._file.seek(0)
        shutil.copyfileobj(self._file, file)

    def close(self) -> None:
        self._file.close()


def record(connection: sa.Connection, kind: Kind, items: Sequence[object]) -> None:
    """Add items to the journal, if and when the connection's transaction commits."""
    if (lines := connection.get_execution_options().get("journal")) is not None:
        lines.add(kind, items)


@contextmanager
def recording(connection: sa.Connection, lines: Lines | None) -> Iterator[None]:
    """Collect in `lines` what is recorded during the block. With None, record nothing."""
    before = connection.get_execution_options().get("journal")
    connection.execution_options(journal=lines)
    try:
        yield
    finally:
        connection.execution_options(journal=before)


class Journal:
    """The journals in one state folder, as the database at one place uses them."""

    def __init__(self, state_dir: Path, place: str) -> None:
        self._directory = state_dir / "journal"
        self.place = hashlib.sha256(os.fsencode(place)).hexdigest()[:16]

    @property
    def inherited(self) -> Position:
        """Return where a database of the first release starts. All its backups start there too."""
        return Position(self.place, self.place)

    def reserve(self, connection: sa.Connection, lines: Lines) -> Position:
        """Make room for the lines, and return where they belong.

        Call this last in a transaction, so that every process takes its locks in the same order.
        """
        text = connection.scalar(_LOCK)
        if text is None or self.is_ahead_of(start := Position.parse(text)):
            raise BehindError
        end = start._replace(place=self.place, offset=start.offset + lines.size)
        if end.offset >= _FILE_BYTES:
            end = end._replace(file=end.file + 1, offset=0)
        connection.execute(_MOVE, {"cursor": str(end)})
        return start

    def write(self, start: Position, lines: Lines) -> None:
        """Write the lines of a transaction that has committed, and so must not seem to fail."""
        try:
            with self._open_for_writing(start) as file:
                file.seek(start.offset)
                lines.copy_to(file)
        except OSError as error:
            log.warning("journal_incomplete", error=describe(error))

    def is_ahead_of_database(self, connection: sa.Connection) -> bool:
        """Return whether the database has to catch up, as one of the first release always has."""
        position = position_of(connection)
        if position is None:
            return True
        # If the position has moved meanwhile, the lines beyond it were another process's new ones.
        return self.is_ahead_of(position) and position_of(connection) == position

    def is_in_its_place(self, connection: sa.Connection) -> bool:
        """Return False if the database was last written in another place, and so is a copy."""
        position = position_of(connection)
        return position is None or position.place in ("", self.place)

    def is_new_beside_another(self, connection: sa.Connection) -> bool:
        """Return whether no job was ever stored in the database, but one was in another here."""
        position = position_of(connection)
        if position is None or position.place:
            return False
        return any(path.name != position.journal for path in self._directory.glob("*"))

    def is_ahead_of(self, position: Position) -> bool:
        """Return whether anything is written beyond the position."""
        path = self._path(position.journal, position.file)
        try:
            size = path.stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return any(number > position.file for number in self._files(position.journal))
        return size > position.offset or self._path(position.journal, position.file + 1).exists()

    def reaches_back_to(self, position: Position) -> bool:
        """Return False if files that came after the position have been pruned."""
        later = [number for number in self._files(position.journal) if number >= position.file]
        return later == list(range(position.file, position.file + len(later)))

    def end(self, position: Position) -> Position:
        """Return the position after everything that has been written."""
        number = max([position.file, *self._files(position.journal)])
        offset = position.offset if number == position.file else 0
        with suppress(FileNotFoundError, NotADirectoryError):
            offset = max(offset, self._path(position.journal, number).stat().st_size)
        return Position(position.journal, self.place, number, offset)

    def read(self, position: Position) -> Iterator[Line | None]:
        """Yield the lines beyond the position, and None wherever something is missing."""
        for number in self._files(position.journal):
            if number >= position.file:
                with self._path(position.journal, number).open("rb") as file:
                    file.seek(position.offset if number == position.file else 0)
                    for text in file:
                        yield from _parse(text)

    def prune(self, position: Position, before: datetime, ids: Container[int | str]) -> None:
        """Delete the files that were last written before a time, except the latest.

        In the other files, erase the jobs and the provenance with these ids. Checkpoints stay.
        """
        paths = [self._path(position.journal, number) for number in self._files(position.journal)]
        while paths[1:] and paths[0].stat().st_mtime < before.timestamp():
            paths.pop(0).unlink(missing_ok=True)
        for path in paths if ids else ():
            _erase(path, ids)

    def _open_for_writing(self, position: Position) -> BinaryIO:
        path = self._path(position.journal, position.file)
        flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK
        try:
            return os.fdopen(os.open(path, flags, 0o600), "wb")
        except FileNotFoundError:
            for directory in (self._directory, path.parent):  # A deleted state folder stays so.
                directory.mkdir(mode=0o700, exist_ok=True)
            return os.fdopen(os.open(path, flags, 0o600), "wb")

    def _files(self, journal: str) -> list[int]:
        paths = (self._directory / journal).glob("[0-9]*.jsonl")
        return sorted(int(path.stem) for path in paths if path.stem.isdecimal() and path.is_file())

    def _path(self, journal: str, number: int) -> Path:
        return self._directory / journal / f"{number}.jsonl"


def _parse(text: bytes) -> Iterator[Line | None]:
    """Read one line. Bytes that were reserved and never written follow it as zeros."""
    if content := text.rstrip(b"\0\n"):
        try:
            yield Line(*json.loads(content))
        except (ValueError, TypeError):
            yield None
    if b"\0" in text:
        yield None


def _erase(path: Path, ids: Container[int | str]) -> None:
    """Overwrite the lines that list these ids with lines of the same length that do not."""
    status, offset = path.stat(), 0
    with path.open("r+b") as file:
        for text in file:
            line = next(_parse(text)) if text.startswith(_DESCRIBE_JOBS) else None
            if line and any(item[0] in ids for item in line.items):
                kept = _encode((line.kind, [item for item in line.items if item[0] not in ids]))
                os.pwrite(file.fileno(), kept.encode().ljust(len(text.rstrip(b"\0\n"))), offset)
            offset += len(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # The file is as old as before.
