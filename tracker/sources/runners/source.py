"""The base of the sources that start runners. It gathers what a poll needs, and hands on a plan."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TypeVar

from tracker.core.errors import InputError, TransientError
from tracker.core.job import Verdict
from tracker.core.request import Request
from tracker.jobfiles.verification import Verification, VerificationInput
from tracker.sources.base import AmendmentInput, Deferral, Errand, PollInput, PollResult, Source
from tracker.sources.runners import binding, labels, notices, troubles, verdicts
from tracker.sources.runners.cursor import Cursor
from tracker.sources.runners.errands import Errands
from tracker.sources.runners.files import Notes, RunnerFiles
from tracker.sources.runners.launch import Launcher
from tracker.sources.runners.plan import Plan
from tracker.sources.runners.runner import Runner
from tracker.sources.runners.service import CiService, Listing, Pool
from tracker.sources.runners.settings import Profile, RunnerSettings
from tracker.system.files import describe

S = TypeVar("S", bound=RunnerSettings[Profile])


class RunnerSource(Source[S]):
    """A subclass gives its `Settings`, and builds its `CiService`."""

    verifies_from_polls = True
    amends = True
    glance_interval = timedelta(seconds=3)
    _finals: Mapping[tuple[int, datetime], Verdict] = {}
    """The last poll's verdicts, each by its job's id and the time of the scheduler's verdict."""
    _seen_waiting: frozenset[str] = frozenset()
    """The runners that a poll or a glance has found waiting for the tracker."""

    @abstractmethod
    def build_service(self) -> CiService:
        """Return the service, without contacting it or the cluster's host."""

    @cached_property
    def service(self) -> CiService:
        return self.build_service()

    @cached_property
    def _launcher(self) -> Launcher:
        return Launcher(self.name, self.settings, self.cluster, self.service)

    @property
    def _files(self) -> RunnerFiles:
        return RunnerFiles(self.cluster.host, self.name)

    @contextmanager
    def aborting(self) -> Iterator[None]:
        with super().aborting(), self.service.http.aborting():
            yield

    def max_active(self, group: str) -> int | None:
        profiles = self.settings.profiles.items()
        caps = (own.max_active for name, own in profiles if self._launcher.group(name) == group)
        return min(filter(None, caps), default=None)

    def sample_requests(self) -> Mapping[str, Request]:
        return {f"profile {name}": self._launcher.sample(name) for name in self.settings.profiles}

    def check_health(self) -> str:
        return self.service.check_health()

    def has_news(self, poll_input: PollInput) -> bool:
        """Return whether a runner has begun to wait for its registration or for its verdict."""
        if not (self.service.can_spare_a_poll() and (live := poll_input.live())):
            return False
        waiting = {f"{job.key} exited" for job, verdict in live if verdict}
        if any(job.native_id and labels.JOB not in job.labels for job, _ in live):
            waiting |= {name for name, notes in self._read_notes().items() if notes.wants_secret}
        seen, self._seen_waiting = self._seen_waiting, frozenset(waiting)
        return not waiting <= seen

    def poll(self, poll_input: PollInput) -> PollResult:
        service, now = self.service, poll_input.now
        cursor = Cursor.model_validate_json(poll_input.cursor or "{}")
        runners, listing, notes = self._survey(poll_input, cursor)
        set_ups, mistakes = self._set_ups()
        errands = Errands(service, self._files)
        plan = Plan(self._launcher, errands, listing, runners, set_ups, now)
        plan.judge(dict(cursor.records))
        plan.serve()
        self._finals = dict(self._final_verdicts(runners, now))

        problems = troubles.of_pools(
            plan, listing, runners, self.cluster, is_installed=not mistakes
        )
        due = list(notices.due(plan.waiting, problems))
        told = notices.Notices(service, cursor.notices)
        unsure = {it.pool for it in told.given if it.pool.scope in listing.incomplete}
        # A runner's files are the evidence for its judgement, so they go once that is stored.
        in_use = {runner.name for runner in runners}

        def next_cursor() -> str:
            return Cursor(
                last_id=max([cursor.last_id, *(runner.job.id for runner in runners)]),
                unjudged=plan.unjudged,
                records=list(plan.records.items()),
                notices=told.given,
            ).model_dump_json()

        trouble, error = troubles.of_source(plan, listing, mistakes, now)
        return PollResult(
            descriptions=list(binding.descriptions(runners, service.title)),
            errands=[
                *([Errand(None, self._launcher.prepare)] if plan.to_submit else ()),
                *plan.errands,
                *told.errands(due, unsure | problems.keys()),
                *(errands.clean_up(name, notes[name]) for name in notes.keys() - in_use),
            ],
            to_submit=plan.to_submit,
            cancels=plan.cancels,
            cursor=next_cursor,
            error=error,
            trouble=trouble,
        )

    def amend(self, subject: AmendmentInput) -> Mapping[int, Deferral]:
        """Keep a job from being submitted with old resources before a poll has replaced it."""
        outdated = (j for j in subject.jobs if not self._launcher.has_present_profile(j.labels))
        return {job.id: Deferral("its profile has changed") for job in outdated}

    def verify(self, subject: VerificationInput) -> Verification:
        while not (final := self._finals.get((subject.job.id, subject.verdict.heard_at))):
            yield subject.now() + self.settings.poll_interval
        return final

    def _survey(
        self, poll_input: PollInput, cursor: Cursor
    ) -> tuple[list[Runner], Listing, dict[str, Notes]]:
        """Read the jobs, the service and the files, in that order.

        A runner that has taken a job is thus seen to be busy, unless its node is late to say so.
        """
        service, live = self.service, (*poll_input.live(), *poll_input.left_behind())
        verdict_of = {job.id: verdict for job, verdict in live}
        others = poll_input.recent(cursor.last_id, cursor.unjudged)
        jobs = {job.id: job for job in (*others, *(job for job, _ in live))}
        runners = [
            Runner(
                job=job,
                verdict=verdict_of.get(id_),
                pool=Pool(
                    job.labels[labels.PROFILE], service.scope_of(job.labels[labels.REPOSITORY])
                ),
                notes=Notes(),
            )
            for id_, job in sorted(jobs.items())
            if labels.STARTED_FOR in job.labels  # The source's name may have had another kind.
        ]
        unclaimed = (r for r in runners if not (r.is_bound or r.job.state.ended))
        listing = service.list_jobs({runner.started_for for runner in unclaimed})
        notes = self._read_notes()
        runners = [replace(runner, notes=notes.get(runner.name, Notes())) for runner in runners]
        return binding.with_taken_jobs(runners, listing, service), listing, notes

    def _read_notes(self) -> dict[str, Notes]:
        try:
            return self._files.read()
        except OSError as error:
            raise TransientError(f"cannot read the runners' files: {describe(error)}") from None

    def _set_ups(self) -> tuple[dict[str, str], list[str]]:
        """Return each profile's digest, or else no digest and why no runner can be started."""
        try:
            self.cluster.check_installed()
            version = self.service.version()
        except InputError as error:
            return {}, [str(error)]
        return {name: self._launcher.set_up(name, version) for name in self.settings.profiles}, []

    def _final_verdicts(
        self, runners: Sequence[Runner], now: datetime
    ) -> Iterator[tuple[tuple[int, datetime], Verdict]]:
        for runner in runners:
            grace = self.cluster.settings.check_grace
            if final := verdicts.final(runner, self.service.title, now, grace):
                yield (runner.job.id, final.heard_at), final
