"""The help is readable on a narrow terminal, and each of its examples does what it says."""

import csv
import json
import re
import shlex
import shutil
import signal
import socket
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import click
import pytest
import requests

from tests.support import ssh
from tests.support.reader import QUICK
from tests.support.rig import FakeSlurm
from tests.support.site import Site
from tracker import Tracker, config
from tracker.cli.main import tracker
from tracker.context import Context


def walk(command=tracker, path=()):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from walk(subcommand, (*path, name))


def examples_in(help_text):
    return re.findall(r"^ +\$ (.*)$", help_text.partition("\nExamples:\n")[2], re.MULTILINE)


def sections_of(help_text):
    """Return the first word of each row, by the heading under which it is listed."""
    sections = re.findall(r"^(\w.*):\n((?: .*\n)+)", help_text, re.MULTILINE)
    return {name: re.findall(r"^  ([\w-]+)", rows, re.MULTILINE) for name, rows in sections}


COMMANDS = dict(walk())
EXAMPLES = {path: examples_in(cmd.get_help(click.Context(cmd))) for path, cmd in COMMANDS.items()}


@pytest.mark.parametrize(
    ("path", "columns"),
    [((), 80), (("db",), 80), *((path, 60) for path in COMMANDS)],
    ids=lambda value: " ".join(("tracker", *value)) if isinstance(value, tuple) else None,
)
def test_the_help_fits_the_terminal_and_ends_with_examples(site, path, columns):
    text = site.run(*path, "--help", env={"COLUMNS": str(columns)}).stdout
    assert max(map(len, text.splitlines())) <= columns
    examples = examples_in(text)
    assert len(examples) in (1, 2)
    assert examples == EXAMPLES[path]
    assert all(shlex.split(line)[: len(path) + 1] == ["tracker", *path] for line in examples)
    assert text.endswith(f"$ {examples[-1]}\n")

    unwrapped = " ".join(text.split())
    for name, subcommand in getattr(COMMANDS[path], "commands", {}).items():
        summary = subcommand.help.partition("\n")[0]
        assert summary.endswith(".")
        assert f" {name} {summary}" in unwrapped


def test_the_commands_are_listed_by_task(site):
    sections = sections_of(site.run("--help").stdout)
    assert sections["Control jobs"] == ["wait", "cancel", "hold", "release", "rerun"]
    assert "Commands" not in sections, "add each command with `add_section`"


def test_the_options_of_submit_are_listed_by_topic(site):
    sections = sections_of(site.run("submit", "--help").stdout)
    assert sections["Waiting"] == [
        "--notify",
        "--confirm",
        "--wait",
        "--follow",
        "--cancel-on-exit",
        "--timeout",
    ]
    assert sections["Options"] == ["--from", "-h"], "give each option a section"


def prepare(site):
    """Create the files and the jobs that the examples mention.

    Job 1 has finished and job 2 has failed. Jobs 3 and 4 are pending, and 4 is on hold. Job 5 was
    adopted from Slurm, where it has ended unnoticed. Job 6 was cancelled 100 days ago.
    """
    slurm = FakeSlurm(site.folder)
    hpc = {"scheduler": "slurm", "commands": slurm.commands, "min_query_interval": "0.1s"}
    site.configure(settings={"default_cluster": "here"}, here=QUICK, hpc=hpc)
    for name in ("solve.sh", "solver"):
        site.write(name, "#!/bin/sh\necho solved\n").chmod(0o755)

    api, sweep = site.api, {"sweep": "grid"}
    first = api.submit(command="echo converged", name="first", labels=sweep, workdir=site.folder)
    second = api.submit(command="exit 3", name="second", workdir=site.folder)
    api.wait([first, second])
    api.submit(command="./solver", group="solver", labels=sweep, workdir=site.folder)
    api.submit(command="./solver", group="solver", hold=True, workdir=site.folder)

    for native_id in (1200, 1234, 1235):
        slurm.add(native_id)
    api.adopt(1200, cluster="hpc")
    slurm.start(1200)
    slurm.end("COMPLETED", 1200)

    long_ago = datetime.now(UTC) - timedelta(days=100)
    with Tracker(Context.open(config.load(site.config), lambda: long_ago)) as past:
        past.cancel(past.submit(command="true"), timeout=0)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("help")


