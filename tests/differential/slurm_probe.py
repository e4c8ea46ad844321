"""This program records what the script that runs it was given: slurm_probe.py DIRECTORY

It reads its parent's entries in /proc, so it works alike for every interpreter.
"""

import os
import sys
from pathlib import Path


def words(path):
    return [os.fsdecode(word) for word in path.read_bytes().split(b"\0")[:-1]]


def table(path):
    return dict(line.split(":\t", 1) for line in path.read_text().splitlines() if ":\t" in line)


def observe(pid):
    """Yield each fact about a process as its aspect, its name and its value."""
    process = Path(f"/proc/{pid}")
    for entry in words(process / "environ"):
        name, _, value = entry.partition("=")
        is_own_pid = (name, value) == ("SLURM_TASK_PID", str(pid))
        yield "environment", name, "<the script's pid>" if is_own_pid else value
    for position, word in enumerate(words(process / "cmdline")):
        yield "arguments", str(position), word
    for line in (process / "limits").read_text().splitlines()[1:]:
        yield "limits", line[:26].strip(), " ".join(line[26:].split())
    for link in (process / "fd").iterdir():
        flags = table(process / "fdinfo" / link.name)["flags"]
        yield "descriptors", link.name, f"{link.readlink()} {flags}"
    status = table(process / "status")
    for name in ("Umask", "Uid", "Gid", "Groups", "Cpus_allowed_list"):
        yield "process", name, status[name]
    # A shell changes its own signal settings while it waits, so take those that it hands down.
    yield "process", "blocked signals", table(Path("/proc/self/status"))["SigBlk"]
    yield "process", "ignored signals", status["SigIgn"]
    yield "process", "directory", str((process / "cwd").readlink())
    yield "process", "niceness", str(os.getpriority(os.PRIO_PROCESS, pid))
    yield "process", "leads its group", str(os.getpgid(pid) == pid)
    yield "process", "parent", Path(f"/proc/{status['PPid']}/comm").read_text().strip()
    yield "process", "stdin", sys.stdin.read()


if __name__ == "__main__":
    # Each run of a requeued job adds a line.
    with Path(sys.argv[1], os.environ["SLURM_JOB_ID"]).open("a") as record:
        print(ascii(list(observe(os.getppid()))), file=record)
    print("a line on stdout", flush=True)
    print("a line on stderr", file=sys.stderr)
