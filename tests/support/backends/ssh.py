import os
import shlex
from contextlib import ExitStack, contextmanager

from tests.support import ssh
from tests.support.backends.slurm import Slurm
from tests.support.site import eventually


class SlurmOverSsh(Slurm):
    """The node sees the folder in which a test's jobs work, but not the tracker's state."""

    is_remote = True

    def __init__(self, request, folder):
        self.sandbox = request.getfixturevalue("ssh_slurm_sandbox")
        self.settings = {"scheduler": "slurm", "ssh": ssh.settings(self.sandbox)}
        self._undo = ExitStack()
        self.folder = self._undo.enter_context(ssh.shared_folder(self.sandbox))
        # What the test makes there must be writable by the remote user.
        self.folder.chmod(0o2775)
        self._undo.callback(os.umask, os.umask(0o002))
        request.getfixturevalue("monkeypatch").chdir(self.folder)

    def run(self, *command):
        return self.sandbox.control("run", *command).stdout.strip()

    def close(self):
        self.run("scancel", "--user=hpc")
        eventually(lambda: not self.live_ids())
        self._undo.close()

    def submit(self, script, name):
        as_user = ["setpriv", "--reuid=hpc", "--regid=hpc", "--clear-groups", "env", "-i"]
        options = ["--parsable", f"--chdir={self.folder}", f"--job-name={name}"]
        return self.run(*as_user, "PATH=/usr/bin", "sbatch", *options, script)

    def is_alive(self, pid):
        return (
            self.sandbox.control("run", "test", "-e", f"/proc/{pid}", check=False).returncode == 0
        )

    def inheriting(self, variables):
        """A remote job inherits from the login, so the set-up line exports the variables."""
        lines = []
        for name, value in variables.items():
            function = name.removeprefix("BASH_FUNC_").removesuffix("%%")
            if function == name:
                lines.append(f"export {name}={shlex.quote(value)}")
            else:
                lines.append(f"{function}{value}; export -f {function}")
        self.settings["ssh"]["setup"] = "\n".join(lines)
        return dict.fromkeys(variables, "from the wrong machine")

    @contextmanager
    def outage(self):
        self.sandbox.control("stop")
        try:
            yield
        finally:
            self.sandbox.control("up")
