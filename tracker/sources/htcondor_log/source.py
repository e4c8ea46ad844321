"""This module turns a log's events into observations, and asks the schedd for what is missing."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, Field, InstanceOf

from tracker.core.records import AdoptableJob, Allocation, Observation, Phase, SchedulerRecord
from tracker.core.request import LabelName, LabelValue
from tracker.core.states import Reason
from tracker.core.validation import FullPath, PositiveDuration
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.htcondor import ads, event_records
from tracker.schedulers.htcondor.adapter import HTCondor
from tracker.sources.base import PollInput, PollResult, Source, SourceSettings
from tracker.sources.htcondor_log import files
from tracker.sources.htcondor_log.reader import Cursor, Reader
from tracker.system import log
from tracker.system.files import describe

_PAUSE_AFTER_FAILURE = timedelta(minutes=1)
_MAX_TIME_DIFFERENCE = timedelta(minutes=14)
"""A logged submit time that is further than this from the schedd's suggests a wrong time zone."""
_CLOCK_SKEW = timedelta(minutes=1)


def _parse_zone(name: object) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone such as Europe/Berlin or UTC") from None


def _parse_start(value: object) -> object:
    try:
        return value if value in ("beginning", "end") else datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError('must be "beginning", "end", or a time such as 2026-03-01T12:00') from None


class LogSettings(SourceSettings):
    path: FullPath
    poll_interval: PositiveDuration = timedelta(seconds=5)
    timezone: Annotated[InstanceOf[ZoneInfo], BeforeValidator(_parse_zone)] | None = None
    start_at: Annotated[Literal["beginning", "end"] | datetime, BeforeValidator(_parse_start)] = (
        "beginning"
    )
    check_interval: PositiveDuration = timedelta(hours=1)
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)


