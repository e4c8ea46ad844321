"""Someone who follows the manual, in a home folder of their own."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.site import Site

QUICK = {"scheduler": "local", "poll_interval": "0.2s", "max_running": 4}
WAITS = "echo begun >> runs; until [ -e go ]; do sleep 0.05; done\n"
"""A script that notes each of its runs, and goes on until there is a file `go`."""


class Reader(Site):
    """The settings and the state are in their default places, where `follow` finds them unaided."""

    def __init__(self, home):
        super().__init__(home)
        self.state = home / ".local/state/tracker"
        self.config = home / ".config/tracker/config.toml"
        self.env = {"TRACKER_CONFIG": str(self.config)}
        self.config.parent.mkdir(parents=True)
        self.configure(hpc=QUICK)
        (home / ".local/bin").mkdir(parents=True)
        (home / ".local/bin/tracker").symlink_to(Path(sys.executable).with_name("tracker"))
        self.login = {"HOME": str(home), "PATH": f"{home}/.local/bin:{os.defpath}"}

    def __exit__(self, *details):
        if (self.state / "daemon.log").exists():
            self.run("stop")
        super().__exit__(*details)

    def spawn(self, *command, env=None, **options):
        """With nothing of the test's environment."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            command,
            env=self.login | (env or {}),
            text=True,
            **{"cwd": self.folder} | streams | options,
        )
        self._processes.append(process)
        return process

    def follow(self, text, program=("sh", "-ec"), *, stdin=None, status=0, **options):
        """Returns what it printed."""
        process = self.spawn(*program, text, **options)
        stdout, stderr = process.communicate(stdin, timeout=600)
        assert process.returncode == status, stdout + stderr
        return stdout
