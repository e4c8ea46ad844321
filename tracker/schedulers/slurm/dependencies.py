"""This module reads the value of sbatch's `--dependency`, such as `afterok:20:21,afterany:23`."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tracker.core.arrays import whole_of
from tracker.core.errors import InputError
from tracker.core.records import AdoptableJob, Phase
from tracker.core.validation import suggest

SINGLETON = "singleton"
_KINDS = ("after", "afterany", "afterburstbuffer", "aftercorr", "afternotok", "afterok", SINGLETON)
_JOB = re.compile(r"0*([1-9]\d{0,9})(?:(_\d{1,10})|_\*)?(\+\d{1,9})?", re.ASCII)


class Condition(NamedTuple):
    """A condition is one thing that a job waits for."""

    kind: str
    job: str
    """This is the id of a job, an array or a task. It is empty for `singleton`."""
    delay: str = ""
    """This is a plus sign and the minutes to wait after the job has started, if they are given."""

    def __str__(self) -> str:
        return f"{self.kind}:{self.job}{self.delay}" if self.job else self.kind

    def is_about(self, native_id: str) -> bool:
        return self.job in (native_id, whole_of(native_id))

    def has_failed(self, successes: Iterable[bool]) -> bool:
        """Return whether it can never be met, given whether each of its ended jobs succeeded."""
        ends = set(successes)
        if self.kind == "afternotok":
            return ends == {True}
        return self.kind in ("afterok", "aftercorr") and False in ends


def parse(text: str) -> list[Condition]:
    """Return the conditions, whether all of them must be met or any. Raise `InputError` if invalid.

    White space separates ids too, since `tracker submit` prints an array's ids on several lines.
    """
    if "," in text and "?" in text:
        raise InputError("--dependency: separate the conditions with either `,` or `?`, not both")
    conditions = []
    for term in re.split(r"[,?]", text):
        kind, _, ids = (f"afterany:{term}" if term[:1].isdigit() else term).partition(":")
        kind, jobs = kind.lower(), [_JOB.fullmatch(job) for job in re.split(r"[:\s]", ids)]
        if kind == SINGLETON and not ids:
            conditions.append(Condition(kind, ""))
        elif kind and kind not in _KINDS:
            raise InputError(f"--dependency: there is no type {kind!r}; {suggest(kind, _KINDS)}")
        elif not (kind and all(jobs)):
            raise InputError(f"--dependency: {term[:80]!r} lacks a job's id, as in afterok:1234")
        else:
            parts = (job.groups("") for job in jobs if job)
            conditions += (Condition(kind, id_ + task, delay) for id_, task, delay in parts)
    return list(dict.fromkeys(conditions))


def find_forgotten_failure(
    conditions: Iterable[Condition], jobs: Sequence[AdoptableJob]
) -> str | None:
    """Describe a condition that can never be met, and whose jobs have all left the queue.

    Slurm takes any condition on such jobs as met, and so would start the dependent job at once.
    """
    for condition in conditions:
        needed = [job for job in jobs if condition.is_about(job.native_id)]
        phases = [job.records[-1].phase for job in needed]
        successes = (phase is Phase.COMPLETED for phase in phases if phase.final)
        if not any(job.in_queue for job in needed) and condition.has_failed(successes):
            return describe_failure(condition)
    return None


def describe_failure(condition: Condition) -> str:
    end = "succeeded" if condition.kind == "afternotok" else "did not succeed"
    return f"the dependency {condition} can never be met, because Slurm's job {condition.job} {end}"
