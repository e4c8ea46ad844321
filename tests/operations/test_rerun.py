"""A rerun takes the script from disk, revives dependents, and never runs a job twice at once."""

from pathlib import Path

import pytest

from tests.support.backups import Backup
from tracker.core.errors import InputError
from tracker.engine import admit
from tracker.intake.catching_up.check import catch_up
from tracker.logs import output_paths
from tracker.operations.rerun import rerun
from tracker.store import jobs, provenance, specs

DOWN = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"


def script(rig, *lines, name="train.sh"):
    return rig.site.write(name, "\n".join(["#!/bin/sh", *lines, ""]))


def end(rig, job, state="FAILED"):
    """Let a job be submitted, run and end, and let admission see that."""
    for _ in range(2):
        rig.poll()
    native_id = rig.api.get(job).native_id
    rig.slurm.start(native_id)
    rig.slurm.end(state, native_id, exit_code=0 if state == "COMPLETED" else 256)
    for _ in range(3):
        rig.poll()
    return job


def failed(rig, *lines, **options):
    path = script(rig, *lines, "exit 1")
    return end(rig, rig.api.submit(path, ["--lr", "0.1"], workdir=rig.site.folder, **options).id)


def again(rig, *ids, finished=False, dry_run=False, **options):
    return rerun(rig.context, ids, options, finished=finished, dry_run=dry_run)


def spec_of(rig, job):
    return rig.read(jobs.get_specs, [job])[job]


def text_of(rig, job, attempt):
    return Path(rig.read(specs.of_attempt, job, attempt).spec.script).read_text()


def output_of(rig, job, attempt):
    (files,) = output_paths.of_attempt(rig.context, [rig.api.get(job)], attempt)
    return Path(files.output).read_text()


def test_the_edited_script_runs_as_a_new_attempt_and_the_old_one_is_kept(rig):
    job = failed(rig, time="10m", env={"A": "1", "B": "2"})
    path = script(rig, "echo fixed")
    result = again(rig, job, memory="8G", env={"B": "3"})
    rig.poll()
    assert result.again == [job]
    assert result.remarks == [f"The script {path} has changed, and is used as it is now."]
    assert (rig.where(job), rig.api.get(job).attempt) == (("submitted", None), 2)
    assert {"--mem=8192M", "--time=10", "--lr"} <= set(rig.slurm.calls("sbatch")[-1])
    assert ("exit 1" in text_of(rig, job, 1), "fixed" in text_of(rig, job, 2)) == (True, True)
    variables = rig.session.environments[spec_of(rig, job).environment].variables
    assert (variables["A"], variables["B"]) == ("1", "3")


def test_same_script_and_a_replay_run_the_stored_copy_and_say_that_it_has_changed(rig):
    job = failed(rig)
    script(rig, "echo fixed")
    assert "tracker rerun" in rig.replay(job, resubmit={})[0].warning
    end(rig, job)
    assert "has changed on disk" in again(rig, job, same_script=True).remarks[0]
    assert {text_of(rig, job, attempt) for attempt in (1, 2, 3)} == {"#!/bin/sh\nexit 1\n"}


def test_a_replay_of_an_unchanged_script_has_no_warning(rig):
    assert rig.replay(failed(rig), resubmit={})[0].warning is None


@pytest.mark.both_engines
def test_directives_are_read_anew_and_options_still_override_them(rig):
    job = failed(rig, "#SBATCH -J old -o old.log -e old.err", error="mine.err", memory="1G")
    (rig.site.folder / "sub").mkdir()
    script(rig, "#SBATCH -J new -o new.log -e new.err -D sub --mem=2G", "true")
    assert "override the job's own --memory" in again(rig, job).remarks[1]
    spec, folder = spec_of(rig, job), rig.site.folder
    assert (rig.api.get(job).name, spec.workdir) == ("new", f"{folder}/sub")
    assert (spec.output, spec.error) == (f"{folder}/sub/new.log", f"{folder}/mine.err")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (None, "is gone"),
        ("#SBATCH --wait", "would block"),
        ("#SBATCH --array=1-3", "submit it anew"),
        ("#SBATCH -D nowhere", "does not exist"),
        ("\0", "not a script"),
    ],
)
def test_a_script_that_is_gone_or_invalid_changes_no_job(rig, line, complaint):
    other = end(rig, rig.submit())
    job = failed(rig)
    script(rig, line, "true") if line else script(rig).unlink()
    stored, files = rig.everything(), sorted(rig.site.state.glob("[es]*/*"))
    with pytest.raises(InputError, match=f"job {job}: .*{complaint}"):
        again(rig, other, job)
    assert (rig.everything(), sorted(rig.site.state.glob("[es]*/*"))) == (stored, files)


