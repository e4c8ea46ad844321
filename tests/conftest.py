import os
import uuid

import psycopg
import pytest
from hypothesis import settings

from tests.support import sandboxes
from tests.support.fake_hook import FakeHook
from tests.support.rig import Rig
from tests.support.site import Site

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("quick")

FOREIGN = (
    "TRACKER_",
    "XDG_",
    "_CONDOR_",
    "SLURM_",
    "SBATCH_",
    "SQUEUE_",
    "SACCT_",
    "SCANCEL_",
    "PG",
)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test can reach the settings, the state or the cluster of whoever runs it."""
    for name in [name for name in os.environ if name.startswith(FOREIGN)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg-config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.setenv("CONDOR_CONFIG", os.devnull)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres_server():
    with sandboxes.started("postgres") as sandbox:
        yield sandbox.environment["POSTGRES_SANDBOX_URL"]


@pytest.fixture(scope="session")
def slurm_sandbox():
    enforcing = {"SLURM_SANDBOX_EXTRA_CONF": "AccountingStorageEnforce=limits,qos"}
    with sandboxes.started("slurm", env=enforcing) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def condor_sandbox():
    with sandboxes.started("condor") as sandbox:
        yield sandbox


@pytest.fixture
def postgres_url(postgres_server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{postgres_server.rpartition('/')[0]}/{name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def database_setting(request, tmp_path):
    """An empty database on each engine."""
    if request.param == "sqlite":
        return str(tmp_path / "db" / "tracker.db")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def engine():
    """That of a `site`. Each suite chooses its own, unless `--database` says."""
    return "sqlite"


@pytest.fixture
def site_database(request, engine):
    wanted = request.config.getoption("--database") or engine
    if wanted == "sqlite" or request.node.get_closest_marker("sqlite"):
        return None
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def site(tmp_path, site_database):
    """An installation with one local cluster, used through the command line."""
    with Site(tmp_path, site_database) as site:
        site.configure(here={"scheduler": "local", "poll_interval": "0.2s", "max_running": 4})
        yield site


@pytest.fixture
def rig(tmp_path, database_setting, caplog, request):
    """A test can give its cluster settings with `@pytest.mark.cluster(...)`."""
    marker = request.node.get_closest_marker("cluster")
    rig = Rig(tmp_path, database_setting, **(marker.kwargs if marker else {}))
    yield rig
    rig.context.close()
    crashes = [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
    assert not crashes, "the duties carry on after a crash, but no test should cause one"


@pytest.fixture
def hook():
    with FakeHook() as hook:
        yield hook


def pytest_addoption(parser):
    parser.addoption("--database", choices=["sqlite", "postgres"], help="for every end-to-end test")


def pytest_collection_modifyitems(items):
    """Real Slurm's tests mostly wait, so they start first, and the others fill the gaps."""
    items.sort(key=lambda item: item.path.parent.name != "slurm")