class HTCondorLog(Source[LogSettings]):
    Settings = LogSettings
    scheduler = "htcondor"
    needs_this_machine = "reads the log on the tracker's own machine"
    follows = True
    awaits_ends = False

    _failure: tuple[datetime, str] | None = None
    """This holds the time and the error of the last query that failed."""

    def poll(self, poll_input: PollInput) -> PollResult:
        settings, now = self.settings, poll_input.now
        first = Cursor(check=(now + settings.check_interval).timestamp())
        cursor = Cursor.from_json(poll_input.cursor) if poll_input.cursor else first
        if cursor.checking and not self.cluster.has_no_commands():
            return self._check_against_schedd(replace(cursor, checking=False), poll_input)

        with self._files() as found:
            reader = Reader(found, cursor, settings.timezone)
            if poll_input.cursor is None and settings.start_at == "end":
                reader.skip_to_the_end()
            batch = reader.read()
        assert isinstance(self.cluster, HTCondor)
        self.cluster.choose_projects(event.attributes for _, event in batch)
        start = self._start_time()
        converted = (
            event_records.observation(e, at) for at, e in batch if start is None or at >= start
        )
        observations, cursor = list(filter(None, converted)), reader.cursor
        if self.cluster.has_no_commands():  # There is nothing but the log to go by.
            return self._result(observations, replace(cursor, checking=False), more=reader.more)
        try:
            observations = self._with_owners(observations, now)
        except QueryFailedError:  # The check against the schedd will find the owners.
            cursor = replace(cursor, gap=cursor.gap or observations[0].at.timestamp())
        observations = self._with_success_codes(observations, now)
        is_due = cursor.gap is not None or now.timestamp() >= (cursor.check or 0)
        cursor = replace(cursor, checking=is_due and not reader.more)
        return self._result(observations, cursor, more=reader.more or is_due)

    def check_health(self) -> str:
        with self._files() as found:
            return f"{self.settings.path} can be read; files with events: {len(found)}"

    @contextmanager
    def _files(self) -> Iterator[Sequence[files.LogFile]]:
        try:
            with files.opened(Path(self.settings.path)) as found:
                yield found
        except OSError as error:
            raise QueryFailedError(f"cannot read the event log: {describe(error)}") from None

    def _start_time(self) -> datetime | None:
        start = self.settings.start_at
        if isinstance(start, str):
            return None
        return (start if start.tzinfo else start.replace(tzinfo=self.settings.timezone)).astimezone(
            UTC
        )

    def _with_owners(self, observations: list[Observation], now: datetime) -> list[Observation]:
        """Ask the schedd for the owners of new jobs, because most pools' logs do not name them."""
        ownerless = {
            seen.record.native_id: seen
            for seen in observations
            if seen.record.queued_at and not seen.owner
        }
        if not ownerless:
            return observations
        with self._querying(now):
            known_jobs = {job.native_id: job for job in self.cluster.look_up(list(ownerless), None)}
        for native_id in list(ownerless.keys() & known_jobs.keys())[:1]:
            logged, submitted = ownerless[native_id].at, known_jobs[native_id].records[0].queued_at
            if submitted and abs(logged - submitted) > _MAX_TIME_DIFFERENCE:
                log.warning("timezone_wrong", source=self.name, logged=logged, submitted=submitted)
        return [
            _add_job_facts(seen, known_jobs.get(seen.record.native_id)) for seen in observations
        ]

    def _with_success_codes(
        self, observations: list[Observation], now: datetime
    ) -> list[Observation]:
        """Ask the schedd whether a job's exit code is its `success_exit_code`, before it fails.

        If the schedd does not answer, the log's own account stands.
        """
        assert isinstance(self.cluster, HTCondor)
        failed = [s.record.native_id for s in observations if s.record.reason is Reason.EXIT_CODE]
        codes: dict[str, int] = {}
        if failed:
            with suppress(QueryFailedError), self._querying(now):
                codes = self.cluster.success_codes(failed)
        return [
            _apply_success_code(seen, codes.get(seen.record.native_id)) for seen in observations
        ]

    def _check_against_schedd(self, cursor: Cursor, poll_input: PollInput) -> PollResult:
        """Observe every live job by asking the schedd, to make up for any events that were lost.

        This also covers losses that the reader did not notice.
        """
        now, live = poll_input.now, {str(job.native_id) for job, _ in poll_input.live()}
        try:
            with self._querying(now):
                known_jobs = self._query_schedd(live, cursor.gap)
        except QueryFailedError as error:
            problem = f"cannot check the log against the schedd: {error}"
            return replace(self._result((), cursor), error=problem)
        now = self.now()  # The answer may cover events that were logged during the query.
        gone = live - {job.native_id for job in known_jobs}
        pause = self.cluster.settings.lost_after if gone else self.settings.check_interval
        observations = [
            *(Observation(job.records[-1], now, job.owner, job.name) for job in known_jobs),
            *(Observation(_lost_record(native_id), now) for native_id in sorted(gone)),
        ]
        return self._result(
            observations, replace(cursor, gap=None, check=(now + pause).timestamp())
        )

    def _result(
        self, observations: Sequence[Observation], cursor: Cursor, *, more: bool = False
    ) -> PollResult:
        labels = self.settings.labels
        return PollResult(
            observations=observations, labels=labels, cursor=cursor.to_json(), more=more
        )

    @contextmanager
    def _querying(self, now: datetime) -> Iterator[None]:
        """Guard a query of the schedd, and fail at once if the last one failed within a minute.

        Otherwise a schedd that hangs would slow down every batch of the log.
        """
        if self._failure and timedelta(0) <= now - self._failure[0] < _PAUSE_AFTER_FAILURE:
            raise QueryFailedError(self._failure[1])
        try:
            yield
        except QueryFailedError as error:
            log.warning("query_failed", source=self.name, error=error)
            self._failure = now, str(error)
            raise

    def _query_schedd(self, live: Collection[str], gap: float | None) -> Sequence[AdoptableJob]:
        """Return the schedd's records of the live jobs, and of any job that a gap may have hidden.

        The queue is asked first, because jobs move from the queue to the history.
        """
        assert isinstance(self.cluster, HTCondor)
        found = {job.native_id: job for job in self.cluster.list_adoptable(all_users=True)}
        if gap is None:  # Any other job is from before `start_at`, or comes later in the log.
            found = {native_id: job for native_id, job in found.items() if native_id in live}
        else:
            since = datetime.fromtimestamp(gap, UTC) - _CLOCK_SKEW
            found |= {job.native_id: job for job in self.cluster.ended_since(since)}
        missing = [native_id for native_id in live if native_id not in found]
        return [*found.values(), *self.cluster.look_up(missing, None)]


def _add_job_facts(observation: Observation, job: AdoptableJob | None) -> Observation:
    """Add the owner, name, project and initial hold from the schedd to a submit observation."""
    if job is None or observation.record.queued_at is None:
        return observation
    listed = job.records[-1]
    project = (listed.allocation or Allocation()).project
    record = observation.record._replace(allocation=Allocation(project=project))
    if listed.phase is Phase.HELD and not listed.restarts:  # Submitting on hold logs no event.
        record = record._replace(phase=listed.phase, reason=listed.reason, detail=listed.detail)
    return observation._replace(record=record, owner=job.owner, name=job.name)


def _apply_success_code(observation: Observation, success: int | None) -> Observation:
    record = observation.record
    if success is None or record.reason is not Reason.EXIT_CODE:
        return observation
    return observation._replace(record=ads.exited(record, record.exit_code, None, success))


def _lost_record(native_id: str) -> SchedulerRecord:
    detail = "its end is not in the log, and the schedd has no record of it"
    return SchedulerRecord(native_id, Phase.FAILED, detail, Reason.LOST)
