"""This module runs the real engine and store against the fake Slurm, on a clock that tests set."""

import fcntl
import json
import os
import sys
import warnings
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support import fake_slurm
from tests.support.results import printed
from tests.support.site import Site
from tracker import Tracker, config
from tracker.context import ClusterSession, Context
from tracker.core.request import ResourceOverrides
from tracker.core.states import Action
from tracker.daemon.cluster_worker import ClusterWorker
from tracker.engine.admit import admit
from tracker.engine.poll_source import poll_source
from tracker.engine.send_reports import ReportSender
from tracker.engine.verify import Verifier
from tracker.operations.control import request_action
from tracker.operations.replay import replay
from tracker.status import explain, stuck
from tracker.store import components, jobs, leases, queries
from tracker.store.tables import Table
from tracker.system.processes import Process
from tracker.system.shell import Shell

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
COMMANDS = ("sbatch", "squeue", "sacct", "scontrol", "scancel")
PROGRAM = [sys.executable, "-IS", fake_slurm.__file__]
QUEUED = {
    "State": "PENDING",
    "exit_code": 0,
    "RestartCnt": 0,
    "PriorityLong": 1000,
    "StartTime": "N/A",
    "EndTime": "N/A",
    "TimeLimit": "10:00",
    "Cluster": "home",
    "NodeList": "",
    "Reason": "Priority",
    "JobID": "1",
    "OverSubscribe": "OK",
    "tres-alloc": "cpu=1,mem=1G,node=1,billing=1",
    "Partition": "batch",
    "Account": "(null)",
    "Command": "/home/someone/job.sh",
    "Comment": "(null)",
    "UserID": os.getuid(),
    "UserName": "ada",
    "Name": "job.sh",
    "WorkDir": "/",
    "StdOut": "/slurm-%j.out",
}


def call_slurm_in_process(patch, call=fake_slurm.call):
    """Make `Shell.run` use `call` instead of starting the fake Slurm. Other commands still run."""
    run = Shell.run

    def run_or_call(shell, argv, *, env, **options):
        if list(argv[: len(PROGRAM)]) != PROGRAM:
            return run(shell, argv, env=env, **options)
        file, command, *arguments = argv[len(PROGRAM) :]
        return printed(Path(argv[0]).name, *call(file, command, arguments, env))

    patch.setattr(Shell, "run", run_or_call)