def test_a_job_is_not_run_again_while_it_may_be_live(rig):
    ended, running, pending = end(rig, rig.submit()), rig.running(), rig.submit()
    rig.slurm.start(101, RestartCnt=1)
    result = again(rig, ended, running, pending)
    assert (result.again, list(result.problems)) == ([], [ended, running, pending])
    rig.slurm.end("FAILED", 101)
    rig.slurm.fail("squeue", DOWN)
    assert "could not be asked" in again(rig, ended).problems[ended]


def test_a_finished_job_runs_again_only_on_request_and_not_while_it_is_requeued(rig):
    job = end(rig, rig.submit(), "COMPLETED")
    later = end(rig, rig.submit(after_ok=job), "COMPLETED")
    assert again(rig, job).finished == [job]
    rig.slurm.start(101, RestartCnt=1)
    assert "still has it" in again(rig, job, finished=True).problems[job]
    rig.slurm.end("COMPLETED", 101)
    assert again(rig, job, finished=True).outdated == [later]
    assert [attempt.outcome for attempt in rig.attempts(end(rig, job))] == ["finished", "failed"]


def test_chains_of_dependents_wait_again_unless_something_else_stands_in_the_way(rig):
    first, second = rig.submit(), rig.submit()
    merge, both = rig.submit(after_ok=first), rig.submit(after_ok=[first, second])
    plot, unwanted = rig.submit(after_ok=merge), rig.submit(after_ok=first)
    behind_unwanted = rig.submit(after_ok=unwanted)
    rig.ask("cancel", unwanted)
    end(rig, first), end(rig, second)
    assert "needs job" in again(rig, merge).problems[merge]

    stored = rig.everything()
    assert again(rig, first, dry_run=True).dependents == [merge, plot]
    assert rig.everything() == stored
    result = again(rig, first, memory="8G")
    assert (result.dependents, result.blocked) == ([merge, plot], {both: second})
    assert spec_of(rig, merge).memory_mb is None
    assert again(rig, second).dependents == [both]
    for job in (first, second, merge, plot, both):
        assert rig.where(end(rig, job, "COMPLETED")) == ("finished", None)
    assert {job.state for job in rig.api.get([unwanted, behind_unwanted])} == {"cancelled"}


@pytest.mark.both_engines
def test_a_dependent_that_was_on_hold_is_so_again(rig):
    first = rig.submit()
    merge = rig.submit(after_ok=first, hold=True)
    assert again(rig, end(rig, first)).dependents == [merge]
    end(rig, first, "COMPLETED")
    assert f"tracker release {merge}" in rig.why(merge)


def test_a_rerun_that_overtakes_admission_keeps_the_dependent(rig, monkeypatch):
    first = rig.running()
    merge = rig.submit(after_ok=first)
    rig.slurm.end("FAILED", exit_code=256)
    rig.replay(first)
    stale = admit.plan(rig.context)
    again(rig, first)
    monkeypatch.setattr(admit, "plan", lambda context: stale)
    rig.admit()
    assert rig.where(merge) == ("pending", None)


def test_tasks_of_an_array_are_one_sbatch_call_again(rig):
    ids = [job.id for job in rig.api.submit_many([{"script": script(rig, "false")}], array="0-3")]
    rig.poll()
    for index in range(4):
        rig.slurm.end("FAILED" if index != 1 else "COMPLETED", f"101_{index}")
    rig.poll()
    script(rig, "true")
    again(rig, *ids, env={"A": "1"})
    rig.poll()
    assert [job.native_id for job in rig.api.get(ids)] == ["102_0", "101_1", "102_2", "102_3"]


def test_rows_of_a_sweep_are_one_sbatch_call_again_each_with_its_own_values(rig):
    script(rig, "false")
    rig.site.run("submit", "--param", "seed=1..3", "--env", "KEY=hunter2", "train.sh", "{seed}")
    rig.poll()
    for index in range(3):
        rig.slurm.end("FAILED", f"101_{index}")
    rig.poll()
    again(rig, 1, 3, env={"OUT": "run-{seed}"})
    rig.poll()
    assert [job.native_id for job in rig.api.list()] == ["102_0", "101_1", "102_2"]
    spec = spec_of(rig, 3)
    variables = rig.session.environments[spec.environment].variables
    assert (spec.argv[-1], variables["OUT"], variables["KEY"]) == ("3", "run-3", "hunter2")
    assert "hunter2" not in repr(rig.everything())


def test_sbatchs_own_options_replace_the_resources_that_would_override_them(rig):
    job = failed(rig, memory="1G", nodes=1, time="10m")
    rig.site.run("rerun", str(job), "--mem-per-cpu", "2G", "-N1-2", "--gres", "gpu:1")
    rig.poll()
    flags = set(rig.slurm.calls("sbatch")[-1])
    assert {"--mem-per-cpu=2G", "--nodes=1-2", "--gres=gpu:1", "--time=10"} <= flags
    assert not {"--mem=1024M", "--nodes=1"} & flags


