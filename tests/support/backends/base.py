"""What the contract suite must know of a scheduler, and do behind the tracker's back."""

from abc import ABC, abstractmethod


class Backend(ABC):
    settings: dict
    """The cluster's table."""
    commands: dict
    """An argument list for each of its commands. The first is the one that submits."""
    short_limit = "1s"
    """A time limit that is soon over."""
    never_starts: dict
    """Options with which a job stays in the queue."""
    refused: dict
    """Options that the scheduler rejects."""
    refusal: str
    """Some of the words in which it does."""

    def __init__(self, request, folder):
        self.folder = folder

    def close(self):  # noqa: B027 (some have nothing to end)
        """Ends every job."""

    @abstractmethod
    def live_ids(self):
        """Of the jobs that it has, and that are not over."""

    @abstractmethod
    def submit(self, script, name):
        """As another program would. Returns the native id; the output goes where it likes."""

    def adoption_options(self, native_id):
        """What `adopt` needs for a job that has ended."""
        return {}

    @abstractmethod
    def cancel(self, native_id): ...

    @abstractmethod
    def hold(self, native_id):
        """As the scheduler or an administrator would."""

    @abstractmethod
    def outage(self):
        """A context in which the server cannot be reached, and jobs carry on."""
