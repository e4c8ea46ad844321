"""An operator's night: finding what is stuck, mending it, and taking over others' jobs."""

import subprocess
import sys

import pytest

from tests.support.site import ROOT, eventually

pytestmark = pytest.mark.xdist_group("slurm")


def replay_stuck(site, *options):
    command = [sys.executable, ROOT / "scripts/replay_stuck.py", "--config", site.config, *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_what_is_stuck_is_found_and_mended(site, slurm):
    # While this file exists, Slurm seems to have forgotten every job.
    blind = f'[ -e {site.folder}/blind ] || exec "$0" "$@"'
    commands = {name: ["sh", "-c", blind, name] for name in ("squeue", "sacct")}
    quick = {"poll_interval": "1s", "lost_after": "1s", "stuck_after": "0s"}
    site.configure(hpc={"scheduler": "slurm", "commands": commands, **quick})

    lost = site.submit("--", "sh", "-c", "until [ -e go ]; do sleep 0.1; done; exit 3")
    site.drive(lost, "running")
    site.write("blind", "")
    site.drive(lost, "failed")
    site.write("go", "")  # A lost job that turned up while still running would need no replay.
    native_id = site.api.get(lost).native_id
    eventually(
        lambda: slurm.run("squeue", "-h", "-t", "all", "-j", native_id, "-o", "%T") == "FAILED"
    )
    (site.folder / "blind").unlink()
    too_long = site.submit("--partition", "short", "--time", "1h", "--", "true")
    held = site.submit("--hold", "--", "true")
    honest = site.submit("--scheduler-option=--begin=now+1hour", "--", "true")
    eventually(lambda: site.api.run_once() or "TimeLimit" in site.api.get(too_long).detail)
    assert site.api.get(honest).state == "submitted"
    assert [(item["id"], item["cause"]) for item in site.json("stuck")] == [
        (None, "no_daemon"),
        (lost, "lost"),
        (too_long, "cannot_start"),
        (held, "held"),
    ]

    site.start("run").stderr.readline()
    assert "would apply" in replay_stuck(site, "--dry-run")
    assert site.end(lost) == ("failed", "lost", None)
    replay_stuck(site)
    assert site.end(lost) == ("failed", "exit_code", 3)

    assert "still has it" in site.run("replay", too_long, "--resubmit", status=1).stdout
    site.run("cancel", too_long)
    site.run("replay", too_long, "--resubmit", "--time", "5m")
    site.run("release", held)
    site.run("wait", too_long, held)
    assert site.json("stuck") == []
    assert "squeue and sacct answer" in site.run("doctor").stdout


def test_jobs_submitted_by_hand_are_adopted(site, slurm):
    def sbatch(*arguments):
        return slurm.run("sbatch", "--parsable", *arguments)

    ended = sbatch("--job-name=by-hand", "--wrap=echo bye; exit 3")
    tasks = sbatch("--job-name=by-hand", "--array=1-2", "--hold", "--wrap=true")
    sbatch("--job-name=unrelated", "--hold", "--wrap=true")
    eventually(
        lambda: slurm.run("sacct", "-nXP", "-j", ended, "-o", "State,JobName") == "FAILED|by-hand"
    )

    purged = {"squeue": ["true"]}
    site.configure(hpc={"scheduler": "slurm", "commands": purged})
    assert site.run("adopt", ended).stdout == "1\n"
    assert (site.end(1), site.run("logs", 1).stdout) == (("failed", "exit_code", 3), "bye\n")

    site.configure(hpc={"scheduler": "slurm", "poll_interval": "1s"})
    options = ["--all", "--name", "by-*", "--cleanup", "echo $TRACKER_JOB_ID >> cleaned"]
    assert site.run("adopt", *options).stdout == site.run("adopt", *options).stdout == "1\n2\n3\n"
    site.run("release", f"hpc:{tasks}")
    site.run("wait", f"hpc:{tasks}")
    assert sorted((site.folder / "cleaned").read_text().split()) == ["2", "3"]
    assert site.run("logs", 3).stdout == ""


def test_a_read_only_source_is_rehearsed_and_then_watches(site, slurm):
    source = {"kind": "queue", "cluster": "hpc", "name": "watched", "read_only": True}
    site.configure(settings={"sources": {"cron": source}}, hpc={"scheduler": "slurm"})
    native_id = slurm.run("sbatch", "--parsable", "--job-name=watched", "--hold", "--wrap=true")
    assert site.run("run", "--dry-run").stdout == f"cron: would adopt {native_id} (watched)\n"
    assert site.api.list() == []

    site.run("run", "--once")
    assert "read-only" in site.run("cancel", f"hpc:{native_id}", status=1).stderr
    assert slurm.run("squeue", "-h", "-j", native_id, "-o", "%r") == "JobHeldUser"
    slurm.run("scontrol", "release", native_id)
    assert site.drive(1, "finished").source == "cron"
