"""This module surrounds the real tracker with a simulated cluster and webhook.

The simulation knows what really ran, so it can check the tracker's conclusions. It can also make
the tracker die just before or after any commit, command or request. The product has no hook for
that, so `World` wraps `Database.write`, `Shell.run` and `Http.request`. In the same way it can cut
the connection to the cluster at any command or batch of file operations.
"""

import os
import re
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from unittest import mock

from tests.support import fake_slurm
from tests.support.backups import Backup
from tests.support.results import printed
from tests.support.rig import PROGRAM, FakeSlurm, Rig, call_slurm_in_process
from tests.support.server import Answer, FakeServer
from tracker.engine.hooks import run_hooks
from tracker.hosts.base import HostDownError
from tracker.intake.catching_up.check import catch_up
from tracker.schedulers.local import supervisor
from tracker.schedulers.local.spool import Spool
from tracker.store.database import Database
from tracker.system.http import Http
from tracker.system.shell import Shell

LIVE = ("PENDING", "RUNNING")
WITH_SCHEDULER = ("submitted", "held", "running")
LEGAL = {
    "submit": (["pending"], "submitted"),
    "hold": (WITH_SCHEDULER, "held"),
    "release": (["held"], "submitted"),
    "start": (["submitted", "held"], "running"),
    "requeue": (["running"], "submitted"),
    "finish": (WITH_SCHEDULER, "finished"),
    "fail": (["pending", *WITH_SCHEDULER], "failed"),
    "cancel": (["pending", *WITH_SCHEDULER], "cancelled"),
    "retry": ([*WITH_SCHEDULER, "cancelled"], "pending"),
}
ENDS = {
    "COMPLETED": ("finished", None),
    "FAILED": ("failed", "exit_code"),
    "TIMEOUT": ("failed", "timeout"),
    "BOOT_FAIL": ("failed", "node_failure"),
}
CUTS = ("never lands", "lands", "lands after the next turn")
TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
OVER_QUOTA = (
    "sbatch: error: AssocMaxSubmitJobLimit\n"
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy"
)


class Death(BaseException):
    """`Death` simulates a kill. The tracker never catches it, and no later write takes effect."""


class Webhook(FakeServer):
    def __init__(self):
        super().__init__()
        self.received = []

    def answer(self, request):
        self.received.append(request.json)
        return Answer(204)


class Cluster(FakeSlurm):
    """A `Cluster` is the fake Slurm in memory, with a record of what really ran."""

    def __init__(self, on_disk):
        self.state = {key: on_disk[key] for key in ("queue", "accounts", "next_id", "now")}
        self.state["routes_to"] = on_disk["routes_to"]
        self.state["template"] = on_disk["template"] | {"TimeLimit": "UNLIMITED"}
        self.down, self.quota = set(), None
        self.next_submission = None
        self.late, self.unaccounted, self.free_ids = [], [], []
        self.ran = defaultdict(list)
        """This maps each of the tracker's job ids to the submissions that were started."""

    def __getitem__(self, key):
        return self.state[key]

    @contextmanager
    def editing(self):
        yield self.state

    def answer(self, command, arguments, environment):
        if command in self.down:
            message = "Unable to contact slurm controller (connect failure)"
            return 1, "", f"sbatch: error: Batch job submission failed: {message}"
        if command == "sbatch" and self.quota is not None and len(self.ours(*LIVE)) >= self.quota:
            return 1, "", OVER_QUOTA
        outcome = self.next_submission if command == "sbatch" else None
        if outcome:
            self.next_submission = None
            self.late += [arguments] if outcome == "arrives late" else []
        output = ""
        if outcome in (None, "arrives"):
            status, output, error = fake_slurm.execute(self.state, command, arguments, environment)
            assert status == 0, error
        return (1, "", TIMED_OUT) if outcome else (0, output, "")

    def ours(self, *states):
        return [j for j in self["queue"] if j["State"] in states and "tracker-" in j["Command"]]

    def startable(self):
        return [job for job in self.ours("PENDING") if job["PriorityLong"]]

    def run(self, job):
        wrapper = Path(job["Command"]).read_text()
        earlier = self.ran[int(re.search(r"TRACKER_JOB_ID=(\d+)", wrapper)[1])]
        if not any(other is job for other in earlier):
            assert all(other["State"] == "BOOT_FAIL" for other in earlier), "it runs twice"
            earlier.append(job)
        self.start(job["JobArrayID"])

    def finish(self, job, state):
        self.end(state, job["JobArrayID"], exit_code=256 * (state == "FAILED"))

    def requeue(self, job):
        self._account(job, "REQUEUED")
        job.update(State="PENDING", Reason="BeginTime", NodeList="", StartTime="N/A")
        job.update(RestartCnt=job["RestartCnt"] + 1, SubmitTime=self["now"])

    def forget(self, job):
        self._account(job, job["State"])
        self.free_ids.append(int(self.purge(job["JobArrayID"])["JobArrayID"]))

    def catch_up(self):
        """Add the records that accounting has been holding back."""
        while self.unaccounted:
            state, native_id, fields = self.unaccounted.pop(0)
            self.account(state, native_id, **fields)

    def accept_late_submissions(self):
        """Queue the submissions that timed out and are still on their way to the controller."""
        while self.late:
            fake_slurm.sbatch(self.state, self.late.pop())

    def _account(self, job, state):
        fields = {
            "Submit": job["SubmitTime"],
            "Start": job["StartTime"],
            "NodeList": job["NodeList"],
        }
        fields |= {
            "ExitCode": f"{job['exit_code'] >> 8}:0",
            "SubmitLine": f"sbatch {job['Command']}",
        }
        self.unaccounted.append((state, job["JobArrayID"], fields))


