"""These helpers run another release of the tracker, and the jobs that it gives the fake Slurm."""

import io
import os
import shutil
import subprocess
import tarfile

from tests.promises.snapshot import RELEASES
from tests.support.sandboxes import unavailable
from tests.support.site import ROOT, Site

LAST_RELEASE = RELEASES[-1].name.partition("-")[2]
FAST_POLLS = {"poll_interval": "0.2s", "min_query_interval": "0.05s"}


def unpack_last_release(directory):
    """Put the files of the last release in a new directory, and return that."""
    command = ["git", "-C", ROOT, "archive", LAST_RELEASE, "tracker", "alembic"]
    done = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if done is None or done.returncode:
        unavailable(f"this needs git, and a clone that has commit {LAST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extraction_filter = lambda member, _: member  # The archive is our own.
        archive.extractall(directory)
    return directory


def runs(site):
    """Return the lines that `note` has written, sorted."""
    file = site.folder / "runs"
    return sorted(file.read_text().splitlines()) if file.exists() else []


def note(word):
    """Return a shell command that appends a line to `runs`, by which the tests count runs."""
    return f'echo "$TRACKER_JOB_ID {word}" >>"$SITE/runs"'


def wait_for(name):
    """Return a shell command that waits until the site has this file, or has been deleted."""
    return f'until [ -e "$SITE/{name}" ] || [ ! -e "$SITE" ]; do sleep 0.1; done'


class OtherSite(Site):
    """This site's commands run in the given interpreter, with nothing of our own environment."""

    def __init__(self, folder, python, **variables):
        super().__init__(folder)
        self._python = python
        self.env |= {"PATH": os.defpath, "LANG": "C.UTF-8", "SITE": str(folder), **variables}

    def start(self, *arguments, env=None, **options):
        process = subprocess.Popen(
            [self._python, "-P", "-m", "tracker", *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=self.folder,
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options,
        )
        self._processes.append(process)
        return process


def run_on_slurm(site, slurm, native_id):
    """Run a queued job's wrapper as a node would, and return its exit status."""
    slurm.start(native_id)
    array_id, _, index = native_id.partition("_")
    variables = {"PATH": os.defpath, "SITE": str(site.folder), "SLURM_JOB_ID": array_id}
    if index:
        variables |= {"SLURM_ARRAY_JOB_ID": array_id, "SLURM_ARRAY_TASK_ID": index}
    wrapper = slurm.job(native_id)["Command"]
    return subprocess.run([wrapper], env=variables, stdin=subprocess.DEVNULL).returncode
