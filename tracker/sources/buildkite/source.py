"""The `buildkite` source, which polls an organization's builds and runs their steps as jobs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from tracker.clients.buildkite import Rest, Step
from tracker.clients.rate_limit import RateLimiter
from tracker.core.errors import InputError
from tracker.core.serialization import Stored
from tracker.jobfiles.verification import Verification, VerificationInput
from tracker.reporters.base import AnyReporter
from tracker.schedulers.base import QueryFailedError
from tracker.sources.base import Adoption, JobToSubmit, PollInput, PollResult, Source
from tracker.sources.buildkite import outcomes
from tracker.sources.buildkite.build_listing import UNDER_WAY, BuildListing
from tracker.sources.buildkite.failures import Failures
from tracker.sources.buildkite.launch import Launcher
from tracker.sources.buildkite.settings import BuildkiteSettings
from tracker.system import log
from tracker.system.http import Http
from tracker.system.shell import NotStartedError

_MAX_REMEMBERED = 5000


@dataclass(frozen=True, slots=True, kw_only=True)
class _Cursor(Stored):
    queueless: tuple[str, ...] = ()
    """The ids of the steps for which a warning has been logged, because they name no queue."""
    asked_last: int = 0
    """The last job that was asked about. If the rate limit allows only some, later ones go first.
    """


class _Poll(NamedTuple):
    """What one poll learnt about the jobs that were waiting for verification when it began."""

    at: datetime
    steps: Mapping[tuple[int, datetime], Step | None]
    """The key is a job's id and its verdict's time. None means that Buildkite has no such step."""


class Buildkite(Source[BuildkiteSettings]):
    Settings = BuildkiteSettings
    verifies_from_polls = True
    _hit_rate_limit = False
    _last_poll: _Poll | None = None

    @cached_property
    def _rest(self) -> Rest:
        site = self.settings
        url = f"{site.api_url.rstrip('/')}/organizations/{site.organization}"
        rate_limiter = RateLimiter(site.requests_per_minute, self.now)
        return Rest(Http(site.timeout), url, site.token, rate_limiter, self.name, self.now)

    def own_reporters(self, configured: Mapping[str, AnyReporter]) -> Sequence[AnyReporter]:
        return [Failures(self.name, self.settings, self._rest)]

    @contextmanager
    def aborting(self) -> Iterator[None]:
        with super().aborting(), self._rest.http.aborting():
            yield

    def poll(self, poll_input: PollInput) -> PollResult | None:
        if not self._has_room():
            return None
        cursor, now = _Cursor.from_json(poll_input.cursor or "{}"), poll_input.now
        live = poll_input.live()  # Our jobs are read first, so that Buildkite's state is the newer.
        listing = BuildListing(self._rest, now - self.settings.lookback)
        self._hit_rate_limit = listing.hit_rate_limit
        asked_last = listing.look_up_missing(live, cursor.asked_last)

        cancels, ended = {}, {}
        for job, verdict in (active for active in live if not listing.lacks(active)):
            step = listing.steps.get(str(job.key))
            if verdict:
                ended[job.id, verdict.heard_at] = step
            elif step and (cause := outcomes.cause_to_cancel(step, job.state)):
                cancels[job.id] = cause
        self._last_poll = _Poll(now, ended)
        adoptions, to_submit = self._find_new_jobs(listing.listed, poll_input, listing.errors)
        return PollResult(
            adoptions=adoptions,
            to_submit=to_submit,
            cancels=cancels,
            cursor=_Cursor(
                queueless=self._warn_of_missing_queues(listing.listed, cursor),
                asked_last=asked_last,
            ).to_json(),
            error=listing.errors[0] if listing.errors else None,
        )

    def verify(self, subject: VerificationInput) -> Verification:
        """Wait for a poll in which Buildkite says how the job's step ended."""
        key = subject.job.id, subject.verdict.heard_at
        while True:
            poll = self._last_poll
            if (
                poll
                and key in poll.steps
                and (final := outcomes.final(subject.verdict, poll.steps[key], poll.at))
            ):
                return final
            yield subject.now() + self.settings.poll_interval

    def check_health(self) -> str:
        steps = next(self._rest.pages(UNDER_WAY, self.now() - self.settings.lookback))
        try:
            self.cluster.host.find_program(self.settings.agent_command[0])
        except NotStartedError as error:
            raise InputError(f"agent_command: {error}") from None
        ours = sum(step.tags.get("queue") == self.settings.queue for step in steps)
        return f"Buildkite answers; steps for the queue {self.settings.queue}: {ours}"

    def _has_room(self) -> bool:
        """Return whether the rate limit leaves enough requests for a poll.

        A listing that used each request as soon as it was allowed would leave none for missing
        steps.
        """
        needed = self._rest.rate_limiter.assured if self._hit_rate_limit else 1
        return self._rest.requests_left >= needed

    def _find_new_jobs(
        self, listed: Mapping[str, Step], poll_input: PollInput, errors: list[str]
    ) -> tuple[list[Adoption], list[JobToSubmit]]:
        """Return the queued jobs to adopt, and the ready steps that need a new job."""
        launcher = Launcher(self.settings, self.cluster, poll_input.now.astimezone().date())
        ready = [
            step
            for step in listed.values()
            if step.state == outcomes.READY and step.tags.get("queue") == self.settings.queue
        ]
        positions = {step.build: position for position, step in enumerate(ready)}
        ready.sort(key=lambda step: -positions[step.build])  # The oldest build goes first.
        self.cluster.check_installed()
        try:
            queued = self._find_queued_jobs(launcher, listed)
        except QueryFailedError as error:  # Any of the steps may have a job already.
            errors.append(f"cannot look for jobs to adopt: {error}")
            return [], []
        known = poll_input.known([*queued, *(step.id for step in ready)])
        return (
            [adoption for key, adoption in queued.items() if key not in known],
            [
                launcher.order(step)
                for step in ready
                if step.id not in known and step.id not in queued
            ],
        )

    def _find_queued_jobs(
        self, launcher: Launcher, listed: Mapping[str, Step]
    ) -> dict[str, Adoption]:
        """Return the jobs that slurm-buildkite left in Slurm's queue, by the id of their step."""
        if not self.settings.adopt_queued or self.cluster.settings.scheduler != "slurm":
            return {}
        found = (
            launcher.adoption(job, listed) for job in self.cluster.list_adoptable(all_users=False)
        )
        return {str(adoption.request.key): adoption for adoption in found if adoption}

    def _warn_of_missing_queues(
        self, listed: Mapping[str, Step], cursor: _Cursor
    ) -> tuple[str, ...]:
        """Warn once about each ready step that names no queue, and return all that were warned
        about.

        A step is remembered after it has left the listing, because shifting pages can hide it for a
        while.
        """
        logged = dict.fromkeys(cursor.queueless)
        for step in listed.values():
            if step.state == outcomes.READY and "queue" not in step.tags and step.id not in logged:
                log.warning("no_queue", source=self.name, url=step.web_url)
                logged[step.id] = None
        return tuple(logged)[-_MAX_REMEMBERED:]
