import json
import subprocess
import sys
from contextlib import contextmanager
from typing import ClassVar

from tests.support import fake_cobalt
from tests.support.backends.base import Backend
from tests.support.site import eventually

COMMANDS = ("qsub", "qstat", "qhold", "qrls", "qdel")


class Cobalt(Backend):
    settings: ClassVar = {"scheduler": "cobalt"}
    never_starts: ClassVar = {"partition": "stopped"}
    refused: ClassVar = {"partition": "nope"}
    refusal = "non-existent queue 'nope'"

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.file = folder / "cobalt.json"
        self.file.write_text(json.dumps(fake_cobalt.NEW))
        program = [sys.executable, "-IS", fake_cobalt.__file__, str(self.file)]
        self.commands = {name: [*program, name] for name in COMMANDS}

    def editing(self):
        return fake_cobalt.editing(self.file)

    def run(self, command, *arguments):
        argv = [*self.commands[command], *map(str, arguments)]
        return subprocess.check_output(argv, cwd=self.folder, text=True).strip()

    def job(self, native_id):
        with self.editing() as state:
            return state["jobs"][native_id]

    def set(self, native_id, **fields):
        with self.editing() as state:
            state["jobs"][native_id].update(fields)

    def close(self):
        with self.editing() as state:
            for job in state["jobs"].values():
                job["user"] = fake_cobalt.ME.pw_name
        self.run("qdel", *self.live_ids())
        eventually(lambda: not self.live_ids())

    def live_ids(self):
        with self.editing() as state:
            return list(state["jobs"])

    def submit(self, script, name, *options):
        script.chmod(0o755)
        return self.run("qsub", "-n", 1, "-t", 600, "--jobname", name, *options, script)

    def adoption_options(self, native_id):
        return {"scheduler_log": self.folder / "%j.cobaltlog"}

    def cancel(self, native_id):
        self.run("qdel", native_id)

    def hold(self, native_id):
        self.set(native_id, admin_hold=True)

    @contextmanager
    def outage(self):
        with self.editing() as state:
            state["down"] = True
        try:
            yield
        finally:
            with self.editing() as state:
                state["down"] = False

    @contextmanager
    def late_logs(self):
        """Delay the server's writes to the job logs until the end of the block."""
        with self.editing() as state:
            state["unwritten"] = []
        yield
        with self.editing() as state:
            for path, line in state["unwritten"]:
                fake_cobalt.append(path, line)
            state["unwritten"] = None
