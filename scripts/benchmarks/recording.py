"""This module records a real squeue's line for one running job, and repeats it for many jobs."""

import json
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks.filling import FIRST_ID, token_of
from benchmarks.measuring import wait_until
from benchmarks.sites import Site
from sandboxes import output_of, start_sandbox
from tracker import Tracker
from tracker.schedulers.slurm import records
from tracker.schedulers.slurm.queue import Queue

END = "\x1e"

_TIME = re.compile(r"[12]\d{9}")

_SQUEUE = f"""
import sys
end = next(flag for flag in sys.argv if flag.startswith("--Format")).rpartition(":")[2]
with open(sys.argv[1], "rb") as file:
    while block := file.read(2**16):
        sys.stdout.buffer.write(block.replace({END.encode()!r}, end.encode()))
"""


class Recording:
    def __init__(self, directory: Path) -> None:
        site = Site.new(directory)
        with start_sandbox("slurm", "--no-accounting"), Tracker.open(site.settings) as tracker:
            tracker.submit(command="sleep 600", workdir=directory, time="1d")
            with site.daemon():
                wait_until("a job runs", lambda: "RUNNING" in output_of("squeue", "--format=%T"))
            form = f"--Format={records.queue_format(END)}"
            self._row = output_of("squeue", "--noheader", form, SLURM_TIME_FORMAT="%s")
        [self.record] = Queue(self._row.encode(), END, str(os.getuid()), named_realm=False)

    def write_queue(self, file: Path, ids: Iterable[int]) -> str:
        """Write squeue's output for the jobs, and return the setting that makes a cluster use it.

        Each job has its own times, and there are a thousand nodes, so that caches do not make the
        poll unrealistically fast.
        """
        with file.open("w") as out:
            for id_ in ids:
                row = self._row.replace(str(self.record.token), token_of(FIRST_ID + id_))
                row = row.replace(str(self.record.hosts), f"node{id_ % 1000}")
                _, *fields = row.split(records.SEPARATOR)
                moved = (
                    str(int(field) - id_) if _TIME.fullmatch(field) else field for field in fields
                )
                out.write(records.SEPARATOR.join([str(FIRST_ID + id_), *moved]))
        return f"commands.squeue = {json.dumps([sys.executable, '-ISc', _SQUEUE, str(file)])}\n"
