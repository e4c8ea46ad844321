"""This module tells the authors of CI jobs that can get no runner why, and when that is over."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from tracker.core.errors import RefusedError
from tracker.sources.base import Errand
from tracker.sources.runners.cursor import Notice
from tracker.sources.runners.service import CiJob, CiService, Pool

_MAX_REMEMBERED = 500
_MAX_IN_A_POLL = 10


class Notices:
    """The notices that stand. An errand changes `given` only once the service has answered."""

    def __init__(self, service: CiService, given: Iterable[Notice]) -> None:
        self._service = service
        self._given = {self._subject(notice): notice for notice in given}

    @property
    def given(self) -> list[Notice]:
        return list(self._given.values())[-_MAX_REMEMBERED:]

    def errands(self, due: Sequence[Notice], in_doubt: Collection[Pool]) -> list[Errand]:
        """Give the notices that are due, and take back the others, except in some pools."""
        wanted = {self._subject(notice): notice for notice in due}
        # Two runs may show one notice, as a pipeline and its child do, so all go together.
        open_topics = set(map(_topic, due))
        to_give = [
            Errand(f"tell {_about(notice)} that {notice.problem}", partial(self._give, notice))
            for subject, notice in list(wanted.items())[-_MAX_REMEMBERED:]
            if subject not in self._given or self._given[subject].problem != notice.problem
        ]
        to_take_back = [
            Errand(f"tell {_about(notice)} that all is well", partial(self._take_back, notice))
            for notice in self._given.values()
            if _topic(notice) not in open_topics and notice.pool not in in_doubt
        ]
        return [*to_give, *to_take_back][:_MAX_IN_A_POLL]

    def _subject(self, notice: Notice) -> tuple[str, ...]:
        """Return what a notice is shown on. A later notice takes its place there."""
        return *_topic(notice), notice.job.run if self._service.tells_each_run else ""

    def _give(self, notice: Notice) -> None:
        try:
            self._service.tell(notice.job, notice.commit, notice.pool.profile, notice.problem)
        except RefusedError:
            self._given[self._subject(notice)] = notice
            raise
        self._given[self._subject(notice)] = notice

    def _take_back(self, notice: Notice) -> None:
        try:
            self._service.tell(notice.job, notice.commit, notice.pool.profile, None)
        except RefusedError:
            del self._given[self._subject(notice)]
            raise
        del self._given[self._subject(notice)]


def due(waiting: Mapping[Pool, Sequence[CiJob]], problems: Mapping[Pool, str]) -> Iterator[Notice]:
    """Yield a notice for each waiting CI job that has an obstacle, or whose pool has a problem."""
    for pool, jobs in waiting.items():
        for job in jobs:
            if problem := job.obstacle or problems.get(pool):
                yield Notice(job=job.ref, commit=job.commit, pool=pool, problem=problem)


def _topic(notice: Notice) -> tuple[str, str, str]:
    return notice.job.repository, notice.commit, notice.pool.profile


def _about(notice: Notice) -> str:
    return f"the commit {notice.commit[:7]} of {notice.job.repository}"
