"""Rows with the same resources are one array, in which each task runs with its own values."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.engine.test_arrays import QUOTA, asked_for
from tests.support.backups import Backup
from tracker import InputError
from tracker.functions.calls import Arguments, Calls
from tracker.functions.submission import Submitter
from tracker.intake import job_list
from tracker.intake.catching_up.check import catch_up
from tracker.intake.create import SOURCE, Intake
from tracker.intake.parameter_table import ONE_EMPTY_ROW, with_grid
from tracker.intake.sweep import Sweep
from tracker.jobfiles import traces
from tracker.store.prepared_jobs import PreparedJobs

SHOW = '#!/bin/sh\nprintf "%s|" "$@" "$TRACKER_PARAM_x" "$OWN" "$SLURM_ARRAY_TASK_ID"\n'


def sweep(rig, *lists, **options):
    intake, script = Intake(rig.context, SOURCE), rig.site.write("show.sh", SHOW)
    usual = {"workdir": str(rig.site.folder)}
    usual |= {} if "command" in options else {"script": str(script), "args": ["{x}"]}
    prepared = Sweep(intake, job_list.merge({}, usual | options), with_grid(ONE_EMPTY_ROW, lists))
    return intake.store(PreparedJobs(prepared.prepare())).ids


def run_task(rig, job):
    """Run a job's launcher as a node would, and return what `logs` then has."""
    array, _, index = (native_id := rig.api.get(job).native_id).partition("_")
    call = rig.slurm.calls("sbatch")[int(array) - 101]
    pattern = next(flag for flag in call if flag.startswith("--output=")).partition("=")[2]
    launcher = next(rig.site.state.glob(f"jobs/0/*/tracker-{call_token(call)}.sh"))
    variables = {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index, "PATH": os.defpath}
    with Path(pattern.replace("%a", index)).open("a") as output:
        subprocess.run([launcher], env=variables | {"SLURM_JOB_ID": "77"}, stdout=output)
        output.write("from Slurm")
    rig.slurm.start(native_id)
    rig.poll()
    return rig.site.run("logs", job).stdout


def call_token(call):
    return next(flag for flag in call if flag.startswith("--comment=")).rpartition(":")[2]


@pytest.mark.both_engines
def test_only_resources_split_a_sweep(rig):
    own = {"name": "n{x}", "output": "{m}/{x}.log", "env": ["OWN={x}"], "require_line": ["{x}"]}
    ids = sweep(rig, "x=0.10,secret", "m=1,2", memory="{m}G", **own)
    rig.poll()
    assert asked_for(rig) == ["0,2", "1,3"]
    assert "secret" not in str(rig.slurm.calls("sbatch"))
    job = rig.api.get(ids[1])
    assert (job.name, job.sweep_id, job.native_id) == ("n0.10", 1, "102_1")
    assert list(job.parameters.items()) == [("x", "0.10"), ("m", "2")]


@pytest.mark.parametrize(
    ("output", "path"), [("o/{x}-%a", "o/$(id) %j*-3"), ("%A/{x}.%j", "102/$(id) %j*.77")]
)
def test_a_row_beyond_max_array_size_has_its_own_values_and_output(rig, output, path):
    with rig.slurm.editing() as state:
        state["max_array_size"] = 2
    ids = sweep(rig, "x=a,b,c,$(id) %j*,e", output=output, env=["OWN=<{x}>"])
    for _ in range(3):
        rig.poll()
    assert asked_for(rig) == ["0-1", "0-1", "0"]
    assert rig.api.get(ids[3]).native_id == "102_1"
    expected = "$(id) %j*|$(id) %j*|<$(id) %j*>|3|from Slurm"
    assert run_task(rig, ids[3]) == (rig.site.folder / path).read_text() == expected
    (trace,) = (trace for trace in traces.read(rig.site.state, 1) if trace.job_id == ids[3])
    assert (trace.token[-2:], trace.array_index, trace.has_started) == ("_1", 3, True)


@pytest.mark.both_engines
def test_each_array_of_a_sweep_is_released_whole_before_any_poll(rig):
    with rig.slurm.editing() as state:
        state["max_array_size"] = 60
    rig.poll()
    queries = len(rig.slurm.calls("squeue"))
    sweep(rig, f"x={','.join(map(str, range(130)))}")
    rig.tick(0)
    assert rig.slurm.calls("scontrol")[-3:] == [["release", id_] for id_ in ("101", "102", "103")]
    assert len(rig.slurm.calls("squeue")) == queries


def test_rows_that_are_run_again_are_one_array(rig):
    with rig.slurm.editing() as state:
        state["max_array_size"] = 2
    sweep(rig, "x=a,b", "m=1,2", memory="{m}G")
    rig.poll()
    again = [1, 4]
    for job in again:
        rig.slurm.end("FAILED", rig.api.get(job).native_id, exit_code=256, NodeList="n1")
    rig.poll()
    rig.replay(*again, resubmit={"memory": "8G"})
    rig.poll()
    assert asked_for(rig)[2:] == ["0-1"]
    assert "--mem=8192M" in rig.slurm.calls("sbatch")[2]
    assert run_task(rig, 4) == "b|b||3|from Slurm"


