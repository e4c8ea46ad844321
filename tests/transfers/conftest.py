"""The `far` fixture is a rig whose cluster counts as remote, but runs its real scripts here."""

import os
from pathlib import Path

import pytest

from tracker.daemon.transfer_worker import TransferWorker
from tracker.hosts.base import HostDownError
from tracker.hosts.local import LocalHost
from tracker.store import jobs, leases


class FarHost(LocalHost):
    """A test can take this host down, or pass the blocks of its streams through a function."""

    is_remote = True

    def __init__(self, state_dir, here):
        super().__init__(state_dir, environment={"PATH": os.environ["PATH"]})
        self._here, self.is_down, self.bytes_sent = here, False, 0
        self.on_the_way_there = self.on_the_way_back = lambda function, blocks: blocks

    @property
    def local(self):
        return self._here

    def perform(self, operations):
        self._require_a_connection()
        return super().perform(operations)

    def stream(self, argv, *, stdin=()):
        self._require_a_connection()
        function = argv[-2]
        blocks = self._counted(self.on_the_way_there(function, stdin))
        yield from self.on_the_way_back(function, super().stream(argv, stdin=blocks))

    def _counted(self, blocks):
        for block in blocks:
            self.bytes_sent += len(block)
            yield block

    def _require_a_connection(self):
        if self.is_down:
            raise HostDownError("connection refused")


class Transfers:
    """These are the steps of a job's life that concern its files."""

    def __init__(self, rig, folder):
        self.rig, self.api, self.here = rig, rig.api, folder
        self.host = rig.session.cluster.host

    def new_worker(self):
        session = self.rig.session
        lease = leases.take(self.rig.database, leases.TRANSFERS, session.lease.holder)
        return TransferWorker(self.rig.context, lease, session.stopping)

    def transfer(self):
        self.rig.admit()
        self.new_worker().work()

    def directory(self, job):
        spec = self.rig.read(jobs.get_specs, [job])[job]
        return Path(spec.directory_of(self.api.get(job).array_index))

    def start(self, *ids):
        self.transfer()
        self.rig.poll()
        for job in ids:
            self.rig.slurm.start(self.api.get(job).native_id)
        self.rig.poll()

    def end(self, job, files=None, state="COMPLETED"):
        """Let a running job leave these files and end, without fetching anything yet."""
        write_tree(self.directory(job), files or {})
        self.rig.slurm.end(state, self.api.get(job).native_id)
        self.rig.poll()

    def run(self, files=None, state="COMPLETED", **options):
        job = self.rig.submit(**options)
        self.start(job)
        self.end(job, files, state)
        self.transfer()
        return job

    def write(self, files):
        write_tree(self.here, files)

    def read(self, directory=None):
        """Return the text of each file below a directory, by default that of submission."""
        top = directory or self.here
        files = (path for path in top.rglob("*") if path.is_file() and not path.is_symlink())
        return {str(path.relative_to(top)): path.read_text() for path in files}


def write_tree(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


@pytest.fixture
def near(rig, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return Transfers(rig, folder)


@pytest.fixture
def far(near, tmp_path):
    cluster = near.rig.session.cluster
    near.host = cluster.host = FarHost(tmp_path / "far", cluster.host)
    return near
