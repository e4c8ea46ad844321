from contextlib import contextmanager
from typing import ClassVar

from tests.support.backends.base import Backend
from tests.support.site import eventually


class Slurm(Backend):
    settings: ClassVar = {"scheduler": "slurm"}
    commands: ClassVar = {n: [n] for n in ("sbatch", "squeue", "sacct", "scontrol", "scancel")}
    short_limit = "1m"
    never_starts: ClassVar = {"scheduler_options": "--begin=now+1hour"}
    refused: ClassVar = {"partition": "nope"}
    refusal = "Invalid partition name"
    sandbox_fixture = "slurm_sandbox"

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.sandbox = request.getfixturevalue(self.sandbox_fixture)
        for name, value in self.sandbox.environment.items():
            request.getfixturevalue("monkeypatch").setenv(name, value)

    def run(self, *command):
        return self.sandbox.run(*command)

    def close(self):
        self.run("scancel", "--user=root")
        eventually(lambda: not self.live_ids())

    def live_ids(self):
        return self.run("squeue", "--noheader", "--format=%i").split()

    def submit(self, script, name):
        return self.run("sbatch", "--parsable", f"--job-name={name}", script)

    def cancel(self, native_id):
        self.run("scancel", native_id)

    def hold(self, native_id):
        self.run("scontrol", "hold", native_id)

    @contextmanager
    def outage(self):
        self.sandbox.control("stop", "slurmctld")
        try:
            yield
        finally:
            self.sandbox.control("up")


class NewerSlurm(Slurm):
    sandbox_fixture = "newer_slurm_sandbox"
