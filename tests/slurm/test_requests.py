"""What a user asks for is what Slurm gets."""

import json
import os
import re
import resource

import pytest

from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("slurm")


def described(slurm, job):
    return slurm.run("scontrol", "-o", "show", "job", job.native_id)


def test_directives_apply_and_options_beat_them(site, slurm):
    script = site.write(
        "job.sh",
        "#!/bin/sh\r\n#SBATCH -J from-script -c 2 -t 5 --comment='my words'\r\n"
        '#SBATCH -o out-%j.txt\r\necho "$SLURM_CPUS_PER_TASK $SLURM_SUBMIT_DIR $1"\r\n'.encode(
            "utf-8-sig"
        ),
    )
    options = ["--cpus", 3, "--memory", "1G", "--scheduler-option=--nice=5"]
    done = site.run(
        "submit", *options, "--follow", script, "a b", env={"SBATCH_PARTITION": "short"}
    )
    job = site.api.get(1)
    assert done.stdout == f"1\n3 {site.folder} a b\n"
    assert job.name == "from-script"
    assert (site.folder / f"out-{job.native_id}.txt").exists()
    wanted = {"TimeLimit=00:05:00", "MinMemoryNode=1G", "Nice=5", "Partition=short"}
    assert wanted <= set(described(slurm, job).split())
    assert re.search(r"Comment=my words tracker:\w+", described(slurm, job))


def test_odd_text_stays_text(site, slurm):
    folder = site.folder / "d i|r'\"é%j\nx"
    folder.mkdir()
    name = "$(touch pwned) a|b;'é日本"
    job = site.api.submit(command=["pwd"], name=name, workdir=folder, output="%j.out")
    job = site.api.wait(job)
    assert site.run("logs", job.id).stdout == f"{folder}\n"
    assert slurm.run("squeue", "-h", "-t", "all", "-j", job.native_id, "-o", "%j") == name
    assert [path.name for path in folder.iterdir()] == [f"{job.native_id}.out"]


def test_variables_that_would_break_the_tracker_have_no_effect(site):
    hostile = {"SBATCH_WAIT": "1", "SQUEUE_PARTITION": "short", "SCANCEL_STATE": "PENDING"}
    site.env |= hostile | {"SLURM_TIME_FORMAT": "relative", "TZ": "Asia/Tokyo"}
    job = site.submit("--", "sleep", "600")
    site.start("run")
    running = site.until(job, "running")
    assert abs((running.started_at - running.created_at).total_seconds()) < 120
    site.run("cancel", job)


def test_env_passes_an_export_none_and_reaches_no_command_line(site, slurm):
    script = site.write(
        "job.sh", '#!/bin/sh\n#SBATCH --export=NONE\necho "$GIVEN,$OTHER,$TRACKER_JOB_ID"'
    )
    done = site.run("submit", "--env", "GIVEN=hunter2", "--follow", script, env={"OTHER": "x"})
    assert done.stdout == "1\nhunter2,,1\n"
    native_id = site.api.get(1).native_id
    line = eventually(lambda: slurm.run("sacct", "-nXP", "-j", native_id, "-o", "SubmitLine"))
    assert "--export=GIVEN" in line
    assert "hunter2" not in line


def test_a_job_gets_the_submitters_umask_and_limits(site):
    def restrict():
        os.umask(0o027)
        resource.setrlimit(resource.RLIMIT_NOFILE, (321, 321))

    site.start("submit", "--", "bash", "-c", "umask; ulimit -n", preexec_fn=restrict).wait()
    assert site.run("logs", "--follow", 1).stdout == "0027\n321\n"


def test_hold_and_release(site, slurm):
    job = site.submit("--scheduler-option=--begin=now+1hour", "--", "true")
    native_id = site.drive(job, "submitted").native_id
    site.run("hold", f"hpc:{native_id}")
    assert slurm.run("squeue", "-h", "-j", native_id, "-o", "%r") == "JobHeldUser"
    site.run("release", job)
    site.api.run_once()
    assert slurm.run("squeue", "-h", "-j", native_id, "-o", "%Q") != "0"

    slurm.run("scontrol", "hold", native_id)
    site.run("run", "--passes", 2)
    assert site.end(job) == ("held", "scheduler", None)
    assert "JobHeldAdmin" in site.run("show", job).stdout


def test_a_script_that_asks_for_a_hold_is_not_released(site):
    job = site.submit(site.write("job.sh", "#!/bin/sh\n#SBATCH --hold\ntrue\n"))
    site.run("run", "--until-idle")
    assert site.end(job) == ("held", "user", None)


def test_suspension_requeue_on_hold_and_a_cancel_from_outside(site, slurm):
    job = site.submit("--", "sleep", "600")
    native_id = site.drive(job, "running").native_id
    slurm.run("scontrol", "suspend", native_id)
    assert site.drive(job, "held").reason == "suspended"
    slurm.run("scontrol", "resume", native_id)
    site.drive(job, "running")
    slurm.run("scontrol", "requeuehold", native_id)
    assert site.drive(job, "held").reason == "scheduler"
    slurm.run("scancel", native_id)
    assert site.drive(job, "cancelled").reason == "scheduler"
    assert site.events(job)[3:] == ["start", "hold", "start", "requeue", "hold", "cancel"]


def test_a_warning_signal_for_the_batch_shell_reaches_the_script(site, slurm):
    job = site.api.submit(command="trap 'exit 7' USR1; touch ready; sleep 600 & wait")
    native_id = site.drive(job, "running").native_id
    site.until_exists("ready")
    slurm.run("scancel", "--batch", "--signal=USR1", native_id)
    assert site.end(site.api.wait(job)) == ("failed", "exit_code", 7)


def test_an_output_folder_that_the_node_cannot_use_is_explained(site):
    job = site.api.wait(site.api.submit(command="true", output="/proc/out"))
    assert (job.state, job.reason, job.exit_code) == ("failed", "scheduler", None)
    assert "output file" in job.detail


def test_two_hundred_jobs_cost_a_few_commands_a_poll(site):
    def counted(name):
        return ["sh", "-c", f'echo {name} >> {site.folder}/calls; exec {name} "$@"', name]

    commands = {name: counted(name) for name in ("squeue", "sacct", "scontrol", "scancel")}
    site.configure(hpc={"scheduler": "slurm", "commands": commands})
    rows = f"{json.dumps({'command': 'true'})}\n" * 200
    ids = site.run(
        "submit", "--from", "-", "--scheduler-option=--begin=now+1hour", stdin=rows
    ).stdout

    def calls_for(*arguments):
        site.write("calls", "")
        site.run(*arguments)
        return (site.folder / "calls").read_text().split()

    assert calls_for("run", "--once").count("scontrol") <= 20
    assert len(site.api.list(state="submitted")) == 200
    assert calls_for("run", "--once") == ["squeue"]
    assert calls_for("cancel", *ids.split()) == ["squeue", "scancel", "squeue"]
