"""This program starts supervisors: detached processes that run the jobs in a spool.

    python -m tracker.schedulers.local.supervisor SPOOL COUNT MAX_RUNNING KILL_WAIT

Each supervisor runs one job at a time, and exits soon after no job can start. It also takes over
any job whose supervisor has died, so that time limits and cancels still apply. A daemon of an
earlier release may start this module after an upgrade, so its name and arguments must not change.
"""

import errno
import math
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from tracker.schedulers.local.meter import Meter
from tracker.schedulers.local.spool import Entry, Spool, Ticket
from tracker.system import signals
from tracker.system.files import describe, open_regular, open_without_waiting
from tracker.system.processes import Process, group_is_alive, wait_with_usage

_POLL_SECONDS = 0.1
_QUICK_POLL_SECONDS = 0.005
_STAND_BY_SECONDS = 1
"""The next job of a chain comes within this time, and so need not wait for Python to start."""
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass(slots=True)
class Run:
    """A `Run` is a job that this supervisor has claimed."""

    ticket: Ticket
    claim: IO[bytes]
    entry: Entry | None
    is_new: bool = False
    """True if this supervisor is to start the job."""
    child: subprocess.Popen[bytes] | None = None
    """The child is None if the job did not start, or was taken over from another supervisor.

    Only a job's parent can collect its exit status.
    """
    used: resource.struct_rusage | None = None
    """The system says this about the child once it has ended."""

    @property
    def leader(self) -> Process | None:
        return Process(*self.entry.leader) if self.entry and self.entry.leader else None

    def has_ended(self, wait: float = 0) -> bool:
        """Wait for up to `wait` seconds, and return whether the job's main process has ended."""
        if self.child:
            self.used = self.used or wait_with_usage(self.child, wait)
            return self.used is not None
        time.sleep(wait)
        return self.leader is None or not self.leader.is_here or self.leader.is_dead


def work(spool: Spool, max_running: int, kill_wait: float, stand_by: float = 0) -> None:
    """Run the spool's jobs one after another, until none has come for `stand_by` seconds."""
    while run := _next_job(spool, max_running, stand_by):
        with run.claim:
            # The lock is free by now, since the job's output or directory may be on a hung mount.
            if run.entry and run.is_new:
                run.child, run.entry = _start_job(run.entry)
                # The job has started, so it must be supervised even if this write fails.
                with suppress(OSError):
                    spool.write("running", run.ticket, run.entry)
            _record_end(spool, run.ticket, _supervise(spool, run, kill_wait))


def _next_job(spool: Spool, max_running: int, stand_by: float) -> Run | None:
    """Claim a job. If there is none, and no other supervisor stands by, wait a moment for one."""
    with spool.locked():
        if (run := _claim_job(spool, max_running)) or not (mark := spool.stand_by()):
            return run
    deadline = time.monotonic() + stand_by
    with mark, suppress(FileNotFoundError):  # A spool that was deleted must not be made again.
        while not spool.tickets("queued") and time.monotonic() < deadline:
            time.sleep(_QUICK_POLL_SECONDS)
        with spool.locked(may_create=False):
            mark.close()  # Under the lock, so that nobody counts on us after our last look.
            return _claim_job(spool, max_running)
    return None


def _record_end(spool: Spool, ticket: Ticket, result: Entry | None) -> None:
    """Record how a job ended. If the disk is full, keep trying, since nobody else knows."""
    while True:
        try:
            with spool.locked():
                return spool.end("running", ticket, result)
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise
            time.sleep(1)


def _claim_job(spool: Spool, max_running: int) -> Run | None:
    """Take over a job that has no supervisor, or else claim a queued one, or else return None."""
    for ticket in spool.orphans():
        if claim := spool.supervise(ticket):
            return Run(ticket, claim, spool.read("running", ticket))
    for ticket in spool.startable(max_running):
        if claim := spool.supervise(ticket):
            entry = spool.read("queued", ticket)
            # Move the job before starting it. If this process dies in between, the job is lost
            # rather than run twice.
            spool.move(ticket, "queued", "running")
            return Run(ticket, claim, entry, is_new=True)
    return None


