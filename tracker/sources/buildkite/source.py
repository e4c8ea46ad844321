"""The `buildkite` source, which polls an organization's builds and runs their steps as jobs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from tracker.clients.buildkite import Rest, Step
from tracker.clients.rate_limit import RateLimiter
from tracker.core.errors import InputError, RefusedError
from tracker.core.serialization import Stored
from tracker.core.states import Trouble
from tracker.jobfiles.verification import Verification, VerificationInput
from tracker.reporters.base import AnyReporter
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.slurm.adapter import Slurm
from tracker.schedulers.slurm.inventory import Inventory
from tracker.sources.base import (
    ActiveJob,
    Adoption,
    Amendment,
    AmendmentInput,
    Deferral,
    JobToSubmit,
    PollInput,
    PollResult,
    Source,
)
from tracker.sources.buildkite import agent, outcomes, site_faults
from tracker.sources.buildkite.amendments import Amender
from tracker.sources.buildkite.build_listing import UNDER_WAY, BuildListing
from tracker.sources.buildkite.failures import Failures
from tracker.sources.buildkite.launch import Launcher
from tracker.sources.buildkite.queues import OwnQueue
from tracker.sources.buildkite.settings import BuildkiteSettings
from tracker.system import log
from tracker.system.http import Http

_MAX_REMEMBERED = 5000


@dataclass(frozen=True, slots=True, kw_only=True)
class _Cursor(Stored):
    queueless: tuple[str, ...] = ()
    """The ids of the steps for which a warning has been logged, because their queue is unknown."""
    asked_last: int = 0
    """The last job that was asked about. If the rate limit allows only some, later ones go first.
    """
    is_paused: bool = False
    """True if Buildkite has paused the queue, so that the jobs of steps already taken must wait."""


class _Poll(NamedTuple):
    """What one poll learnt about the jobs that were waiting for verification when it began."""

    at: datetime
    steps: Mapping[tuple[int, datetime], Step | None]
    """The key is a job's id and its verdict's time. None means that Buildkite has no such step."""


class Buildkite(Source[BuildkiteSettings]):
    Settings = BuildkiteSettings
    needs_this_machine = "takes the agent's settings and variables from the tracker's own machine"
    verifies_from_polls = True
    glance_interval = timedelta(seconds=2)
    amends = True
    _amender: tuple[datetime, Amender] | None = None
    """The amender of the cluster's latest pass, with the time when that pass began."""
    _hit_rate_limit = False
    _last_poll: _Poll | None = None
    _verdicts_seen: frozenset[tuple[int, datetime]] = frozenset()

    @cached_property
    def _rest(self) -> Rest:
        site = self.settings
        url = f"{site.api_url.rstrip('/')}/organizations/{site.organization}"
        rate_limiter = RateLimiter(site.requests_per_minute, self.now)
        return Rest(Http(site.timeout), url, site.token, rate_limiter, self.name, self.now)

    @cached_property
    def _queue(self) -> OwnQueue:
        return OwnQueue(self.settings, self._rest, self.now)

    def own_reporters(self, configured: Mapping[str, AnyReporter]) -> Sequence[AnyReporter]:
        return [Failures(self.name, self.settings, self._rest)]

    @contextmanager
    def aborting(self) -> Iterator[None]:
        with super().aborting(), self._rest.http.aborting():
            yield

    def has_news(self, poll_input: PollInput) -> bool:
        """Return whether a job has got a verdict, and the rate limit has room to verify it."""
        if self._rest.requests_left < self._rest.rate_limiter.assured:
            return False
        verdicts = {(job.id, verdict.heard_at) for job, verdict in poll_input.live() if verdict}
        seen, self._verdicts_seen = self._verdicts_seen, frozenset(verdicts)
        return bool(verdicts.difference(seen, self._last_poll.steps if self._last_poll else ()))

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
        errors = [*listing.errors, *self._ambiguities(listing.listed.values()), *_site_faults(live)]
        return PollResult(
            adoptions=adoptions,
            to_submit=to_submit,
            cancels=cancels,
            cursor=_Cursor(
                queueless=self._warn_of_missing_queues(listing.listed, cursor),
                asked_last=asked_last,
                is_paused=self._queue.is_paused(listing, live, was=cursor.is_paused),
            ).to_json(),
            error=errors[0] if errors else None,
            trouble=Trouble.UNREACHABLE if listing.errors else Trouble.MISCONFIGURED,
        )

    def amend(self, subject: AmendmentInput) -> Mapping[int, Amendment | Deferral]:
        if _Cursor.from_json(subject.cursor or "{}").is_paused:
            paused = Deferral(f"Buildkite has paused the queue {self.settings.queue}")
            return {job.id: paused for job in subject.jobs}
        if self._amender is None or self._amender[0] != subject.pass_began:
            self._amender = subject.pass_began, Amender(self.settings, self.cluster)
        return {job.id: self._amender[1].amend(job) for job in subject.jobs}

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
        agent.check_installed(self.settings, self.cluster.host)
        faults = list(self._ambiguities(steps))
        if isinstance(self.cluster, Slurm):
            faults += site_faults.find_all(self.settings, Inventory(self.cluster))
        else:
            faults += site_faults.find_unused(self.settings)
        if faults:
            raise InputError("; ".join(faults))
        ours, remark = sum(map(self._queue.has, steps)), self._check_queue()
        return f"Buildkite answers; steps for the queue {self.settings.queue}: {ours}{remark}"

    def _check_queue(self) -> str:
        """Return a remark about the queue, or raise `InputError` if its cluster lacks it."""
        site = self.settings
        if site.cluster_id is None:
            return ""
        try:
            queue = self._rest.queue(site.cluster_id, site.queue)
        except RefusedError as error:
            hint = "check cluster_id, and that the API token has the scope read_clusters"
            raise InputError(f"{error}; {hint}") from None
        if queue is None:
            raise InputError(f"the Buildkite cluster {site.cluster_id} has no queue {site.queue}")
        return "; Buildkite has paused it" if queue.dispatch_paused else ""

    def _ambiguities(self, steps: Iterable[Step]) -> Iterator[str]:
        if len(ids := self._queue.clusters_among(steps)) > 1:
            remedy = f"set cluster_id to {' or '.join(ids)}"
            yield f"several Buildkite clusters have a queue {self.settings.queue}; {remedy}"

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
        today = poll_input.now.astimezone().date()
        launcher = Launcher(self.settings, self.cluster, today, self._queue.has)
        ready = [
            step
            for step in listed.values()
            if step.state == outcomes.READY and self._queue.has(step)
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
        """Warn once about each ready step whose queue is unknown, and return all such steps.

        A step is remembered after it has left the listing, because shifting pages can hide it for a
        while.
        """
        logged = dict.fromkeys(cursor.queueless)
        for step in listed.values():
            is_new = step.state == outcomes.READY and step.id not in logged
            if is_new and self._queue.is_unknown_for(step):
                log.warning("no_queue", source=self.name, url=step.web_url)
                logged[step.id] = None
        return tuple(logged)[-_MAX_REMEMBERED:]


def _site_faults(live: Iterable[ActiveJob]) -> Iterator[str]:
    """Yield the mistakes in the settings for which jobs wait, for `tracker stuck` to list."""
    for job, _ in live:
        if job.detail and job.detail.startswith(site_faults.PREFIX):
            yield f"steps wait because of {job.detail.removeprefix(site_faults.PREFIX)}"
