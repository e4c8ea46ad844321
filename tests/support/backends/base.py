"""This module defines what the contract tests need from each scheduler."""

from abc import ABC, abstractmethod

from tests.support.site import is_alive


class Backend(ABC):
    """A `Backend` describes a scheduler, and acts on it without the tracker's knowledge."""

    settings: dict
    """These settings form the cluster's table."""
    commands: dict
    """This maps each command's name to its argument list. The submit command comes first."""
    short_limit = "1s"
    """A job soon reaches this time limit."""
    never_starts: dict
    """These options keep a job in the queue."""
    refused: dict
    """The scheduler rejects these options."""
    refusal: str
    """These words appear in the scheduler's message when it rejects `refused`."""
    is_remote = False

    def __init__(self, request, folder):
        self.folder = folder

    def close(self):  # noqa: B027 (some have nothing to end)
        """End every job."""

    def is_alive(self, pid):
        """Return whether a process of a job is still running."""
        return is_alive(pid)

    def inheriting(self, variables):
        """Let jobs inherit these variables, and return those that the submitter is to have."""
        return variables

    @abstractmethod
    def live_ids(self):
        """Return the native ids of the scheduler's jobs that have not ended."""

    @abstractmethod
    def submit(self, script, name):
        """Submit a script as another program would, and return its native id.

        The output goes to the scheduler's default place.
        """

    def adoption_options(self, native_id):
        """Return the options that `adopt` needs for a job that has ended."""
        return {}

    @abstractmethod
    def cancel(self, native_id): ...

    @abstractmethod
    def hold(self, native_id):
        """Hold a job as the scheduler or an administrator would."""

    @abstractmethod
    def outage(self):
        """Return a context in which the server cannot be reached, while its jobs keep running."""