@pytest.fixture
def installation(directory):
    """Prepare the installation once, and restore it for each example.

    It is restored to the same place, because the settings and the jobs hold full paths.
    """
    home, snapshot = directory / "home", directory / "snapshot"
    if not snapshot.exists():
        home.mkdir(exist_ok=True)
        with Site(home) as site:
            prepare(site)
        shutil.copytree(home, snapshot)
    # An idle supervisor may still be using the directory, which could make a deletion fail.
    home.rename(directory / f"used-{len(list(directory.iterdir()))}")
    shutil.copytree(snapshot, home)
    with Site(home) as site:
        yield site
        if (site.state / "daemon.log").exists():
            site.run("stop")
        if active := site.api.list(cluster="here", state=["submitted", "running"]):
            site.api.wait(active, timeout=60)  # Or they would write into the next example's files.


def arguments_of(line):
    return shlex.split(line)[1:]


def states(site, *ids):
    return [job.state for job in site.api.get(ids)]


def wishes(site, *ids):
    return [job.wish for job in site.api.get(ids)]


def column(printed, name):
    return [row[name] for row in csv.DictReader(printed.splitlines())]


def count_jobs(file):
    with closing(sqlite3.connect(file)) as database:
        return database.execute("SELECT count(*) FROM jobs").fetchone()[0]


def has_output(pattern):
    return lambda site, out: re.search(pattern, out, re.MULTILINE)


# Each check gets the installation after the example has exited with 0, and what it printed.
CHECKS = {
    "tracker submit --follow -- echo hello": has_output(r"\A7\nhello\n"),
    "tracker submit --confirm -J trial -t 30 solve.sh": lambda site, out: (
        site.api.get(7).name == "trial" and states(site, 7) != ["pending"]
    ),
    "tracker submit --param n=1..3 --wait -- ./solver {n}": lambda site, out: (
        states(site, 7, 8, 9) == ["finished"] * 3 and site.api.get(9).parameters == {"n": "3"}
    ),
    "tracker adopt --cluster hpc 1234 1235": lambda site, out: (
        [job.native_id for job in site.api.get([7, 8])] == ["1234", "1235"]
    ),
    "tracker adopt --cluster hpc --all --read-only": lambda site, out: (
        "read-only" in site.run("cancel", "hpc:1235", status=1).stderr
    ),
    "tracker list --state failed --since 1d": has_output(r"\AID .*\n +2 +second .* failed .*\n\Z"),
    "tracker list --sweep last --csv": lambda site, out: column(out, "id") == ["6"],
    "tracker show 2": has_output(r"\AJob 2: second +failed"),
    "tracker show --json hpc:1200": lambda site, out: json.loads(out)["id"] == 5,
    "tracker logs --state failed --tail 5": has_output(r"\A==> Job 2: second, failed .* <==\n\Z"),
    "tracker logs --follow 3": has_output(r"\Asolved\n\Z"),
    "tracker stats --since 7d": has_output(r"^here +failed +1 +25%"),
    "tracker stats --sweep last --json": lambda site, out: json.loads(out)["jobs"] == 1,
    "tracker usage --sweep 1": has_output(r"\A1 run of 1 job: (.*\n)+CPU time +1 "),
    "tracker usage --since 30d --by label:sweep --csv": lambda site, out: (
        sorted(column(out, "label:sweep")) == ["", "grid"]
    ),
    'tracker sql "SELECT name, run_seconds FROM jobs"': has_output(r"^first +\d"),
    'tracker sql --csv "SELECT * FROM history"': lambda site, out: (
        {"finished", "failed", "cancelled"} <= set(column(out, "to_state"))
    ),
    "tracker wait 3": lambda site, out: states(site, 3) == ["finished"],
    "tracker wait --sweep 3 --timeout 1h": has_output(r"\AJob 3: finished\n\Z"),
    "tracker cancel 3": lambda site, out: (
        states(site, 3) == ["cancelled"] and states(site, 4) != ["cancelled"]
    ),
    "tracker cancel --group solver": lambda site, out: states(site, 3, 4) == ["cancelled"] * 2,
    "tracker hold 3": lambda site, out: wishes(site, 3) == ["hold"],
    "tracker hold --group solver": lambda site, out: wishes(site, 3, 4) == ["hold"] * 2,
    "tracker release 4": lambda site, out: site.api.wait(4, timeout=60).state == "finished",
    "tracker release --group solver": lambda site, out: (
        site.api.wait(4, timeout=60).state == "finished"
    ),
    "tracker run --detach": lambda site, out: site.until(3, "finished"),
    "tracker run --once": lambda site, out: states(site, 5) == ["finished"],
    "tracker status": has_output(r"\ANo daemon is running(.*\n)+hpc "),
    "tracker status --json": lambda site, out: json.loads(out)["running"] is False,
    "tracker pause hpc --reason 'maintenance until 14:00'": lambda site, out: (
        "ago: maintenance until 14:00." in site.run("status").stdout
    ),
    "tracker resume hpc": has_output("The cluster hpc was not paused"),
    "tracker accept-settings": has_output("No change to the settings is being held back"),
    "tracker doctor": has_output(r"^ok +cluster here"),
    "tracker stuck": has_output(r"^Cluster hpc: no daemon"),
    "tracker replay --stuck --dry-run": lambda site, out: (
        out.startswith("Job 5: would ") and states(site, 5) == ["submitted"]
    ),
    "tracker replay 2 --resubmit --memory 8G": lambda site, out: (
        site.api.wait(2).attempt == 2 and "memory=8192M" in site.run("show", 2).stdout
    ),
    "tracker rerun 2": lambda site, out: site.api.wait(2).attempt == 2,
    "tracker rerun --sweep 2 --state failed --mem 8G": lambda site, out: (
        site.api.wait(2).attempt == 2 and "memory=8192M" in site.run("show", 2).stdout
    ),
    "tracker db status": has_output(r"^Schema: .* up to date"),
    "tracker db upgrade": has_output("The schema is up to date"),
    "tracker db backup tracker-backup.db": lambda site, out: (
        count_jobs(site.folder / "tracker-backup.db") == 6
    ),
    "tracker db prune --older-than 90d --dry-run": lambda site, out: (
        out == "Would delete 1 job.\n" and len(site.api.list()) == 6
    ),
    "tracker db prune --older-than 90d": lambda site, out: (
        [job.id for job in site.api.list()] == [1, 2, 3, 4, 5]
    ),
    "tracker db move-here": lambda site, out: (
        socket.gethostname() in (site.state / "tracker.db.host").read_text()
    ),
}
TESTED_APART = {("stop",), ("connect",), ("serve",), ("db", "copy"), ("db", "restore")}


