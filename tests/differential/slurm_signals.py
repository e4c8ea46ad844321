"""This is the body of a batch script that signals its own job, and counts what arrives.

Each argument holds the options of one `scancel`. The script and a child of it each write down the
signals that they receive. Signals are blocked and then collected, so none is lost to a handler.

Without arguments, the script shortens its time limit, so that a `--signal` is due only once the
script is ready for it.
"""

import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

EVERY_SIGNAL = signal.valid_signals() - {signal.SIGCHLD}
PATIENCE = 90
QUIET = 1


def collect(first_wait):
    """Return how often each signal arrives, until there has been none for a moment."""
    counts, wait = Counter(), first_wait
    while received := signal.sigtimedwait(EVERY_SIGNAL, wait):
        counts[received.si_signo] += 1
        wait = QUIET
    return counts


def main():
    signal.pthread_sigmask(signal.SIG_BLOCK, EVERY_SIGNAL)
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.close(writing)
        os.read(reading, 1)
        Path("signals-of-child").write_text(str(sorted(collect(0).items())))
        os._exit(0)
    counts = Counter()
    if not sys.argv[1:]:
        job = f"JobId={os.environ['SLURM_JOB_ID']}"
        subprocess.run(["scontrol", "update", job, "TimeLimit=5"], check=True)
    for options in sys.argv[1:]:
        subprocess.run(["scancel", *options.split(), os.environ["SLURM_JOB_ID"]], check=True)
        counts[signal.sigtimedwait(EVERY_SIGNAL, PATIENCE).si_signo] += 1
    counts += collect(QUIET if counts else PATIENCE)
    Path("signals-of-script").write_text(str(sorted(counts.items())))
    os.close(writing)
    os.waitpid(child, 0)


if __name__ == "__main__":
    main()
