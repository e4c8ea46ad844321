"""The local queue: a file per job, in a folder named for its stage. One lock covers them all."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from tracker.system.files import make_private_directory, write_private

Stage = Literal["held", "queued", "running"]
LIVE_STAGES: tuple[Stage, ...] = ("held", "queued", "running")


class Ticket(NamedTuple):
    """What a job's file name says, so that listing the queue opens no files."""

    id: int
    token: str

    def __str__(self) -> str:
        return f"{self.id}-{self.token}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    token: str
    argv: list[str]
    workdir: str
    output: str
    error: str
    time_limit: int | None
    environment: dict[str, str] = field(repr=False)
    umask: int = 0o077
    started: float | None = None
    leader: list[Any] | None = None
    """The `Process` that leads the job's process group."""
    ended: float | None = None
    status: int | None = None
    """As `Popen` gives it: negative for a signal."""
    stopped_by: Literal["cancel", "time limit"] | None = None
    problem: str | None = None
    """Why it could not be started."""


class Spool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @contextmanager
    def locked(self, timeout: float = float("inf")) -> Iterator[None]:
        """Every other method but `is_cancel_requested` needs this."""
        if not (self.directory / "lock").exists():
            for name in (*LIVE_STAGES, "ended", "marks"):
                make_private_directory(self.directory / name)
        deadline = time.monotonic() + timeout
        while (lock := _try_lock(self.directory / "lock")) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process keeps {self.directory / 'lock'} locked")
            time.sleep(0.005)
        with lock:
            yield

    def next_id(self) -> int:
        counter = self.directory / "last-id"
        number = int(counter.read_text() or 0) + 1 if counter.exists() else 1
        write_private(counter, str(number).encode())
        return number

    def tickets(self, stage: Stage) -> list[Ticket]:
        names = (path.name.partition("-") for path in (self.directory / stage).iterdir())
        return sorted(Ticket(int(number), token) for number, _, token in names if number.isdigit())

    def read(self, stage: Stage, ticket: Ticket) -> Entry | None:
        return _load(self._path(stage, ticket))

    def write(self, stage: Stage, ticket: Ticket, entry: Entry) -> None:
        _save(self._path(stage, ticket), entry)

    def move(self, ticket: Ticket, source: Stage, target: Stage) -> None:
        self._path(source, ticket).rename(self._path(target, ticket))

    def end(self, stage: Stage, ticket: Ticket, entry: Entry | None) -> None:
        """With no entry, nobody saw how the job ended, and it leaves no record."""
        if entry:
            record = replace(entry, ended=time.time(), environment={})
            _save(self.directory / "ended" / str(ticket.id), record)
        self._path(stage, ticket).unlink()
        for mark in ("cancel", "supervisor"):
            self._mark(ticket, mark).unlink(missing_ok=True)

    def ended(self, number: int) -> Entry | None:
        return _load(self.directory / "ended" / str(number))

    def forget(self, number: int) -> None:
        (self.directory / "ended" / str(number)).unlink(missing_ok=True)

    def cancel(self, stage: Stage, ticket: Ticket) -> None:
        if stage == "running":
            self._mark(ticket, "cancel").touch()
        else:
            self.end_as_cancelled(stage, ticket)

    def end_as_cancelled(self, stage: Stage, ticket: Ticket) -> None:
        entry = self.read(stage, ticket)
        self.end(stage, ticket, entry and replace(entry, stopped_by="cancel"))

    def is_cancel_requested(self, ticket: Ticket) -> bool:
        return self._mark(ticket, "cancel").exists()

    def supervise(self, ticket: Ticket) -> IO[bytes] | None:
        """Claims a running job until the file is closed. None if a live process has the claim."""
        return _try_lock(self._mark(ticket, "supervisor"))

    def orphans(self) -> list[Ticket]:
        """The running jobs whose supervisor has died."""
        found = []
        for ticket in self.tickets("running"):
            if claim := self.supervise(ticket):
                claim.close()
                found.append(ticket)
        return found

    def startable(self, max_running: int) -> list[Ticket]:
        free = max_running - len(self.tickets("running"))
        return self.tickets("queued")[:free] if free > 0 else []

    def _path(self, stage: Stage, ticket: Ticket) -> Path:
        return self.directory / stage / str(ticket)

    def _mark(self, ticket: Ticket, kind: str) -> Path:
        return self.directory / "marks" / f"{ticket.id}.{kind}"


def _try_lock(path: Path) -> IO[bytes] | None:
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            return None
        raise
    return file


def _save(path: Path, entry: Entry) -> None:
    write_private(
        path, json.dumps({name: getattr(entry, name) for name in Entry.__slots__}).encode()
    )


def _load(path: Path) -> Entry | None:
    """None for a file that is missing, or that a power cut has left empty."""
    try:
        return Entry(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return None
