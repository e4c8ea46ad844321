"""This module has the methods of `Tracker` that look after clusters, and not single jobs."""

from tracker.api.base import Base
from tracker.api.options import Duration
from tracker.core.public import ClusterHealth
from tracker.core.request import as_duration
from tracker.operations import pause
from tracker.schedulers import registry
from tracker.status import health


class Operating(Base):
    def health(
        self, cluster: str | None = None, *, poll: bool = False, timeout: Duration = 60
    ) -> ClusterHealth:
        """Return a cluster's health as of its last poll. An outage raises no error.

        With `poll`, the cluster is polled first, which also brings its jobs up to date. The daemon
        does that, or else this method does. Raise `WaitTimeoutError` if the poll is not over within
        `timeout`.
        """
        context = self._context
        adapter = registry.choose(context.config, context.clusters, cluster)
        if poll:
            from tracker.daemon.poll_now import poll_now

            poll_now(context, adapter.name, as_duration(timeout))
        return health.of_cluster(context, adapter)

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
        from tracker.daemon import service

        service.run(self._context, passes=1, role="command")
