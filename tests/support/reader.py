"""This module imitates a user who follows the manual in a home directory of their own."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.site import Site

QUICK = {"scheduler": "local", "poll_interval": "0.2s", "max_running": 4}
WAITS = "echo begun >> runs; until [ -e go ]; do sleep 0.05; done\n"
"""This script records each of its runs, and keeps running until the file `go` exists."""


class Reader(Site):
    """A `Reader` keeps its settings and state in the default places, so examples need no setup."""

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
        """Start a command with a login's environment, and none of the test's."""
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
        """Run an example, by default in `sh`. Assert its exit status, and return its output."""
        process = self.spawn(*program, text, **options)
        stdout, stderr = process.communicate(stdin, timeout=600)
        assert process.returncode == status, stdout + stderr
        return stdout

    def follow_the_loop(self, text, **options):
        """Run the README's loop on a script that fails once, and return each row's outcome."""
        self.write("params.csv", "lr,seed\n0.10,1\n1.0,2\n")
        self.write("train.sh", '#!/bin/sh\necho "ran with $*"\n[ "$2" != 1.0 ]\n')
        text = text.replace("41", "1").replace("wait --sweep 1", "wait --sweep 1 || [ $? = 1 ]")
        editor = "EDITOR='sed -i /!=/d'"
        assert "ran with --lr 1.0 --seed 2" in self.follow(f"{editor}\n{text}", **options)
        assert (self.folder / "results.csv").read_text().splitlines()[1].endswith(",0.10,1")
        self.follow("tracker wait --sweep 1", **options)
        return [(job.state, job.attempt) for job in self.api.list()]
