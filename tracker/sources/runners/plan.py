"""This module decides what one poll does about each pool, from what that poll has seen."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from tracker.core.states import State
from tracker.sources.base import Errand, JobToSubmit
from tracker.sources.runners import demand, labels, verdicts
from tracker.sources.runners.errands import Errands
from tracker.sources.runners.files import Order
from tracker.sources.runners.launch import Launcher
from tracker.sources.runners.runner import Runner
from tracker.sources.runners.service import CiJob, Listing, Pool, Status
from tracker.sources.runners.stoppages import Record


class Plan:
    """A plan only collects what is to be done. `judge` must be called before `serve`."""

    def __init__(
        self,
        launcher: Launcher,
        errands: Errands,
        listing: Listing,
        runners: Sequence[Runner],
        set_ups: Mapping[str, str],
        now: datetime,
    ) -> None:
        """`set_ups` has the present digest of each profile, and is empty if none can be run."""
        self._launcher, self._errands, self._listing = launcher, errands, listing
        self._runners, self._set_ups, self._now = runners, set_ups, now
        self._title = launcher.service.title
        self.waiting = self._waiting_by_pool()
        self.records: dict[Pool, Record] = {}
        self.unjudged: list[str] = []
        self.to_submit: list[JobToSubmit] = []
        self.cancels: dict[int, str] = {}
        self.errands: list[Errand] = []

    def judge(self, records: Mapping[Pool, Record]) -> None:
        """Count each runner that has taken a CI job for its pool, and each that failed against."""
        self.records = {
            pool: record
            for pool, record in records.items()
            if (not self._set_ups or record.set_up == self._set_ups.get(pool.profile))
            and not (record.is_stale(self._now) and pool not in self.waiting)
        }
        for runner in self._runners:
            if runner.taken and not runner.bound_to:
                self.records.pop(runner.pool, None)
            if not self._is_settled(runner):
                self.unjudged.append(runner.name)
            elif not runner.has_worked and self._is_up_to_date(runner):
                self._count_failure(runner)

    def serve(self) -> None:
        """Give each pool as many runners as it has waiting CI jobs."""
        unclaimed = defaultdict(list)
        for runner in self._runners:
            if runner.is_bound:
                self._watch(runner)
            elif not (runner.job.state.ended or runner.is_dismissed or self._is_spent(runner)):
                unclaimed[runner.pool].append(runner)
        unserved = [
            (job, pool)
            for pool in dict.fromkeys([*self.waiting, *unclaimed])
            for job in self._serve(pool, unclaimed[pool])
        ]
        for job, pool in sorted(unserved, key=lambda item: item[0].queued_at):
            if set_up := self._set_ups.get(pool.profile):
                self.to_submit.append(self._launcher.order(job, pool.profile, set_up))

    def _waiting_by_pool(self) -> dict[Pool, list[CiJob]]:
        """Return the waiting CI jobs, oldest first, less those taken since the listing."""
        taken = {runner.taken.ref for runner in self._runners if runner.taken}
        found = defaultdict(list)
        distinct = {job.ref: job for job in self._listing.jobs}
        for job in sorted(distinct.values(), key=lambda job: job.queued_at):
            scope = self._launcher.service.scope_of(job.ref.repository)
            is_served = scope not in self._listing.refused and job.ref not in taken
            if job.profile and job.status is Status.WAITING and is_served:
                found[Pool(job.profile, scope)].append(job)
        return dict(found)

    def _demand(self, pool: Pool) -> list[CiJob]:
        waiting = () if self._refusal(pool) else self.waiting.get(pool, ())
        return [job for job in waiting if not job.obstacle]

    def _refusal(self, pool: Pool) -> str | None:
        return self._listing.refused.get(pool.scope) or self._listing.blocked.get(pool.profile)

    def _is_settled(self, runner: Runner) -> bool:
        """Return whether the runner's job has ended, and nothing more will be learnt about it."""
        is_unexplained = runner.is_in_doubt or (runner.has_worked and not runner.is_bound)
        return runner.job.state.ended and (not is_unexplained or runner.is_overdue(self._now))

    def _is_up_to_date(self, runner: Runner) -> bool:
        return runner.job.labels[labels.SET_UP] == self._set_ups.get(runner.pool.profile)

    def _is_spent(self, runner: Runner) -> bool:
        """Return whether a runner has run some CI job, which therefore waits no more."""
        return runner.has_worked and runner.has_exited

    def _count_failure(self, runner: Runner) -> None:
        pool, is_awaited = runner.pool, bool(self._demand(runner.pool))
        if failure := verdicts.failure_of(runner, self._title, is_awaited=is_awaited):
            record = self.records.get(pool) or Record(set_up=self._set_ups[pool.profile])
            self.records[pool] = record.after(failure, runner.job.id, self._now)

    def _watch(self, runner: Runner) -> None:
        """End the job of a runner that outlives its CI job."""
        ended_at = runner.taken and runner.taken.ended_at
        patience = self._launcher.settings.idle_timeout
        if not ended_at or self._now - ended_at < patience or runner.job.state.ended:
            return
        if runner.job.state is not State.RUNNING:
            self.cancels[runner.job.id] = f"{self._title}: the job that its runner took has ended"
        elif not runner.has_exited and runner.notes.order != Order.KILL:
            self.errands.append(self._errands.kill(runner))

    def _serve(self, pool: Pool, unclaimed: Sequence[Runner]) -> Sequence[CiJob]:
        """Deal with a pool's unclaimed runners, and return the CI jobs that call for more."""
        record, kept = self.records.get(pool), list[Runner]()
        for runner in unclaimed:
            if runner.job.cluster != self._launcher.cluster.name:
                # One that has started on another host may be busy, and ends itself if it is not.
                if runner.notes.exist or not runner.has_started:
                    self._drop(runner, "its source has moved to another cluster")
            elif why := self._why_useless(runner, record):
                self._drop(runner, why)
            else:
                kept.append(runner)
        needed, surplus, unserved = demand.balance(self._demand(pool), kept)
        self.errands += [self._errands.register(r) for r in needed if r.notes.wants_secret]
        refusal = self._refusal(pool)
        if refusal or pool.scope not in self._listing.incomplete:
            # An obstacle may pass before the runner starts, so it costs no place in the queue.
            held_up = {job.ref for job in self.waiting.get(pool, ()) if job.obstacle}
            for runner in surplus:
                if refusal or runner.has_started or runner.started_for not in held_up:
                    self._drop(runner, refusal or f"{self._title}: no job waits for this runner")
        if record and record.is_stopped:
            return unserved[:1] if record.allows_trial(self._now) and not kept else ()
        return unserved

    def _why_useless(self, runner: Runner, record: Record | None) -> str | None:
        """Say why a runner should not be used, however many CI jobs wait."""
        if runner.has_started or runner.has_exited:
            return None
        is_pending = runner.job.state is State.PENDING
        if is_pending and self._set_ups and not self._is_up_to_date(runner):
            return "its profile or the runner has changed, so another job takes its place"
        if record and record.is_stopped and self._is_up_to_date(runner):
            is_trial = record.next_trial is not None and record.next_trial <= runner.job.created_at
            if record.is_final or (is_pending and not is_trial):
                return f"its profile is stopped, since {record.why}"
        return None

    def _drop(self, runner: Runner, why: str) -> None:
        if runner.has_worked or runner.has_exited:
            return
        if runner.notes.exist:
            self.errands.append(self._errands.dismiss(runner, why))
        else:
            self.cancels[runner.job.id] = why
