"""Errors whose message is written for the user, and is shown without a traceback."""


class TrackerError(Exception):
    """The tracker could not do what was asked."""


class InputError(TrackerError):
    """The call or the configuration is wrong; trying again will not help."""


class JobNotFoundError(TrackerError):
    """No job has that id."""


class WaitTimeoutError(TrackerError):
    """The time to wait ran out. The jobs carry on."""
