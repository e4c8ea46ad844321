"""Lists Buildkite's active builds, and looks up the steps that are missing from them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import islice

from tracker.clients.buildkite import Rest, Step
from tracker.core.errors import RefusedError, TransientError, UnreachableError
from tracker.core.states import Action
from tracker.sources.base import ActiveJob
from tracker.sources.buildkite import outcomes
from tracker.sources.buildkite.launch import BUILD, PIPELINE

UNDER_WAY = ("scheduled", "running", "failing")
_MANY_BUILDS = 5
"""If more builds than this are missing, listing the cancelled builds takes fewer requests."""


class BuildListing:
    """The steps that Buildkite reports in one poll."""

    def __init__(self, rest: Rest, since: datetime) -> None:
        """List the active builds, or raise a `ServiceError`.

        Later errors are only added to `errors`.
        """
        pages = list(rest.pages(UNDER_WAY, since, include_paused=False))
        self.listed = {step.id: step for page in pages for step in page}
        """The steps of the active builds, by id and newest first, except on paused queues."""
        self.steps = dict(self.listed)
        self.errors: list[str] = []
        self.hit_rate_limit = not rest.requests_left
        """True if the listing used every request that was allowed, and so may lack its last pages.
        """
        self._rest, self._since = rest, since
        self._unknown: set[str] = set()
        self._reserved_requests = min(len(pages), rest.requests_left // 2)

    def lacks(self, live: ActiveJob) -> bool:
        """Return whether Buildkite has said nothing yet about this job's step."""
        return live.job.key not in self.steps and live.job.key not in self._unknown

    def look_up_missing(self, live: Sequence[ActiveJob], asked_last: int) -> int:
        """Ask about the steps of live jobs that are not listed, since their absence proves nothing.

        The rate limit may not allow for all of them. Jobs that have ended go first, and the others
        take turns. The result is the id of the job after which the next poll should continue.
        """
        missing = [
            active
            for active in filter(self.lacks, live)
            if active.verdict or active.job.wish != Action.CANCEL
        ]
        missing.sort(
            key=lambda active: (not active.verdict, active.job.id <= asked_last, active.job.id)
        )
        builds: dict[tuple[str, str], list[ActiveJob]] = defaultdict(list)
        for active in missing:
            builds[active.job.labels[PIPELINE], active.job.labels[BUILD]].append(active)
        try:
            if len(builds) > _MANY_BUILDS and self._may_ask():
                with self._noting_errors():
                    self._list_the_cancelled(missing)
            for build, jobs in builds.items():
                if (unanswered := list(filter(self.lacks, jobs))) and self._may_ask():
                    asked_last = asked_last if jobs[0].verdict else jobs[0].job.id
                    with self._noting_errors():
                        self._ask(build, unanswered)
        except UnreachableError as error:
            self.errors.append(str(error))
        return asked_last

    def _list_the_cancelled(self, missing: Sequence[ActiveJob]) -> None:
        for page in islice(self._rest.pages(outcomes.CANCELLED_BUILD, self._since), _MANY_BUILDS):
            before = sum(map(self.lacks, missing))
            self._note(page)
            if sum(map(self.lacks, missing)) in (0, before) or not self._may_ask():
                return

    def _ask(self, build: tuple[str, str], jobs: Sequence[ActiveJob]) -> None:
        if jobs[1:]:
            self._note(self._rest.steps_of(*build))
        for key in (
            str(active.job.key) for active in jobs if self.lacks(active) and self._may_ask()
        ):
            if step := self._rest.step(key):
                self._note([step])
            else:
                self._unknown.add(key)

    def _note(self, steps: Sequence[Step]) -> None:
        self.steps.update((step.id, step) for step in steps)

    def _may_ask(self) -> bool:
        return self._rest.requests_left > self._reserved_requests

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """Record an error that may concern only one build, and carry on with the others."""
        try:
            yield
        except (TransientError, RefusedError) as error:
            self.errors.append(str(error))
