"""Tasks are the procs of one cluster."""

import pytest

pytestmark = pytest.mark.xdist_group("htcondor")

SHOW = '#!/bin/sh\necho "$*|$TRACKER_JOB_ID|$TRACKER_ARRAY_INDEX|$TRACKER_PARAM_x|$OWN"\n'


def clusters(jobs):
    """Return how many of the jobs each cluster has."""
    ids = [job.native_id.partition(".")[0] for job in jobs]
    return [ids.count(cluster) for cluster in dict.fromkeys(ids)]


def run(site, description, *arguments):
    site.write("show.sh", SHOW).chmod(0o755)
    site.write("job.sub", f"executable = show.sh\n{description}\n")
    jobs = site.api.wait(site.run("submit", *arguments).stdout.split(), timeout="2m")
    return clusters(jobs), [site.run("logs", job.id).stdout.strip() for job in jobs]


def test_some_of_a_descriptions_jobs_keep_their_numbers(site):
    text = "arguments = $(Process) $INT(Process,%02d)\nenvironment = OWN=a b\nqueue 9"
    assert run(site, text, "--array", "1,2,8", "job.sub") == (
        [3],
        ["1 01|1|1||a b", "2 02|2|2||a b", "8 08|3|8||a b"],
    )


def test_the_items_of_a_description_are_one_cluster(site):
    text = "arguments = $(w) $(Step) $(Row)\noutput = $(w).$(Step)\nqueue 2 w in (a b c d)"
    assert run(site, text, "--array", "2-3,6-7", "job.sub") == (
        [4],
        ["b 0 1|1|2||", "b 1 1|2|3||", "d 0 3|3|6||", "d 1 3|4|7||"],
    )


def test_a_sweep_of_a_description_is_one_cluster(site):
    text = "arguments = $(n)\nenvironment = \"OWN='a b'\"\noutput = out.$(n)\nqueue"
    odd = 'it\'s "$(Process)" ;# \\'
    site.write("rows.csv", 'n,x\n5,"{}"\n6,"a, b"\n7,\n'.format(odd.replace('"', '""')))
    assert run(site, text, "--each", "rows.csv", "--name", "n{n}", "job.sub", "n={n}") == (
        [3],
        [f"5|1|0|{odd}|a b", "6|2|1|a, b|a b", "7|3|2||a b"],
    )
    assert (site.folder / "out.6").exists()


def test_rows_that_one_description_cannot_hold_are_submitted_alone(site):
    assert run(site, "queue", "--param", "x=$$(OpSys,b", "job.sub") == (
        [1, 1],
        ["|1|0|$$(OpSys|", "|2|1|b|"],
    )


def test_a_cluster_that_is_too_large_is_halved(site, pool):
    def applies():
        return pool.run("condor_config_val", "-schedd", "MAX_JOBS_PER_SUBMISSION").strip() == "2"

    with pool.setting("MAX_JOBS_PER_SUBMISSION = 2", applies):
        tasks = site.api.submit_many([{"command": "true"}], array="0-4", hold=True)
        assert clusters([site.drive(task, "held") for task in tasks]) == [2, 2, 1]


def test_the_tracker_applies_an_arrays_limit(site, pool):
    tasks = site.api.submit_many([{"command": "true"}], array="0-4%2", **pool.never_starts)
    assert clusters([site.drive(task, "submitted") for task in tasks[:2]]) == [2]
    site.api.run_once()
    assert len(pool.live_ids()) == 2


def test_a_spooled_array_is_one_cluster(site, pool):
    commands = {"condor_submit": ["condor_submit", "-spool"]}
    site.configure(hpc=pool.settings | {"poll_interval": "0.3s", "commands": commands})
    tasks = site.api.submit_many([{"command": "echo $TRACKER_ARRAY_INDEX"}], array="4,6")
    assert clusters(site.api.wait(tasks, timeout="2m")) == [2]
    assert [site.run("logs", task.id).stdout for task in tasks] == ["4\n", "6\n"]
