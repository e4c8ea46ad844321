"""The page in headless Chromium. The test turns the page's clock, as it does the rig's."""

import re
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from tests.support import sandboxes
from tests.support.rig import START
from tests.support.viewer import TOKEN, Viewer, application, end, opt_in

pytestmark = pytest.mark.xdist_group("chromium")
expect.set_options(timeout=60_000)

LOGIN = {"username": "me", "password": TOKEN}
MARKUP = "<b id=injected>\"'&amp;</b>"


@pytest.fixture(scope="module")
def browser():
    path = sandboxes.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def server(rig):
    server = make_server("127.0.0.1", 0, application(rig), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()


@pytest.fixture
def visit(request, browser):
    """Opens a page, and at the end checks that it kept to its own site and raised no error."""
    faults = []

    def open_page(address="/", **options):
        home = f"http://127.0.0.1:{request.getfixturevalue('server').port}/"
        page = stack.enter_context(browser.new_context(base_url=home, **options)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        page.on("request", lambda asked: asked.url.startswith(home) or faults.append(asked))
        page.clock.install(time=START)
        page.goto(address)
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []


def refresh(rig, page):
    """Returns once the page has been brought up to date."""
    rig.advance(60)
    page.clock.fast_forward(60_000)
    expect(page.locator("#updated")).to_contain_text(f"{rig.now:%H:%M:%S}")


def names(page):
    return page.locator(".jobs .name")


@pytest.mark.both_engines
@pytest.mark.parametrize("scripts", [True, False])
def test_from_the_overview_through_a_filter_to_a_job(rig, visit, scripts):
    rig.running(name="build")
    rig.submit(name="sweep", array="1-30")
    page = visit(java_script_enabled=scripts)
    expect(names(page)).to_have_text(["sweep", "build"])
    page.get_by_role("link", name="30 pending").click()
    page.get_by_role("link", name="Older").click()
    expect(names(page)).to_have_count(5)
    page.get_by_label("State").select_option("running")
    page.get_by_role("button", name="Filter").click()
    expect(names(page)).to_have_text(["build"])
    expect(page.get_by_label("State")).to_have_value("running")
    page.get_by_role("link", name="build").click()
    expect(page.locator(".timeline b")).to_have_text(
        ["create", "submit", "hold", "release", "start"]
    )


def test_a_refresh_brings_news_and_spares_a_filter_that_is_being_typed(rig, visit):
    page = visit()
    page.get_by_role("searchbox").press_sequentially("hal")
    rig.submit(name="news")
    refresh(rig, page)
    expect(names(page)).to_have_text(["news"])
    page.keyboard.type("f")
    expect(page.get_by_role("searchbox")).to_have_value("half")


def test_a_refresh_spares_a_selection_and_the_keyboards_place(rig, visit):
    rig.running(name="build")
    page = visit("/jobs/1")
    page.get_by_role("link", name="hpc").focus()
    rig.slurm.end("COMPLETED")
    rig.poll()
    refresh(rig, page)
    expect(page.locator("#attempts .badge")).to_have_text("finished")
    expect(page.get_by_role("link", name="hpc")).to_be_focused()
    page.locator("h1").select_text()
    refresh(rig, page)
    assert page.evaluate("getSelection().toString()").strip() == "build"


def test_a_selection_holds_up_no_news(rig, visit):
    rig.running(name="build")
    page = visit()
    names(page).locator(".cut").select_text()
    rig.slurm.end("COMPLETED")
    rig.poll()
    rig.slurm.fail("squeue", "slurm_load_jobs error: Unable to contact slurm controller")
    rig.poll()
    refresh(rig, page)
    expect(page.locator(".jobs .badge")).to_have_text("finished")
    expect(page.locator("#health .badge")).to_have_text("unreachable")
    assert page.evaluate("getSelection().toString()") == "build"


def test_the_focus_stays_on_its_job_as_others_arrive(rig, visit):
    rig.submit(name="mine")
    page = visit()
    page.get_by_role("link", name="mine").focus()
    rig.submit(name="new")
    rig.submit(name="new")
    refresh(rig, page)
    expect(names(page)).to_have_text(["new", "new", "mine"])
    expect(page.get_by_role("link", name="mine")).to_be_focused()
    for _ in range(25):
        rig.submit()
    refresh(rig, page)
    expect(page.get_by_role("link", name="mine")).to_be_focused()
    page.get_by_role("link", name="The list has changed").click()
    expect(names(page)).to_have_count(25)


def test_the_row_under_the_pointer_stays_put_and_still_gets_its_news(rig, visit):
    rig.running(name="mine")
    page = visit(viewport={"width": 1200, "height": 400})
    link = page.get_by_role("link", name="mine")
    link.hover()
    place = link.bounding_box()["y"]
    rig.slurm.end("COMPLETED")  # The chart that now appears would push the list down.
    rig.poll()
    rig.submit(name="new")
    refresh(rig, page)
    expect(page.locator(".jobs .badge")).to_have_text(["finished"])
    assert link.bounding_box()["y"] == pytest.approx(place, abs=1)
    page.mouse.move(0, 0)
    expect(names(page)).to_have_text(["new", "mine"])


def test_the_filter_and_the_place_are_kept_on_the_way_back(rig, visit):
    rig.submit(name="grid", array="1-60")
    page = visit()
    page.get_by_role("searchbox").fill("gri")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="grid[12]").click()
    page.get_by_role("link", name="Sweep 1").click()
    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page.get_by_role("link", name="grid[12]")).to_be_in_viewport()
    expect(page.get_by_role("searchbox")).to_have_value("gri")
    page.get_by_role("searchbox").fill("nothing")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No job matches")).to_be_visible()
    page.go_back()
    expect(names(page)).to_have_count(25)
    expect(page.get_by_role("searchbox")).to_have_value("gri")


