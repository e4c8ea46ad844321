"""This program records a release for the tests in this directory.

    python -m tests.promises.capture CHECKOUT

CHECKOUT is a clone at the release's commit, in which `scripts/venv dev` has been run. Its tracker
does all the work. Extend `Scenario` when a release stores something new: each recording keeps its
own expectations, so the earlier ones are not affected. Never record a release again.
"""

import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.promises import snapshot
from tests.promises.installed import FAST_POLLS, OtherSite, note, run_on_slurm, wait_for
from tests.support.fake_hook import FakeHook
from tests.support.rig import QUEUED, FakeSlurm
from tests.support.server import Answer
from tests.support.site import eventually

VIEWS = ("jobs", "history", "attempts", "effects")
FINISHED = ("finished", None, 0)
FAILED_WITH_3 = ("failed", "exit_code", 3)
COMMON_LIMITS = {
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_MEMLOCK: 2**16,
    resource.RLIMIT_NOFILE: 1024,
    resource.RLIMIT_NPROC: 16384,
    resource.RLIMIT_STACK: 2**23,
}
"""A job's environment file holds its submitter's limits, which must not be this machine's."""


class Scenario:
    """A scenario leaves jobs in many states, and notes how each must end once `go` exists."""

    def __init__(self, site, hook):
        self.site, self.hook, self.slurm = site, hook, FakeSlurm(site.folder)
        self.jobs, self.runs, self.keyed = {}, [], []
        cluster = FAST_POLLS | {"lost_after": "0.5s", "retry_delay": "1s", "check_grace": "1h"}
        site.configure(
            settings={
                "groups": {"bench": {"max_active": 1}},
                "reporters": {"chat": {"kind": "webhook", "url": hook.address}},
            },
            here=cluster | {"scheduler": "local", "max_running": 2},
            hpc=cluster | {"scheduler": "slurm", "commands": self.slurm.commands},
        )

    def play(self):
        self.site.run("db", "upgrade")
        daemon = self.site.start("run", stderr=subprocess.DEVNULL)
        self.add_ended_jobs()
        eventually(lambda: not self.query("SELECT id FROM effects WHERE status = 'waiting'"))
        self.hook.fail(Answer(503))
        self.add_local_jobs()
        purged = self.add_slurm_jobs()
        daemon.terminate()
        daemon.wait()
        self.add_job_in_flight()

        # These things happen while no daemon is running.
        assert run_on_slurm(self.site, self.slurm, purged) == 3
        self.slurm.purge(purged)
        self.site.write("end-early", "")
        self.site.until_exists("started-last")
        self.submit("pending", "here")
        self.submit("pending-with-hold", "here", "--hold")
        self.submit("pending-on-slurm", "hpc")
        self.site.run("cancel", "--timeout=0", self.to_cancel)

    def add_ended_jobs(self):
        script = self.site.write("job.sh", f'#!/bin/sh\n{note("job")}\necho "größe $1"\n')
        finished = self.submit("finished", "here", "--label=size=größe 'a'", words=[script, "64"])
        failed = self.submit("failed", "here", then="echo broken; exit 3", end=FAILED_WITH_3)
        cancelled = self.submit(
            "cancelled", "here", "--hold", end=("cancelled", "user", None), runs=0
        )
        self.until(finished, state="finished")
        self.until(failed, state="failed")
        self.until(cancelled, state="held")
        self.site.run("cancel", cancelled)

    def add_local_jobs(self):
        self.until(self.submit("held", "here", "--hold"), state="held")
        unverified = self.submit(
            "awaiting-verification",
            "here",
            *("--require-line=^done$", "--require-file=go"),
            then="echo done",
        )
        self.until_verdict(unverified)

        cleaning = self.submit("cleaning", "here", f"--cleanup={wait_for('go')}; {note('cleanup')}")
        self.runs.append(f"{cleaning} cleanup")
        self.until(cleaning, stage="cleaning")
        hooks = ("--group=bench", f"--prepare={note('prepare')}", f"--cleanup={note('cleanup')}")
        active = self.submit("ends-unobserved", "here", *hooks, then=wait_for("end-early"))
        waiting = self.submit("waiting-for-slot", "here", *hooks)
        self.runs += [
            f"{job} {hook}" for job in (active, waiting) for hook in ("prepare", "cleanup")
        ]
        self.until(active, state="running")

        # A restored snapshot has no processes, as after a reboot. These two must not run again.
        lost = ("failed", "lost", None)
        self.until(self.submit("running", "here", then=wait_for("go"), end=lost), state="running")
        self.submit("starts-unobserved", "here", then=f">started-last; {wait_for('go')}", end=lost)
        queued = self.submit("queued", "here", words=[self.site.folder / "job.sh", "128"])
        self.submit("array", "here", "--array=1-2%1")
        self.submit("after-ok", "here", f"--after-ok={queued}")
        self.until(queued, state="submitted")

    def add_slurm_jobs(self):
        """Add jobs on the fake Slurm, and return the native id of one that is to be purged."""
        queued = self.submit("queued-on-slurm", "hpc", "--key=nightly", "--workdir=/", "--cpus=2")
        self.keyed.append({"id": queued, "arguments": self.last_arguments})
        self.submit("array-on-slurm", "hpc", "--array=1-2")
        self.to_cancel = self.submit(
            "cancel-wished", "hpc", end=("cancelled", "user", None), runs=0
        )
        purged = self.submit("exit-file-only", "hpc", then="exit 3", end=FAILED_WITH_3)
        self.submit(
            "after-ok-of-a-failure",
            "hpc",
            f"--after-ok={purged}",
            end=("cancelled", "dependency", None),
            runs=0,
        )
        running = self.submit("running-on-slurm", "hpc")
        run_on_slurm(self.site, self.slurm, self.until(running, state="submitted")["native_id"])
        self.until(running, state="running")

        retried = self.submit(
            "retried",
            "hpc",
            *("--retries=1", "--retry-on=exit_code"),
            then="exit 3",
            end=FAILED_WITH_3,
            runs=2,
        )
        native_id = self.until(retried, state="submitted")["native_id"]
        run_on_slurm(self.site, self.slurm, native_id)
        self.slurm.end("FAILED", native_id, exit_code=3 << 8)
        self.until(retried, state="submitted", attempt=2)

        self.slurm.add(9001, UserID=4242)
        self.slurm.start(9001)
        adopted = int(self.site.run("adopt", "--cluster=hpc", 9001).stdout)
        self.jobs[adopted] = {"id": adopted, "name": "job.sh", "end": FINISHED}
        return self.until(purged, state="submitted")["native_id"]

    def add_job_in_flight(self):
        """Let sbatch queue a job but lose its answer, while squeue cannot settle the doubt."""
        timeout = "error: Socket timed out on send/recv operation"
        self.slurm.fail("sbatch", timeout, takes_effect=True)
        self.slurm.fail("squeue", timeout)
        job = self.submit("in-flight", "hpc")
        self.site.run("run", "--once")
        self.until(job, state="pending", attempt=1, native_id=None)

    def submit(self, name, cluster, *options, then="", words=None, end=FINISHED, runs=1):
        words = words or ["--", "sh", "-c", f"{note('job')}; {then}"]
        self.last_arguments = [f"--name={name}", f"--cluster={cluster}", *options, *words]
        ids = list(map(int, self.site.run("submit", *self.last_arguments).stdout.split()))
        for id_ in ids:
            self.jobs[id_] = {"id": id_, "name": name, "end": end}
            self.runs += [f"{id_} job"] * runs
        return ids[0]

    def until(self, job, **values):
        """Wait until the job's row in the `jobs` view has these values, and return the row."""

        def matching_row():
            (row,) = self.query(f"SELECT * FROM jobs WHERE id = {job}")
            return values.items() <= row.items() and row

        return eventually(matching_row)

    def until_verdict(self, job):
        query = f"SELECT 1 FROM tracker_attempts WHERE job_id = {job} AND verdict IS NOT NULL"
        eventually(lambda: self.query(query))

    def query(self, text):
        """Query the file directly, since our own `Tracker` may not know the release's schema."""
        with closing(sqlite3.connect(self.site.folder / snapshot.DATABASE)) as database:
            database.row_factory = sqlite3.Row
            return list(map(dict, database.execute(text)))

    def expectations(self):
        """Return what the release itself prints, and what must happen after a restore."""
        site = self.site
        started = self.query("SELECT id FROM jobs WHERE cluster = 'here' AND started_at NOTNULL")
        refused = [request for request in self.hook.requests if request not in self.hook.taken]
        return {
            "ends": list(self.jobs.values()),
            "keyed": self.keyed,
            "runs": sorted(self.runs),
            "delivered": self.hook.events,
            "refused": [refused[0].json],
            "logs": [row | {"text": site.run("logs", row["id"]).stdout} for row in started],
            **{view: site.json("sql", f"SELECT * FROM {view} ORDER BY 1, 2") for view in VIEWS},
            "queue": [dict(row.items() - QUEUED.items()) for row in self.slurm["queue"]],
        }


