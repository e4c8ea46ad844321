from contextlib import contextmanager, suppress
from typing import ClassVar

from tests.support.backends.base import Backend
from tests.support.site import eventually

VERBS = ("submit", "q", "history", "hold", "release", "rm")


class HTCondor(Backend):
    settings: ClassVar = {"scheduler": "htcondor"}
    commands: ClassVar = {f"condor_{verb}": [f"condor_{verb}"] for verb in VERBS}
    short_limit = "3s"
    never_starts: ClassVar = {"scheduler_options": "requirements=false"}
    refused: ClassVar = {"scheduler_options": "universe=nope"}
    refusal = "I don't know about the 'nope' universe"

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.sandbox = request.getfixturevalue("condor_sandbox")
        self.run = self.sandbox.run
        for name, value in self.sandbox.environment.items():
            request.getfixturevalue("monkeypatch").setenv(name, value)

    def close(self):
        if self.live_ids():
            with suppress(AssertionError):  # It fails if the last job has just left by itself.
                self.run("condor_rm", "-all")
        eventually(lambda: not self.live_ids())

    def live_ids(self):
        return self.run("condor_q", "-allusers", "-af:j", "ClusterId").split()[::2]

    def submit(self, script, name, *commands):
        script.chmod(0o755)
        given = (f"executable={script}", f"batch_name={name}", *commands)
        return self.run(
            "condor_submit", "-terse", *given, "-file", "/dev/null", "-queue", "1"
        ).split()[0]

    def cancel(self, native_id):
        self.run("condor_rm", native_id)

    def hold(self, native_id):
        self.run("condor_qedit", native_id, "PeriodicHold", "true")

    @contextmanager
    def setting(self, line, until):
        """Add a line to the pool's configuration for the block. `until` says that it applies."""
        file = self.sandbox.folder / "local.conf"
        try:
            file.write_text(f"{line}\n")
            self.run("condor_reconfig")
            eventually(until)
            yield
        finally:
            file.unlink()
            self.run("condor_reconfig")
            eventually(lambda: not until())

    @contextmanager
    def outage(self):
        self.sandbox.control("down")
        try:
            yield
        finally:
            self.sandbox.control("up")
