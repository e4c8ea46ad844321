import dataclasses
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import tracker
from tracker import InputError, JobNotFoundError, State, Tracker, WaitTimeoutError


def test_a_job_from_submission_to_history_with_no_settings(tmp_path):
    script = tmp_path / "job.sh"
    script.write_text('exit "$1"')
    with Tracker.open() as jobs:
        job = jobs.submit(script, ["3"], cluster="local", time=timedelta(minutes=1))
        assert job.state is State.PENDING
        ended = jobs.wait(job, timeout="1m")
        assert (ended.state, ended.reason, ended.exit_code) == ("failed", "exit_code", 3)
        assert jobs.list() == jobs.wait([job.id]) == [jobs.get("local:1")] == [ended]
        assert jobs.history(job)[-1].to_state is State.FAILED
    with pytest.raises(dataclasses.FrozenInstanceError):
        ended.state = State.FINISHED


def test_errors_have_their_own_classes(site):
    with pytest.raises(InputError, match="did you mean 'cpus'"):
        site.api.submit(command="true", cpu=2)
    with pytest.raises(JobNotFoundError):
        site.api.history(1)
    with pytest.raises(WaitTimeoutError, match="job 1 is still"):
        site.api.wait(site.api.submit(command="true", hold=True), timeout=0.2)


def test_a_job_that_was_waited_for_until_its_submission_runs_with_no_daemon(site):
    assert site.api.health().health == "not polled"
    job, held = site.api.submit_many([{}, {"hold": True}], command="touch ran")
    never = site.api.submit(command="true", after_ok=held)
    assert [it.native_id for it in site.api.wait_submitted([job, held])] == ["1", "2"]
    site.until_exists("ran")
    with pytest.raises(WaitTimeoutError, match=r"job 3 is still being submitted\. .* end of job 2"):
        site.api.wait_submitted(never, timeout=0)

    before = site.api.health()
    health = site.api.health(poll=True)
    assert (health.name, health.scheduler, health.health) == ("here", "local", "ok")
    assert (health.polled_at > before.polled_at, health.attended) == (True, False)
    with pytest.raises(InputError, match="None is not a duration"):
        site.api.health(poll=True, timeout=None)


def test_threads_can_set_up_new_databases_at_the_same_time(tmp_path):
    def list_jobs(name):
        settings = tmp_path / f"{name}.toml"
        settings.write_text(f'state_dir = "{tmp_path / name}"')
        with tracker.Tracker.open(settings) as opened:
            return opened.list()

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(list_jobs, "abc")) == [[]] * 3


def test_the_public_names():
    assert {name: getattr(tracker, name).__name__ for name in tracker.__all__} == {
        name: name
        for name in (
            *("Tracker", "Job", "Transition", "Replayed", "State", "Reason"),
            *("Adopted", "ClusterHealth", "Stats", "RunUsage", "Advice"),
            *("executor", "future", "JobExecutor", "JobFuture", "CallError"),
            *("TrackerError", "InputError", "JobNotFoundError", "WaitTimeoutError"),
        )
    }
