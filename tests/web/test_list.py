"""The list finds what people look for, and agrees with the counts that lead to it."""

import pytest

from tests.support.viewer import end


@pytest.mark.both_engines
def test_filters(rig, viewer):
    end(rig, "COMPLETED", name="Build", key="k1", labels={"size": "a=b", "exp": "grid"})
    end(rig, "TIMEOUT", name="rebuild 100%", group="solver", labels={"exp": "grid"})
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
        "reason=timeout": [2],
        "exit_code=0&ended=24h&state=finished": [1],
        "cluster=hpc&group=solver": [2],
        "cluster=other": [],
        "label=size%3Da%3Db": [1],
        "label=exp+%3D+grid": [2, 1],
        "label=exp%3Dgrid&label=size%3Da%3Db": [1],
        "search=&state=&label=+": [3, 2, 1],
        "utm_source=x&fbclid=y": [3, 2, 1],
    }
    assert {query: viewer.listed(f"/?{query}") for query in expected} == expected
    assert "utm_source, which this page ignores" in viewer.words("/?utm_source=x")


@pytest.mark.both_engines
def test_a_search_finds_what_the_commands_find(rig, viewer):
    rig.queued(name="first")
    rig.queued(name="sleep", array="1-3")
    rig.queued(name="run 1")
    expected = {
        "1": [1, 5],
        "%231": [1],
        "3-4": [4, 3],
        "hpc:102_1": [2],
        "hpc:102": [4, 3, 2],
        "102": [4, 3, 2],
        "sweep:3": [4, 3, 2],
        "eep[2]": [3],
        "eep[": [4, 3, 2],
        "4-3": [],
        "other:102": [],
        "9" * 40: [],
    }
    assert {text: viewer.listed(f"/?search={text}") for text in expected} == expected


@pytest.mark.both_engines
def test_a_count_leads_to_as_many_rows_whatever_the_filter(rig, viewer):
    end(rig, "TIMEOUT")
    rig.advance(2 * 86400)
    end(rig, "TIMEOUT")
    rig.queued(array="1-2")
    links = viewer.links("/?search=nothing&cluster=other&before=1")
    assert viewer.listed(links["2 submitted"]) == [4, 3]
    assert viewer.listed(links["1 failed"]) == [2]
    assert viewer.listed(viewer.links("/?span=7d")["2 failed"]) == [2, 1]


@pytest.mark.both_engines
def test_a_sweep_has_one_row_unless_a_filter_asks_about_single_jobs(rig, viewer):
    rig.submit(name="grid", array="1-60", labels={"exp": "a"})
    for _ in range(25):
        rig.submit(labels={"exp": "a"})
    older = viewer.links("/?label=exp%3Da")["Older"]
    assert "1-60 grid 60 pending hpc 60 jobs" in viewer.words(older, "jobs")
    assert viewer.links(older)["grid"] == "/sweeps/1"
    assert viewer.listed(viewer.links(older)["Newer"]) == list(range(85, 60, -1))
    assert viewer.listed("/?sweep=7") == list(range(60, 35, -1))


@pytest.mark.both_engines
def test_paging_keeps_the_filter_and_is_not_shifted_by_new_jobs(rig, viewer):
    rig.submit(name="other")
    rig.submit(name="a&b", array="1-60")

    def turn(address, title):
        return viewer.links(address)[title]

    second = turn("/?search=a%26b", "Older")
    rig.submit(name="a&b")
    assert viewer.listed(second) == list(range(36, 11, -1))
    assert viewer.listed(turn(second, "7 days")) == viewer.listed(second)
    last = turn(second, "Older")
    assert viewer.listed(last) == list(range(11, 1, -1))
    assert "Older" not in viewer.links(last)
    assert viewer.listed(turn(last, "Newer")) == viewer.listed(second)
    assert viewer.listed("/?search=a%26b&after=55") == list(range(62, 37, -1))


def test_addresses_that_people_guess_lead_somewhere(rig, viewer):
    rig.submit(name="build")
    for address in ("/jobs", "/jobs/", "/sweeps/"):
        assert viewer.get(f"{address}?state=pending", 302).location == "/?state=pending#jobs"
    assert "build" in viewer.words("/jobs/1/", "summary")


@pytest.mark.both_engines
def test_a_wrong_filter_is_explained_beside_the_form(rig, viewer):
    rig.submit()
    for query, expected in (
        ("state=faild", "did you mean 'failed'?"),
        ("stat=failed", "unknown parameter 'stat'"),
        ("label=size", "NAME=VALUE"),
        ("label=a%22b=c", "may hold only letters"),
        ("label=a=1&label=a=2", "only one value of 'a'"),
        ("group=a&group=b", "'group' only once"),
        ("span=1y", "there is no span '1y'"),
        ("ended=1y", "there is no span '1y'"),
        ("sweep=9", "there is no job 9"),
        ("sweep=x", "is not a job"),
        ("exit_code=x", "exit_code: should be a valid integer"),
        ("before=x", "before: should be a valid integer"),
        (f"after={2**63}", "after: should be less than"),
        ("before=1&after=2", "only one of"),
        ("keep=1,x", "should be a valid integer"),
        ("search=a%00b", "control characters"),
    ):
        words = viewer.words(f"/?{query}", "jobs", status=400)
        assert (expected in words, "Filter" in words, "true" in words) == (True, True, False), words


@pytest.mark.both_engines
def test_a_wrong_address_is_explained(viewer):
    for address, expected in (
        ("/jobs/7", "no such job"),
        (f"/jobs/{10**30}", "no such job"),
        (f"/sweeps/{10**30}", "no such sweep"),
        ("/sweeps/7.csv", "no such sweep"),
        ("/jobs/x", "Not Found"),
    ):
        assert expected in viewer.words(address, status=404)
