"""This program runs a command with another of the user's groups as its primary group.

    switch_group.py GID COMMAND...

Only root can do that directly, so anyone else goes through `sg`. That is a setuid program that
starts `/bin/sh`, and between them they drop variables such as LD_LIBRARY_PATH, exported functions
and a large stack limit. So these travel in an anonymous file, and a second run of this program
restores them. It uses only the standard library, in order to start quickly.
"""

import grp
import json
import os
import pwd
import resource
import shlex
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

PROGRAM = (sys.executable, "-I", "-S", __file__)
_CANNOT_START = 125


def obstacle(gid: int) -> str | None:
    """Say why a process of this user cannot switch to the group, or return None if it can."""
    if os.geteuid() == 0:
        return None
    try:
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.getuid())
    except KeyError:
        return "this host has no name for that group or for the user"
    if gid not in os.getgrouplist(user.pw_name, user.pw_gid):
        return f"{user.pw_name} is not listed as a member of {group.gr_name}"
    return None if _find_sg() else "the program sg is not installed"


def _find_sg() -> str | None:
    return shutil.which("sg", path=os.defpath)


def _switch(gid: int, argv: list[str]) -> NoReturn:
    # Python may have added a locale variable to `os.environ`, so the original is read instead.
    variables = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    environment = dict(variable.split("=", 1) for variable in variables if "=" in variable)
    if os.geteuid() == 0 or os.getgid() == gid:
        os.setgid(gid)
        _execute(argv, environment)
    if problem := obstacle(gid):
        print(f"tracker: cannot run in the submitter's group {gid}: {problem}", file=sys.stderr)
        sys.exit(_CANNOT_START)
    descriptor = os.memfd_create("tracker", flags=0)
    with os.fdopen(descriptor, "w", closefd=False) as file:
        json.dump([argv, environment, resource.getrlimit(resource.RLIMIT_STACK)], file)
    resume = shlex.join(["exec", *PROGRAM, "--resume", str(descriptor)])
    if libraries := environment.get("LD_LIBRARY_PATH"):  # Python itself may need them to start.
        resume = f"LD_LIBRARY_PATH={shlex.quote(libraries)} {resume}"
    _execute([str(_find_sg()), grp.getgrgid(gid).gr_name, "-c", resume], {})


def _resume(descriptor: int) -> NoReturn:
    with os.fdopen(descriptor) as file:
        file.seek(0)
        argv, environment, stack_limit = json.load(file)
    resource.setrlimit(resource.RLIMIT_STACK, stack_limit)
    _execute(argv, environment)


def _execute(argv: list[str], environment: dict[str, str]) -> NoReturn:
    # Python ignores these two signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(argv[0], argv, environment)


if __name__ == "__main__":
    if sys.argv[1] == "--resume":
        _resume(int(sys.argv[2]))
    _switch(int(sys.argv[1]), sys.argv[2:])
