"""`tracker submit` in place of sbatch: its spellings, and its refusals at once."""

import pytest

from tests.support.rig import FakeSlurm
from tests.support.site import eventually
from tests.support.terminal import converse
from tracker.cli.submit import submit

pytestmark = pytest.mark.sqlite

NO_PARTITION = "sbatch: error: Batch job submission failed: Invalid partition name specified"


@pytest.fixture
def slurm(site):
    fake = FakeSlurm(site.folder)
    site.configure(
        hpc={"scheduler": "slurm", "commands": fake.commands, "min_query_interval": "0.05s"}
    )
    site.write("job.sh", "#!/bin/sh\ntrue\n")
    return fake


def on_a_terminal(site, *arguments):
    return converse(lambda tty: site.start("submit", *arguments, stdout=tty, stderr=tty))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-pshort -t 30 -c4 --mem=4G", {"partition": "short", "time": "30", "cpus": "4"}),
        ("-HJ -x --part a,b", {"hold": True, "name": "-x", "partition": "a,b"}),
        ("--job=a --name b -o NONE", {"name": "b", "output": "/dev/null"}),
        ("--output none --cluster hpc", {"output": "none", "cluster": "hpc", "slurm_flags": []}),
        ("-q high --gres gpu:2", {"slurm_flags": ["--qos=high", "--gres=gpu:2"]}),
        (
            "-sOk --nice=5",
            {"slurm_flags": ["--oversubscribe", "--overcommit", "--no-kill", "--nice=5"]},
        ),
        ("--comment -- --exclusive", {"slurm_flags": ["--comment=--", "--exclusive"]}),
        ("--label -p", {"label": ("-p",), "partition": None}),
    ],
)
def test_options_are_read_as_sbatch_reads_them_and_end_at_the_script(line, expected):
    given = submit.make_context("submit", [*line.split(), "job.sh", "-p", "x", "--typo"]).params
    assert {name: given[name] for name in expected} == expected
    assert (given["words"], given["is_program"]) == (("job.sh", "-p", "x", "--typo"), False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--partiton x job.sh", "Did you mean --partition?"),
        ("--mem-per-cpus 1 job.sh", "Did you mean --mem-per-cpu?"),
        ("--req job.sh", "may mean any of --requeue, --require-file"),
        ("-Z job.sh", "No such option: -Z"),
        ("--qos", "requires an argument"),
        ("--contiguous=1 job.sh", "does not take a value"),
        (
            "--qos high job.sh",
            "only Slurm has --qos, and the scheduler of the cluster here is local",
        ),
        ("-N 2-4 job.sh", "only Slurm has --nodes in this form"),
        ("-d singleton job.sh", "only Slurm has singleton"),
        ("-d afterok:1 2 3 job.sh", "put their ids in quotation marks"),
        ("--mem 1G --mem-per-cpu 1G job.sh", "either --mem or --mem-per-cpu"),
        ("--wrap true job.sh", "no script"),
        ("--export non job.sh", "'non' is not all, none"),
        ("-n1 : -n2 job.sh", "#SBATCH hetjob"),
    ],
)
def test_a_wrong_option_is_named_and_nothing_is_stored(site, line, message):
    site.write("job.sh", "true")
    assert message in site.run("submit", *line.split(), status=2).stderr
    assert site.api.list() == []


def test_a_chain_written_for_sbatch_runs_on_local(site):
    first = site.run("submit", "--parsable", "-a1-2", "--wrap", "echo $SLURM_ARRAY_TASK_ID >>log")
    assert first.stdout == "1\n"
    (site.folder / "sub").mkdir()
    options = ["-Q", "--follow", "-d", "afterok:1", "-D", "sub", "--export=KEPT,SET='a,b'"]
    script = 'sort ../log; echo "$KEPT $SET ${DROPPED-unset}"'
    done = site.run("submit", *options, stdin=script, env={"KEPT": "k", "DROPPED": "d"})
    assert done.stdout == "1\n2\nk 'a,b' unset\n"


def test_only_the_short_form_of_wait_has_sbatchs_exit_status(site):
    array = ["-a", "2,5", "--wrap", "exit $SLURM_ARRAY_TASK_ID"]
    site.run("submit", "--wait", *array, status=2)
    site.run("submit", "-W", *array, status=5)
    site.run("submit", "-W", "--wrap", "kill -KILL $$", status=1)


