"""A user who is not root gets another of their groups, and loses nothing on the way."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import sandboxes
from tracker.system import switch_group

NOBODY, PROJECT, OTHERS = 65534, 54321, 54322


@pytest.fixture
def as_nobody():
    """Return a function that switches groups as `nobody`, who is a member of one made-up group."""
    if os.geteuid() != 0:
        sandboxes.unavailable("making up a group needs root")
    # The tests' own Python may be in root's home directory.
    interpreter = sandboxes.program("/usr/bin/python3", "python3")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        directory = Path(name)
        directory.chmod(0o755)
        groups = directory / "group"
        made_up = f"project:x:{PROJECT}:nobody\nothers:x:{OTHERS}:\n"
        groups.write_text(Path("/etc/group").read_text() + made_up)
        program = shutil.copy(switch_group.__file__, directory)
        for path in directory.iterdir():
            path.chmod(0o644)

        def run(gid, code, **variables):
            setup = (
                f"mount --bind {groups} /etc/group && ulimit -Ss 65536 && "
                f'exec setpriv --reuid={NOBODY} --regid={NOBODY} --init-groups "$@"'
            )
            python = [interpreter, "-I", "-S", program]
            command = ["unshare", "--mount", "bash", "-c", setup, "-", *python, str(gid)]
            return subprocess.run(
                [*command, "/bin/bash", "-c", code],
                env={"PATH": os.defpath, **variables},
                cwd=directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )

        yield run


def test_the_command_has_the_group_and_all_that_sg_would_drop(as_nobody):
    code = 'id -u; id -g; ulimit -s; echo "$LD_LIBRARY_PATH $TMPDIR"; module; trap -p; exit 3'
    function = {"BASH_FUNC_module%%": "() { echo loaded; }"}
    done = as_nobody(PROJECT, code, LD_LIBRARY_PATH="/a b", TMPDIR="/c", **function)
    assert done.stdout.splitlines() == [str(NOBODY), str(PROJECT), "65536", "/a b /c", "loaded"]
    assert (done.returncode, done.stderr) == (3, "")


def test_the_command_is_not_run_in_the_wrong_group(as_nobody):
    done = as_nobody(OTHERS, "echo ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "nobody is not listed as a member of others" in done.stderr
