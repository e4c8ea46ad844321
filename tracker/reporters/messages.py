"""This module has the filters that several reporters share, and the JSON message."""

import json
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import TypeVar

from pydantic import Field

from tracker.core.reports import HANDSHAKE
from tracker.core.request import LabelName, LabelValue
from tracker.core.serialization import plain
from tracker.core.states import State
from tracker.reporters.base import Delivery, JobFacts, Reporter, ReporterSettings


class JobFilters(ReporterSettings):
    """These settings choose the jobs that are reported."""

    clusters: tuple[str, ...] | None = Field(None, min_length=1)
    groups: tuple[str, ...] | None = Field(None, min_length=1)
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)

    def matches(self, job: JobFacts) -> bool:
        in_a_group = job.group and any(
            fnmatchcase(job.group, pattern) for pattern in self.groups or ()
        )
        return (
            (self.clusters is None or job.cluster in self.clusters)
            and (self.groups is None or bool(in_a_group))
            and self.labels.items() <= job.labels.items()
        )


class Filters(JobFilters):
    """These settings also choose the transitions."""

    states: tuple[State, ...] = Field(tuple(State), min_length=1)
    handshake: bool = False


S = TypeVar("S", bound=Filters)


class Messenger(Reporter[S]):
    """A messenger is a reporter that sends one message for each transition, and keeps no memo."""

    @abstractmethod
    def send(self, delivery: Delivery) -> None: ...

    def topics(self, job: JobFacts) -> Collection[str]:
        if not self.settings.matches(job):
            return ()
        states = {state.value for state in self.settings.states}
        return states | {HANDSHAKE} if self.settings.handshake else states

    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> None:
        for delivery in deliveries:
            self.send(delivery)

    def clusters_named(self) -> Collection[str]:
        return self.settings.clusters or ()


def as_json(delivery: Delivery) -> bytes:
    job = plain(asdict(delivery.job))
    message = {"delivery_id": delivery.delivery_id, "event": delivery.report.event, "job": job}
    return json.dumps(message).encode()