def test_an_exported_value_reaches_neither_the_database_nor_a_command_line(site, slurm):
    site.run("submit", "--confirm", "--export=ALL,TOKEN=hunter2", "job.sh")
    assert "--export=ALL,TOKEN" in slurm.calls("sbatch")[0]
    assert "hunter2" not in site.run("show", 1).stdout + str(slurm.calls("sbatch"))


def test_a_spelling_that_means_something_else_to_sbatch_is_pointed_out(site, slurm):
    assert "-M here" in site.run("submit", "--cluster=far", "job.sh", status=2).stderr
    site.write("other.sh", "#!/bin/sh\n#SBATCH -t 5\n")
    notes = site.run("submit", "--export=none", "--output=none", "--", "./other.sh").stderr
    assert all(words in notes for words in ("write NONE", "/dev/null", "#SBATCH has no effect"))


def test_parsable_prints_slurms_id_once_for_an_array(site, slurm):
    assert site.run("submit", "--parsable", "-a", "1-3", "job.sh").stdout == "101\n"
    assert site.run("submit", "--parsable", "-M", "far", "job.sh").stdout == "102;far\n"
    assert {job.state for job in site.api.list()} == {"submitted"}
    refused = site.run("submit", "--parsable", "--after-ok", 1, "job.sh", status=2)
    assert "leave out --parsable" in refused.stderr


def test_a_refusal_is_printed_once_for_all_tasks_but_a_script_must_ask_for_that(site, slurm):
    slurm.fail("sbatch", NO_PARTITION)
    refused = site.run("submit", "--confirm", "-a", "1-3", "job.sh", status=1)
    assert refused.stderr == f"hpc refused job 1 and 2 others: {NO_PARTITION}\n"
    status, shown = on_a_terminal(site, "job.sh")
    assert (status, NO_PARTITION in shown) == (1, True)
    assert on_a_terminal(site, "--no-confirm", "job.sh")[0] == 0
    assert site.run("submit", "job.sh").stdout == "6\n"
    assert [job.state for job in site.api.get([5, 6])] == ["pending"] * 2


def test_a_terminal_is_told_what_will_not_happen_without_a_daemon(site, slurm):
    status, shown = on_a_terminal(site, "--retries", 1, "job.sh")
    assert (status, site.api.get(1).state) == (0, "submitted")
    assert "no job will be retried" in shown
    assert "will not start" not in shown
    status, shown = on_a_terminal(site, "--after-ok", 1, "job.sh")
    assert (status, "job 2 will not start" in shown) == (0, True)


def test_confirm_does_not_wait_for_a_slot(site, slurm):
    quick = {"scheduler": "slurm", "commands": slurm.commands, "min_query_interval": "0.05s"}
    site.configure(hpc=quick | {"max_active": 1}, settings={"groups": {"g": {"max_active": 2}}})
    done = site.run("submit", "--confirm", "--group", "g", "-a", "1-3", "job.sh")
    assert [job.state for job in site.api.get([1, 2, 3])] == ["submitted", "pending", "pending"]
    assert "does not have job 2 and 1 other yet" in done.stderr


def test_confirm_gives_up_at_the_timeout_and_keeps_the_job(site, slurm):
    site.run("pause", "hpc")
    late = site.run("submit", "--confirm", "--timeout", "0.2s", "job.sh", status=124)
    assert "has not confirmed job 1" in late.stderr
    assert site.api.get(1).state == "pending"


def test_confirm_waits_for_slurms_late_check_only_if_a_test_fails(site, slurm):
    with slurm.editing() as state:
        state["after_release"] = "None"
    assert "refuse" not in site.run("submit", "--confirm", "job.sh").stderr
    words = "allocation failure: Requested node configuration is not available"
    slurm.fail("sbatch", words, only_if="--test-only")
    command = site.start("submit", "--confirm", "--mem=9T", "job.sh")
    eventually(lambda: sum("--test-only" in call for call in slurm.calls("sbatch")) == 2)
    slurm.set(102, Reason="BadConstraints", PriorityLong=0)
    assert f"hpc refused job 2: PENDING (BadConstraints); {words}" in command.communicate()[1]
    assert command.returncode == 1
