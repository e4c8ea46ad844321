import json
import re
import subprocess
import sys
from contextlib import contextmanager
from typing import ClassVar

from tests.support import fake_lsf
from tests.support.backends.base import Backend
from tests.support.site import eventually


class Lsf(Backend):
    settings: ClassVar = {"scheduler": "lsf"}
    never_starts: ClassVar = {"scheduler_options": "-b 2068:01:01:00:00"}
    refused: ClassVar = {"partition": "nope"}
    refusal = "No such queue"

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.file = folder / "lsf.json"
        self.file.write_text(json.dumps(fake_lsf.NEW_CLUSTER))
        self._program = [sys.executable, "-IS", fake_lsf.__file__, str(self.file)]
        self.commands = {name: [*self._program, name] for name in fake_lsf.COMMANDS}

    def __getitem__(self, key):
        with self.editing() as cluster:
            return cluster[key]

    def editing(self):
        return fake_lsf.editing(self.file)

    def configure(self, **values):
        with self.editing() as cluster:
            cluster.update(values)

    def set(self, native_id, **fields):
        with self.editing() as cluster:
            cluster["jobs"][native_id].update(fields)

    def calls_of(self, command):
        return [arguments for name, *arguments in self["calls"] if name == command]

    def run(self, *arguments, stdin=""):
        argv = [*self._program, *map(str, arguments)]
        options = {"cwd": self.folder, "input": stdin, "text": True}
        return subprocess.run(argv, capture_output=True, check=True, **options).stdout

    def close(self):
        with self.editing() as cluster:
            cluster["scheduling"] = False
            for job in cluster["jobs"].values():
                job["killed_for"] = "OWNER"
        eventually(lambda: not any(job.get("is_executing") for job in self["jobs"].values()))

    def live_ids(self):
        return [key for key, job in self["jobs"].items() if job["stat"] not in fake_lsf.ENDED]

    def submit(self, script, name):
        return re.search(r"Job <(\d+)>", self.run("bsub", "-J", name, stdin=script.read_text()))[1]

    def cancel(self, native_id):
        self.run("bkill", native_id)

    def hold(self, native_id):
        with self.editing() as cluster:
            fake_lsf.suspend(cluster["jobs"][native_id], "LSF admin or root")

    @contextmanager
    def outage(self):
        self.configure(up=False)
        try:
            yield
        finally:
            self.configure(up=True)