def test_enter_alone_turns_page_after_page(rig, visit):
    rig.submit(name="grid", array="1-60")
    page = visit("/?search=grid")
    older = page.get_by_role("link", name="Older")
    older.focus()
    for first in ("grid[35]", "grid[10]"):
        expect(older).to_be_focused()
        page.keyboard.press("Enter")
        expect(names(page).first).to_have_text(first)


def test_a_wrong_label_keeps_the_form_and_labels_add_up(rig, visit):
    rig.submit(name="both", labels={"exp": "grid", "size": "2"})
    rig.submit(name="one", labels={"exp": "grid"})
    page = visit()
    page.get_by_label("Label", exact=True).fill("exp")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("NAME=VALUE")
    refresh(rig, page)
    page.get_by_label("Label 1").fill("exp = grid")
    page.get_by_label("Label", exact=True).fill("size=2")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["both"])


@pytest.mark.both_engines
def test_the_health_of_a_source_and_a_reporter_follows_their_faults(rig, visit, tmp_path):
    command = ["test", "-e", str(tmp_path / "mended")]
    rig.reconfigure(
        sources={"mine": {"kind": "queue", "cluster": "hpc"}},
        reporters={"chat": {"kind": "command", "command": command}},
    )
    end(rig, "COMPLETED")
    rig.slurm.fail("squeue", "slurm_load_jobs error: Unable to contact slurm controller")
    rig.poll_source("mine")
    rig.report("chat")
    page = visit()
    source, reporter = page.locator("#health-source-mine"), page.locator("#health-reporter-chat")
    expect(source.locator(".badge")).to_have_text("unreachable")
    expect(reporter).to_contain_text("ended with status 1")
    expect(page).to_have_title("2 things need attention · Overview · tracker")
    rig.slurm.clear_faults()
    (tmp_path / "mended").touch()
    rig.poll(120)
    rig.poll_source("mine")
    rig.report("chat")
    refresh(rig, page)
    expect(source.locator(".badge")).to_have_text("ok")
    expect(reporter.locator(".badge")).to_have_text("idle")
    expect(page.locator("h1")).to_have_text("Nothing is stuck")


