"""The words of a job's life cycle. They are stored, so none may be renamed."""

from enum import StrEnum


class State(StrEnum):
    PENDING = "pending"
    SUBMITTED = "submitted"
    HELD = "held"
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self in _ENDED


_ENDED = frozenset({State.FINISHED, State.FAILED, State.CANCELLED})


class Reason(StrEnum):
    """Why a job is in its state. The scheduler's own words go in `detail`."""

    HANDSHAKE = "handshake"
    USER = "user"
    SCHEDULER = "scheduler"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    REJECTED = "rejected"
    LOST = "lost"
    PREPARE_FAILED = "prepare_failed"
    CHECK_FAILED = "check_failed"
    DEPENDENCY = "dependency"
    UPSTREAM = "upstream"
    SUSPENDED = "suspended"


class Stage(StrEnum):
    """Where a job with a group, hook or dependency stands. In the last three it has a slot."""

    WAITING = "waiting"
    """For other jobs to end, or for a slot."""
    DIRTY = "dirty"
    """For a slot in which to run a cleanup that it still owes."""
    PREPARING = "preparing"
    ACTIVE = "active"
    CLEANING = "cleaning"


class Hook(StrEnum):
    PREPARE = "prepare"
    CLEANUP = "cleanup"


class Outcome(StrEnum):
    """How an attempt ended."""

    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"
    """The scheduler never confirmed the submission, so it was never released."""


class Sharing(StrEnum):
    """Whose jobs may be on a run's nodes beside it."""

    EXCLUSIVE = "exclusive"
    USER = "user"
    SHARED = "shared"


class Action(StrEnum):
    """What the tracker can ask a scheduler to do with a job that it has."""

    RELEASE = "release"
    HOLD = "hold"
    CANCEL = "cancel"


class EffectStatus(StrEnum):
    WAITING = "waiting"
    DONE = "done"
    DEAD = "dead"
    SUPERSEDED = "superseded"
