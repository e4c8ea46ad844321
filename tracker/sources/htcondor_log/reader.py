"""This module reads the event log from its cursor onwards, and notices when events were missed."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo

from tracker.core.serialization import Stored
from tracker.schedulers.htcondor import event_records, events
from tracker.schedulers.htcondor.event_records import Clock
from tracker.schedulers.htcondor.events import LogEvent
from tracker.sources.base import MAX_OBSERVATIONS
from tracker.sources.htcondor_log.files import LogFile
from tracker.system import log


@dataclass(frozen=True, slots=True, kw_only=True)
class Cursor(Stored):
    """A cursor says how far the log has been read. Its times are in seconds since the epoch."""

    digest: str | None = None
    inode: int | None = None
    began: float | None = None
    """This is the time of the first event in the file that `digest` and `inode` identify."""
    offset: int = 0
    last: float | None = None
    """This is the time of the last event that was read."""
    gap: float | None = None
    """Some events since this time are missing, and no query of the schedd has replaced them yet."""
    check: float | None = None
    """The next query of the schedd is due at this time."""
    checking: bool = False
    """True if that query is due, and everything that was in the log has been stored."""


class Reader:
    """A reader returns one batch of events, and moves its `cursor` past them."""

    def __init__(self, files: Sequence[LogFile], cursor: Cursor, zone: tzinfo | None) -> None:
        self.cursor = cursor
        self.more = False
        self._files = files
        self._zone = zone

    def skip_to_the_end(self) -> None:
        if self._files:
            self._move_cursor(self._files[-1], self._files[-1].offset_of_the_end())

    def read(self) -> list[tuple[datetime, LogEvent]]:
        """Return the next batch of events with their times, and set `more` if others remain.

        A job ad event is merged into the event that it repeats, to add the job's attributes. Other
        jobs' events may lie between the two. The batch ends early if a native id in it is reused.
        """
        batch: list[tuple[datetime, LogEvent]] = []
        latest: dict[str | None, LogEvent] = {}
        with closing(self._events()) as unread:
            for at, event in unread:
                previous = latest.get(event.native_id)
                if previous and _repeats(event, previous):
                    previous.attributes.update(event.attributes)
                    continue
                is_reused = event.number == event_records.SUBMITTED and event.native_id in latest
                if len(batch) >= MAX_OBSERVATIONS or is_reused:
                    self.more = True
                    break
                batch.append((at, event))
                latest[event.native_id] = event
        return batch

    def _events(self) -> Generator[tuple[datetime, LogEvent], None, None]:
        """Yield the unread events with their times.

        The cursor moves past an event only when the next one is requested, or when none is left.
        """
        for file in self._unread_files():
            if file.digest != self.cursor.digest:
                self._move_cursor(file, 0)
            last = self.cursor.last
            clock = Clock(
                self._zone, file.written, datetime.fromtimestamp(last, UTC) if last else None
            )
            offset = self.cursor.offset
            try:
                for stretch in file.after(offset):
                    event = stretch.event
                    at = clock.read(event.stamp) if event else None
                    if stretch.damaged or not at:
                        self._record_gap("log_damaged", file, last, byte=stretch.start)
                    if at and event and event.native_id:
                        yield at, event
                    offset, last = stretch.end - file.first.start, at.timestamp() if at else last
            finally:
                self.cursor = replace(self.cursor, offset=offset, last=last)
            if file is not self._files[-1] and file.first.start + offset < file.size:
                self._record_gap("log_damaged", file, last, byte=file.first.start + offset)

    def _unread_files(self) -> Sequence[LogFile]:
        """Return the files from the cursor's onwards, and record a gap if its place is lost."""
        cursor, files = self.cursor, self._files
        if cursor.digest is None:
            return files
        same = [n for n, file in enumerate(files) if file.digest == cursor.digest]
        if not same:  # The cursor's file was deleted by a rotation, or emptied.
            later = [
                f
                for f in files
                if (self._first_event_time(f) or float("inf")) >= (cursor.began or 0)
            ]
            if later:
                self._record_gap("log_gap", later[0], cursor.last)
            return later
        current = next((n for n in same if files[n].inode == cursor.inode), same[-1])
        file = files[current]
        is_shorter = file.first.start + cursor.offset > file.size
        if is_shorter or file.inode != cursor.inode:  # logrotate's copytruncate does this.
            self._record_gap("log_gap", file, cursor.last)
            self._move_cursor(file, file.offset_of_the_end() if is_shorter else cursor.offset)
        return files[current:]

    def _move_cursor(self, file: LogFile, offset: int) -> None:
        self.cursor = replace(
            self.cursor,
            digest=file.digest,
            inode=file.inode,
            began=self._first_event_time(file),
            offset=offset,
        )

    def _first_event_time(self, file: LogFile) -> float | None:
        event = file.first.event
        at = Clock(self._zone, file.written, None).read(event.stamp) if event else None
        return at.timestamp() if at else None

    def _record_gap(self, action: str, file: LogFile, since: float | None, **where: int) -> None:
        """Log that events are missing, and note in the cursor since when."""
        log.warning(action, file=file.path, **where)
        since = self.cursor.gap or since or self._first_event_time(file) or file.written.timestamp()
        self.cursor = replace(self.cursor, gap=since)


def _repeats(event: LogEvent, previous: LogEvent) -> bool:
    return event.number == events.JOB_AD and event_records.kind_of(event) == previous.number