@pytest.mark.both_engines
def test_from_a_sweep_to_its_command_its_table_and_a_failure(rig, visit):
    opt_in(Viewer(rig), show_parameters=True)
    rig.api.submit_sweep(command=["echo", "{x}"], grid={"x": [MARKUP, "2", "10"]}, name="train")
    rig.poll()
    page = visit(http_credentials=LOGIN, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("link", name="train").click()
    expect(page.locator(".grid .submitted")).to_have_count(3)
    rig.slurm.start("101_0")
    rig.slurm.end("TIMEOUT", "101_0")
    rig.poll()
    refresh(rig, page)
    page.get_by_role("button", name="Copy").last.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.endswith(" rerun --sweep 1 --state failed --time 20m")
    page.get_by_role("link", name="x", exact=True).click()
    expect(page.locator("#table bdi")).to_have_text(["2", "10", MARKUP])
    with page.expect_download() as download:
        page.get_by_role("link", name="Export as CSV").click()
    assert download.value.path().read_text().startswith("id,array_index,x,state,")
    page.locator(".grid .failed").click()
    expect(page.locator("#summary")).to_contain_text("It ran out of time.")


def test_it_says_when_it_cannot_refresh_and_recovers(rig, visit):
    page = visit(viewport={"width": 900, "height": 300})
    page.locator("#jobs").scroll_into_view_if_needed()
    page.context.set_offline(True)
    page.clock.fast_forward(60_000)
    notice = page.get_by_role("status")
    expect(notice).to_contain_text("as it was at 12:00:00 UTC. The server does not answer.")
    expect(notice).to_be_in_viewport(ratio=1)
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    expect(page).to_have_title(re.compile("^Not updated"))
    page.context.set_offline(False)
    refresh(rig, page)
    expect(page.get_by_text("Cannot refresh")).to_be_hidden()
    expect(page).to_have_title("0 running · Overview · tracker")


def test_it_says_when_its_job_has_been_pruned(rig, visit):
    end(rig, "COMPLETED")
    page = visit("/jobs/1")
    with rig.database.write() as connection:
        connection.exec_driver_sql("DELETE FROM tracker_jobs")
    page.clock.fast_forward(60_000)
    expect(page.get_by_role("status")).to_contain_text("tracker db prune may have removed it")
    page.get_by_role("link", name="Go to the overview").click()
    expect(page.locator("h1")).to_have_text("Nothing is stuck")


def test_it_says_when_the_token_has_changed(rig, visit):
    opt_in(Viewer(rig))
    page = visit(http_credentials=LOGIN)
    rig.site.write("token", TOKEN[::-1])
    page.clock.fast_forward(60_000)
    expect(page.get_by_role("status")).to_contain_text("The access token has changed. Log in again")


def test_an_error_page_gives_way_once_there_is_an_answer(rig, visit):
    page = visit("/jobs/1")
    expect(page.locator("h1")).to_have_text("Not Found")
    refresh(rig, page)
    expect(page.get_by_text("Cannot refresh")).to_be_hidden()
    rig.submit(name="late")
    page.clock.fast_forward(60_000)
    expect(page.locator("h1")).to_have_text("late")


def test_one_login_serves_for_refreshes_too(rig, visit):
    rig.reconfigure(web={"token_file": rig.site.write("token", TOKEN)})
    page = visit(http_credentials=LOGIN)
    rig.submit(name="news")
    refresh(rig, page)
    expect(names(page)).to_have_text(["news"])


def test_users_text_stays_text_and_only_web_addresses_are_links(rig, visit):
    labels = {"note": MARKUP, "buildkite_url": "javascript:void(0)", "log": "https://ci.example/1"}
    rig.submit(name=MARKUP, key=MARKUP, labels=labels)
    page = visit()
    page.get_by_role("searchbox").fill(MARKUP)
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("search="))
    expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
    names(page).get_by_text(MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#injected")).to_have_count(0)
    expect(page.locator("a:not([href^='/'])")).to_have_text(["https://ci.example/1"])


def test_it_follows_the_browser_into_the_dark(visit):
    def brightness(colour):
        text = page.evaluate(f"getComputedStyle(document.body).{colour}")
        return sum(map(int, re.findall(r"\d+", text))) / 3

    page = visit(color_scheme="light")
    assert brightness("color") < 50 < 200 < brightness("backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert brightness("backgroundColor") < 50 < 200 < brightness("color")


@pytest.mark.parametrize("width", [320, 900])
def test_long_words_fit_a_narrow_screen(rig, visit, width):
    rig.running(name="n" * 255, labels={"x" * 60: "v" * 500})
    rig.slurm.end("TIMEOUT")
    rig.queued()
    rig.slurm.set(102, Reason="PartitionTimeLimit")
    rig.poll()
    page = visit(viewport={"width": width, "height": 700})
    expect(page.locator(".plot rect.failed")).to_be_visible()
    for address in ("/", "/jobs/1", "/sweeps/1", "/stuck"):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_phone_shows_indices_and_reasons_and_has_room_for_a_finger(rig, visit):
    rig.queued(name="n" * 200, array="7-8", labels={"exp": "a"}, group="g")
    rig.slurm.start("101_7")
    rig.slurm.end("TIMEOUT", "101_7")
    rig.slurm.set("101_8", Reason="PartitionTimeLimit")
    rig.poll()
    page = visit("/?state=failed", viewport={"width": 360, "height": 700}, has_touch=True)
    assert names(page).locator("a").evaluate("link => link.scrollWidth <= link.clientWidth")
    expect(page.locator(".jobs").get_by_text("timeout")).to_be_visible()
    small = """targets => targets
        .filter(it => it.offsetParent && it.getBoundingClientRect().height < 44)
        .map(it => it.outerHTML)"""
    outside_sentences = "a:not(p > a, span > a), button, select, input"
    for address in ("/?state=failed", "/jobs/1", "/sweeps/1"):
        page.goto(address)
        assert page.locator(outside_sentences).evaluate_all(small) == []


def test_a_list_follows_the_sweep_in_its_filter_as_it_comes_and_goes(rig, visit):
    page = visit("/?sweep=1")
    rig.submit(name="grid", array="1-2")
    refresh(rig, page)
    expect(names(page)).to_have_count(2)
    with rig.database.write() as connection:
        connection.exec_driver_sql("DELETE FROM tracker_jobs")
    refresh(rig, page)
    expect(page.get_by_role("alert")).to_contain_text("there is no job 1")