class FakeSlurm:
    """A `FakeSlurm` reads and edits the state file of tests/support/fake_slurm.py."""

    def __init__(self, folder):
        self.file = folder / "slurm.json"
        empty = {"queue": [], "accounts": [], "calls": [], "faults": {}}
        more = {"next_id": 101, "now": int(START.timestamp()), "routes_to": "home"}
        self.file.write_text(json.dumps(empty | more | {"template": QUEUED}))
        self.commands = {name: [*PROGRAM, str(self.file), name] for name in COMMANDS}

    def __getitem__(self, key):
        with self.file.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH)
            return json.load(stream)[key]

    def editing(self):
        return fake_slurm.editing(self.file)

    def job(self, native_id=101):
        return next(job for job in self["queue"] if job["JobArrayID"] == str(native_id))

    def calls(self, command):
        return [call[1:] for call in self["calls"] if call[0] == command]

    def set(self, native_id=101, **fields):
        with self.editing() as state:
            next(job for job in state["queue"] if job["JobArrayID"] == str(native_id)).update(
                fields
            )

    def add(self, native_id, **fields):
        with self.editing() as state:
            row = QUEUED | {"SubmitTime": state["now"]} | fields | {"JobArrayID": str(native_id)}
            state["queue"].append(row)

    def start(self, native_id=101, **fields):
        running = {"State": "RUNNING", "Reason": "None", "NodeList": "n1", "PriorityLong": 1000}
        self.set(native_id, StartTime=self["now"], **running | fields)

    def end(self, state, native_id=101, **fields):
        self.set(native_id, State=state, EndTime=self["now"], **fields)

    def purge(self, native_id=101):
        """Remove a job from the queue, as Slurm does some time after it ends, and return it."""
        job = self.job(native_id)
        with self.editing() as state:
            state["queue"].remove(job)
        return job

    def account(self, state, native_id=101, **fields):
        """Add a record to accounting."""
        now = self["now"]
        row = {"JobID": str(native_id), "State": state, "ExitCode": "0:0", "UID": os.getuid()}
        row |= {"Submit": now, "Start": now, "End": now, "NodeList": "n1", "Cluster": "home"}
        row |= {"User": "ada", "JobName": "job.sh", "WorkDir": "/", "JobIDRaw": "1"}
        row |= {"Timelimit": "00:10:00", "AllocTRES": "", "Partition": "batch", "Account": ""}
        row |= dict.fromkeys(("TotalCPU", "ReqTRES", "TRESUsageInTot", "TRESUsageInMax"), "")
        row |= {"ElapsedRaw": 0, "NTasks": 1, "NNodes": 1, "ConsumedEnergyRaw": 0}
        with self.editing() as stored:
            stored["accounts"].append(row | {"Comment": "", "SubmitLine": ""} | fields)

    def account_step(self, native_id=101, step="batch", *, rss=None, **fields):
        """Add a step to accounting, below its job. Without `rss` it was never sampled."""
        tres = "energy=0" + (f",mem={rss}" if rss else "")
        figures = {"TRESUsageInTot": tres, "TRESUsageInMax": tres, "TotalCPU": "00:15.500"}
        self.account("COMPLETED", f"{native_id}.{step}", **figures | {"ElapsedRaw": 30} | fields)

    def fail(self, command, stderr="", *, status=1, stdout="", takes_effect=False, only_if=""):
        """Make a command fail until `clear_faults`, if its arguments contain `only_if`.

        With `takes_effect`, the command does its work and only the reply is wrong.
        """
        fault = {"stderr": stderr, "stdout": stdout, "status": status}
        with self.editing() as state:
            state["faults"][command] = fault | {"takes_effect": takes_effect, "only_if": only_if}

    def clear_faults(self):
        with self.editing() as state:
            state["faults"].clear()


