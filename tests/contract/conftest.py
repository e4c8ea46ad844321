"""These tests run on every scheduler. `tests/support/backends` holds the differences."""

from functools import partial
from importlib import import_module

import pytest

from tests.support.site import ROOT, Site

CLASSES = {
    "slurm": "slurm.Slurm",
    "slurm-24.11": "slurm.NewerSlurm",
    "slurm-over-ssh": "ssh.SlurmOverSsh",
    "htcondor": "htcondor.HTCondor",
    "gridengine": "gridengine.GridEngine",
    "cobalt": "cobalt.Cobalt",
    "pbs": "pbs.Pbs",
    "lsf": "lsf.Lsf",
    "local": "local.Local",
}
SHIM = ROOT / "tests/support/shim.sh"


class ShimmedSite(Site):
    """A `ShimmedSite` records the calls of its scheduler's commands, and can make them fail."""

    def use(self, backend, **settings):
        quick = {"poll_interval": "0.3s", "min_query_interval": "0.1s"}
        shim = self.write("shim.sh", SHIM.read_text())  # A remote host cannot see the original.
        shimmed = {
            name: ["/bin/bash", "-p", shim, self.folder, name, *argv]
            for name, argv in backend.commands.items()
        }
        commands = {"commands": shimmed} if shimmed else {}
        self.configure(hpc=quick | backend.settings | commands | settings)

    def fault(self, kind, *commands):
        for name in commands:
            self.write(f"fault-{name}", kind)

    def take_calls(self):
        calls = self.folder / "calls"
        names = calls.read_text().split() if calls.exists() else []
        calls.unlink(missing_ok=True)
        return names


class RemoteSite(ShimmedSite):
    """A remote job would get a directory of its own, but the tests look into the site's folder."""

    def __init__(self, folder, database, state):
        super().__init__(folder, database)
        self.state = state

    def __exit__(self, *_):
        self.run("connect", "--close")
        super().__exit__()

    @property
    def api(self):
        is_new, api = self._api is None, super().api
        if is_new:
            api.submit = partial(api.submit, workdir=self.folder)
            api.submit_many = partial(api.submit_many, workdir=self.folder)
        return api

    def start(self, command, *arguments, **options):
        workdir = ["--workdir", self.folder] if command == "submit" else []
        return super().start(command, *workdir, *arguments, **options)


def pytest_generate_tests(metafunc):
    names = list(CLASSES)
    if metafunc.definition.get_closest_marker("not_local"):
        names.remove("local")
    if metafunc.definition.get_closest_marker("not_remote"):
        names.remove("slurm-over-ssh")
    # Slurm's own tests are the longest group, so these form another, which can run beside it.
    groups = {"slurm": "slurm contract", "slurm-24.11": "slurm 24.11", "htcondor": "htcondor"}
    groups |= {"slurm-over-ssh": "slurm over ssh", "gridengine": "gridengine contract"}
    params = [
        pytest.param(name, marks=[pytest.mark.xdist_group(groups[name])] if name in groups else [])
        for name in names
    ]
    metafunc.parametrize("backend", params, indirect=True)


@pytest.fixture
def backend(request, tmp_path):
    module, name = CLASSES[request.param].split(".")
    backend = getattr(import_module(f"tests.support.backends.{module}"), name)(request, tmp_path)
    yield backend
    backend.close()


@pytest.fixture
def engine():
    """Use PostgreSQL here, because each scheduler's own tests run on SQLite."""
    return "postgres"


@pytest.fixture
def site(tmp_path, backend, site_database):
    if backend.is_remote:
        site = RemoteSite(backend.folder, site_database, tmp_path / "state")
    else:
        site = ShimmedSite(tmp_path, site_database)
    with site:
        site.use(backend)
        yield site
