import pytest

from tests.support.viewer import application, on_both_engines
from tracker.store import leases


def end(rig, state, **options):
    job = rig.running(**options)
    rig.slurm.end(state, rig.api.get(job).native_id)
    rig.poll()
    return job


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


def test_a_long_list_of_stuck_jobs_is_summed_up(rig, viewer):
    rig.submit(array="1-11", hold=True, group="g")
    rig.advance(3600)
    stuck = viewer.words("/", "stuck")
    assert (stuck.count("on hold"), "And 3 more held." in stuck) == (8, True)


@on_both_engines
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


@on_both_engines
def test_filters(rig, viewer):
    end(rig, "COMPLETED", name="Build", key="k1", labels={"size": "a=b"})
    end(rig, "TIMEOUT", name="rebuild 100%", group="solver")
    rig.submit(name="test", array="7")
    expected = {
        "search=BUILD": [2, 1],
        "search=%25": [2],
        "search=k1": [1],
        "search=102": [2],
        "state=finished": [1],
        "state=failed,pending": [3, 2],
        "state=failed&state=pending": [3, 2],
        "search=test[7]": [3],
        "search=test[8]": [],
        "state=held": [],
        "cluster=hpc&group=solver": [2],
        "cluster=other": [],
        "label=size%3Da%3Db": [1],
        "search=&state=&label=+": [3, 2, 1],
    }
    assert {query: viewer.listed(f"/?{query}") for query in expected} == expected


@on_both_engines
def test_paging_keeps_the_filter_and_is_not_shifted_by_new_jobs(rig, viewer):
    rig.submit(name="other")
    rig.submit(name="a&b", array="1-60")

    def turn(address, title):
        return viewer.links(address)[title].removesuffix("#jobs")

    second = turn("/?search=a%26b", "Older")
    rig.submit(name="a&b")
    assert viewer.listed(second) == list(range(36, 11, -1))
    last = turn(second, "Older")
    assert viewer.listed(last) == list(range(11, 1, -1))
    assert "Older" not in viewer.links(last)
    assert viewer.listed(turn(last, "Newer")) == viewer.listed(second)
    assert viewer.listed("/?after=55") == list(range(62, 37, -1))


@on_both_engines
def test_a_wrong_address_is_explained(viewer):
    for address, status, expected in (
        ("/?state=faild", 400, "did you mean 'failed'?"),
        ("/?stat=failed", 400, "unknown parameter 'stat'"),
        ("/?label=size", 400, "NAME=VALUE"),
        ("/?label=a%22b=c", 400, "label"),
        ("/?label=a=1&label=b=2", 400, "'label' only once"),
        ("/?span=1y", 400, "there is no span '1y'"),
        ("/?before=x", 400, "before: should be a valid integer"),
        (f"/?after={2**63}", 400, "after: should be less than"),
        ("/?before=1&after=2", 400, "only one of"),
        ("/?search=a%00b", 400, "control characters"),
        ("/jobs/7", 404, "no such job"),
        (f"/jobs/{10**30}", 404, "no such job"),
        ("/jobs/x", 404, "Not Found"),
    ):
        assert expected in viewer.words(address, status=status)


@on_both_engines
def test_a_jobs_page_has_its_timeline_attempts_and_effects(rig, viewer):
    end(rig, "TIMEOUT", name="bench", retries=1, retry_on="timeout")
    rig.poll()
    assert "bench submitted It has been in the queue" in viewer.words("/jobs/1", "summary")
    timeline = viewer.words("/jobs/1", "timeline")
    assert "start → running 2026-03-01 12:00:3" in timeline
    assert timeline.count("submit →") == 2
    attempts = viewer.words("/jobs/1", "attempts")
    assert ("1 101 failed" in attempts, "2 102 open" in attempts) == (True, True)
    assert viewer.words("/jobs/1", "effects").count("release cluster hpc done") == 2


@pytest.mark.parametrize(
    ("api_url", "site"),
    [
        ("https://api.github.com", "https://github.com"),
        ("https://git.example.org/api/v3/", "https://git.example.org"),
    ],
)
def test_links_lead_to_the_build_and_the_pull_request(rig, viewer, api_url, site):
    rig.reconfigure(reporters={"pr": {"kind": "github", "token_env": "T", "api_url": api_url}})
    build = "https://buildkite.com/acme/app/builds/7#step"
    labels = {"github_repo": "acme/app", "github_pr": "12", "github_sha": "abcdef012345"}
    rig.submit(labels=labels | {"buildkite_url": build, "buildkite_build": "7"})
    links = viewer.links("/jobs/1")
    assert links["Buildkite build 7"] == build
    assert links["Pull request acme/app#12"] == f"{site}/acme/app/pull/12"
    assert links["Commit abcdef0"] == f"{site}/acme/app/commit/abcdef012345"
    rig.submit(labels={"eessi_repo": "EESSI/software-layer", "eessi_pr": "3"})
    assert f"{site}/EESSI/software-layer/pull/3" in viewer.links("/jobs/2").values()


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
    for address in ("/", "/jobs/1", "/metrics", "/healthz"):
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
