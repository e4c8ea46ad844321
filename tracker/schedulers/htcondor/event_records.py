"""This module works out what an event in a log says about its job, and when it happened."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime, timedelta, tzinfo

from tracker.core.records import Observation, Phase, SchedulerRecord
from tracker.core.usage import Usage
from tracker.hosts.streams import OpenFile
from tracker.jobfiles.wrapper import TOKEN_PREFIX
from tracker.schedulers.htcondor import ads, events, usage
from tracker.schedulers.htcondor.events import LogEvent

SUBMITTED, _EXECUTING, _EVICTED, _TERMINATED, _ABORTED, _HELD, _RELEASED = 0, 1, 4, 5, 9, 12, 13
PHASES: dict[int | None, tuple[Phase, str]] = {
    SUBMITTED: (Phase.QUEUED, "Idle"),
    _EXECUTING: (Phase.RUNNING, "Running"),
    _EVICTED: (Phase.QUEUED, "Evicted"),
    _TERMINATED: (Phase.COMPLETED, "Completed"),
    7: (Phase.QUEUED, "Its shadow failed"),
    _ABORTED: (Phase.CANCELLED, "Removed"),
    10: (Phase.SUSPENDED, "Suspended"),
    11: (Phase.RUNNING, "Running"),
    _HELD: (Phase.HELD, "Held"),
    _RELEASED: (Phase.QUEUED, "Released"),
    24: (Phase.QUEUED, "Its node was lost"),
}
_DURING_A_RUN = (_EVICTED, 7, 10, 11, 24)
"""These events end, suspend or resume a run, and leave the job in the queue."""

_NO_YEAR = re.compile(r"(\d\d)/(\d\d)[ T](.*)")
_MAX_BACKWARD_STEP = timedelta(minutes=5)
"""Several processes write the log, so an event's time may be this much before the previous one."""


class Clock:
    """A `Clock` parses the times of a log's events, which it must be given in order.

    It needs that context because a time may lack its year, or fall in the hour that is repeated
    when summer time ends.
    """

    def __init__(self, zone: tzinfo | None, written: datetime, last: datetime | None) -> None:
        """Start after the event at the time `last`, in a file that was last modified at `written`.

        If `zone` is None, this host's time zone applies.
        """
        self._zone, self._written, self.last = zone, written, last
        self._last_stamp: str | None = None

    def read(self, stamp: str) -> datetime | None:
        """Return the time of the next event in UTC, or None if the stamp is invalid."""
        try:
            if stamp != self._last_stamp:
                self.last, self._last_stamp = self._read(stamp), stamp
        except (ValueError, OverflowError, OSError):
            return None
        return self.last

    def _read(self, stamp: str) -> datetime:
        if not (parts := _NO_YEAR.fullmatch(stamp)):
            return self._to_utc(datetime.fromisoformat(stamp))
        latest = self._written + timedelta(days=2)
        for year in range(latest.year, latest.year - 8, -1):
            with suppress(ValueError):  # The 29th of February does not exist in every year.
                time = self._to_utc(
                    datetime.fromisoformat(f"{year}-{parts[1]}-{parts[2]} {parts[3]}")
                )
                if time <= latest:
                    return time
        raise ValueError(stamp)

    def _to_utc(self, written: datetime) -> datetime:
        local = written if written.tzinfo else written.replace(tzinfo=self._zone)
        time = local.astimezone(UTC)
        if self.last and time < self.last - _MAX_BACKWARD_STEP:
            return local.replace(fold=1).astimezone(UTC)
        return time


def kind_of(event: LogEvent) -> int | None:
    """Return the event's number. A job ad event has the number of the event that triggered it."""
    is_repeat = event.number == events.JOB_AD
    return event.attributes.number("triggereventtypenumber") if is_repeat else event.number


