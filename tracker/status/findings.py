"""What is said about a job or a component that needs a person."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Stuck:
    """One job or component that needs a person."""

    job_id: int | None
    """The job's id, or None if a whole cluster, source or reporter is stuck."""
    cluster: str | None
    cause: str
    words: str | None
    """The tracker's own description of the problem."""
    next_step: str
    said: str | None = None
    """A message from a scheduler, a service or a command, which may not be safe to show to others.
    """
    service: str | None = None
    """The source, reporter or worker that is stuck, such as `source ci`."""

    @property
    def explanation(self) -> str:
        return ": ".join(filter(None, (self.words, self.said)))
