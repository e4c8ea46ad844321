import gc
import os
import shutil
import uuid
from contextlib import closing, contextmanager
from functools import cache
from itertools import filterfalse
from pathlib import Path
from unittest import mock

import psycopg
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.support import compiled_sql, fork_server, sandboxes, selection
from tests.support.fake_hook import FakeHook
from tests.support.rig import START, Rig, call_slurm_in_process
from tests.support.site import Site
from tracker.store import leases, schema
from tracker.store.database import Database
from tracker.system import file_processes, plugins, signals
from tracker.system.processes import collect_garbage_less_often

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
    "SGE_",
    "PG",
)
ENFORCE_LIMITS = {
    "SLURM_SANDBOX_EXTRA_CONF": "AccountingStorageEnforce=limits,qos\n"
    "JobAcctGatherType=jobacct_gather/linux"
}


@pytest.fixture(scope="session", autouse=True)
def default_signals():
    """Let the tests' processes receive signals, even if pytest was started in the background."""
    signals.ignore_in_this_process_only()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Keep each test away from the settings, the state and the cluster of whoever runs it."""
    for name in [name for name in os.environ if name.startswith(FOREIGN)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg-config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.setenv("CONDOR_CONFIG", os.devnull)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def process_shortcuts(request, monkeypatch):
    """Fork commands, call the fake Slurm in process and share compiled SQL, unless `real_exec`."""
    if request.node.get_closest_marker("real_exec") or request.config.getoption("--real-exec"):
        monkeypatch.setattr(Site, "real_exec", True)
    else:
        call_slurm_in_process(monkeypatch)
        compiled_sql.share_between_engines(monkeypatch)


@pytest.fixture(autouse=True)
def full_file_deadlines():
    """Keep a time-out in one test from shortening the deadlines of the next."""
    file_processes.PROCESSES._impatient_until = 0


@pytest.fixture(scope="session", autouse=True)
def entry_points_read_once():
    """Spare each rig a search through all installed packages, which is a large part of its cost."""
    with mock.patch.object(plugins, "entry_points", cache(plugins.entry_points)):
        yield


@pytest.fixture(scope="session", autouse=True)
def same_examples_in_every_run():
    """Keep Hypothesis from drawing the constants of whichever modules earlier tests have imported.

    Its seed is fixed, but with those the examples would still depend on the order of the tests.
    """
    with mock.patch.object(providers, "_get_local_constants", providers.Constants):
        yield


@pytest.fixture(scope="session")
def postgres_server():
    with sandboxes.started("postgres") as sandbox:
        yield sandbox.environment["POSTGRES_SANDBOX_URL"]


@pytest.fixture(scope="session")
def slurm_sandbox():
    """Provide the installed Slurm, which is 22.05 on Debian 12."""
    with sandboxes.started("slurm", env=ENFORCE_LIMITS) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def newer_slurm_sandbox():
    """Provide Slurm 24.11. Its commands are on the `PATH` in the sandbox's `environment`."""
    release = {"SANDBOX_SLURM_RELEASE": sandboxes.newer_slurm()}
    with sandboxes.started("slurm", env=ENFORCE_LIMITS | release) as sandbox:
        assert sandbox.run("sbatch", "--version").split()[-1].startswith("24.11.")
        yield sandbox


@pytest.fixture(scope="session")
def ssh_sandbox():
    """Provide a login node that shares no files with the tests, and has no scheduler."""
    with sandboxes.started("ssh") as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def ssh_slurm_sandbox():
    """Provide such a login node with Slurm."""
    measuring = {"SLURM_SANDBOX_EXTRA_CONF": "JobAcctGatherType=jobacct_gather/linux"}
    with sandboxes.started("ssh", "--slurm", env=measuring) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def condor_sandbox():
    with sandboxes.started("condor") as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def gridengine_sandbox():
    with sandboxes.started("gridengine") as sandbox:
        yield sandbox


@contextmanager
def new_postgres_database(server, template="template1"):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield f"{server.rpartition('/')[0]}/{name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def set_up_database(location):
    """Create the schema. Session fixtures run before `isolated`, so this reads no settings."""
    with closing(Database(location)) as database:
        schema.upgrade(database, START, on_backup=None)
    return location


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    """Return an SQLite file with the current schema. Copying it is quicker than migrating."""
    return set_up_database(tmp_path_factory.mktemp("template") / "template.db")


@pytest.fixture(scope="session")
def postgres_template(postgres_server):
    """Return the name of a PostgreSQL database with the current schema."""
    with new_postgres_database(postgres_server) as url:
        yield set_up_database(url).rpartition("/")[2]


