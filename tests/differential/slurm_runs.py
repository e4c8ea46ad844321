"""This module runs every case in every way on one Slurm, and gathers the facts about each run."""

import ast
import os
import re
import shlex
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tests.support import fork_server
from tests.support.site import COMMAND, Site, kill

PLAIN = "sbatch"
MODES = {"unwrapped": {"wrapper": False}, "wrapped": {"wrapper": True}}
SANDBOX_SETTINGS = {
    "SLURM_SANDBOX_MIN_JOB_AGE": "3600",
    "SLURM_SANDBOX_KILL_WAIT": "60",
    "SLURM_SANDBOX_CPUS": "1024",
    # Ids of this size can be recognised in any text, and a priority does not depend on the id.
    "SLURM_SANDBOX_EXTRA_CONF": "FirstJobId=7000001\nLicenses=solver:9\n"
    "PriorityType=priority/multifactor\nPriorityWeightPartition=1000",
}
_JOB_ID = re.compile(r"700\d{4}(?!\d)")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+")
_PER_JOB = (
    "RunTime",
    "AccrueTime",
    "AllocNode:Sid",
    "Scheduler",
    "SLURM_JOB_START_TIME",
    "SLURM_JOB_END_TIME",
)
"""These fields and variables differ between any two jobs, so only their presence is compared."""
_FREE_TEXT = re.compile(r"\s*(Command|WorkDir|Comment|StdErr|StdIn|StdOut)=(.*)")
_UNLIKE_THE_SUBMITTER = 'umask 073; ulimit -Sn 333 -Ss 4444 -Sc 1 -St 55555; exec "$@"'
_PATIENCE = 300


class Fact(NamedTuple):
    """A `Fact` names something that is compared, such as the variable `HOME` in task 3."""

    part: str
    aspect: str
    name: str


