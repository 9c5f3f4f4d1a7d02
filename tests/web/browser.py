"""Chromium under Playwright, and a page that fails its test on a console error or a request to another host."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.servers import find_program

LAPTOP = {"width": 1366, "height": 768}
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"]
LEAN = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-features=WebUIOmniboxPopup,SpareRendererForSitePerProcess,WebUIOmniboxAimPopup,InitialWebUI",
]
"""An emulated GPU, a spare renderer and the address bar of each new window would double the processor time."""

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium-browser") or shutil.which("google-chrome") or find_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*OFFLINE, *LEAN])
        yield browser
        browser.close()


@contextlib.contextmanager
def visit(browser, url, *, statuses=(), **options):
    """`statuses` are the errors that the test expects of the server. A browser logs each such answer."""
    origin, complaints = "/".join(url.split("/")[:3]) + "/", []
    expected = [f"status of {status}" for status in statuses]

    def logged(message):
        if message.type in ("error", "warning") and not any(each in message.text for each in expected):
            complaints.append(f"{message.text} {message.location['url']}")

    with browser.new_context(viewport=LAPTOP, **options) as context:
        context.on("request", lambda asked: asked.url.startswith(origin) or complaints.append(asked.url))
        page = context.new_page()
        page.on("console", logged)
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.goto(url)
        yield page
    assert complaints == [], complaints


def settle(page):
    """Waits until nothing on the page is still loading."""
    for _ in range(2):  # one answer can lead to the next question
        page.wait_for_timeout(100)
        expect(page.locator(".waiting, [aria-busy=true]")).to_have_count(0)


def drag(page, plot, start, end):
    """From one share of the plot's width to another."""
    plot.locator(".u-over").hover()
    box = plot.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()