def one_item_per_line(lists):
    sections = (
        f'"{name}": [\n' + ",\n".join(json.dumps(item, sort_keys=True) for item in items) + "\n]"
        for name, items in lists.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def record(python, release, directory):
    interface = output_of(python, "-B", "-P", Path(__file__).with_name("interface.py"))
    (release / "interface.txt").write_text(interface)
    try:
        with FakeHook() as hook, OtherSite(directory, python) as site:
            scenario, placeholders = Scenario(site, hook), snapshot.Placeholders(site, hook)
            scenario.play()
            expected = one_item_per_line(scenario.expectations())
            (release / "expected.json").write_text(placeholders.insert(expected))
            scenario.slurm.file.unlink()  # The test builds it from "queue", in its present format.
            snapshot.save(site, release, placeholders)
    finally:
        (directory / "go").touch()
        eventually(lambda: not any(directory.glob("state/**/running/*")))


def main(checkout):
    commit = output_of("git", "-C", checkout, "rev-parse", "--short=7", "HEAD").strip()
    if any(release.name.endswith(commit) for release in snapshot.RELEASES):
        sys.exit(f"{commit} has been recorded already")
    os.umask(0o022)
    for which, soft in COMMON_LIMITS.items():
        resource.setrlimit(which, (soft, resource.getrlimit(which)[1]))
    with tempfile.TemporaryDirectory(prefix="capture-") as name:
        recording, directory = Path(name).resolve() / "recording", Path(name).resolve() / "site"
        recording.mkdir()
        directory.mkdir()
        record(Path(checkout).absolute() / ".venv/bin/python", recording, directory)
        release = snapshot.DIRECTORY / f"{len(snapshot.RELEASES) + 1:02}-{commit}"
        print(shutil.move(recording, release))


if __name__ == "__main__":
    main(*sys.argv[1:])
