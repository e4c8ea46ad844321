"""A batch is the jobs whose files move together. This module also has what can become of each."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tracker.core.job import JobSnapshot
from tracker.core.job_warnings import Topic
from tracker.core.spec import Spec
from tracker.core.transfers import Direction, Transfer

_MAX_WARNINGS = 10


class Done:
    """The job can go on."""


class Later(NamedTuple):
    """Nothing is wrong, but the job has to wait."""

    why: str
    until: datetime


class Failed(NamedTuple):
    """The transfer is to be tried again."""

    error: str


class Impossible(NamedTuple):
    """The job cannot run."""

    why: str


Result = Done | Later | Failed | Impossible


class StoppedError(Exception):
    """The batch was told to stop. What it has not finished is taken up again by another."""


@dataclass(eq=False)
class Batch:
    """One thread works on a batch, and another watches its progress."""

    direction: Direction
    cluster: str
    sweep_id: int
    jobs: Sequence[JobSnapshot]
    specs: Mapping[int, Spec]
    results: dict[int, Result] = field(default_factory=dict)
    notes: defaultdict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    """These go in the jobs' history, even if the rest of the transfer has to be tried again."""
    stopping: threading.Event = field(default_factory=threading.Event)
    done: int = 0
    total: int = 0

    @property
    def unsettled(self) -> list[JobSnapshot]:
        return [job for job in self.jobs if job.id not in self.results]

    @property
    def progress(self) -> Transfer:
        ids, done = list(self.specs), min(self.done, self.total)
        return Transfer(self.direction, self.cluster, ids, done, self.total)

    def warn(self, job_id: int, text: str) -> None:
        """Note what did not go as the job's user expects. Only the first few cases are named."""
        notes = self.notes[job_id]
        if len(notes) <= _MAX_WARNINGS:
            is_too_many = len(notes) == _MAX_WARNINGS
            notes.append(Topic.DOWNLOAD.note("there are more such cases" if is_too_many else text))

    def count(self, size: int) -> None:
        """Count bytes that have been moved, or raise `StoppedError`."""
        if self.stopping.is_set():
            raise StoppedError
        self.done += size
