"""Runs `tracker run` as a process: in the foreground, in the background, and stopping it."""

import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tracker.config import Config
from tracker.context import Context
from tracker.core.errors import TrackerError
from tracker.core.settings_problem import SettingsProblem
from tracker.daemon import pid_files
from tracker.daemon.database_outage import DatabaseOutage
from tracker.daemon.pool import WorkerPool
from tracker.daemon.waiter import Waiter
from tracker.engine import admit
from tracker.intake import subscriptions
from tracker.reconfigure import last_good
from tracker.reconfigure.locations import claim_state_folder, cluster_problem
from tracker.status.workers import kind_and_name
from tracker.store import leases, locations, native_ids, queries, schema
from tracker.store.leases import Holder, Role
from tracker.system import log, shell
from tracker.system.processes import Process, host_name

_TICK_SECONDS = 0.25
_START_SECONDS = 60
_HAND_OVER_SECONDS = 5
_SHUTDOWN_SECONDS = 20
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
    claim_state_folder(context)
    subscriptions.refresh(context)
    with ExitStack() as stack:
        if role == "daemon":
            stack.enter_context(pid_files.noting_this_process(context.config))
        pool = stack.enter_context(WorkerPool(context, role, passes=passes, asks_commands=endless))
        follower = _SettingsFollower(pool)
        # The leases are taken first, so that whoever sees the daemon also sees that it is the one
        # that tracks the clusters.
        _take_leases(pool)
        if endless:
            _become_a_daemon(context, pool.leases.holder, may_stand_by=may_stand_by)
        log.info("started", pid=os.getpid(), database=context.database)
        for name, holder in pool.leases.taken.items():
            log.info("lease_taken", lease=name, by=holder)
        _warn_of_unknown_clusters(context)

        outage = DatabaseOutage()
        waiter = stack.enter_context(Waiter(context.database))
        while not told_to_stop():
            pool.pause(_TICK_SECONDS)
            with outage.tolerating_errors():
                pool.tick()
                follower.catch_up()
                if until_idle:
                    waiter.wait_for_all(pool.context.config.clusters)
                if (passes is not None and pool.finished) or (until_idle and _is_idle(pool)):
                    break
    log.info("stopped", pid=os.getpid())


class _SettingsFollower:
    """Does for each change of the settings what the daemon does at its start."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._context = pool.context
        self._problem: SettingsProblem | None = None

    def catch_up(self) -> None:
        context, problem = self._pool.context, self._pool.settings.problem
        if context is not self._context:
            subscriptions.refresh(context)
            _warn_of_unknown_clusters(context)
            last_good.remember(context.config)
            self._context = context
        if problem != self._problem:  # Other processes may read another file, or none.
            with context.database.write() as connection:
                locations.set_problem(connection, self._pool.leases.holder.id, problem)
            self._problem = problem


@contextmanager
def exiting_if_hung(told_to_stop: Callable[[], bool]) -> Iterator[None]:
    """End this process if it is told to stop and cannot, as when the database does not answer.

    That is as safe as a kill, and unlike a kill it does not make systemd start the daemon again.
    """
    over = threading.Event()

    def watch() -> None:
        while not (told_to_stop() or over.wait(1)):
            pass
        if not over.wait(_SHUTDOWN_SECONDS):
            log.warning("shutdown_cut_short", pid=os.getpid())
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def log_file(context: Context) -> Path:
    return context.config.log_file or context.config.state_dir / "daemon.log"


def detach(context: Context) -> int:
    """Start a daemon in the background, and return its process id once it is working."""
    _refuse_second_daemon(_local_daemon(context))
    claim_state_folder(context)
    origin, path = context.config.origin, log_file(context)
    options = [] if origin.is_default else ["--config", str(origin.path)]
    command = [sys.executable, "-P", "-m", "tracker", *options, "run", "--detached"]
    with os.fdopen(log.open_file(path), "ab") as output:
        pid = shell.detach(command, env=os.environ, output=output.fileno())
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


def commands_at_work(context: Context) -> dict[Holder, list[str]]:
    """Return each waiting command that holds leases, with what those leases are for."""
    found = defaultdict(list)
    with context.database.read() as connection:
        for name, holder in sorted(leases.holders(connection).items()):
            if holder.role == "command":
                found[holder].append(" ".join(kind_and_name(name)).removeprefix("worker "))
    return found


def daemons_in(config: Config) -> list[Holder]:
    """Return the daemons that a database names, even if its schema is old. None is created."""
    if isinstance(config.database, Path) and not config.database.exists():
        return []
    with closing(schema.connect(config)) as database:
        if schema.revisions(database).standing == "empty":
            return []
        with database.read() as connection:
            return [holder for holder in leases.users(connection) if holder.role == "daemon"]


def on_this_host(found: Sequence[Holder]) -> list[Process]:
    """Return the processes of this host's daemons. Raise `TrackerError` if all run elsewhere."""
    here = [daemon.process for daemon in found if daemon.process.is_here]
    if found and not here:
        raise TrackerError(f"no daemon runs here; {found[0]} must be stopped where it runs")
    return here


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


def _take_leases(pool: WorkerPool) -> None:
    """Take the free leases, and wait a moment for those that commands have to give back."""
    deadline = time.monotonic() + _HAND_OVER_SECONDS
    pool.tick()
    while pool.leases.requested and time.monotonic() < deadline:
        time.sleep(_TICK_SECONDS)
        pool.tick()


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


def _is_idle(pool: WorkerPool) -> bool:
    """Return whether no job can go on without a person, and no report is due."""
    context = pool.context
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
            for name, cluster in context.clusters.items()
            if not cluster_problem(connection, cluster)
        )


def _warn_of_unknown_clusters(context: Context) -> None:
    with context.database.read() as connection:
        counts = queries.live_counts(connection)
    for name in counts.keys() - context.clusters.keys():
        log.warning("cluster_not_configured", cluster=name, live_jobs=counts[name].total())
