"""This module has the methods of `Tracker` that run and maintain the tracker itself."""

from datetime import timedelta
from pathlib import Path

from tracker.api.base import Base
from tracker.api.options import Duration, PathLike
from tracker.core.errors import InputError
from tracker.core.request import as_duration
from tracker.operations import pause


class Operating(Base):
    def pause(self, name: str, /, *, reason: str | None = None) -> None:
        """Stop a cluster or a source from taking new work, until `resume` is called.

        Tracking, cancels and reports go on. If a cluster and a source share the name, write it as
        `"cluster:NAME"` or `"source:NAME"`.
        """
        pause.pause(self._context, name, reason)

    def resume(self, name: str, /) -> None:
        """Let a cluster or a source take new work again. Nothing happens if it is not paused."""
        pause.resume(self._context, name)

    def run_once(self) -> None:
        """Make one pass, as `tracker run --once` does.

        A cluster that another process is working on is skipped.
        """
        self._work(passes=1)

    def run_until_idle(self) -> None:
        """Do the daemon's work until every job has ended, or waits for someone to release it."""
        self._work(until_idle=True)

    def preview_pass(self) -> list[str]:
        """Return a line for each thing that a pass would do, as `tracker run --dry-run` does."""
        from tracker.operations.dry_run import dry_run

        return list(dry_run(self._context))

    def start_daemon(self) -> int:
        """Start a daemon in the background, as `tracker run --detach` does, and return its pid.

        It outlives this program. Raise `TrackerError` if one is running on this host already.
        """
        from tracker.daemon import service

        return service.detach(self._context)

    def stop_daemon(self) -> None:
        """Stop this host's daemon, if it has one, and wait until it is gone. Jobs keep running."""
        from tracker.daemon import service

        for process in service.on_this_host(service.daemons(self._context)):
            service.stop(process)

    def prune(self, older_than: Duration, *, dry_run: bool = False) -> int:
        """Delete the jobs that ended longer ago than this, with their files in the state folder.

        Return their number. With `dry_run`, only count them.
        """
        from tracker.operations.prune import prune

        if (age := as_duration(older_than)) < timedelta(0):
            raise InputError("older_than: must not be negative")
        return prune(self._context, age, dry_run=dry_run)

    def backup(self, file: PathLike) -> None:
        """Write a backup of the database to a new file, as `tracker db backup` does."""
        from tracker.operations.backup import back_up

        back_up(self._context.config, Path(file))

    def _work(self, passes: int | None = None, *, until_idle: bool = False) -> None:
        from tracker.daemon import service
        from tracker.daemon.background_wait import in_background
        from tracker.daemon.waiting import Patience

        def work(patience: Patience) -> None:
            def told_to_stop() -> bool:
                patience.check()  # This raises an error if the caller has been interrupted.
                return False

            service.run(
                self._context,
                passes=passes,
                until_idle=until_idle,
                role="command",
                told_to_stop=told_to_stop,
            )

        in_background(work, None)
