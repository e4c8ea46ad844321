"""Decides how many of a cluster's submit commands go in a batch, and how many run at once.

Commands that overlap reach the scheduler in any order. By default they do so only where that cannot
change the order in which the jobs start, and only while the scheduler keeps up.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from tracker.core.records import Accepted, SubmitResult, TryLater, Unclear
from tracker.engine.set_up import SetUp
from tracker.engine.submission_plan import PlannedSubmission
from tracker.schedulers.registry import Cluster
from tracker.system import log

SMALLEST_BATCH = 50
_LARGEST_BATCH = 200
_BATCH_SECONDS = 1.0
"""A batch is cut short after this long, so that cancels and releases need not wait for it."""
_FILL = 0.8
"""A batch is planned to take this share of its time, so that it is seldom cut short."""
_REMOTE_SCALE = 4
"""Over SSH the smallest batch and its time are this many times larger, to save round trips."""
FEWEST_TO_OVERLAP = 16
"""A smaller batch would gain nothing that a person could notice."""
_SLOW_SECONDS = 0.5
_PAUSE = timedelta(minutes=5)


class SubmitPace:
    """The pace of one cluster. Slow or refused submissions lower it to one for a while.

    No job is submitted between two batches, so batches grow while the scheduler is quick.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._overlaps_from: datetime | None = None
        scale = _REMOTE_SCALE if cluster.host.is_remote else 1
        self.batch_size = self._smallest = SMALLEST_BATCH * scale
        self.batch_seconds = _BATCH_SECONDS * scale

    def at_once(self, planned: Sequence[PlannedSubmission], set_up: SetUp, now: datetime) -> int:
        """Return how many of these submissions may be under way at the same time."""
        cluster, most = self._cluster, self._cluster.settings.max_submitting
        if not self._cluster.settings.chooses_pace and not (
            len(planned) >= FEWEST_TO_OVERLAP
            and (self._overlaps_from or now) <= now
            and all(map(cluster.orders_by_release, {item.spec.realm for item in planned}))
        ):
            return 1
        specs = (item.spec for item in planned)
        return 1 if any(cluster.orders_by_id(it, set_up.script_of(it)) for it in specs) else most

    def note(
        self, answers: Sequence[SubmitResult], at_once: int, seconds: float, now: datetime
    ) -> None:
        """Take note of how long a batch took, and of the answer to each of its commands."""
        is_refused = any(isinstance(answer, TryLater | Unclear) for answer in answers)
        rounds = math.ceil(len(answers) / at_once) or 1
        if is_refused or seconds / rounds > _SLOW_SECONDS:
            self._overlaps_from = now + _PAUSE
        if is_refused or len(answers) < self.batch_size:
            self.batch_size = self._smallest
        else:
            would_fit = len(answers) * _FILL * self.batch_seconds / seconds
            self.batch_size = max(int(min(would_fit, _LARGEST_BATCH)), self._smallest)

    def out_of_order(
        self, planned: Sequence[PlannedSubmission], results: Mapping[int, SubmitResult]
    ) -> set[int]:
        """Return the jobs that were accepted although one that must go before them was not."""
        ahead: set[int] = set()
        waiting_lanes, all_wait = set[str](), False
        for item in () if self._cluster.settings.chooses_pace else planned:
            result = results.get(item.ids[0])
            if isinstance(result, Accepted) and (all_wait or item.lane in waiting_lanes):
                ahead.update(item.ids)
            elif isinstance(result, TryLater) and not result.outage:
                waiting_lanes.add(item.lane)
            elif isinstance(result, TryLater | Unclear | None) and item.lane not in waiting_lanes:
                all_wait = True
        if ahead:
            log.info("submit_out_of_order", cluster=self._cluster.name, jobs=len(ahead))
        return ahead
