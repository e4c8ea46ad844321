"""A researcher's whole job: builds that take turns, and a sweep."""

import pytest

from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("slurm")

GATE = "until [ -e go ]; do sleep 0.1; done"


def test_builds_take_turns_and_are_cleaned_after_any_end(site, slurm):
    site.configure(
        settings={"groups": {'"*"': {"max_active": 1}}},
        hpc={"scheduler": "slurm", "poll_interval": "1s", "cancel_suspended": True},
    )
    variants = {"fast": "echo fast", "broken": None, "endless": "sleep 600", "last": "echo last"}
    rows = ["Name;Command;Prepare"]
    for name, body in variants.items():
        build = f"printf '%s\\n' '{body}' > program" if body else "echo 'x.c:1: error' >&2 && false"
        rows.append(f"{name};sh program;[ ! -e program ] && {build}")
    site.write("variants.csv", "\r\n".join(rows))
    site.start("run")
    site.run("submit", "--from", "variants.csv", "--group", "solver", "--cleanup", "rm -f program")

    slurm.run("scontrol", "suspend", site.until(3, "running").native_id)
    site.run("wait", "--group", "solver", status=125)
    assert [site.end(job)[:2] for job in (1, 2, 3, 4)] == [
        ("finished", None),
        ("failed", "prepare_failed"),
        ("cancelled", "suspended"),
        ("finished", None),
    ]
    assert [site.run("logs", job).stdout for job in (1, 2, 4)] == [
        "fast\n",
        "x.c:1: error\n",
        "last\n",
    ]
    assert not (site.folder / "program").exists()


def test_a_sweep_as_an_array_with_cancels_a_retry_a_replay_and_a_summary(site, slurm):
    cluster = {"poll_interval": "1s", "lost_after": "8s", "retry_delay": "0s"}
    site.configure(hpc={"scheduler": "slurm", **cluster})
    script = site.write(
        "task.sh",
        f"#!/bin/sh\n#SBATCH --array=0-7%2\n{GATE}\n"
        'echo "job $TRACKER_JOB_ID, task $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"\n'
        '[ "$SLURM_ARRAY_TASK_ID" != 2 ] || [ -e tried ] || { touch tried; exit 137; }\n',
    )
    ids = site.run("submit", "--retries", 1, "--retry-on", "exit_code", script).stdout
    summary = site.submit("--after-any", ids, "--", "true")
    site.start("run")
    array = site.until(2, "running").native_id.partition("_")[0]
    assert [job.native_id for job in site.api.list(state="running")] == [f"{array}_0", f"{array}_1"]

    site.run("cancel", f"hpc:{array}_4")
    slurm.run("scancel", f"{array}_5")
    site.run("hold", f"hpc:{array}_6")
    site.write("go", "")
    site.until(8, "finished")
    assert site.end(7) == ("held", "user", None)
    site.run("release", 7)
    site.run("wait", summary)

    ok = ("finished", None, 0)
    ours, theirs = ("cancelled", "user", None), ("cancelled", "scheduler", None)
    assert [site.end(job) for job in range(1, 9)] == [ok, ok, ok, ok, ours, theirs, ok, ok]
    assert [a["exit_code"] for a in site.json("show", 3)["attempts"]] == [137, 0]
    site.run("replay", 5, "--resubmit")
    assert site.run("logs", "--follow", 5).stdout == "job 5, task 4 of 8\n"


def test_a_whole_array_is_cancelled_at_once_and_each_log_is_found(site, slurm):
    site.run(
        "submit",
        "--array",
        "0-299%1",
        "--output",
        "%A-%a-%j.out",
        "--",
        "sh",
        "-c",
        "echo hi; sleep 600",
    )
    array = site.drive(1, "running").native_id.partition("_")[0]
    eventually(lambda: any(path.read_text() for path in site.folder.glob(f"{array}-0-*.out")))
    assert site.run("logs", 1).stdout == "hi\n"
    assert "300 jobs: 300 cancelled" in site.run("cancel", f"hpc:{array}").stderr


def test_more_memory_replaces_a_scripts_memory_per_cpu(site):
    script = (
        "#!/bin/sh\n#SBATCH --mem-per-cpu=50 -c 2\necho $SLURM_MEM_PER_NODE $SLURM_CPUS_PER_TASK\n"
    )
    job = site.submit("--wait", site.write("job.sh", f"{script}exit 1"), status=1)
    site.run("replay", job, "--resubmit", "--memory", "200M")
    assert site.run("logs", "--follow", job).stdout == "200 2\n"
