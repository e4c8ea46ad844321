"""What Buildkite says in one poll: its listing, and its answers about the steps not in it."""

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
"""With more missing than this, a listing of the cancelled ones is the cheaper way to ask."""


class BuildListing:
    def __init__(self, rest: Rest, since: datetime) -> None:
        """Raises a `ServiceError` if the listing fails. After it, errors are only noted."""
        pages = list(rest.pages(UNDER_WAY, since))
        self.listed = {step.id: step for page in pages for step in page}
        """Newest build first."""
        self.steps = dict(self.listed)
        self.errors: list[str] = []
        self.was_cramped = not rest.requests_left
        """The listing took all that the rate limit allowed, and may lack its last pages."""
        self._rest, self._since = rest, since
        self._unknown: set[str] = set()
        self._for_the_next_listing = min(len(pages), rest.requests_left // 2)

    def lacks(self, live: ActiveJob) -> bool:
        return live.job.key not in self.steps and live.job.key not in self._unknown

    def ask_after(self, live: Sequence[ActiveJob], asked_last: int) -> int:
        """Absence from a listing proves nothing. Returns the job to go on from next time.

        The rate limit may not allow for all, so they take turns; but those that ended go first.
        """
        missing = [
            it for it in filter(self.lacks, live) if it.verdict or it.job.wish != Action.CANCEL
        ]
        missing.sort(key=lambda it: (not it.verdict, it.job.id <= asked_last, it.job.id))
        builds: dict[tuple[str, str], list[ActiveJob]] = defaultdict(list)
        for it in missing:
            builds[it.job.labels[PIPELINE], it.job.labels[BUILD]].append(it)
        try:
            if len(builds) > _MANY_BUILDS and self._may_ask():
                with self._noting_errors():
                    self._list_the_cancelled(missing)
            for build, its in builds.items():
                if (unanswered := list(filter(self.lacks, its))) and self._may_ask():
                    asked_last = asked_last if its[0].verdict else its[0].job.id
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

    def _ask(self, build: tuple[str, str], its: Sequence[ActiveJob]) -> None:
        if its[1:]:
            self._note(self._rest.steps_of(*build))
        for key in (str(it.job.key) for it in its if self.lacks(it) and self._may_ask()):
            if step := self._rest.step(key):
                self._note([step])
            else:
                self._unknown.add(key)

    def _note(self, steps: Sequence[Step]) -> None:
        self.steps.update((step.id, step) for step in steps)

    def _may_ask(self) -> bool:
        return self._rest.requests_left > self._for_the_next_listing

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """These may be one build's fault alone."""
        try:
            yield
        except (TransientError, RefusedError) as error:
            self.errors.append(str(error))