def record(event: LogEvent, at: datetime, success: int | None = None) -> SchedulerRecord | None:
    """Return the record for an event, or None if the event does not change its job's state.

    The record has no `uid`, and does not count restarts. `success` is the job's
    `success_exit_code`, if that is known from elsewhere.
    """
    kind, ad = kind_of(event), event.attributes
    if kind not in PHASES or event.native_id is None:
        return None
    notes = _note(event, TOKEN_PREFIX)
    # The event of a start is logged a little after the time that the schedd has for it.
    started_at = ad.time("jobcurrentstartdate") or at
    found = SchedulerRecord(
        event.native_id,
        *PHASES[kind],
        token=ads.token(notes) or ads.token(ad.text(ads.TOKEN.lower())),
        hosts=ad.host,
        queued_at=at if kind == SUBMITTED else None,
        started_at=started_at if kind == _EXECUTING else None,
        allocation=ad.allocation,
        usage=usage.of_event(ad) if event.number in (_EVICTED, _TERMINATED) else None,
    )
    if kind == _HELD or (kind == SUBMITTED and ad.number("holdreasoncode")):
        return ads.held(found, ad)
    if kind == _ABORTED:
        return ads.removed(found._replace(ended_at=at), ad.text("reason"))
    # This start time is used only if the event for the job's start is missing.
    if kind == _TERMINATED:
        found = found._replace(ended_at=at, started_at=ad.time("jobcurrentstartdate"))
        code, signal = ad.number("returnvalue"), ad.number("terminatedbysignal")
        return ads.exited(found, code, signal, success or ad.number("jobsuccessexitcode"))
    return found


def _note(event: LogEvent, prefix: str) -> str:
    """Return the rest of the last word with this prefix in a submit event's notes, or else ""."""
    words = reversed((event.attributes.text("lognotes") or "").split())
    return next((word.removeprefix(prefix) for word in words if word.startswith(prefix)), "")


def observation(event: LogEvent, at: datetime) -> Observation | None:
    """Return the observation for an event, or None if the event does not change its job's state."""
    found, ad = record(event, at), event.attributes
    if found and kind_of(event) in _DURING_A_RUN:  # The event of its start may be missing.
        found = found._replace(started_at=ad.time("jobcurrentstartdate"))
    before_a_run = kind_of(event) in (SUBMITTED, _RELEASED)
    return found and Observation(found, at, ad.text("owner"), ads.name_of(ad), before_a_run)


def final_records_in(
    log: OpenFile, native_ids: Collection[str], zone: tzinfo | None
) -> list[SchedulerRecord]:
    """Return the final record, with its last run, of each of these jobs whose end is in the log."""
    found = (_final_record(*job) for job in _events_of_each(log, native_ids, zone))
    return list(filter(None, found))


def runs_in(
    log: OpenFile, native_ids: Collection[str], zone: tzinfo | None
) -> list[SchedulerRecord]:
    """Return a record with the usage of each run of these jobs that has ended in the log."""
    return [run for job in _events_of_each(log, native_ids, zone) for run in _ended_runs(*job)]


def _events_of_each(
    log: OpenFile, native_ids: Collection[str], zone: tzinfo | None
) -> list[tuple[list[LogEvent], Clock]]:
    """Return the events that change the state of each job, with a clock to read their times."""
    clock = Clock(zone, datetime.fromtimestamp(log.modified, UTC), None)
    jobs: dict[str | None, list[LogEvent]] = {native_id: [] for native_id in native_ids}
    for event in (stretch.event for stretch in events.stretches(log.stream, 0)):
        if event and event.native_id in jobs and event.number in PHASES:
            jobs[event.native_id].append(event)
    return [(logged, copy(clock)) for logged in jobs.values()]


def _ended_runs(logged: Iterable[LogEvent], clock: Clock) -> Iterator[SchedulerRecord]:
    restarts, started_at = -1, None
    for event in logged:
        found = (at := clock.read(event.stamp)) and record(event, at)
        if not found:
            continue
        if event.number == _EXECUTING:
            restarts, started_at = restarts + 1, found.started_at
        elif started_at and found.phase not in (Phase.RUNNING, Phase.SUSPENDED):
            run = found._replace(started_at=started_at, ended_at=at, restarts=restarts)
            times = Usage(run_seconds=ads.run_seconds(run))
            yield run._replace(usage=times.updated_by(found.usage or times))
            started_at = None


def _final_record(logged: Iterable[LogEvent], clock: Clock) -> SchedulerRecord | None:
    runs, current, success = 0, None, None
    for event in logged:
        if re.fullmatch(r"[0-9]{1,9}", noted := _note(event, ads.SUCCESS_NOTE)):
            success = int(noted)
        found = (at := clock.read(event.stamp)) and record(event, at, success)
        if not found:
            continue
        if found.phase.final:
            run = current or found
            restarts = runs - (current is not None)
            return found._replace(started_at=run.started_at, hosts=run.hosts, restarts=restarts)
        if found.started_at:
            runs, current = runs + 1, found
        elif found.phase in (Phase.QUEUED, Phase.HELD):
            current = None
    return None
