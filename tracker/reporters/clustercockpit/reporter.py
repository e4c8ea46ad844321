"""The `clustercockpit` reporter keeps one record on the server for each run of a job."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial

from tracker.core.errors import InputError, RefusedError, TransientError
from tracker.core.reports import Report
from tracker.core.serialization import Stored
from tracker.core.states import State
from tracker.core.validation import suggest
from tracker.reporters.base import Correction, Delivery, JobFacts, Reporter, ResyncInput
from tracker.reporters.clustercockpit import numbering, runs, sweep
from tracker.reporters.clustercockpit.numbering import PER_RERUN
from tracker.reporters.clustercockpit.server import Key, Server
from tracker.reporters.clustercockpit.settings import CockpitSettings
from tracker.system import log

_DAY = 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry(Stored):
    """An entry is a job's memo. It names the latest reported run, and the server's record of it."""

    attempt: int
    began: int
    number: int
    start: int
    """This is the record's start time. It differs from `began` if another program opened it."""
    is_open: bool = True

    def is_for(self, report: Report) -> bool:
        return (self.attempt, self.began) == (report.attempt, _began(report))


class ClusterCockpit(Reporter[CockpitSettings]):
    Settings = CockpitSettings
    most_at_once = 20

    @cached_property
    def _server(self) -> Server:
        return Server(self.http, self.settings, self.now)

    @property
    def resync_interval(self) -> timedelta | None:
        return self.settings.sweep_interval

    def clusters_named(self) -> Collection[str]:
        return self.settings.clusters

    def scheduler_needed(self) -> tuple[str, str] | None:
        return ("sweep_unmatched", "htcondor") if self.settings.sweep_unmatched else None

    def topics(self, job: JobFacts) -> Collection[str]:
        return [state.value for state in State] if job.cluster in self.settings.clusters else ()

    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> str | None:
        if deliveries[0].job.cluster not in self.settings.clusters:
            return memo  # The cluster has been removed from the settings.
        entry = Entry.from_json(memo) if memo else None
        for position, delivery in enumerate(deliveries, 1):
            entry = self._apply_delivery(
                entry, delivery, [later.report for later in deliveries[position:]]
            )
        return entry.to_json() if entry else None

    def corrections(self, known: ResyncInput) -> Iterator[Correction]:
        for cluster in self.settings.clusters:
            for stop in self._find_stale_records(cluster, known):
                words = f"stop the record {stop.key.number} as {stop.state}, since {stop.why}"
                yield Correction(words, partial(self._stop_stale_record, stop))

    def check_health(self) -> str:
        self.settings.submit_number()
        self.settings.all_accelerators()
        is_recent = self._server.detect()
        found = f"the server is {'1.5 or later' if is_recent else '1.4 or earlier'}"
        if self.settings.api_version and is_recent != self._server.is_recent():
            raise InputError(f"{found}, which api_version contradicts")
        known = self._server.clusters()
        for name in self.settings.clusters.values():
            if known and name not in known:
                raise InputError(f"the server has no cluster {name!r}; {suggest(name, known)}")
        return f"{found}, and takes the token"

    def _find_stale_records(self, cluster: str, known: ResyncInput) -> Iterator[sweep.Stop]:
        """Yield a stop for each running record whose run is over.

        The records are listed first, so that none can be newer than what the scheduler says.
        """
        name = self.settings.clusters[cluster]
        records = [Key(name, *record) for record in self._server.records(name, running=True)]
        if not records:
            return
        oldest = datetime.fromtimestamp(min(key.start or 0 for key in records), UTC)
        ended = list(sweep.of_ended_jobs(records, known.endings(cluster, oldest), self.settings))
        yield from ended
        if not self.settings.sweep_unmatched:
            return
        node, stopped = self.settings.submit_number(), {stop.key for stop in ended}
        procs = {key: numbering.proc_of(key.number, node) for key in records if key not in stopped}
        ours = {key: native_id for key, native_id in procs.items() if native_id}
        jobs = {job.native_id: job for job in known.look_up(cluster, sorted({*ours.values()}))}
        running = known.running(cluster)
        for key, id_ in ours.items():
            if stop := sweep.of_unmatched(key, jobs.get(id_), is_tracked_as_running=id_ in running):
                yield stop

    def _stop_stale_record(self, stop: sweep.Stop) -> None:
        """Stop a record whose run is over.

        A failure that concerns only this record is logged and not raised, because it would
        otherwise end every resync at the same place.
        """
        try:
            self._server.stop(stop.key, stop.at, stop.state)
        except (TransientError, RefusedError) as error:
            log.warning("sweep_failed", job=stop.job_id, reporter=self.name, error=error)
        else:
            log.info("record_swept", job=stop.job_id, reporter=self.name, record=stop.key.number)

    def _apply_delivery(
        self, entry: Entry | None, delivery: Delivery, later: Sequence[Report]
    ) -> Entry | None:
        """Open or stop records as one report requires, and return the job's new entry."""
        report = delivery.report
        if entry and entry.is_open and not entry.is_for(report):
            # The report that would have stopped the previous run's record was given up.
            self._server.stop(
                self._key(delivery, entry.number, entry.start), report.at, runs.PREEMPTED
            )
            entry = replace(entry, is_open=False)

        if not (report.run_began and report.hosts):  # The server takes no run without a host.
            self._stop_if_known(delivery)
            return entry
        if not (entry and entry.is_for(report)):
            entry = self._open_record(
                delivery, is_rerun=bool(entry and entry.attempt == report.attempt)
            )
        if entry.is_open and not report.is_in_a_run:
            entry = self._close_record(entry, delivery, runs.outcome(report, later))
        return entry

    def _open_record(self, delivery: Delivery, *, is_rerun: bool) -> Entry:
        """Open a record for the reported run, or find the one that exists, and return its entry.

        Try the job's own number first, and the rerun's number if the server refuses it. With
        `is_rerun`, the job's own number is known to be taken and is not tried.
        """
        report, began = delivery.report, _began(delivery.report)
        own = runs.numbers(delivery, self.settings).job
        rerun = own + (report.runs - 1) * PER_RERUN
        run, sharing = runs.describe(delivery, self.settings), runs.sharing(report, self.settings)
        entry = Entry(attempt=report.attempt, began=began, number=rerun, start=began)
        for number in [rerun] if is_rerun or rerun == own else [own, rerun]:
            key = self._key(delivery, number, began)
            start = (
                began
                if self._server.start(key, sharing, run)
                else self._find_conflicting_start(key, began)
            )
            if start is not None:
                return replace(entry, number=number, start=start)
        log.info("record_exists", job=delivery.job.id, reporter=self.name, record=rerun)
        return replace(entry, is_open=False)

    def _find_conflicting_start(self, key: Key, began: int) -> int | None:
        """Return the start time of the record that already has this number.

        Return None unless that record is for this run, or is still running.
        """
        for running, since in ((False, began - runs.MAX_SKEW), (True, began - _DAY)):
            window = (since, began + runs.MAX_SKEW)
            for number, start in self._server.records(
                key.cluster, running=running, starting=window
            ):
                if number == key.number:
                    return start
        return None

    def _close_record(self, entry: Entry, delivery: Delivery, state: str) -> Entry:
        """Stop the entry's record, opening it again first if the server cannot find it."""

        def stop(current: Entry) -> bool:
            at = delivery.report.ended_at or delivery.report.at
            return self._server.stop(self._key(delivery, current.number, current.start), at, state)

        if not stop(entry):
            is_rerun = entry.number != runs.numbers(delivery, self.settings).job
            entry = self._open_record(delivery, is_rerun=is_rerun)
            # Versions 1.4.0 and 1.4.1 store a start a little after they have accepted it.
            if entry.is_open and not stop(entry):
                raise TransientError("the server has taken the start, but cannot find it yet")
        return replace(entry, is_open=False)

    def _stop_if_known(self, delivery: Delivery) -> None:
        """Stop any record that another program opened for a run whose start the tracker missed."""
        report = delivery.report
        is_adopted = not delivery.spec.argv
        ends_a_run = report.state.ended and report.was_in_a_run
        if is_adopted and (ends_a_run or runs.may_have_run_unseen(report)):
            key = self._key(delivery, runs.numbers(delivery, self.settings).job, None)
            self._server.stop(key, report.at, runs.state_for(report.state, report.reason))

    def _key(self, delivery: Delivery, number: int, start: int | None) -> Key:
        return Key(self.settings.clusters[delivery.job.cluster], number, start)


def _began(report: Report) -> int:
    return int(report.run_began.timestamp()) if report.run_began else 0
