"""This module stores the local queue on disk.

Each job is one file, in a directory that is named for the job's stage in the queue. One lock covers
the whole spool. Running supervisors outlive an upgrade, so the format must stay the same.
"""

import errno
import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from tracker.system.files import make_private_directory, open_regular, read_regular, write_private

Stage = Literal["held", "queued", "running"]
LIVE_STAGES: tuple[Stage, ...] = ("held", "queued", "running")
_START_SECONDS = 10


class Ticket(NamedTuple):
    """A `Ticket` is a job's file name. It holds the id and token, so a listing opens no files."""

    id: int
    token: str

    def __str__(self) -> str:
        return f"{self.id}-{self.token}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """An `Entry` is the content of a job's file: what to run, and later how the run went."""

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
    """These are the fields of the `Process` that leads the job's process group."""
    ended: float | None = None
    status: int | None = None
    """The exit status is as `Popen` gives it: negative if a signal killed the job."""
    stopped_by: Literal["cancel", "time limit"] | None = None
    problem: str | None = None
    """This message says why the job could not be started."""


class Spool:
    """A `Spool` is the directory that holds one queue of local jobs, or of hooks."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @contextmanager
    def locked(self, timeout: float = float("inf"), *, may_create: bool = True) -> Iterator[None]:
        """Lock the spool for the block. Raise `TimeoutError` if that takes over `timeout` seconds.

        Callers must hold this lock for every other method except `is_cancel_requested`, and
        except that a supervisor may `write` the job that it has claimed.
        """
        if not (self.directory / "lock").exists():
            if not may_create:
                raise FileNotFoundError(errno.ENOENT, "the spool is gone", str(self.directory))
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
        try:
            number = int(read_regular(counter)) + 1
        except (OSError, ValueError):  # The spool is new, or the file has been damaged.
            live = (ticket.id for stage in LIVE_STAGES for ticket in self.tickets(stage))
            number = max([0, *live, *self.ended_ids()]) + 1
        write_private(counter, str(number).encode())
        return number

    def tickets(self, stage: Stage) -> list[Ticket]:
        """Return the jobs in a stage, in the order of their ids."""
        names = (path.name.partition("-") for path in (self.directory / stage).iterdir())
        return sorted(Ticket(int(number), token) for number, _, token in names if number.isdigit())

    def read(self, stage: Stage, ticket: Ticket) -> Entry | None:
        return _load(self._path(stage, ticket))

    def write(self, stage: Stage, ticket: Ticket, entry: Entry) -> None:
        _save(self._path(stage, ticket), entry)

    def move(self, ticket: Ticket, source: Stage, target: Stage) -> None:
        self._path(source, ticket).rename(self._path(target, ticket))

    def end(self, stage: Stage, ticket: Ticket, entry: Entry | None) -> None:
        """Remove a job from the queue, and keep `entry` as its accounting record.

        Pass None if nobody saw how the job ended. The job then leaves no record.
        """
        if entry:
            record = replace(entry, ended=time.time(), environment={})
            _save(self.directory / "ended" / str(ticket.id), record)
        self._path(stage, ticket).unlink()
        for mark in ("cancel", "supervisor"):
            self._mark(ticket, mark).unlink(missing_ok=True)

    def ended(self, number: int) -> Entry | None:
        """Return the accounting record of a job that has ended, or None if there is none."""
        return _load(self.directory / "ended" / str(number))

    def ended_ids(self) -> list[int]:
        """Return the ids that have an accounting record."""
        names = (path.name for path in (self.directory / "ended").iterdir())
        return [int(name) for name in names if name.isdigit()]

    def forget(self, number: int) -> None:
        """Delete a job's accounting record."""
        (self.directory / "ended" / str(number)).unlink(missing_ok=True)
        self.usage_file(number).unlink(missing_ok=True)

    def usage_file(self, number: int) -> Path:
        """Return where a job's supervisor leaves what the job used, before it records the end."""
        return self.directory / "ended" / f"{number}.usage"

    def cancel(self, stage: Stage, ticket: Ticket) -> None:
        """Cancel a waiting job at once, or ask the supervisor of a running job to stop it."""
        if stage == "running":
            self._mark(ticket, "cancel").touch()
        else:
            self.end_as_cancelled(stage, ticket)

    def end_as_cancelled(self, stage: Stage, ticket: Ticket) -> None:
        entry = None
        with suppress(OSError):  # The job can be cancelled all the same, but it leaves no record.
            entry = self.read(stage, ticket)
        self.end(stage, ticket, entry and replace(entry, stopped_by="cancel"))

    def is_cancel_requested(self, ticket: Ticket) -> bool:
        return self._mark(ticket, "cancel").exists()

    def supervise(self, ticket: Ticket) -> IO[bytes] | None:
        """Claim a job for this process, until the returned file is closed.

        Return None if a live process already has the claim.
        """
        return _try_lock(self._mark(ticket, "supervisor"))

    def stand_by(self) -> IO[bytes] | None:
        """Mark this process as the supervisor that takes the next job, until the file is closed.

        Return None if another process has that mark, or if it cannot be made.
        """
        with suppress(OSError):
            return _try_lock(self.directory / "stand-by")
        return None

    def has_a_stand_by(self) -> bool:
        with suppress(OSError):
            if (mark := _try_lock(self.directory / "stand-by")) is None:
                return True
            mark.close()
        return False

    def orphans(self) -> list[Ticket]:
        """Return the running jobs whose supervisor has died, and that another can take over."""
        return [ticket for ticket in self.tickets("running") if self._is_free("running", ticket)]

    def startable(self, max_running: int) -> list[Ticket]:
        """Return the oldest queued jobs, as many as can start without exceeding `max_running`."""
        free = max_running - len(self.tickets("running"))
        if free <= 0:
            return []
        return list(islice((t for t in self.tickets("queued") if self._is_free("queued", t)), free))

    def obstacles(self, max_running: int) -> dict[Ticket, OSError]:
        """Return the jobs that a file holds up, of those that run and of the next few in line."""
        found = {}
        looked_at: dict[Stage, list[Ticket]] = {
            "running": self.tickets("running"),
            "queued": self.tickets("queued")[:max_running],
        }
        for stage, tickets in looked_at.items():
            for ticket in tickets:
                try:
                    self._check(stage, ticket)
                except OSError as error:
                    found[ticket] = error
        return found

    def _check(self, stage: Stage, ticket: Ticket) -> None:
        """Raise `OSError` if a job's files cannot be used, or if its start hangs."""
        entry = self.read(stage, ticket)
        if claim := self.supervise(ticket):
            claim.close()
        elif entry and not (entry.leader or entry.problem):
            moved_at = self._path(stage, ticket).stat().st_ctime
            if time.time() - moved_at > _START_SECONDS:
                silence = "this file, or the directory that the job starts in, gives no answer"
                raise OSError(errno.ETIMEDOUT, silence, entry.output)

    def _is_free(self, stage: Stage, ticket: Ticket) -> bool:
        """Return whether a supervisor could claim a job, and read it."""
        with suppress(OSError):
            if claim := self.supervise(ticket):
                claim.close()
                self.read(stage, ticket)
                return True
        return False

    def _path(self, stage: Stage, ticket: Ticket) -> Path:
        return self.directory / stage / str(ticket)

    def _mark(self, ticket: Ticket, kind: str) -> Path:
        return self.directory / "marks" / f"{ticket.id}.{kind}"


def _try_lock(path: Path) -> IO[bytes] | None:
    """Return the file, open and exclusively locked, or None if it is already locked."""
    file = open_regular(path, "ab")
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
    """Read an entry. Return None if the file is missing, or if a power cut has left it empty."""
    try:
        return Entry(**json.loads(read_regular(path)))
    except (FileNotFoundError, ValueError, TypeError):
        return None
