"""The page in headless Chromium. The test turns the page's clock, as it does the rig's."""

import re
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from tests.support import sandboxes
from tests.support.rig import START
from tests.support.viewer import TOKEN, application

pytestmark = pytest.mark.xdist_group("chromium")
expect.set_options(timeout=60_000)

MARKUP = "<b id=injected>\"'&amp;</b>"


@pytest.fixture(scope="module")
def browser():
    path = sandboxes.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def visit(rig, browser):
    """Opens a page, and at the end checks that it kept to its own site and raised no error."""
    faults = []

    def open_page(address="/", **options):
        server = make_server("127.0.0.1", 0, application(rig), threaded=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        home = f"http://127.0.0.1:{server.port}/"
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
    """Returns once the page has swapped in its parts."""
    rig.advance(60)
    page.clock.fast_forward(60_000)
    expect(page.locator("#updated")).to_contain_text(f"{rig.now:%H:%M:%S}")


def names(page):
    return page.locator(".jobs .name")


@pytest.mark.parametrize("scripts", [True, False])
def test_from_the_overview_through_a_filter_to_a_job(rig, visit, scripts):
    rig.running(name="build")
    rig.submit(name="sweep", array="1-30")
    page = visit(java_script_enabled=scripts)
    page.get_by_role("link", name="Older").click()
    expect(names(page)).to_have_count(6)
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


def test_it_says_when_it_cannot_refresh_and_recovers(rig, visit):
    page = visit()
    page.context.set_offline(True)
    page.clock.fast_forward(60_000)
    expect(page.get_by_role("status")).to_have_text("Cannot refresh")
    page.context.set_offline(False)
    refresh(rig, page)
    expect(page.get_by_text("Cannot refresh")).to_be_hidden()


def test_an_error_page_gives_way_once_there_is_an_answer(rig, visit):
    page = visit("/jobs/1")
    expect(page.locator("h1")).to_have_text("Not Found")
    rig.submit(name="late")
    page.clock.fast_forward(60_000)
    expect(page.locator("h1")).to_have_text("late")


def test_one_login_serves_for_refreshes_too(rig, visit):
    rig.reconfigure(web={"token_file": rig.site.write("token", TOKEN)})
    page = visit(http_credentials={"username": "me", "password": TOKEN})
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
    for address in ("/", "/jobs/1"):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == width
