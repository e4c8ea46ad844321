"""This module decides which tests run twice or with `--quick`, and in which order they start.

The rules look at a test's file, fixtures and parameters, so a new test seldom needs a marker.
"""

from tests.support.site import ROOT

END_TO_END = (
    "slurm",
    "differential",
    "contract",
    "acceptance",
    "htcondor",
    "gridengine",
    "docs",
    "migration",
    "web",
)
"""The tests in these directories use servers, browsers or whole installations."""
SLOW_FIXTURES = {
    *("site", "reader", "new_world", "pool", "cobalt", "pbs", "lsf"),
    *("postgres_server", "ssh_sandbox", "ssh_slurm_sandbox"),
}
SLOW_FILES = {
    "test_file_faults.py",
    "test_parsers.py",
    "test_pbs_arrays.py",
    "test_pbs_differential.py",
    "test_restored_backup.py",
    "test_real_apprise.py",
    "test_runner_script.py",
    "test_sick_services.py",
    "test_wrapper.py",
}
"""The tests in these files wait for deadlines, start many processes, or try many inputs."""
QUICK_WITH_A_RIG = ("engine", "store")
"""A test with a `rig` takes about 0.2 seconds, so only those in these directories fit."""
ABOUT_THE_DATABASE = ("store", "migration", "promises")
"""In these directories, a test with a `database_setting` or a `rig` runs on both engines."""
FIRST = ("slurm", "differential", "proof", *END_TO_END)
"""The longest tests start first, so that short ones fill the gaps and no worker ends up alone."""


def directory_of(path):
    """Return the name of the directory directly below tests/ that holds this path."""
    tests = ROOT / "tests"
    return path.relative_to(tests).parts[0] if tests in path.parents else None


def runs_on_both_engines(metafunc):
    test = metafunc.definition
    return test.get_closest_marker("both_engines") or (
        directory_of(test.path) in ABOUT_THE_DATABASE
        and "database_setting" in metafunc.fixturenames
        and not test.get_closest_marker("sqlite")
    )


def is_quick(item):
    directory = directory_of(item.path)
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return (
        directory not in END_TO_END
        and item.path.name not in SLOW_FILES
        and SLOW_FIXTURES.isdisjoint(item.fixturenames)
        and not any(isinstance(value, str) and value in ("postgres", "ssh") for value in parameters)
        and ("rig" not in item.fixturenames or directory in QUICK_WITH_A_RIG)
    )


def start_order(item):
    directory = directory_of(item.path)
    return FIRST.index(directory) if directory in FIRST else len(FIRST)