def _start_job(entry: Entry) -> tuple[subprocess.Popen[bytes] | None, Entry]:
    """Start a job, and return its process and its updated entry.

    If the job cannot start, the process is None and the entry's `problem` says why.
    """
    started = time.time()
    os.umask(entry.umask)  # The umask applies to the output files.
    try:
        with ExitStack() as files:
            paths = {entry.output, entry.error}
            streams = {path: files.enter_context(_open_output(path)) for path in paths}
            child = subprocess.Popen(
                entry.argv,
                cwd=entry.workdir,
                env=entry.environment,
                stdin=subprocess.DEVNULL,
                stdout=streams[entry.output],
                stderr=streams[entry.error],
                start_new_session=True,
            )
    except OSError as error:
        return None, replace(entry, problem=describe(error))
    return child, replace(entry, started=started, leader=list(Process.of(child.pid)))


def _open_output(path: str) -> IO[bytes]:
    """Open an output file, failing rather than blocking if it is a FIFO with no reader."""
    return open(path, "wb", opener=open_without_waiting)


def _supervise(spool: Spool, run: Run, kill_wait: float) -> Entry | None:
    """Wait for a job to end, and stop it if it is cancelled or reaches its time limit.

    Return the entry with the outcome filled in, or None if the outcome is unknown.
    """
    entry, leader = run.entry, run.leader
    if entry is None or leader is None:
        return entry if entry and entry.problem else None
    if run.child is None and run.has_ended():
        # The job may have ended long ago, and its process group's id may have been reused.
        return None
    seconds_left = (
        entry.time_limit - (time.time() - (entry.started or 0)) if entry.time_limit else None
    )
    deadline = None if seconds_left is None else time.monotonic() + seconds_left
    meter = Meter(leader.pid)
    pauses = _growing_pauses()
    while entry.stopped_by is None and not run.has_ended(next(pauses)):
        meter.sample_if_due()
        if spool.is_cancel_requested(run.ticket):
            entry = replace(entry, stopped_by="cancel")
        elif deadline is not None and time.monotonic() >= deadline:
            entry = replace(entry, stopped_by="time limit")
    if group_is_alive(leader.pid):
        meter.sample()
    _end_group(leader.pid, kill_wait)
    if run.child and run.has_ended(math.inf) and run.used:
        with suppress(OSError):  # The outcome matters more than the figures.
            meter.reading(run.used).save(spool.usage_file(run.ticket.id))
        return replace(entry, status=run.child.returncode)
    return entry if entry.stopped_by else None


def _end_group(group: int, kill_wait: float) -> None:
    """Send SIGTERM to a job's process group, and SIGKILL if it outlasts `kill_wait` seconds.

    This also follows a job's normal end, so that nothing stays in the background, as with a batch
    scheduler.
    """
    _signal_group(group, signal.SIGCONT)
    _signal_group(group, signal.SIGTERM)
    deadline, pauses = time.monotonic() + kill_wait, _growing_pauses()
    while group_is_alive(group):
        if time.monotonic() >= deadline:
            _signal_group(group, signal.SIGKILL)
            return
        time.sleep(next(pauses))


def _growing_pauses() -> Iterator[float]:
    """Yield pauses that are short beside the time that has passed."""
    began = time.monotonic()
    while True:
        yield min(max((time.monotonic() - began) / 20, _QUICK_POLL_SECONDS), _POLL_SECONDS)


def _signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _detach(spool: Spool) -> None:
    """Leave the caller's session, reset the signals, and send output to the spool's log."""
    os.setsid()
    signals.restore_defaults()  # The supervisor may have been started by any program.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # This replaces Python's KeyboardInterrupt.
    try:
        log = open_regular(spool.directory / "supervisor.log", "ab")
    except OSError:  # The jobs matter more than the log.
        log = Path(os.devnull).open("ab")  # noqa: SIM115
    with log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())


def main(directory: str, count: str, max_running: str, kill_wait: str) -> None:
    """Fork `count` supervisors. The original process exits at once."""
    spool = Spool(Path(directory))
    for _ in range(int(count)):
        if os.fork() == 0:
            _detach(spool)
            work(spool, int(max_running), float(kill_wait), _STAND_BY_SECONDS)
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
