"""Slurm is given the script itself where that is possible, and our own files only where needed."""

import os
import subprocess
from pathlib import Path

import pytest

from tracker import InputError
from tracker.logs import output_paths

SCRIPT = "#!/bin/sh\necho hi\n"
FAILED = "sbatch: error: Batch job submission failed: "
DISABLED = "Slurm accounting storage is disabled"


@pytest.fixture
def given(rig, monkeypatch):
    """Return a list of what sbatch read each time: the path that it got, and the text there."""
    host, seen = rig.session.cluster.host, []
    run = host.run

    def reading(argv, **options):
        if "sbatch" in argv and "--hold" in argv:
            path = next(Path(word) for word in argv[argv.index("--hold") :] if word[0] != "-")
            seen.append((path, path.read_text()))
        return run(argv, **options)

    monkeypatch.setattr(host, "run", reading)
    return seen


def submit(rig, text=SCRIPT, args=(), **options):
    job = rig.api.submit(rig.site.write("job.sh", text), args, **options).id
    rig.poll()
    return job


def kind(text):
    if "tracker_command" not in text:
        return "script"
    return "launcher" if "tracker_trap" not in text else "wrapper"


def test_sbatch_gets_the_scripts_own_path_and_arguments(rig, given):
    submit(rig, args=["--lr", "a b"])
    assert given == [(rig.site.folder / "job.sh", SCRIPT)]
    assert rig.slurm.calls("sbatch")[0][-2:] == ["--lr", "a b"]


@pytest.mark.parametrize(
    "job",
    [
        {"array": "1-2"},
        {"require_line": "hi"},
        {"output": "%r.out"},
        {"args": [":"]},
        {"args": ["x" * 5000]},
        {"text": "echo hi\n"},
        {"text": "  #!/usr/bin/python3\nprint()\n"},
        {"text": "#!/bin/sh\n#SBATCH --export=NONE\n"},
        {"text": "#!/bin/sh\n#SBATCH --mem-per-cpu=1G\n", "memory": "4G"},
    ],
    ids=lambda job: str(job)[:40],
)
def test_a_launcher_stands_in_where_the_script_alone_would_not_do(rig, given, job):
    submit(rig, **job)
    ((path, text),) = given
    assert kind(text) == "launcher"
    assert path.resolve(strict=True) == Path(os.path.normpath(path)) == rig.site.folder / "job.sh"


@pytest.mark.parametrize("fault", [DISABLED, "sacct: error: Problem talking to the database"])
def test_without_accounting_the_wrapper_records_the_end(rig, given, fault):
    rig.slurm.fail("sacct", fault)
    submit(rig)
    assert kind(given[0][1]) == "wrapper"


@pytest.mark.cluster(wrapper=False)
def test_the_setting_can_leave_out_the_wrapper_even_for_a_command(rig, given):
    rig.queued()
    assert kind(given[0][1]) == "launcher"


def test_accounting_is_not_asked_about_again_for_each_job(rig):
    for _ in range(3):
        submit(rig)
    assert len(rig.slurm.calls("sacct")) == 1


def just_before_sbatch(rig, monkeypatch, action):
    host = rig.session.cluster.host
    run = host.run

    def acting_first(argv, **options):
        if "sbatch" in argv:
            action()
        return run(argv, **options)

    monkeypatch.setattr(host, "run", acting_first)


@pytest.mark.parametrize("is_response_lost", [False, True])
def test_an_edit_while_sbatch_runs_does_not_reach_the_job(
    rig, given, monkeypatch, is_response_lost
):
    just_before_sbatch(rig, monkeypatch, lambda: rig.site.write("job.sh", "#!/bin/sh\necho no\n"))
    if is_response_lost:
        rig.slurm.fail("sbatch", FAILED + "Socket timed out", takes_effect=True)
    job = submit(rig)
    assert [text for _, text in given] == ["#!/bin/sh\necho no\n", SCRIPT]
    assert rig.slurm.job(101)["State"] == "CANCELLED"
    assert rig.api.get(job).native_id == "102"
    assert rig.slurm.calls("scontrol") == [["release", "102"]]


def test_a_script_that_is_deleted_while_sbatch_starts_runs_all_the_same(rig, monkeypatch):
    script = rig.site.folder / "job.sh"
    just_before_sbatch(rig, monkeypatch, lambda: script.unlink(missing_ok=True))
    rig.slurm.fail("sbatch", "sbatch: error: Unable to open file", only_if=f" {script}")
    assert rig.where(submit(rig)) == ("submitted", None)


