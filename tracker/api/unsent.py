"""This module warns a program that leaves jobs whose notifications nobody will send."""

import atexit
import sys
from collections.abc import Sequence
from contextlib import suppress

from tracker.api import remarks
from tracker.context import Context
from tracker.core.errors import TrackerError
from tracker.status import notifiers
from tracker.store.new_jobs import NewJob


class Unsent:
    """This keeps the jobs that have asked for a notification, since the program may yet wait."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ids: list[int] = []
        self._jobs: list[NewJob] = []

    def add(self, ids: Sequence[int], jobs: Sequence[NewJob]) -> None:
        """Note a submission, to warn about it when the program ends, if not before."""
        if notifying := [job for job in jobs if job.policy.notify]:
            if not self._jobs:
                atexit.register(self.warn)
            self._ids += ids
            self._jobs += notifying

    def warn_if_interactive(self) -> None:
        """Warn now in a notebook or at a prompt, which may stay open long after the jobs end."""
        if hasattr(sys, "ps1"):
            self.warn()

    def warn(self) -> None:
        """Warn if one of the jobs is live and has no daemon to send its notification.

        A wait warns of one that it could not send. For functions, which wait unseen, this does.
        """
        ids, jobs, self._ids, self._jobs = self._ids, self._jobs, [], []
        if jobs:
            atexit.unregister(self.warn)
            with suppress(TrackerError):
                remarks.warn(notifiers.without_sender(self._context, ids, jobs))
                if any(job.spec.calls for job in jobs):
                    remarks.warn(notifiers.left_unsent(self._context))