class World:
    def __init__(self, folder, empty_database, webhook, patch):
        folder.mkdir()
        self.points, self.dies_at, self.deaths = [], None, 0
        self.calls, self.cut_at, self.cut_kind, self._late_calls = [], None, None, []
        """The call to the host with the number `cut_at` is cut, in one of the ways in `CUTS`."""
        self.cancelled = set()
        self.backups, self.is_behind = [], False
        self.webhook = webhook
        webhook.received.clear()
        webhook.clear_faults()
        more = {"reporters": {"hook": {"kind": "webhook", "url": webhook.url}}}
        self.rig = Rig(folder, empty_database(folder), more, lost_after="1h", retry_delay="1s")
        self.rig.slurm = self.cluster = Cluster(self.rig.slurm)
        self._add_crash_points(patch)

    def close(self):
        self.rig.close()

    def surviving(self, work, *arguments, **options):
        """Call `work`. After each death, restart the tracker as systemd would, and call again."""
        while True:
            try:
                return work(*arguments, **options)
            except Death:
                self.deaths += 1
                self.dies_at = None
                self.rig.restart()

    def submit(self, key, **options):
        return self.surviving(self.rig.submit, key=key, **options)

    def ask(self, action, job):
        self.cancelled |= {job} if action == "cancel" else set()
        self.surviving(self.rig.ask, action, job)

    def turn(self, seconds=5):
        """Do each part of the daemon's work once: the poll, the hooks and the reports."""
        late_calls, self._late_calls = self._late_calls, []
        self.surviving(catch_up, self.rig.context)
        self.is_behind = False
        with self._cutting():
            self.surviving(self.rig.poll, seconds)
        self.surviving(lambda: run_hooks(self.rig.context, self.rig.admission_lease))
        self.surviving(self.rig.report, "hook")
        for call in late_calls:
            call()

    def back_up(self):
        self.backups.append((Backup(self.rig.database), list(self.webhook.received)))

    def restore(self, which):
        """Put a backup back without telling the tracker. Later reports may be sent again."""
        backup, self.webhook.received[:] = self.backups[which]
        backup.restore(self.rig.database)
        self.is_behind = True

    def settle(self):
        """Clear every fault, release every hold, and run every job to its end."""
        cluster, api = self.cluster, self.rig.api
        cluster.down.clear()
        cluster.next_submission = None
        self.webhook.clear_faults()
        for _ in range(30):
            cluster.accept_late_submissions()
            cluster.catch_up()
            for job in cluster.startable():
                cluster.run(job)
            self.turn(seconds=301)
            unfinished = [job for job in api.list() if not job.state.ended or job.stage]
            if not (unfinished or cluster.ours(*LIVE) or self._late_calls):
                return self.turn(seconds=301)
            for job in unfinished:
                if job.reason == "user" or job.wish == "hold":
                    self.ask("release", job.id)
            for job in cluster.ours("RUNNING"):
                cluster.finish(job, "COMPLETED")
        raise AssertionError(f"it never settles: {unfinished or cluster.ours(*LIVE)}")

    def check(self):
        """Check each job's history, verdict, reports and effects. Call `settle` first."""
        for job in self.rig.api.list():
            history = self.rig.api.history(job)
            assert [t.from_state for t in history] == ["pending"] + [
                t.to_state for t in history[:-1]
            ]
            assert all(t.from_state == t.to_state for t in history if t.event == "note")
            history = [t for t in history if t.event != "note"]
            for t in history:
                assert (t.from_state in LEGAL[t.event][0], t.to_state) == (True, LEGAL[t.event][1])
            assert history[-1].to_state == job.state
            self._check_the_verdict(job)
            self._check_the_reports(job, history)
            assert {status for _, status in self.rig.effects(job.id)} <= {"done", "superseded"}

    def _check_the_verdict(self, job):
        ran = self.cluster.ran[job.id]
        if job.state == "cancelled":
            assert job.id in self.cancelled or job.reason == "scheduler"
            assert not ran or ran[-1]["State"] in ("CANCELLED", "BOOT_FAIL")
        else:
            assert ran, "it has an end, and never ran"
            assert (job.state, job.reason) == ENDS[ran[-1]["State"]]
        attempts = self.rig.attempts(job.id)
        assert sum(bool(attempt.runs) for attempt in attempts) == len(ran)

    def _check_the_reports(self, job, history):
        """Check that reports arrived in order. One may be repeated, but not after the next."""
        bodies = [body for body in self.webhook.received if body["job"]["id"] == job.id]
        once = [next(same) for _, same in groupby(bodies, key=lambda body: body["delivery_id"])]
        before = [None] + [t.reason for t in history]
        expected = [
            (t.event, t.to_state)
            for t, earlier in zip(history, before, strict=False)
            if "handshake" not in (t.reason, earlier if t.event == "release" else None)
        ]
        assert [(body["event"], body["job"]["state"]) for body in once] == expected

    def _point(self, name):
        self.points.append(name)
        if self.dies_at is not None and len(self.points) > self.dies_at:
            raise Death

    @contextmanager
    def _cutting(self):
        host = self.rig.context.clusters["hpc"].host
        run, perform = host.run, host.perform

        def cutting(name, call):
            self.calls.append(name)
            if len(self.calls) - 1 != self.cut_at:
                return call()
            if self.cut_kind == "lands":
                call()
            elif self.cut_kind == "lands after the next turn":
                self._late_calls.append(call)
            raise HostDownError("the connection was cut")

        def run_or_cut(argv, **options):
            return cutting(argv[len(PROGRAM) + 1], partial(run, argv, **options))

        def perform_or_cut(operations):
            batch = list(operations)
            return cutting("files", partial(perform, batch)) if batch else perform(batch)

        with mock.patch.multiple(host, run=run_or_cut, perform=perform_or_cut):
            yield

    def _around(self, name, work):
        self._point(f"before {name}")
        result = work()
        self._point(f"after {name}")
        return result

    def add_crash_points(self, patch, owner, method, name):
        """Let the tracker die before and after each call of a method."""
        call = getattr(owner, method)
        patch.setattr(owner, method, lambda *a, **k: self._around(name, lambda: call(*a, **k)))

    def _add_crash_points(self, patch):
        write, around = Database.write, self._around

        @contextmanager
        def commit(database, **options):
            with write(database, **options) as connection:
                yield connection
                self._point("before a commit")
            self._point("after a commit")

        def run_hook(shell, argv, **_):
            return around("a hook", lambda: _supervise(argv[-4]))

        def call_slurm(_file, command, arguments, environment):
            return around(command, lambda: self.cluster.answer(command, arguments, environment))

        patch.setattr(Database, "write", commit)
        patch.setattr(Shell, "run", run_hook)
        call_slurm_in_process(patch, call_slurm)
        self.add_crash_points(patch, Http, "request", "a request")


def _supervise(folder):
    """Run all of a spool's hooks to their end, in this process."""
    umask = os.umask(0o077)
    supervisor.work(Spool(Path(folder)), 1, 1)
    os.umask(umask)
    return printed("supervisor", 0, "", "")
