"""A sweep through the command, on `local`."""

import pytest

TABLE = 'text,n\n"a.c *",0.10\n$HOME {n},7\n'


@pytest.mark.both_engines
def test_each_row_has_its_values_its_output_and_its_checks(site):
    site.write("p.csv", TABLE)
    site.write("job.sh", 'echo "<$1> $TRACKER_PARAM_n"; touch "$1.out"\n')
    options = ["--each", "p.csv", "--param", "k=1", "-o", "logs {n}/%x", "--name", "k{k}"]
    options += ["--require-line", "^<{text}>", "--require-file", "{text}.out", "job.sh", "{text}"]
    dry = site.run("submit", "--dry-run", *options)
    assert dry.stdout.startswith("k1[0]: job.sh 'a.c *'  # text='a.c *' n=0.10 k=1")
    assert site.json("list") == []
    assert not (site.state / "scripts").exists()

    done = site.run("submit", "--wait", *options)
    assert done.stdout == "1\n2\n"
    assert "Sweep 1: 2 jobs" in done.stderr
    assert site.run("logs", 2).stdout == "<$HOME {n}> 7\n"
    assert (site.folder / "logs 0.10/k1").read_text() == "<a.c *> 0.10\n"
    query = "SELECT job_id, sweep_id, value FROM job_parameters WHERE name = 'n' ORDER BY 1"
    assert [list(row.values()) for row in site.json("sql", query)] == [[1, 1, "0.10"], [2, 1, "7"]]
    assert site.run("submit", "--follow", "--", "echo", "{n}").stdout == "3\n{n}\n"


def test_a_placeholder_in_a_directive_and_a_secret_parameter_are_pointed_out(site):
    site.write("job.sh", "#!/bin/sh\n#SBATCH -J {lr}\n# It takes {seed}.\n")
    grid = ["--param", "lr=1", "--param", "seed=1", "--param", "api_key=x"]
    said = site.run("submit", "--dry-run", *grid, "job.sh").stderr
    assert "{lr} is not filled in" in said
    assert "{seed}" not in said
    assert "show the values of api_key" in said
