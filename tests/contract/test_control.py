"""Holds, releases and cancels, by the tracker and behind its back."""

import pytest

from tests.support.site import eventually

LINGER = "echo $$ > pid.new; mv pid.new pid; exec sleep 600"


def test_a_held_job_runs_only_after_its_release(site):
    held = site.api.submit(command="touch ran", hold=True)
    site.api.wait(site.api.submit(command="true"), timeout="2m")
    assert site.end(held) == ("held", "user", None)
    assert not (site.folder / "ran").exists()
    site.api.release(held)
    assert site.api.wait(held, timeout="2m").state == "finished"


def test_a_cancel_ends_a_running_job_and_a_held_one(site, backend):
    jobs = site.api.submit_many([{"command": LINGER}, {"command": "true", "hold": True}])
    site.drive(jobs[0], "running")
    site.until_exists("pid")
    site.api.cancel(jobs)
    assert [site.end(job)[:2] for job in jobs] == [("cancelled", "user")] * 2
    assert site.api.get(jobs[1]).started_at is None
    eventually(lambda: not backend.is_alive(int((site.folder / "pid").read_text())))


@pytest.mark.not_local
def test_a_queued_job_is_held_released_and_cancelled(site, backend):
    job = site.drive(site.api.submit(command="true", **backend.never_starts), "submitted")
    assert site.api.hold(job).state == "held"
    assert site.api.release(job).state == "submitted"
    assert site.api.cancel(job).state == "cancelled"
    assert site.events(job)[3:] == ["hold", "release", "cancel"]
    eventually(lambda: not backend.live_ids())


@pytest.mark.not_local
def test_the_schedulers_own_hold_is_shown_and_not_lifted(site, backend):
    job = site.drive(site.api.submit(command="true", **backend.never_starts), "submitted")
    backend.hold(job.native_id)
    site.drive(job, "held")
    site.run("run", "--passes", 3)
    assert site.end(job) == ("held", "scheduler", None)


@pytest.mark.not_local
def test_a_cancel_from_outside_is_no_success_even_if_the_script_exits_0(site, backend):
    job = site.api.submit(command="trap 'exit 0' TERM; touch ready; sleep 600 & wait")
    native_id = site.drive(job, "running").native_id
    site.until_exists("ready")
    backend.cancel(native_id)
    site.api.wait(job, timeout="2m")
    assert site.end(job)[:2] == ("cancelled", "scheduler")


@pytest.mark.not_local
def test_jobs_that_others_submitted_are_adopted_live_or_ended(site, backend):
    ended = backend.submit(site.write("ends.sh", "#!/bin/sh\nexit 5\n"), "ends")
    eventually(lambda: not backend.live_ids())
    live = backend.submit(site.write("stays.sh", f"#!/bin/sh\ncd {site.folder}\n{LINGER}"), "stays")

    (old,) = site.api.adopt(ended, **backend.adoption_options(ended))
    assert (old.native_id, *site.end(old)) == (ended, "failed", "exit_code", 5)
    (new,) = site.api.adopt(name="st*")
    assert (new.native_id, new.name) == (live, "stays")
    assert site.api.adopt(live.partition(".")[0])[0].id == new.id
    assert "knows no job 987654" in site.run("adopt", 987654, status=1).stderr

    site.drive(new, "running")
    assert site.api.cancel(new).state == "cancelled"