@pytest.mark.parametrize(
    ("options", "first", "then"),
    [({}, ["0-3%3"], []), ({"cpus": "{c}"}, ["0,2%3", "1%3"], ["3%3"])],
)
def test_a_limit_holds_for_all_the_native_arrays_of_a_sweep(rig, options, first, then):
    sweep(rig, "x=a,b", "c=1,2", array="%3", **options)
    rig.poll()
    rig.poll()
    assert asked_for(rig) == first
    rig.slurm.end("COMPLETED", "101_0")
    rig.poll()
    rig.poll()
    assert asked_for(rig) == first + then


@pytest.mark.both_engines
def test_a_limit_holds_for_a_map_that_is_split(rig):
    with rig.slurm.editing() as state:
        state["max_array_size"] = 3
    submitter = Submitter(rig.context, {}, None, 2, list, lambda *_: None)
    submitter.submit(Calls(abs, [Arguments((n,), {}) for n in range(5)], is_array=True))
    rig.poll()
    rig.poll()
    assert asked_for(rig) == ["0-2%2"]
    for task in ("101_0", "101_1"):
        rig.slurm.end("COMPLETED", task)
    rig.poll()
    rig.poll()
    assert asked_for(rig) == ["0-2%2", "0%2"]


@pytest.mark.both_engines
def test_a_site_without_arrays_gets_each_task_alone(rig):
    with rig.slurm.editing() as state:
        state["max_array_size"] = 0
    tasks = rig.api.submit_many([{"command": "true"}], array="3-4", output="o.%A.%2a.%j")
    ids = [*(task.id for task in tasks), *sweep(rig, "x=a,b")]
    for _ in range(2):
        rig.poll()
    assert [rig.where(job)[0] for job in ids] == ["submitted"] * 4
    assert {rig.api.get(job).native_id for job in ids} == {"101", "102", "103", "104"}
    assert "/o.1.04.%j" in str(rig.slurm.calls("sbatch"))


def test_a_quota_halves_a_sweep(rig):
    sweep(rig, "x=1..8")
    rig.slurm.fail("sbatch", QUOTA, only_if="--array=0-7")
    rig.poll()
    rig.advance(10)
    rig.poll()
    assert asked_for(rig)[:2] == ["0-7", "0-3"]
    assert {rig.where(job)[0] for job in (1, 4)} == {"submitted"}


@pytest.mark.both_engines
def test_a_restored_database_has_each_row_again(rig):
    backup = Backup(rig.database)
    sweep(rig, "x=b,a", "m=1", name="{x}")
    rig.api.submit_many([{"command": "true"}, {"array": "1-2", "command": "true"}])
    rig.poll()
    backup.restore(rig.database)
    catch_up(rig.context)
    found = [(job.name, job.sweep_id, list(job.parameters.values())) for job in rig.api.list()]
    assert found == [("b", 1, ["b", "1"]), ("a", 1, ["a", "1"]), *[("true", 3, [])] * 3]
    assert run_task(rig, 2) == "a|a||1|from Slurm"


def test_a_job_can_wait_for_all_of_a_sweep(rig):
    sweep(rig, "x=1,2")
    merge = rig.api.submit(command="true", after_ok="sweep:1").id
    rig.poll()
    for native_id, stage in (("101_0", "waiting"), ("101_1", "active")):
        rig.slurm.end("COMPLETED", native_id, NodeList="n1")
        rig.poll()
        rig.admit()
        assert rig.api.get(merge).stage == stage


@pytest.mark.both_engines
def test_a_key_names_the_whole_sweep(rig):
    assert sweep(rig, "x=1,2", key="k") == sweep(rig, "x=1,2", key="k") == [1, 2]
    for lists, more in ((["x=1,3"], {}), (["x=1,2"], {"name": "{x}"}), (["x=1,2"], {"cpus": 2})):
        with pytest.raises(InputError, match="different job"):
            sweep(rig, *lists, key="k", **more)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": ["{y}"]}, r"args: \{y\} is not a parameter"),
        ({"cpus": "{x}"}, "job 2 of the grid: cpus"),
        ({"output": "same.log"}, "is also that of job 1"),
        ({"output": "show.sh/{x}"}, "is not a directory"),
        ({"prepare": "make {x}"}, r"TRACKER_PARAM_x"),
        ({"command": ["bash", "-ec", "echo {x}"]}, "a shell would expand"),
        ({"scheduler_options": ["--qos={x}"]}, "could expand or split"),
        ({"scheduler_options": ["--chdir={d}"], "workdir": None}, "same work directory"),
        ({"scheduler_options": ["--array=1-3"]}, "asks for an array"),
        ({"array": "0-3%2"}, "can only be a limit"),
    ],
)
def test_what_could_go_wrong_later_is_refused(rig, options, message):
    with pytest.raises(InputError, match=message):
        sweep(rig, "d=/,/usr", "x=1,$HOME", **options)
    assert rig.api.list() == []
