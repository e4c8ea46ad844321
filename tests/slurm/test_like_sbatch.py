"""These situations, taken from bug reports, must go under the tracker as they do under sbatch."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import sandboxes
from tests.support.site import Site, eventually

pytestmark = pytest.mark.xdist_group("like sbatch")

SETTINGS = (
    "NodeName=small NodeAddr=127.0.0.1 Port=1 CPUs=1 RealMemory=1000 State=CLOUD\n"
    "PartitionName=tiny Nodes=small"
)
OWN_PATH = 'me=$(scontrol show job "$SLURM_JOB_ID" | sed -n "s/^ *Command=//p")\n'
MODES = pytest.mark.parametrize("site", [None, True], indirect=True, ids=["default", "wrapper"])


@pytest.fixture(scope="module")
def slurm():
    with sandboxes.started("slurm", env={"SLURM_SANDBOX_EXTRA_CONF": SETTINGS}) as sandbox:
        yield sandbox


@pytest.fixture
def site(tmp_path, slurm, monkeypatch, request):
    monkeypatch.setenv("SLURM_CONF", slurm.environment["SLURM_CONF"])
    wrapper = {"wrapper": True} if getattr(request, "param", None) else {}
    with Site(tmp_path) as site:
        quick = {"poll_interval": "0.3s", "min_query_interval": "0.3s"}
        site.configure(hpc={"scheduler": "slurm", **quick, **wrapper})
        yield site


def script(site, text, name="job.sh"):
    return site.write(name, f"#!/bin/bash\n{text}\n")


def output(site, job=1):
    return site.run("logs", job).stdout


def test_the_script_itself_is_the_batch_script(site):
    job = script(
        site,
        f'{OWN_PATH}echo "$me"; scontrol write batch_script "$SLURM_JOB_ID" - | cmp - "$me" &&\n'
        'echo "$((SLURM_TASK_PID - $$)) $TRACKER_JOB_ID ${TRACKER_ARRAY_INDEX-unset}"',
    )
    site.submit("--wait", job, env={"TRACKER_ARRAY_INDEX": "7", "TRACKER_JOB_ID": "99"})
    assert output(site) == f"{job}\n0 1 unset\n"


@MODES
def test_an_edit_does_not_reach_the_job_which_still_finds_the_files_beside_it(site):
    (site.folder / "tool").mkdir()
    site.write("tool/helper.sh", "echo helper loaded")
    job = script(
        site, f'{OWN_PATH}cd "$(dirname "$me")/.." && source tool/helper.sh', "tool/job.sh"
    )
    site.submit(job)
    job.write_text("#!/bin/bash\necho edited\n")
    site.run("wait", 1)
    assert output(site) == "helper loaded\n"
    site.run("db", "prune", "--older-than", "0")
    assert sorted(path.name for path in job.parent.iterdir()) == ["helper.sh", "job.sh"]


@MODES
def test_a_successor_that_the_job_submits_is_left_alone(site, slurm):
    job = script(
        site,
        f"[[ $LINK ]] && {{ touch ran-$LINK; exit; }}\n{OWN_PATH}"
        'LINK=held sbatch --parsable --hold -o /dev/null "$me" >held\n'
        'LINK=next sbatch --dependency="afterok:$SLURM_JOB_ID" -o /dev/null "$me"',
    )
    site.submit("--wait", job)
    site.run("run", "--once")
    slurm.run("scontrol", "release", (site.folder / "held").read_text().strip())
    site.until_exists("ran-held")
    site.until_exists("ran-next")


@MODES
def test_tasks_know_the_step_and_the_whole_array_even_when_retried(site):
    job = script(
        site,
        "#SBATCH --array=0-20:10\n"
        "echo $SLURM_ARRAY_TASK_{ID,STEP,COUNT,MIN,MAX} >>seen\n"
        "[[ $SLURM_ARRAY_TASK_ID != 10 || -e failed ]] || { touch failed; exit 1; }",
    )
    site.run("submit", "--wait", job, status=1)
    site.run("replay", "--resubmit", 2)
    site.run("wait", 2)
    seen = sorted((site.folder / "seen").read_text().splitlines())
    assert seen == [f"{index} 10 3 0 20" for index in (0, 10, 10, 20)]


def test_a_job_that_fits_only_the_busy_one_of_its_partitions_waits_for_it(site, slurm):
    fill = "until [ -e free ]; do sleep 0.2; done"
    slurm.run("sbatch", "--exclusive", "-pmain", "-o/dev/null", f"-D{site.folder}", "--wrap", fill)
    eventually(lambda: "RUNNING" in slurm.run("squeue", "-h", "-o%T"))
    job = site.submit(script(site, "#SBATCH --partition=main,tiny --mem=8G"))
    waiting = site.start("wait", job)
    eventually(lambda: "waits for another" in (site.api.get(job).detail or ""))
    assert site.json("stuck") == []
    site.write("free", "")
    assert waiting.wait() == 0


def test_the_job_has_its_submitters_group_and_not_the_daemons(site, slurm):
    site.start("run")
    assert os.getegid() != 100
    process = site.start("submit", script(site, "true"), group=100)
    assert process.wait() == 0
    native_id = site.until(1, "finished").native_id
    assert slurm.run("squeue", "-h", "--states=all", "-j", native_id, "-o%G") == "100"


def test_a_complaint_about_slurm_conf_does_not_fail_the_polls(site, slurm, monkeypatch):
    settings = Path(slurm.environment["SLURM_CONF"]).read_text()
    monkeypatch.setenv("SLURM_CONF", str(site.write("old.conf", f"{settings}ControlMachine=old\n")))
    site.submit("--timeout", "60s", script(site, "true"))
    assert "error: Ignoring ControlMachine" in subprocess.getoutput("squeue")


def test_an_operators_priority_outlasts_the_handshake(site, slurm):
    job = site.submit(script(site, "#SBATCH --priority=777 --begin=now+1hour"))
    native_id = site.drive(job, "submitted").native_id
    assert slurm.run("squeue", "-h", "-j", native_id, "-o%Q") == "777"
    site.run("cancel", job)


def test_a_priority_of_zero_is_a_hold_that_can_be_released(site):
    job = site.submit(script(site, "#SBATCH --priority=0"))
    site.drive(job, "held")
    site.run("release", job)
    site.run("wait", job)


@MODES
def test_a_job_whose_directory_has_gone_does_not_run_elsewhere(site):
    (site.folder / "100%j").mkdir()
    arguments = ("--workdir", "100%j", script(site, f"pwd >>{site.folder}/ran"))
    site.submit("--wait", *arguments)
    job = site.submit("--hold", *arguments)
    site.drive(job, "held")
    (site.folder / "100%j").rmdir()
    site.run("release", job)
    site.run("wait", job, status=125)
    assert (site.folder / "ran").read_text() == f"{site.folder}/100%j\n"
    assert re.search("work directory is missing|reach the directory", site.run("show", job).stdout)


def test_an_index_that_is_too_large_is_rejected_with_the_limit(site):
    site.run("submit", "--wait", "--array", "900000000", script(site, "true"), status=125)
    assert site.end(1) == ("failed", "rejected", None)
    assert "must be below Slurm's MaxArraySize of " in site.api.get(1).detail


def test_the_schedulers_own_default_output_can_be_chosen(site):
    cluster = {"scheduler": "slurm", "poll_interval": "1s", "default_output": "scheduler"}
    site.configure(hpc=cluster)
    site.submit("--wait", script(site, "echo hi"))
    assert (site.folder / f"slurm-{site.api.get(1).native_id}.out").read_text() == "hi\n"
    assert output(site) == "hi\n"


@pytest.mark.parametrize(
    ("flag", "words"),
    [("-pnowhere", "Invalid partition name"), ("--mem=9T", "node configuration is not available")],
)
def test_confirm_reports_what_sbatch_refuses_in_its_words(site, flag, words):
    job = script(site, "true")
    plain = subprocess.run(["sbatch", flag, job], capture_output=True, text=True)
    assert (plain.returncode, words in plain.stderr) == (1, True)
    assert words in site.run("submit", "--confirm", flag, job, status=1).stderr


def test_slurm_itself_waits_for_the_id_that_parsable_printed(site, slurm):
    job = script(site, 'echo "$1" >>order')
    for _ in range(3):  # Slurm's ids get ahead of the tracker's.
        slurm.run("sbatch", "--test-only", job)
    first = site.run("submit", "--parsable", "-H", job, "first").stdout.strip()
    second = site.submit(f"--dependency=afterok:{first}", job, "second")
    queued = slurm.run("squeue", "-ho%E", f"-j{site.api.get(second).native_id}")
    assert queued.startswith(f"afterok:{first}")
    site.run("release", f"hpc:{first}")
    site.run("wait", second)
    assert (site.folder / "order").read_text().split() == ["first", "second"]
