import csv
import io
import re

import pytest

from tests.support import bulk
from tests.support.viewer import opt_in
from tracker.core.spec import Spec
from tracker.store.tables import JOBS

RATES = ["0.5", "1e-3", "10", "=1+1"]


@pytest.fixture
def sweep(rig):
    """Jobs 1 to 8 take a minute longer each. Those with lr=10 fail, and the last two still run."""
    rows = [{"lr": lr, "seed": seed, "api_key": "hunter2"} for lr in RATES for seed in (1, 2)]
    with pytest.warns(UserWarning, match="api_key"):
        rig.api.submit_sweep(command=["echo", "{lr}{seed}{api_key}"], each=rows, name="train")
    rig.poll()
    for index in range(8):
        rig.slurm.start(f"101_{index}")
    for index in range(6):
        rig.advance(60)
        state, code = ("FAILED", 3) if index > 3 else ("COMPLETED", 0)
        rig.slurm.end(state, f"101_{index}", exit_code=code << 8)
    rig.poll(0)


def read_csv(viewer, address):
    return list(csv.DictReader(io.StringIO(viewer.get(address).text)))


@pytest.mark.both_engines
def test_it_has_progress_failures_a_grid_plots_advice_and_the_command(sweep, viewer):
    address = viewer.links("/jobs/3")["Sweep 1"]
    assert viewer.title(address) == "6/8 ended, 2 failed · Sweep 1: train · tracker"
    assert "have taken longer than those that finished" in viewer.words(address, "summary")
    failures = viewer.words(address, "failures")
    assert "2 failed, exit code 3 Job 5 : It exited with 3." in failures
    assert "rerun --sweep 1 --state failed Copy" in failures
    assert viewer.listed(viewer.links(address)["2 failed, exit code 3"]) == [6, 5]
    cells = re.findall(r'<a class="(\w+)" tabindex', viewer.get(address).text)
    assert cells == ["finished"] * 4 + ["failed"] * 2 + ["running"] * 2
    caption = "The median of 6 is 3m30s, and the most is 6m. They asked for 10m."
    assert viewer.words(address, "run-time").endswith(caption)
    assert "the longest took 6m; keep the time" in viewer.words(address, "advice")


def test_the_time_left_is_estimated(rig, viewer):
    rig.queued(array="0-9")
    assert "once a job has finished" in viewer.words("/sweeps/1", "summary")
    rig.slurm.start("101_0")
    rig.advance(600)
    rig.slurm.end("COMPLETED", "101_0")
    rig.poll(0)
    assert "depends on the queue" in viewer.words("/sweeps/1", "summary")
    rig.slurm.start("101_1")
    rig.poll(120)
    assert "1 of 10 ended. About 1h28m left" in viewer.words("/sweeps/1", "summary")


def test_parameters_are_left_out_unless_the_settings_opt_in(sweep, viewer):
    addresses = ("/", "/jobs/3", "/sweeps/1", "/sweeps/1.csv")
    assert "1e-3" not in "".join(viewer.get(address).text for address in addresses)
    assert "shows no parameter 'lr'" in viewer.words("/sweeps/1?by=lr", status=400)
    opt_in(viewer, show_parameters=True)
    assert "lr 1e-3 seed 1 api_key ***" in viewer.words("/jobs/3", "parameters")
    assert "They all have lr=10, unlike every" in viewer.words("/sweeps/1", "failures")
    assert "hunter2" not in "".join(viewer.get(address).text for address in addresses)


@pytest.mark.both_engines
def test_the_table_sorts_sums_up_by_a_parameter_and_exports(sweep, viewer):
    opt_in(viewer, show_parameters=True)
    rows = read_csv(viewer, "/sweeps/1.csv?sort=lr")
    assert [row["lr"] for row in rows[::2]] == ["1e-3", "0.5", "10", "'=1+1"]
    longest_first = viewer.links(viewer.links("/sweeps/1")["Ran"])["Ran"]
    exported = viewer.links(longest_first)["Export as CSV"]
    assert [row["id"] for row in read_csv(viewer, exported)] == [*"654321", "7", "8"]
    by_rate = viewer.links("/sweeps/1")["By lr"]
    assert "1e-3 2 2 0 0 3m30s 4m 0.5 2 2 0 0 1m30s 2m 10 2 0 2" in viewer.words(by_rate, "table")
    worst, *_ = read_csv(viewer, "/sweeps/1.csv?by=lr&sort=-failed")
    assert (worst["lr"], worst["failed"], worst["max_run_seconds"]) == ("10", "2", "360.0")
    for query, message in (("sort=lrr", "did you mean 'lr'"), ("page=x", "not a page's number")):
        assert message in viewer.words(f"/sweeps/1?{query}", status=400)


def test_the_page_of_a_large_sweep_is_no_larger_and_hides_no_failure(rig, viewer):
    bulk.fill(rig.database, 5000)
    bulk.add_usage(rig.database)
    spec = Spec(name="made-up", argv=("true",), workdir="/", environment="").to_json()
    with rig.database.write() as connection:
        connection.execute(JOBS.update().values(sweep_id=1, spec=spec))
    text = viewer.get("/sweeps/1?page=1000").text
    cells = re.findall(r'<a class="(\w+)" tabindex', text)
    assert (len(cells), cells.count("failed"), text.count('id="task-')) == (1000, 500, 50)
    assert "Page 100 of 100" in text
    assert "They asked for 16G." in viewer.words("/sweeps/1", "memory")
    assert len(read_csv(viewer, "/sweeps/1.csv")) == 5000


@pytest.mark.parametrize("order", [1, -1])
def test_the_table_tells_apart_the_single_jobs_and_arrays_of_a_file(rig, viewer, order):
    rows = [{"name": "fit", "array": "1-2"}, {"name": "plot"}]
    rig.api.submit_many(rows[::order], command=["true"])
    found = {(row["name"], row["array_index"]) for row in read_csv(viewer, "/sweeps/1.csv")}
    assert found == {("fit", "1"), ("fit", "2"), ("plot", "")}


@pytest.mark.both_engines
def test_a_sweep_is_marked_as_last_seen_whichever_of_its_clusters_is_silent(rig, viewer):
    rig.api.submit_many([{"name": "a"}, {"name": "b"}], command=["true"])
    rig.poll()
    with rig.database.write() as connection:
        connection.execute(JOBS.update().where(JOBS.c.id == 1).values(cluster="other"))
    assert "last seen" not in viewer.words("/", "jobs") + viewer.words("/sweeps/1")
    rig.advance(3600)
    assert "last seen 1h ago" in viewer.words("/", "jobs")
    assert "when last seen" in viewer.title("/sweeps/1")
    assert "The cluster hpc has no daemon" in viewer.words("/sweeps/1", "summary")


def test_a_sweep_that_was_cancelled_for_a_dependency_has_the_next_command(rig, viewer):
    rig.running()
    rig.submit(after_ok=[1], array="1-2")
    rig.slurm.end("FAILED", exit_code=1 << 8)
    rig.poll(300)
    rig.poll()
    assert "rerun 1 Copy" in viewer.words("/sweeps/2", "failures")
