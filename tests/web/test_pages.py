import pytest

from tests.support.viewer import application, end
from tracker.store import leases


def test_an_empty_database_has_a_page(viewer):
    words = viewer.words("/")
    for expected in (
        "Nothing is stuck",
        "hpc cluster not polled",
        "No job has ended",
        "No jobs yet",
    ):
        assert expected in words


def test_the_overview_has_health_and_what_is_stuck(rig, viewer):
    rig.running()
    rig.queued()
    rig.slurm.set(102, Reason="PartitionTimeLimit")
    rig.poll()
    assert "hpc cluster ok 1 running reached 0s ago" in viewer.words("/", "health")
    assert "0 pending 1 submitted 0 held 1 running" in viewer.words("/", "summary")

    rig.slurm.fail("squeue", "slurm_load_jobs error: Unable to contact slurm controller")
    rig.poll()
    assert "unreachable 1 running reached 30s ago Unable to contact" in viewer.words("/", "health")
    assert "2 things need attention" in viewer.words("/", "summary")
    stuck = viewer.words("/", "stuck")
    assert "cluster hpc unreachable Unable to contact slurm controller" in stuck
    assert "PENDING (PartitionTimeLimit) tracker cancel 2" in stuck


def test_health_that_nobody_keeps_up_is_not_shown_as_ok(rig, viewer):
    rig.running()
    assert viewer.get("/healthz").text == "ok\n"
    leases.give_back(rig.database, rig.session.lease.holder)
    assert "hpc cluster no daemon" in viewer.words("/", "health")
    assert viewer.get("/healthz", 503).text == "No daemon is running.\n"


def test_without_a_daemon_states_are_marked_as_last_seen_and_run_times_stop(rig, viewer):
    rig.running(name="build")
    rig.poll(60)
    rig.submit(array="1-2")
    rig.poll(0)
    leases.give_back(rig.database, rig.session.lease.holder)
    rig.advance(3600)
    assert viewer.words("/", "summary").startswith("No daemon is running")
    assert viewer.title("/") == "No daemon · Overview · tracker"
    listed = viewer.words("/", "jobs")
    assert "build running last seen 1h ago hpc 101 at least 1m3" in listed
    assert "2 submitted last seen 1h ago" in listed
    assert "When it was last seen, 1h ago, it had been running on n1 for 1m3" in rig.why(1)
    assert viewer.title("/jobs/1") == "running when last seen · Job 1: build · tracker"
    assert "These states were last seen 1h ago" in viewer.words("/sweeps/2", "summary")


def test_an_outage_marks_states_as_last_seen_too(rig, viewer):
    rig.running()
    rig.slurm.fail("squeue", "slurm_load_jobs error: Unable to contact slurm controller")
    rig.poll(120)
    assert "running last seen 2m ago hpc 101 at least 30s" in viewer.words("/", "jobs")
    rig.slurm.clear_faults()
    rig.poll(300)
    assert "running hpc 101 7m30s" in viewer.words("/", "jobs")


@pytest.mark.both_engines
def test_stuck_jobs_have_names_a_sweep_has_one_row_and_all_can_be_reached(rig, viewer):
    rig.submit(name="grid", array="1-11", hold=True, group="g")
    for number in range(60):
        rig.submit(name=f"lone-{number}", hold=True, group="g")
    rig.advance(3600)
    stuck = viewer.words("/", "stuck")
    assert "11 jobs of grid held pending for 1h, and on hold tracker release 1-11 , or" in stuck
    assert ("job 12 lone-0 held" in stuck, stuck.count("on hold")) == (True, 8)
    assert viewer.title("/") == "61 things need attention · Overview · tracker"
    first = viewer.links("/")["See all 61"]
    assert viewer.words(first, "stuck").count("on hold") == 50
    assert "job 71 lone-59" in viewer.words(viewer.links(first)["Next"], "stuck")


@pytest.mark.both_engines
def test_the_chart_counts_each_end_in_its_period(rig, viewer):
    end(rig, "COMPLETED")
    rig.advance(2 * 86400)
    end(rig, "TIMEOUT")
    rig.advance(3600)
    end(rig, "COMPLETED")
    day = viewer.words("/", "outcomes")
    assert "From 3 Mar 12:00 UTC: 0 finished, 1 failed, 0 cancelled" in day
    assert "From 3 Mar 13:00 UTC: 1 finished, 0 failed, 0 cancelled" in day
    assert day.endswith("1 finished 1 failed 0 cancelled")
    for span in ("7d", "30d"):
        assert viewer.words(f"/?span={span}", "outcomes").endswith(
            "2 finished 1 failed 0 cancelled"
        )


def test_viewers_share_the_figures_for_five_seconds(rig):
    client = application(rig).test_client()
    none_pending = 'tracker_jobs{cluster="hpc",state="pending"} 0.0'
    assert none_pending in client.get("/metrics").text
    rig.submit()
    rig.advance(4)
    assert none_pending in client.get("/metrics").text
    rig.advance(1)
    assert none_pending not in client.get("/metrics").text


def test_nothing_is_written(rig, viewer):
    rig.running()
    before = rig.everything()
    for address in ("/", "/jobs/1", "/sweeps/1", "/sweeps/1.csv", "/stuck", "/metrics", "/healthz"):
        viewer.get(address)
        assert application(rig).test_client().post(address).status_code == 405
    assert rig.everything() == before


def test_a_database_that_fails_is_named_only_in_the_log(rig, viewer, caplog):
    with rig.database.write() as connection:
        connection.exec_driver_sql("DROP TABLE tracker_leases")
    for address in ("/", "/metrics", "/healthz"):
        text = viewer.get(address, 503).text
        assert ("database cannot be read" in text, str(rig.database) in text) == (True, False)
    assert str(rig.database) in caplog.text


def test_the_page_of_what_is_stuck_says_when_no_daemon_is_running(rig, viewer):
    rig.running()
    assert "Nothing is stuck" in viewer.words("/stuck")
    with rig.database.write() as connection:
        connection.exec_driver_sql("DELETE FROM tracker_leases")
    assert "No daemon is running" in viewer.words("/stuck", "summary")
    assert viewer.title("/stuck").startswith("No daemon")
