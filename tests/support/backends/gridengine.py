import re
from contextlib import contextmanager, suppress
from typing import ClassVar

from tests.support.backends.base import Backend
from tests.support.site import eventually

NAMES = ("qsub", "qstat", "qacct", "qhold", "qrls", "qdel")


class GridEngine(Backend):
    settings: ClassVar = {"scheduler": "gridengine"}
    commands: ClassVar = {name: [name] for name in NAMES}
    short_limit = "2s"
    never_starts: ClassVar = {"scheduler_options": "-a 203701010000"}
    refused: ClassVar = {"partition": "nope"}
    refusal = 'unknown queue "nope"'

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.sandbox = request.getfixturevalue("gridengine_sandbox")
        self.run = self.sandbox.run
        for name, value in self.sandbox.environment.items():
            request.getfixturevalue("monkeypatch").setenv(name, value)

    def close(self):
        if self.live_ids():
            with suppress(AssertionError):  # It fails if the last job has just left by itself.
                self.run("qdel", "-u", "*")
        eventually(lambda: not self.live_ids())

    def live_ids(self):
        return re.findall(
            r"<JB_job_number>(\d+)", self.run("qstat", "-xml", "-s", "prs", "-u", "*")
        )

    def submit(self, script, name):
        return self.run("qsub", "-terse", "-wd", self.folder, "-N", name, script)

    def cancel(self, native_id):
        self.run("qdel", native_id.replace("_", "."))

    def hold(self, native_id):
        self.run("qhold", "-h", "o", native_id.replace("_", "."))

    def is_alive(self, pid):
        return (
            self.sandbox.control("run", "test", "-e", f"/proc/{pid}", check=False).returncode == 0
        )

    @contextmanager
    def outage(self):
        self.sandbox.control("stop", "sge_qmaster")
        try:
            yield
        finally:
            self.sandbox.control("up")