class Rig:
    """A `Rig` does a daemon's work in the test's own thread, one call at a time."""

    def __init__(self, folder, database, more=None, **settings):
        self.now = START
        self.slurm = FakeSlurm(folder)
        self.site = Site(folder)
        cluster = {"scheduler": "slurm", "commands": self.slurm.commands} | settings
        self._settings, self.cluster_settings = {"database": database} | (more or {}), cluster
        self._open()

    def _open(self):
        self.site.configure(settings=self._settings, hpc=self.cluster_settings)
        self.context = Context.open(config.load(self.site.config), lambda: self.now)
        self.database = self.context.database
        self.api = Tracker(self.context)
        self.restart()

    def close(self):
        """Close the tracker. A test may well end with a notification that nobody will send."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "no daemon is running")
            self.api.close()

    def restart(self, passes=None):
        """Simulate a new daemon, which knows only what is in the database."""
        if hasattr(self, "session"):
            leases.give_back(self.database, self.session.lease.holder)
        holder = leases.Holder.new("daemon", Process.of(os.getpid()), self.now)
        lease = leases.take(self.database, leases.for_cluster("hpc"), holder)
        self.session = ClusterSession(self.context, self.context.clusters["hpc"], lease)
        self.worker = ClusterWorker(self.session, None, passes)
        self.admission_lease = leases.take(self.database, leases.ADMISSION, holder)
        self._verifier = None

    def admit(self):
        admit(self.context, self.admission_lease)

    def poll_source(self, source):
        lease = leases.take(self.database, leases.for_source(source), self.session.lease.holder)
        poll_source(self.context, self.context.sources[source], lease, self.session.stopping)

    def report(self, reporter):
        """Send a reporter's due reports. Return the time before which it must send no more."""
        lease = leases.take(self.database, leases.for_reporter(reporter), self.session.lease.holder)
        return ReportSender(self.context, self.context.reporters[reporter], lease).run()

    def verify(self):
        """Try each verification that is due once, and return when the next is due."""
        if self._verifier is None:
            self._verifier = Verifier(self.context, self.session.stopping)
        lease = leases.take(self.database, leases.VERIFICATION, self.session.lease.holder)
        return self._verifier.run_due(lease)

    def reconfigure(self, **more):
        """Reopen the tracker with more settings, such as the URL of a server that the test made."""
        leases.give_back(self.database, self.session.lease.holder)
        self.close()
        self._settings |= more
        self._open()

    def replay(self, *ids, resubmit=None, dry_run=False):
        increase = None if resubmit is None else ResourceOverrides(**resubmit)
        return replay(self.context, ids, resubmit=increase, dry_run=dry_run)

    def stuck(self):
        return [(item.job_id, item.cause) for item in stuck.find(self.context)]

    def everything(self):
        """Return every row of every table."""
        with self.database.read() as connection:
            return [
                connection.execute(table.select()).all() for table in Table.metadata.sorted_tables
            ]

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)
        with self.slurm.editing() as state:
            state["now"] = int(self.now.timestamp())

    def tick(self, seconds=1):
        """Advance the clock, and do only the work that a daemon does between routine polls."""
        self.advance(seconds)
        self.admit()
        self.worker.note_wakeups(self.read(components.wakeups))
        if self.worker.is_due():
            self.worker.work()

    def poll(self, seconds=30):
        """Advance the clock, poll the cluster, and finish the pass that the poll begins."""
        self.advance(seconds)
        self.admit()
        self.worker.note_wakeups(self.read(components.wakeups))
        passes = self.worker.passes
        was_due = self.worker.is_due()
        self.worker.work()
        if was_due and self.worker.passes == passes:  # What was due may have needed no full poll.
            self.worker.work()
        for _ in range(10):
            if self.worker.passes == passes:
                self.tick()

    def read(self, query, *arguments):
        with self.database.read() as connection:
            return query(connection, *arguments)

    def submit(self, **options):
        return self.api.submit(command=["true"], **options).id

    def queued(self, **options):
        """Submit a job, take it through the handshake, and return its id."""
        job = self.submit(**options)
        self.poll()
        assert self.api.get(job).state == "submitted"
        return job

    def running(self, **options):
        """Submit a job, let Slurm start it, and return its id."""
        job = self.queued(**options)
        self.slurm.start(self.api.get(job).native_id)
        self.poll()
        return job

    def ask(self, action, *ids):
        request_action(self.context, Action(action), ids)

    def where(self, job):
        job = self.api.get(job)
        return job.state, job.reason

    def end(self, job):
        return (*self.where(job), self.api.get(job).exit_code)

    def events(self, job):
        return [transition.event for transition in self.api.history(job)]

    def effects(self, job):
        return [(effect.kind, effect.status) for effect in self.read(queries.effects, job)]

    def attempts(self, job):
        return self.read(queries.attempts, job)

    def health(self):
        return self.read(components.health)["hpc"]

    def why(self, job):
        return " ".join(explain.why(self.context, job))

    def leave_exit_file(self, job, *, run=0, status="", signal="", lasted=5, killed=""):
        files = self.context.files(self.read(jobs.get, job))
        end = self.now.timestamp()
        values = {"started": end - lasted, "written": end, "host": "n1"}
        values |= {"status": status, "killed": killed, "signal": signal}
        text = "".join(f"{key}={value}\n" for key, value in values.items())
        files.directory.mkdir(exist_ok=True)
        (files.directory / f"exit-{files.token}-{run}").write_text(text)