def test_a_job_that_waits_in_slurm_is_named_and_can_run_once_its_need_has_finished(rig):
    first = failed(rig)
    flag = f"--dependency=afterok:{rig.api.get(first).native_id}"
    merge = rig.api.submit(script(rig, "true", name="merge.sh"), scheduler_options=[flag]).id
    assert again(rig, first).left_behind == [merge]
    rig.api.cancel(merge)
    assert f"needs job {first} to finish" in again(rig, merge).problems[merge]
    end(rig, first, "COMPLETED")
    assert again(rig, merge).again == [merge]
    rig.poll()
    flags = [word for word in rig.slurm.calls("sbatch")[-1] if word.startswith("--dependency")]
    assert flags[-1] == "--dependency="


def test_a_rerun_says_that_an_old_file_would_pass_a_check(rig):
    assert "--require-file" in again(rig, failed(rig, require_file=["out.h5"])).remarks[-1]


def test_each_row_of_a_sweep_is_retried_with_more_than_its_own_memory(rig):
    script(rig, "true")
    retries = ("--retries", "1", "--retry-memory-factor", "2")
    rig.site.run("submit", "--param", "gb=1,3", "--mem={gb}G", *retries, "train.sh", "{gb}")
    for job in (1, 2):
        end(rig, job, "OUT_OF_MEMORY")
    rig.advance(3600)
    rig.poll()
    sent = [{*call} & {"--mem=2048M", "--mem=6144M"} for call in rig.slurm.calls("sbatch")[2:]]
    assert sent == [{"--mem=2048M"}, {"--mem=6144M"}]
    assert [spec_of(rig, job).argv[-1] for job in (1, 2)] == ["1", "3"]


def test_two_options_for_one_resource_are_refused(rig):
    with pytest.raises(InputError, match="--mem-per-cpu and another option"):
        again(rig, failed(rig), memory="1G", scheduler_options=["--mem-per-cpu=1G"])


@pytest.mark.both_engines
def test_placeholders_follow_the_rules_of_submit(rig):
    script(rig, "false")
    rig.site.run("submit", "--param", 'p=short,"","a b"', "-p", "main", "train.sh")
    rig.poll()
    for index in range(3):
        rig.slurm.end("FAILED", f"101_{index}")
    rig.poll()
    with pytest.raises(InputError, match=r"job 3: .* could expand or split"):
        again(rig, 3, scheduler_options=["--comment={p}"])
    again(rig, 1, 2, partition="{p}")
    assert [spec_of(rig, job).partition for job in (1, 2)] == ["short", "main"]


def test_an_output_that_the_next_attempt_would_replace_is_kept(rig):
    job = failed(rig, output="train.log")
    rig.site.write("train.log", "first\n")
    again(rig, job)
    end(rig, job)
    rig.site.write("train.log", "second\n")
    assert [output_of(rig, job, attempt) for attempt in (1, 2)] == ["first\n", "second\n"]


def test_an_earlier_attempts_output_is_found_after_its_directives_have_changed(rig):
    job = failed(rig, "#SBATCH -J old -o %x-%j.log")
    rig.site.write("old-101.log", "first\n")
    script(rig, "#SBATCH -J new -o other-%j.log", "true")
    again(rig, job)
    assert output_of(rig, end(rig, job), 1) == "first\n"


@pytest.mark.both_engines
@pytest.mark.parametrize("backed_up", ["before the submission", "before the rerun"])
def test_a_restored_backup_catches_up_with_reruns_and_raised_limits(rig, backed_up):
    def attempts():
        in_effect = [rig.read(specs.of_attempt, job, attempt) for attempt in (1, 2, 3)]
        return [(spec, rig.read(provenance.get, id_)) for spec, id_ in in_effect]

    backup = Backup(rig.database)
    job = rig.api.submit(script(rig, "true"), memory="1G", retries=1, retry_memory_factor=2).id
    end(rig, job, "COMPLETED")
    if backed_up == "before the rerun":
        backup = Backup(rig.database)
    script(rig, "echo more")
    again(rig, job, finished=True, memory="2G")
    end(rig, job, "OUT_OF_MEMORY")
    before = attempts()
    assert [spec.memory_mb for spec, _ in before] == [1024, 2048, 4096]

    backup.restore(rig.database)
    catch_up(rig.context)
    rig.poll()
    assert attempts() == before
    assert (rig.api.get(job).native_id, len(rig.slurm.calls("sbatch"))) == ("103", 3)
    assert [attempt.outcome for attempt in rig.attempts(job)] == ["finished", "failed", None]