class Runs:
    """`Runs` has a directory for each way of submitting, and in it a directory for each case."""

    def __init__(self, sandbox, root, cases):
        self.sandbox, self.root, self.cases = sandbox, root, cases
        self.records = root / "records"
        self.sites = {}
        self._submissions = {}
        self._slurm_jobs = []
        self._earlier = None
        self._hurried = set()
        self._stack = ExitStack()

    def close(self):
        self._stack.close()

    def run_all(self):
        """Submit everything at once, and wait until Slurm and the tracker have seen it end."""
        self.records.mkdir()
        features = ("AvailableFeatures=fast", "ActiveFeatures=fast")
        self.sandbox.run("scontrol", "update", "NodeName=node1", *features)
        # The backfill scheduler would give a limit of its own to any job that has none.
        self.sandbox.run("scontrol", "update", "PartitionName=main", "DefaultTime=60")
        self._earlier = self.sandbox.run("sbatch", "--parsable", "-H", "-o/dev/null", "--wrap=:")
        for mode, settings in MODES.items():
            self.sites[mode] = self._new_site(mode, settings)
        pairs = [(way, name) for way in (PLAIN, *MODES) for name in self.cases]
        with ThreadPoolExecutor(3) as pool:
            self._submissions = dict(zip(pairs, pool.map(self._submit, pairs), strict=True))
        for mode in MODES:
            self._start_daemon(mode)
        self._wait_until(lambda: all(job.state != "pending" for job in self._tracked()))
        self.sandbox.run("scontrol", "release", self._earlier)
        self._wait_until(lambda: self._has_slurm_finished() and self._has_tracker_finished())
        shown = self.sandbox.run("scontrol", "show", "job")
        self._slurm_jobs = [_parse_job(text) for text in re.split(r"\n+(?=JobId=)", shown)]

    def tracked(self, mode, name):
        return self.sites[mode].api.list(labels={"case": name})

    def slurm_jobs(self, way, name):
        """Return the fields of `scontrol show job` for each task or component of a run."""
        if way == PLAIN:
            ids = set(_JOB_ID.findall(self._submissions[way, name].stdout))
            here = f"{self._directory(way, name)}/"  # With `--quiet`, sbatch prints no id.
            ids |= {job["JobId"] for job in self._slurm_jobs if job["Command"].startswith(here)}
        else:
            ids = set(_JOB_ID.findall(" ".join(j.native_id or "" for j in self.tracked(way, name))))
        return [job for job in self._slurm_jobs if _whole_id(job) in ids]

    def logs(self, mode, job):
        return self.sites[mode].run("logs", job.id).stdout

    def messages(self, way, name):
        """Return what was said about a run, which helps to explain a difference."""
        details = {job.detail for job in self.tracked(way, name)} if way in MODES else ""
        return f"{way}: {self._submissions[way, name].stderr[-500:]} {details}"

    def facts(self, way, name):
        """Return each fact's value, with placeholders for what differs between any two jobs."""
        jobs = self.slurm_jobs(way, name)
        if not jobs:
            return {Fact("", "submission", "refused"): "yes"}
        found = dict(_file_facts(self._directory(way, name)))
        for job in jobs:
            found |= self._job_facts(job)
        parts = {job["JobId"]: f"<id of {_part(job)}>" for job in jobs}

        def normalise(text):
            text = text.replace(str(self._directory(way, name)), "<here>")
            text = re.sub(r"pipe:\[\d+]", "<pipe>", text.replace(str(self.root / way), "<site>"))
            return _JOB_ID.sub(lambda id_: parts.get(id_[0], id_[0]), _TIME.sub("<time>", text))

        return {
            fact._replace(name=normalise(fact.name)): "" if fact.name in _PER_JOB else normalise(v)
            for fact, v in found.items()
        }

    def _job_facts(self, job):
        facts = {Fact(_part(job), "scontrol", name): value for name, value in job.items()}
        if command := job.get("Command"):  # The arguments follow the path, and are left alone.
            path, *rest = re.split(r"(?<=\.sh|\.py)(?= )", command, maxsplit=1)
            facts[Fact(_part(job), "scontrol", "real Command")] = os.path.realpath(path) + "".join(
                rest
            )
        for name in job.keys() & {"StdOut", "StdErr"}:  # Slurm can spell one path in several ways.
            facts[Fact(_part(job), "scontrol", name)] = job[name] and os.path.realpath(job[name])
        if (output := Path(job.get("StdOut", ""))).is_file():
            facts[Fact(_part(job), "output", "content")] = output.read_text(errors="replace")
            facts[Fact(_part(job), "output", "mode")] = stat.filemode(output.stat().st_mode)
        record = self.records / job["JobId"]
        for run, line in enumerate(record.read_text().splitlines() if record.exists() else ()):
            for aspect, name, value in ast.literal_eval(line):
                facts[Fact(f"{_part(job)}, run {run}", aspect, name)] = value
        return facts

    def _directory(self, way, name):
        return self.root / way / "cases" / name

    def _environment(self, way):
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root / way),
            "LANG": "C.UTF-8",
            "TRACKER_CONFIG": str(self.root / way / "tracker.toml"),
        } | self.sandbox.environment

    def _new_site(self, mode, settings):
        (self.root / mode).mkdir()
        site = self._stack.enter_context(Site(self.root / mode))
        cluster = {"scheduler": "slurm", "poll_interval": "2s"} | settings
        own_output = cluster | {"default_output": "scheduler"}
        site.configure(**{"state-output": cluster, "scheduler-output": own_output})
        site.api.list()  # This creates the database.
        return site

    def _start_daemon(self, mode):
        """Start a daemon whose variables, umask, limits and directory no job should inherit."""
        own = {"COLOUR": "grey", "OF_DAEMON": "1", "SBATCH_TIMELIMIT": "3", "TZ": "EST5"}
        with (self.root / mode / "daemon.log").open("w") as log:
            daemon = subprocess.Popen(
                ["bash", "-c", _UNLIKE_THE_SUBMITTER, "bash", *COMMAND, "run"],
                env=self._environment(mode) | own,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._stack.callback(kill, daemon)

    def _submit(self, pair):
        way, name = pair
        case, here = self.cases[name], self._directory(way, name)
        probe = [sys.executable, "-IS", Path(__file__).with_name("slurm_probe.py"), self.records]

        def fill(text):
            text = text.replace("@PROBE@", shlex.join(map(str, probe)))
            return text.replace("@HERE@", str(here)).replace("@EARLIER@", self._earlier)

        for path, text in {case.path: case.text, **case.files}.items():
            (here / path.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
            if not path.endswith("/"):
                (here / path).write_text(fill(text))
        variables = {key: fill(value) for key, value in case.variables.items()}
        environment = self._environment(way) | {"COLOUR": "blue", "PWD": str(here)} | variables
        words = [*map(fill, _options(way, name, case)), fill(case.called or case.path)]
        result = _run_submit_command(way, case, [*words, *case.arguments], environment, here)
        if case.edited:
            (here / case.path).write_text("#!/bin/bash\n#SBATCH -c 5\ntouch edit-was-run\n")
        return result

    def _tracked(self):
        return [job for site in self.sites.values() for job in site.api.list()]

    def _has_tracker_finished(self):
        unended = (job for job in self._tracked() if not job.ended_at)
        return all(self.cases[job.labels["case"]].waits_for for job in unended)

    def _has_slurm_finished(self):
        """Return whether each job has ended, or waits as its case says. Hurry requeued jobs."""
        queue = self.sandbox.run("squeue", "-h", "-O", "JobID:|,Reason:|,RestartCnt:|,WorkDir:")
        finished = True
        for id_, reason, restarts, directory in (line.split("|") for line in queue.splitlines()):
            if (reason, restarts) == ("BeginTime", "1") and id_ not in self._hurried:
                self._hurried.add(id_)
                self.sandbox.start_again(id_)
            case = self.cases.get(Path(directory).name)
            finished &= case is not None and reason == case.waits_for
        return finished

    def _wait_until(self, condition):
        """Wait, but carry on if a job is stuck, so that only that job's comparison fails."""
        deadline = time.monotonic() + _PATIENCE
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.5)


def _options(way, name, case):
    if way == PLAIN:
        return case.flags
    flags = case.tracker_flags or case.flags
    return ["submit", f"--cluster={case.cluster}", f"--label=case={name}", *flags]


def _run_submit_command(way, case, words, environment, directory):
    popen, program = subprocess.Popen, ["sbatch"] if way == PLAIN else COMMAND
    if case.shell:
        program = ["bash", "-c", case.shell, "bash", *program]
    elif way != PLAIN:
        popen, program = fork_server.ForkedCommand, []
    options = {"env": environment, "cwd": directory, "text": True, "errors": "replace"}
    process = popen([*program, *words], **options, **fork_server.PIPES)
    try:
        stdout, stderr = process.communicate(timeout=_PATIENCE)
    finally:
        kill(process)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)


def _parse_job(text):
    first, *lines = text.splitlines()
    first, _, name = first.partition(" JobName=")
    fields = {"JobName": name}
    for line in (first, *lines):
        if match := _FREE_TEXT.fullmatch(line):
            fields[match[1]] = match[2].rstrip()
        else:
            fields |= re.findall(r"(\S+?)=(.*?)(?=\s+\S+=|\s*$)", line)
    return fields


def _whole_id(job):
    return job.get("ArrayJobId") or job.get("HetJobId") or job["JobId"]


def _part(job):
    if "ArrayTaskId" in job:
        return f"task {job['ArrayTaskId']}"
    return f"component {job['HetJobOffset']}" if "HetJobOffset" in job else "job"


def _file_facts(directory):
    for path in directory.rglob("*"):
        name, status = str(path.relative_to(directory)), path.lstat()
        yield Fact("", "file mode", name), f"{stat.filemode(status.st_mode)} group {status.st_gid}"
        if path.is_file():
            yield Fact("", "file content", name), path.read_text(errors="replace")
