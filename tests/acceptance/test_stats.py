"""`tracker stats`, as people and programs read it."""

import csv
import io
import re
from contextlib import closing

import pytest

from tests.support import bulk
from tests.support.terminal import converse
from tracker import config
from tracker.store import schema, totals

NO_TIMES = {"jobs": 0, "median": None, "p95": None}


def fill(site, count, *statements):
    with closing(schema.open_current(config.load(site.config))) as database:
        bulk.fill(database, count)
        with database.write() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)
            totals.recount(connection)


def on_a_terminal(site, columns, locale="C.UTF-8"):
    env = {"TERM": "xterm", "COLUMNS": str(columns), "LC_ALL": locale}
    status, shown = converse(lambda terminal: site.start("stats", stdout=terminal, env=env))
    assert status == 0
    return re.sub(r"\x1b\[\d+m", "", shown)


@pytest.mark.both_engines
def test_real_jobs_are_counted_and_old_ones_can_be_left_out(site):
    site.api.wait(site.api.submit_many([{"command": "true"}, {"command": "false"}], group="new"))
    site.api.submit(command="true", labels={"late": "yes"})
    figures = site.json("stats", "--since", "1h")
    assert figures.pop("clusters") == {"here": figures}
    assert {state: n for state, n in figures["states"].items() if n} == dict.fromkeys(
        ("pending", "finished", "failed"), 1
    )
    assert figures["failures"] == {"exit_code": 1}
    shorter, longer = sorted(job.run_seconds for job in site.api.list(group="new"))
    expected = {"jobs": 2, "median": shorter, "p95": longer}
    assert figures["run_seconds"] == pytest.approx(expected, rel=0.0005)
    assert site.json("stats", "--label", "late=yes")["queue_seconds"] == NO_TIMES
    assert site.run("stats", "--since", "1ms").stderr == "No job matches.\n"


@pytest.mark.sqlite
def test_with_no_jobs_programs_still_get_every_figure(site):
    table = site.run("stats")
    assert (table.stdout, table.stderr) == ("", "There are no jobs yet.\n")
    figures = site.json("stats")
    assert list(figures.pop("states").values()) == [0] * 7
    assert figures == {
        "jobs": 0,
        "failures": {},
        "queue_seconds": NO_TIMES,
        "run_seconds": NO_TIMES,
        "clusters": {},
    }
    assert ",run_seconds.p95,\n" in site.run("stats", "--csv").stdout


@pytest.mark.sqlite
def test_csv_has_the_figures_of_json_and_a_name_stays_text(site):
    name = "=[bold]1+1\x1b[2J"
    fill(site, 100, f"UPDATE tracker_jobs SET cluster = '{name}' WHERE cluster = 'desk'")
    rows = csv.DictReader(io.StringIO(site.run("stats", "--csv").stdout))
    cells = {(row["cluster"], row["measure"]): float(row["value"]) for row in rows}
    figures = site.json("stats")
    assert cells["", "failures.timeout"] == figures["failures"]["timeout"] == 5
    assert cells[f"'{name}", "run_seconds.p95"] == figures["clusters"][name]["run_seconds"]["p95"]
    assert r"=[bold]1+1\x1b[2J  finished" in site.run("stats").stdout


@pytest.mark.sqlite
def test_one_job_among_many_still_shows(site):
    fill(site, 1000, "UPDATE tracker_jobs SET state = 'finished' WHERE id > 14 AND id % 20 < 18")
    table = site.run("stats", "--state", "finished", "--state", "failed", env={"LC_ALL": "C"})
    assert re.search(r"\(all\) +finished +899 +>99%  #{30}\n", table.stdout)
    assert re.search(r"\(all\) +failed +1 +<1%  #\n", table.stdout)


@pytest.mark.sqlite
def test_bars_give_way_on_a_narrow_terminal_and_figures_do_not(site):
    fill(site, 1000)
    wide, narrow, tiny = (on_a_terminal(site, columns) for columns in (80, 45, 28))
    assert wide.count("█") > narrow.count("█") > tiny.count("█") == 0
    for shown, columns in ((narrow, 45), (tiny, 28)):
        assert max(map(len, shown.splitlines())) <= columns
        assert re.findall(r"\d\S*", shown) == re.findall(r"\d\S*", wide)
    assert on_a_terminal(site, 80, "C") == wide.replace("█", "#").replace("░", "-")
