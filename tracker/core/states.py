"""These enumerations describe a job's life cycle.

Their values are stored, so none may be renamed.
"""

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
        return self in END_STATES


WITH_SCHEDULER = (State.HELD, State.RUNNING, State.SUBMITTED)
"""A job in one of these states has been submitted, and has not ended."""
END_STATES = (State.FINISHED, State.FAILED, State.CANCELLED)


class Reason(StrEnum):
    """A reason says why a job is in its state.

    The scheduler's own words go in the job's `detail`.
    """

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
    """A stage says where a job with a group, a hook, a dependency or uploads stands.

    The job holds a slot while it is `PREPARING`, `UPLOADING`, `ACTIVE` or `CLEANING`.
    """

    WAITING = "waiting"
    """The job waits for its dependencies to end, or for a slot."""
    DIRTY = "dirty"
    """The job still has to run its cleanup, and waits for a slot in which to do so."""
    PREPARING = "preparing"
    UPLOADING = "uploading"
    ACTIVE = "active"
    CLEANING = "cleaning"


class Hook(StrEnum):
    PREPARE = "prepare"
    CLEANUP = "cleanup"


class Step(StrEnum):
    """A step is a part of the work on a job that a fault can keep the tracker from doing."""

    SET_UP = "set_up"
    SUBMIT = "submit"
    QUOTA = "quota"
    """The scheduler takes other jobs, but not this one just now."""
    POLL = "poll"
    HOOK = "hook"
    VERIFY = "verify"
    UPLOAD = "upload"
    DOWNLOAD = "download"


class Trouble(StrEnum):
    """A trouble says what kind of error a source has. `tracker stuck` gives it as the cause."""

    UNREACHABLE = "unreachable"
    MISCONFIGURED = "misconfigured"
    STOPPED = "stopped"
    """The source has stopped its own submissions, because they fail."""


class Outcome(StrEnum):
    """An outcome says how an attempt ended."""

    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"
    """The scheduler never confirmed the submission, so the tracker never released it."""


class Sharing(StrEnum):
    """Sharing says whose jobs may use a run's nodes at the same time."""

    EXCLUSIVE = "exclusive"
    USER = "user"
    SHARED = "shared"


class Action(StrEnum):
    """An action is something that the tracker can ask a scheduler to do with a submitted job."""

    RELEASE = "release"
    HOLD = "hold"
    CANCEL = "cancel"


class EffectStatus(StrEnum):
    WAITING = "waiting"
    DONE = "done"
    DEAD = "dead"
    SUPERSEDED = "superseded"
