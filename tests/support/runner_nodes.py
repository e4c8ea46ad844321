"""This module plays the nodes for a source of runners on the `rig`.

It writes what tracker/sources/runners/runner.sh would, which has tests of its own.
"""

import tomllib
from pathlib import Path

from tracker.status import stuck


def install_github_runner(folder, version="2.324.0"):
    """Make a directory that the tracker takes for an unpacked runner, and return it."""
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    (folder / "bin/Runner.Listener.deps.json").write_text(f'{{"Runner.Listener/{version}": {{}}}}')
    return folder


class Nodes:
    """Each method takes the tracker's id of a runner's job."""

    def __init__(self, rig, source):
        self.rig, self.source = rig, source

    @property
    def directory(self):
        return Path(self.rig.context.config.state_dir, "runners", self.source)

    def turn(self, seconds=30):
        """Do what a daemon does in one interval: poll the cluster and the source, and submit."""
        self.rig.poll(seconds)
        self.rig.poll_source(self.source)
        self.rig.poll(1)

    def name(self, job):
        return self.rig.api.get(job).key

    def live(self):
        return [job.id for job in self.rig.api.list() if not job.state.ended]

    def files(self):
        return sorted(path.name for path in self.directory.glob("tracker-*"))

    def start(self, job):
        self.rig.slurm.start(self.rig.api.get(job).native_id)
        private = self.directory / self.name(job)
        (private / "_work").mkdir(parents=True)
        self.note(job, directory=private, ready=1)

    def note(self, job, /, **values):
        with (self.directory / f"{self.name(job)}.state").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in values.items())

    def order(self, job):
        file = self.directory / f"{self.name(job)}.order"
        return file.read_text().split()[0].removeprefix("order=") if file.exists() else None

    def secret(self, job):
        assert self.order(job) == "go"
        return (self.directory / f"{self.name(job)}.secret").read_text()

    def exit(self, job, end="done", said=""):
        self.note(job, said=said, end=end)
        has_failed, native_id = end in ("broken", "too_old"), self.rig.api.get(job).native_id
        state = "FAILED" if has_failed else "COMPLETED"
        self.rig.slurm.end(state, native_id, exit_code=256 * has_failed)

    def listen(self, *jobs):
        """Start these jobs, and let the tracker register their runners."""
        for job in jobs:
            self.start(job)
        self.turn()

    def health(self):
        """Return the cause and the words with which `stuck` lists the source, if it does."""
        own = f"source {self.source}"
        items = (item for item in stuck.find(self.rig.context) if item.service == own)
        return next(((item.cause, item.explanation) for item in items), None)


class GitHubNodes(Nodes):
    def __init__(self, rig, github):
        super().__init__(rig, "gh")
        self.github = github

    def take(self, job, ci_job=None):
        """Let a runner connect with its secret, and take a CI job."""
        assert self.secret(job) == self.github.runners[self.name(job)]["secret"]
        self.note(job, job="taken")
        return self.github.assign(self.name(job), ci_job)


class GitLabNodes(Nodes):
    def __init__(self, rig, gitlab):
        super().__init__(rig, "gl")
        self.gitlab = gitlab

    def config(self, job):
        (runner,) = tomllib.loads(self.secret(job))["runners"]
        assert runner["url"] == self.gitlab.root
        return runner

    def take(self, job, ci_job=None):
        """Let a runner ask for a CI job with its token."""
        taken = self.gitlab.assign(self.config(job)["token"], ci_job)
        self.note(job, job=f"{taken['id']} {self.gitlab.repo_url(taken)}")
        return taken
