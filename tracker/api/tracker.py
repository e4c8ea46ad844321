"""This module puts `Tracker` together from its parts, and opens and closes it."""

from typing import Self

from tracker import config as settings
from tracker.api.adopting import Adopting
from tracker.api.controlling import Controlling
from tracker.api.diagnosing import Diagnosing
from tracker.api.executing import Executing
from tracker.api.looking import Looking
from tracker.api.operating import Operating
from tracker.api.options import PathLike
from tracker.api.repeating import Repeating
from tracker.api.submitting import Submitting
from tracker.api.summarizing import Summarizing
from tracker.api.usage import Usage
from tracker.api.waiting import Waiting
from tracker.api.watching import Watching
from tracker.intake.catching_up.check import caught_up
from tracker.reconfigure import last_good


class Tracker(
    Submitting,
    Executing,
    Adopting,
    Looking,
    Summarizing,
    Usage,
    Waiting,
    Watching,
    Controlling,
    Repeating,
    Diagnosing,
    Operating,
):
    """A tracker submits, inspects and controls jobs. Create one with `Tracker.open`.

    Name a job by a `Job`, by its id, or as `"CLUSTER:NATIVE_ID"`. Given one job, `get`, `wait`,
    `cancel`, `hold` and `release` return one `Job`. Given several, they return a list in the same
    order. In a list, `"41-60"` stands for a range of ids, and `"last"` for your latest submission.
    A `Job` does not update itself, so call `get` for its present state.

    Methods raise `InputError` for a wrong argument, and `JobNotFoundError` for an unknown job. Both
    are subclasses of `TrackerError`.
    """

    @classmethod
    def open(cls, config: PathLike | None = None) -> Self:
        """Read the settings, open the database, and return a tracker.

        `config` is the path of the settings file. Without it, the settings are found as on the
        command line. Use the tracker in a `with` block, or call `close` when you are done.
        """
        return cls(caught_up(last_good.open_context(settings.load(config))))

    def close(self) -> None:
        """Close the database. Jobs keep running, but a future that is not done gets an error."""
        for watch in list(self._watches):
            watch.stop()
        try:
            self._close_futures()
            self._unsent.warn()
        finally:
            self._context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
