"""Runs `tracker run` as a process: in the foreground, in the background, and stopping it."""

import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tracker.context import Context
from tracker.core.errors import TrackerError
from tracker.daemon.database_outage import DatabaseOutage
from tracker.daemon.pool import WorkerPool
from tracker.engine import admit
from tracker.intake import subscriptions
from tracker.store import leases, native_ids, queries
from tracker.store.leases import Holder, Role
from tracker.system import log, shell
from tracker.system.files import make_private_directory
from tracker.system.processes import Process, host_name

_TICK_SECONDS = 0.25
_START_SECONDS = 60
_STOP_SECONDS = 60


def run(
    context: Context,
    *,
    passes: int | None = None,
    until_idle: bool = False,
    may_stand_by: bool = False,
    role: Role = "daemon",
    told_to_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Run the workers until told to stop, or for some `passes`, or `until_idle`.

    Jobs carry on after this returns. With neither limit, this process becomes the host's daemon.
    With `may_stand_by`, it can be an additional one, which takes over the leases that another
    daemon loses.
    """
    endless = passes is None and not until_idle
    if endless and not may_stand_by:
        _refuse_second_daemon(_local_daemon(context))
    subscriptions.refresh(context)
    with WorkerPool(
        context, role, cluster_names=context.clusters, source_names=context.sources, passes=passes
    ) as pool:
        # The leases are taken first, so that whoever sees the daemon also sees that its clusters
        # are being tracked.
        pool.tick()
        if endless:
            _become_a_daemon(context, pool.holder, may_stand_by=may_stand_by)
        log.info("started", pid=os.getpid(), database=context.database)
        for name, holder in pool.taken.items():
            log.info("lease_taken", lease=name, by=holder)
        _warn_of_unknown_clusters(context)

        outage = DatabaseOutage()
        while not told_to_stop():
            time.sleep(_TICK_SECONDS)
            with outage.tolerating_errors():
                pool.tick()
                if (passes is not None and pool.finished) or (
                    until_idle and _is_idle(context, pool)
                ):
                    break
    log.info("stopped", pid=os.getpid())


def log_file(context: Context) -> Path:
    return context.config.log_file or context.config.state_dir / "daemon.log"


def detach(context: Context) -> int:
    """Start a daemon in the background, and return its process id once it is working."""
    _refuse_second_daemon(_local_daemon(context))
    config, path = context.config, log_file(context)
    options = ["--config", str(config.file)] if config.file else []
    make_private_directory(path.parent)
    command = [sys.executable, "-P", "-m", "tracker", *options, "run", "--detached"]
    pid = shell.detach(command, env=os.environ, log=path)
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline and os.waitpid(pid, os.WNOHANG) == (0, 0):
        daemon = _local_daemon(context)
        if daemon and daemon.process.pid == pid:
            return pid
        time.sleep(0.05)
    _refuse_second_daemon(_local_daemon(context))
    raise TrackerError(f"the daemon did not start; see {path}")


def daemons(context: Context) -> list[Holder]:
    """Return every `tracker run` that uses this database, on any host."""
    with context.database.read() as connection:
        return [holder for holder in leases.users(connection) if holder.role == "daemon"]


def stop(process: Process) -> None:
    """Tell a daemon on this host to stop, and wait until it has."""
    try:
        if not process.is_dead:
            os.kill(process.pid, signal.SIGTERM)
            os.kill(process.pid, signal.SIGCONT)  # The daemon may have been stopped by a signal.
    except ProcessLookupError:
        return
    except PermissionError:
        raise TrackerError(f"the daemon (pid {process.pid}) belongs to another user") from None
    deadline = time.monotonic() + _STOP_SECONDS
    while not process.is_dead:
        if time.monotonic() > deadline:
            raise TrackerError(f"the daemon (pid {process.pid}) was told to stop, and has not yet")
        time.sleep(0.05)


def _local_daemon(context: Context) -> Holder | None:
    """Return this host's daemon, or any one of them if it has several."""
    ours = leases.for_daemon(host_name())
    with context.database.read() as connection:
        holders = sorted(leases.holders(connection).items())
    return next((holder for name, holder in holders if name.partition("/")[0] == ours), None)


def _become_a_daemon(context: Context, holder: Holder, *, may_stand_by: bool) -> None:
    name = leases.for_daemon(host_name())
    while not leases.take(context.database, name, holder):
        if may_stand_by:
            name = f"{name}/{holder.id}"
        else:
            _refuse_second_daemon(_local_daemon(context))


def _refuse_second_daemon(daemon: Holder | None) -> None:
    if daemon:
        raise TrackerError(f"a daemon is already running here (pid {daemon.process.pid})")


def _is_idle(context: Context, pool: WorkerPool) -> bool:
    """Return whether no job can go on without a person, and no report is due."""
    if not all(worker.passes and worker.idle.is_set() for worker in pool.workers.values()):
        return False
    # The first check is repeated, because a job can be admitted between the two queries.
    if _any_can_progress(context) or any(admit.plan(context)) or _any_can_progress(context):
        return False
    pool.tick()
    return pool.has_reported


def _any_can_progress(context: Context) -> bool:
    now = context.now()
    with context.database.read() as connection:
        return any(
            queries.can_progress(connection, name, now)
            or native_ids.watched_tokens(connection, name, now)
            for name in context.clusters
        )


def _warn_of_unknown_clusters(context: Context) -> None:
    with context.database.read() as connection:
        counts = queries.live_counts(connection)
    for name in counts.keys() - context.clusters.keys():
        log.warning("cluster_not_configured", cluster=name, live_jobs=counts[name].total())
