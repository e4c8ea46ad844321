"""Programs that a test needs, and that a new machine may lack."""

import os
import shutil
import subprocess

from tests.support.sandboxes import unavailable

_INSTALL = "apt-get -o DPkg::Lock::Timeout=300 install -y --no-install-recommends"


def require(program, package):
    if shutil.which(program):
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        unavailable(f"{program} is not installed")
    done = subprocess.run(
        ["sh", "-c", f'{_INSTALL} "$0" || {{ apt-get update && {_INSTALL} "$0"; }}', package],
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        unavailable(f"cannot install {package}: {done.stderr}")
