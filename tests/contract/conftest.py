"""These tests run on every scheduler. `tests/support/backends` holds the differences."""

from importlib import import_module

import pytest

from tests.support.site import ROOT, Site

CLASSES = {
    "slurm": "slurm.Slurm",
    "slurm-24.11": "slurm.NewerSlurm",
    "htcondor": "htcondor.HTCondor",
    "cobalt": "cobalt.Cobalt",
    "pbs": "pbs.Pbs",
    "local": "local.Local",
}
SHIM = ROOT / "tests/support/shim.sh"


class ShimmedSite(Site):
    """A `ShimmedSite` records the calls of its scheduler's commands, and can make them fail."""

    def use(self, backend, **settings):
        quick = {"poll_interval": "0.3s", "min_query_interval": "0.1s"}
        shimmed = {
            name: ["/bin/bash", "-p", SHIM, self.folder, name, *argv]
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


def pytest_generate_tests(metafunc):
    names = list(CLASSES)
    if metafunc.definition.get_closest_marker("not_local"):
        names.remove("local")
    # Slurm's own tests are the longest group, so these form another, which can run beside it.
    groups = {"slurm": "slurm contract", "slurm-24.11": "slurm 24.11", "htcondor": "htcondor"}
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
    with ShimmedSite(tmp_path, site_database) as site:
        site.use(backend)
        yield site
