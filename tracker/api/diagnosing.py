"""This module has the methods of `Tracker` that say whether all is well, and what is not."""

from dataclasses import asdict, fields
from functools import partial
from typing import Any

from tracker.api.base import Base
from tracker.api.options import Duration
from tracker.api.rows import Rows
from tracker.core.public import ClusterHealth, Job
from tracker.core.request import as_duration
from tracker.core.serialization import as_row, plain
from tracker.schedulers import registry
from tracker.status import health, settings, stuck, transfers
from tracker.store.leases import Holder

_PROBLEM_KEYS = ("cause", "cluster", "explanation", "next_step")
_STUCK_KEYS = ("job_id", "cluster", "cause", "explanation", "next_step", "service")


class Diagnosing(Base):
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
            from tracker.daemon.background_wait import in_background
            from tracker.daemon.poll_now import poll_now

            in_background(partial(poll_now, context, adapter.name), as_duration(timeout))
        return health.of_cluster(context, adapter)

    def status(self) -> dict[str, Any]:
        """Return the state of the daemon and the components, as `tracker status --json` does."""
        from tracker.daemon import service

        context = self._context
        daemons, commands = service.daemons(context), service.commands_at_work(context)
        return {
            "running": bool(daemons),
            "daemons": list(map(_process_row, daemons)),
            "commands": [_process_row(it) | {"leases": held} for it, held in commands.items()],
            "database": str(context.database),
            "settings_problems": [
                {key: getattr(problem, key) for key in _PROBLEM_KEYS}
                for problem in settings.problems(context)
            ],
            "clusters": list(map(_component_row, health.clusters(context))),
            "services": list(map(_component_row, health.services(context))),
            "transfers": [plain(transfer._asdict()) for transfer in transfers.running(context)],
        }

    def stuck(self) -> Rows:
        """Return a row for each problem that needs a person, as `tracker stuck --json` does."""
        found, no_job = stuck.find(self._context), dict.fromkeys(it.name for it in fields(Job))
        jobs = {job.id: job for job in self._load([it.job_id for it in found if it.job_id])}
        rows = (
            (as_row(jobs[item.job_id]) if item.job_id else no_job)
            | {key: getattr(item, key) for key in _STUCK_KEYS}
            for item in found
        )
        return Rows([*no_job, *(key for key in _STUCK_KEYS if key not in no_job)], rows)

    def doctor(self, *, send_test: bool = False) -> Rows:
        """Check the installation, and return a row for each check, like `tracker doctor --json`.

        With `send_test`, each `notify` reporter sends a test message.
        """
        from tracker.operations.doctor import Finding, run_checks

        origin = self._context.config.origin
        findings = run_checks(None if origin.is_default else str(origin.path), send_test=send_test)
        return Rows([it.name for it in fields(Finding)], map(as_row, findings))


def _process_row(holder: Holder) -> dict[str, object]:
    return {"pid": holder.process.pid, "host": holder.process.host, "started_at": holder.since}


def _component_row(component: health.ClusterStatus | health.ServiceStatus) -> dict[str, object]:
    return {**as_row(component), "paused": component.paused and asdict(component.paused)}