def test_an_untouched_script_whose_response_was_lost_is_submitted_once(rig):
    rig.slurm.fail("sbatch", FAILED + "Socket timed out", takes_effect=True)
    assert rig.api.get(submit(rig)).native_id == "101"
    assert len(rig.slurm.calls("sbatch")) == 1


def test_a_held_job_that_someone_submits_from_our_jobs_path_is_left_alone(rig):
    submit(rig, array="1")
    path = rig.slurm.job("101_1")["Command"]
    rig.slurm.add("102_1", Command=path, Reason="JobHeldUser", PriorityLong=0)
    rig.poll()
    assert not rig.slurm.calls("scancel")


def test_a_submission_that_is_repeated_leaves_the_users_script_alone(rig, given):
    rig.slurm.fail("sbatch", "sbatch: error: Batch job submission failed: connect failure")
    job = submit(rig, array="1")
    rig.slurm.clear_faults()
    rig.poll(200)
    assert rig.where(job) == ("submitted", None)
    assert {kind(text) for _, text in given} == {"launcher"}
    assert (rig.site.folder / "job.sh").read_text() == SCRIPT


def test_a_code_that_accounting_may_have_altered_is_not_given_as_certain(rig):
    job = submit(rig)
    rig.slurm.account("FAILED", ExitCode="9:0", Submit=rig.slurm.purge()["SubmitTime"])
    rig.poll()
    assert rig.end(job) == ("failed", "exit_code", 9)
    assert rig.why(job) == "It exited with 9, or with 137, which sacct before 25.11 shows as 9."


def test_output_is_found_before_a_poll_has_seen_the_start(rig):
    job = submit(rig, output="%j.out")
    assert output_paths.locate(rig.context, rig.api.get(job)) is None
    file = rig.site.write("101.out", "hi\n")
    assert output_paths.locate(rig.context, rig.api.get(job)) == (file, None)


def test_a_name_with_a_newer_field_is_the_one_that_the_job_had_open(rig, given):
    job = submit(rig, output="%S-%r.out", error="%b.err")
    out, err = rig.site.folder / "sABC-0.out", rig.site.folder / "4.err"
    batch_script = rig.site.write("spooled", given[0][1])
    with out.open("w") as stdout, err.open("w") as stderr:
        subprocess.run(["/bin/bash", "-p", batch_script], stdout=stdout, stderr=stderr, check=True)
    assert output_paths.locate(rig.context, rig.api.get(job)) == (out, err)
    assert out.read_text() == "hi\n"


@pytest.mark.parametrize(
    "later", [{"hold": True}, {"prepare": "mkdir logs"}, {"after_ok": 1}, {"after_any": 1}]
)
def test_the_outputs_directory_may_be_made_before_the_job_starts(rig, later):
    rig.submit()
    with pytest.raises(InputError, match="logs does not exist"):
        rig.submit(output="logs/%j.out")
    assert rig.submit(output="logs/%j.out", **later) == 2


@pytest.mark.parametrize("release", ["slurm 23.02.0", "slurm-wlm 24.11.5"])
def test_newer_slurm_makes_the_outputs_directory_itself(rig, release):
    rig.slurm.fail("sbatch", stdout=release, status=0, only_if="--version")
    assert rig.submit(output="logs/%j.out") == 1


@pytest.mark.parametrize(
    ("line", "is_good"),
    [
        ("squeue: error: Ignoring ControlMachine since SlurmctldHost is set.", True),
        ('squeue: error: The option "CacheGroups" is defunct, see man slurm.conf.', True),
        ("squeue: error: NodeNames=n1 CpuBind='x' is invalid, ignored", True),
        ("squeue: error: slurm_receive_msg: Zero Bytes were transmitted or received", False),
        ("squeue: error: Problem talking to the database: Connection refused", False),
    ],
)
def test_only_complaints_about_the_configuration_leave_a_poll_good(rig, line, is_good):
    rig.slurm.fail("squeue", line, status=0)
    rig.poll()
    assert rig.health().word == ("ok" if is_good else "unreachable")


def test_a_group_that_the_daemon_cannot_switch_to_is_refused_at_once(rig, monkeypatch):
    monkeypatch.setattr("tracker.system.switch_group.obstacle", lambda gid: "sg is missing")
    assert rig.submit() == 1  # The daemon has our group, and need not switch.
    monkeypatch.setattr("os.getegid", lambda: 54321)
    with pytest.raises(InputError, match=r"in your present group \(54321\), because sg is missing"):
        rig.submit()