@pytest.mark.parametrize(
    "line", sorted({line for path in COMMANDS.keys() - TESTED_APART for line in EXAMPLES[path]})
)
def test_an_example_does_what_it_says(installation, line):
    assert line in CHECKS, "add a check for this example"
    result = installation.run(*arguments_of(line))
    printed = result.stdout + result.stderr
    assert CHECKS[line](installation, printed), printed


@pytest.mark.parametrize("line", EXAMPLES["stop",])
def test_the_example_of_stop(installation, line):
    installation.run("run", "--detach")
    assert "Stopped the daemon" in installation.run(*arguments_of(line)).stderr
    assert not installation.json("status")["running"]


def test_the_examples_of_connect(site, ssh_sandbox):
    site.configure(hpc={"scheduler": "slurm", "ssh": ssh.settings(ssh_sandbox)})
    said = [site.run(*arguments_of(line)).stderr for line in EXAMPLES["connect",]]
    assert said == [
        "Connected to hpc, as hpc on login.\n",
        "Closed the connection to hpc. Its jobs carry on.\n",
    ]


@pytest.mark.parametrize("line", EXAMPLES["serve",])
def test_an_example_of_serve(installation, line):
    """The test asks for a free port, because someone else may be using the default one."""
    server = installation.start(*arguments_of(line), "--port", 0)
    url = server.stderr.readline().removeprefix("Serving on ").strip()
    with requests.Session() as session:
        session.trust_env = False  # The request must not go through a proxy.
        assert 'href="/jobs/2" title="second"' in session.get(url, timeout=60).text
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0


@pytest.mark.parametrize("line", EXAMPLES["db", "copy"])
def test_the_example_of_a_copy_to_postgres(installation, postgres_url, line):
    installation.run(*arguments_of(re.sub(r"postgresql://\S+", postgres_url, line)))
    copied = installation.run("list", "--csv", env={"TRACKER_DATABASE": postgres_url})
    assert column(copied.stdout, "id") == list("123456")


@pytest.mark.parametrize("line", EXAMPLES["db", "restore"])
def test_the_example_of_a_restore(installation, line):
    installation.run("db", "backup", "tracker-backup.db")
    (installation.state / "tracker.db").write_text("junk")
    installation.run(*arguments_of(line))
    assert column(installation.run("list", "--csv").stdout, "id") == list("123456")
