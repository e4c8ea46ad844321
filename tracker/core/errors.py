"""Errors whose message is written for the user, and is shown without a traceback."""

from datetime import timedelta


class TrackerError(Exception):
    """The tracker could not do what was asked."""


class InputError(TrackerError):
    """The call or the configuration is wrong; trying again will not help."""


class JobNotFoundError(TrackerError):
    """No job has that id."""


class WaitTimeoutError(TrackerError):
    """The time to wait ran out. The jobs carry on."""


class ServiceError(Exception):
    """A service did not do what was asked; or it did, and its answer was lost."""


class UnreachableError(ServiceError):
    """Any other request would fare no better, until the service or its credentials are mended."""

    def __init__(self, message: str, retry_after: timedelta | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class TransientError(ServiceError):
    """It may work on another try. The fault may lie with this request alone."""


class RefusedError(ServiceError):
    """This request will never be accepted."""
