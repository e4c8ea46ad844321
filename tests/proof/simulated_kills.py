"""This program is the kill test on a simulated Slurm: simulated_kills.py JOBS KILLS SEED

Each victim is a fork of this process that takes the cluster's lease and runs its worker, with the
default settings, until it gets SIGKILL. Slurm lives on in this process, and knows what really ran.
A request that is under way at the kill may still arrive, even after the next victim's first poll.
"""

import logging
import os
import random
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

from tests.support import fake_slurm
from tests.support.rig import Rig, call_slurm_in_process
from tracker.store import components, leases, queries
from tracker.system.processes import collect_garbage_less_often

EXIT_CODES = (0, 0, 0, 3, 137)
BURST = 24
"""This many jobs are submitted together, which is enough for their commands to overlap."""
CALLS_IN_A_LIFE = (1, 2, 3, 5, 10, 20, 40)
LIVE = ("PENDING", "RUNNING")


class Slurm:
    """The fake Slurm's state, in memory, with nodes that run whatever has been released."""

    def __init__(self, rig, generator):
        with rig.slurm.editing() as state:
            self.state = state | {"priority_type": "basic"}
        self.rig, self.random = rig, generator
        self.runs, self.exit_codes, self.late = Counter(), {}, []
        self.lock = threading.Lock()

    def call(self, _file, command, arguments, environment):
        with self.lock:
            return fake_slurm.execute(self.state, command, arguments, environment)

    def move_on(self):
        """Let some time pass, in which jobs start, end, and leave the queue for accounting."""
        self.rig.now += timedelta(seconds=20)
        now = self.state["now"] = int(self.rig.now.timestamp())
        for job in [job for job in self.state["queue"] if self.random.random() < 0.5]:
            if job["State"] == "PENDING" and job["PriorityLong"]:
                self.runs[job_id_of(job)] += 1
                job.update(State="RUNNING", Reason="None", NodeList="n1", StartTime=now)
            elif job["State"] == "RUNNING":
                code = self.exit_codes.setdefault(job_id_of(job), self.random.choice(EXIT_CODES))
                state = "FAILED" if code else "COMPLETED"
                job.update(State=state, exit_code=code << 8, EndTime=now)
            elif job["State"] not in LIVE:
                self.state["queue"].remove(job)
                self.state["accounts"].append(account_of(job))
        del self.state["accounts"][:-1000]
        while self.late and self.random.random() < 0.5:
            self.call(*self.late.pop())


def job_id_of(job):
    return int(Path(job["Command"]).parent.name)


def account_of(job):
    times = {name: job[f"{name}Time"] for name in ("Submit", "Start", "End")}
    more = {"JobID": job["JobArrayID"], "JobIDRaw": "1", "UID": job["UserID"], "SubmitLine": ""}
    figures = {"ExitCode": f"{job['exit_code'] >> 8}:0", "Timelimit": "10:00", "AllocTRES": ""}
    return job | times | more | figures


def work(rig):
    """Do a daemon's work for one step of the clock."""
    rig.worker.note_wakeups(rig.read(components.wakeups))
    rig.worker.work()
    rig.now += timedelta(seconds=1)


def live(rig, line):
    """Be a victim, whose commands go to Slurm along the line."""
    turn = threading.Lock()

    def call(*request):
        with turn:
            line.send(request)
            return line.recv()

    call_slurm_in_process(pytest.MonkeyPatch(), call)
    del rig.session  # The lease is taken over from the last victim, as a new daemon would.
    rig.restart()
    while True:
        work(rig)
        call(None, "ping", (), {})


def run_and_kill(rig, slurm):
    """Kill a victim shortly after one of its commands, and return the name of that command."""
    rig.database.close_idle_connections()
    ours, theirs = (Connection(end.detach()) for end in socket.socketpair())
    if (pid := os.fork()) == 0:
        try:
            live(rig, theirs)
        finally:
            logging.exception("the victim failed by itself")
            os._exit(1)
    theirs.close()
    with closing(ours):
        for _ in range(slurm.random.choice(CALLS_IN_A_LIFE)):
            if (request := ours.recv())[1] == "ping":
                ours.send(None)
                break
            ours.send(slurm.call(*request))
        time.sleep(slurm.random.uniform(0, 0.02) * slurm.random.random())
        unanswered = ours.recv() if ours.poll() else None
        os.kill(pid, signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    if unanswered and unanswered[1] != "ping":
        slurm.late.append(unanswered)
    return request[1]


def faults(slurm, jobs):
    for job in jobs:
        code = slurm.exit_codes.get(job.id)
        if slurm.runs[job.id] != 1:
            yield f"job {job.id} ran {slurm.runs[job.id]} times"
        if (job.state, job.exit_code) != ("failed" if code else "finished", code):
            yield f"job {job.id} exited with {code}, and is {job.state}: {job.detail}"
    for job in slurm.state["queue"]:
        if job["State"] in LIVE:
            yield f"left in the queue: {job['JobArrayID']} {job['State']}"


def trial(rig, count, kills, seed):
    slurm, moments, stored = Slurm(rig, random.Random(seed)), Counter(), 0
    call_slurm_in_process(pytest.MonkeyPatch(), slurm.call)

    def submit_up_to(total):
        nonlocal stored
        while stored < total:
            stored += len(rig.api.submit_many([{}] * min(BURST, count - stored), command="true"))

    def settle():
        for _ in range(300):
            slurm.move_on()
            work(rig)
            is_queued = any(job["State"] in LIVE for job in slurm.state["queue"])
            if not (slurm.late or is_queued or rig.read(queries.live_counts)):
                return

    submit_up_to(1)
    settle()  # The victims inherit the statements that this compiles, and so start quickly.
    leases.give_back(rig.database, rig.session.lease.holder)
    for kill in range(1, kills + 1):
        submit_up_to(count * kill // kills)
        moments[run_and_kill(rig, slurm)] += 1
        slurm.move_on()
    rig.restart()
    settle()
    jobs = rig.api.list()
    again = sum(job.attempt > 1 for job in jobs)
    print(f"{len(jobs)} jobs, {kills} kills; {again} jobs needed another submission.")
    moments["the end of a pass"] = moments.pop("ping", 0)
    print("Kills came after", ", ".join(f"{name}: {n}" for name, n in moments.most_common()))
    return list(faults(slurm, jobs))


def main(count, kills, seed):
    collect_garbage_less_often()
    with tempfile.TemporaryDirectory(prefix="kill-") as name:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = name
        rig = Rig(folder, str(folder / "tracker.db"))
        with closing(rig.context):
            found = trial(rig, count, kills, seed)
    print("\n".join(found) or "None ran twice, none was lost, and each verdict is right.")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
