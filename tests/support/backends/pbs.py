import json
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import ClassVar

from tests.support import fake_pbs
from tests.support.backends.base import Backend
from tests.support.site import eventually


class Pbs(Backend):
    settings: ClassVar = {"scheduler": "pbs"}
    never_starts: ClassVar = {"scheduler_options": "-a 206801010000"}
    refused: ClassVar = {"partition": "nope"}
    refusal = "Unknown queue"

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.file = folder / "pbs.json"
        self.file.write_text(json.dumps(fake_pbs.NEW_SERVER))
        self._program = [sys.executable, "-IS", fake_pbs.__file__, str(self.file)]
        names = ("qsub", "qselect", "qstat", "qhold", "qrls", "qdel")
        self.commands = {name: [*self._program, name] for name in names}

    def __getitem__(self, key):
        with self.editing() as server:
            return server[key]

    def editing(self):
        return fake_pbs.editing(self.file)

    def configure(self, **values):
        with self.editing() as server:
            server.update(values)

    def set(self, native_id, **attributes):
        with self.editing() as server:
            server["jobs"][native_id].update(attributes)

    def add(self, number, **attributes):
        """Add a record of a job that never runs, and return its native id."""
        native_id = fake_pbs.full_id(str(number))
        job = {"Job_Name": "other", "Job_Owner": f"{fake_pbs.USER}@login1", "job_state": "Q"}
        job |= {"ctime": int(time.time()), "Hold_Types": "n", "substate": 10}
        with self.editing() as server:
            server["jobs"][native_id] = job | attributes
        return native_id

    def take_calls(self):
        with self.editing() as server:
            calls, server["calls"] = server["calls"], []
        return calls

    def run(self, *arguments, env=None):
        argv = [*self._program, *map(str, arguments)]
        done = subprocess.run(argv, env=env, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def close(self):
        with self.editing() as server:
            server["scheduling"] = False
            for native_id in server["sessions"]:
                fake_pbs.delete(server, native_id, None)
        eventually(lambda: not self["sessions"])

    def live_ids(self):
        return [id_ for id_, job in self["jobs"].items() if job["job_state"] not in "FX"]

    def submit(self, script, name):
        return self.run("qsub", "-N", name, script)

    def cancel(self, native_id):
        self.run("qdel", native_id)

    def hold(self, native_id):
        self.run("qhold", "-h", "s", native_id)

    @contextmanager
    def outage(self):
        self.configure(up=False)
        try:
            yield
        finally:
            self.configure(up=True)