def sets_up_its_database(request):
    """Return whether a test asks for an empty database, to give it to a site or to migrate it."""
    return "database_setting" in request.fixturenames and "rig" not in request.fixturenames


def starts_with_schema(request):
    """Return whether a test gets a copy of a migrated database, which saves running Alembic."""
    if {"rig", "new_world"} & set(request.fixturenames):
        return True
    is_new = sets_up_its_database(request) or request.node.get_closest_marker("new_database")
    return selection.directory_of(request.path) in ("acceptance", "contract") and not is_new


@pytest.fixture
def postgres_url(postgres_server, request):
    """Return the URL of a new database. It is empty, unless the test starts with a schema."""
    template = "template1"
    if starts_with_schema(request):
        template = request.getfixturevalue("postgres_template")
    with new_postgres_database(postgres_server, template) as url:
        yield url


@pytest.fixture
def engine():
    """Name the database engine of a test. A directory or the marker `both_engines` changes it."""
    return "sqlite"


@pytest.fixture
def chosen_url(request, engine):
    """Return the URL of a new database if the test is to run on PostgreSQL, and otherwise None."""
    marked = request.node.get_closest_marker
    if marked("sqlite") and not marked("both_engines"):
        return None
    wanted = request.config.getoption("--database") or engine
    return request.getfixturevalue("postgres_url") if wanted == "postgres" else None


@pytest.fixture
def database_setting(chosen_url, tmp_path):
    """Return the `database` setting for a new database."""
    return chosen_url or str(tmp_path / "db" / "tracker.db")


@pytest.fixture
def site_database(chosen_url, request):
    """Return the PostgreSQL URL for a `site`, or None for its default SQLite file."""
    return None if sets_up_its_database(request) else chosen_url


@pytest.fixture
def site(tmp_path, site_database, sqlite_template, request):
    """Provide an installation with one local cluster, to be used through the command line."""
    with Site(tmp_path, site_database) as site:
        site.configure(here={"scheduler": "local", "poll_interval": "0.2s", "max_running": 4})
        if site_database is None and starts_with_schema(request):
            site.state.mkdir(mode=0o700)
            shutil.copy(sqlite_template, site.state / "tracker.db")
        yield site


@pytest.fixture
def rig(tmp_path, database_setting, sqlite_template, caplog, request):
    """Provide a `Rig`. A test can add settings to its cluster with `@pytest.mark.cluster(...)`."""
    if "://" not in database_setting:
        Path(database_setting).parent.mkdir(mode=0o700, exist_ok=True)
        shutil.copy(sqlite_template, database_setting)
    marker = request.node.get_closest_marker("cluster")
    rig = Rig(tmp_path, database_setting, **(marker.kwargs if marker else {}))
    yield rig
    rig.close()
    crashes = [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
    assert not crashes, "the duties carry on after a crash, but no test should cause one"


@pytest.fixture
def lasting_leases(monkeypatch):
    """Keep a rig's leases in force. Nothing renews them, and they expire by the real clock."""
    monkeypatch.setattr(leases, "TERM_SECONDS", 86400)


@pytest.fixture
def is_long(request):
    """Return whether a test that tries many variations is to try them all."""
    return request.config.getoption("--long")


@pytest.fixture
def hook():
    with FakeHook() as hook:
        yield hook


def pytest_addoption(parser):
    parser.addoption("--database", choices=["sqlite", "postgres"], help="for each site and rig")
    parser.addoption("--quick", action="store_true", help="run only the fast tests")
    parser.addoption("--long", action="store_true", help="run the long form of each test with one")
    parser.addoption("--real-exec", action="store_true", help="treat every test as `real_exec`")


def pytest_configure():
    collect_garbage_less_often()


def pytest_collection_finish():
    gc.freeze()  # Each collection would otherwise go through all the modules and tests again.


def pytest_unconfigure():
    fork_server.SERVER.close()


def pytest_ignore_collect(collection_path, config):
    """Save `--quick` the time of importing the tests that it would deselect anyway."""
    is_end_to_end = selection.directory_of(collection_path) in selection.END_TO_END
    return (is_end_to_end and config.getoption("--quick")) or None


def pytest_generate_tests(metafunc):
    if selection.runs_on_both_engines(metafunc):
        chosen = metafunc.config.getoption("--database")
        metafunc.parametrize("engine", [chosen] if chosen else ["sqlite", "postgres"])


def pytest_collection_modifyitems(items, config):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=list(filterfalse(selection.is_quick, items)))
        items[:] = filter(selection.is_quick, items)
    items.sort(key=selection.start_order)
