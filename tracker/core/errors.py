"""The messages of these errors are written for the user, and are shown without a traceback."""

from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracker.core.public import Job


class TrackerError(Exception):
    """The tracker could not do what was asked."""


class InputError(TrackerError):
    """The call or the settings are wrong, so trying again will not help."""


class JobNotFoundError(TrackerError):
    """No job has the given id."""


class WaitTimeoutError(TrackerError):
    """A wait reached its timeout. The jobs are not affected."""


class CallError(TrackerError):
    """A function that ran as a job has neither a result nor an exception of its own to show."""

    def __init__(self, message: str, job: "Job") -> None:
        super().__init__(message)
        self.job = job

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.job)


class ServiceError(Exception):
    """A request to a service failed, or it succeeded and its reply was lost."""


class UnreachableError(ServiceError):
    """Every request would fail in the same way, until the service or its credentials are fixed."""

    def __init__(self, message: str, retry_after: timedelta | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class TransientError(ServiceError):
    """The request may succeed on another try, and other requests may not be affected."""


class RefusedError(ServiceError):
    """The service will never accept this request."""
