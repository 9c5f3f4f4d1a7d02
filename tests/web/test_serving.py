"""The interface while a job runs, behind a prefix and a token, and when something is missing."""

import signal
import subprocess

import numpy as np
from playwright.sync_api import expect

import dumpline
from tests import shell
from tests.formats.dumps import Rank, floats
from tests.server.rig import TOKEN, served
from tests.web.browser import settle, visit


def test_the_overview_follows_a_running_job(open_page, store, tmp_path):
    rank = Rank(tmp_path / "live").settings()
    rank.train(range(2))
    page = open_page("runs")
    command = shell.command("watch", tmp_path / "live", "--run", "live", "--store", store)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as watcher:
        try:
            page.get_by_role("link", name="live", exact=True).click()
            expect(page.get_by_role("heading", level=1)).to_have_text("No fault was found so far")
            rank.launch(2).operator("Default/Abs-op0", [floats(2, 1)], floats(np.nan, 1))
            rank.tensor("weight", floats(np.nan, 2))
            rank.train([3])
            expect(page.get_by_role("region", name="Finding")).to_contain_text("Rank 0, step 2")
            expect(page.get_by_text("Live, at step")).to_be_visible()
        finally:
            watcher.send_signal(signal.SIGINT)


def test_it_works_behind_a_prefix_and_a_token(browser, store):
    with (
        served(store, prefix="/tools/dumps", token=TOKEN) as client,
        visit(browser, f"{client.root}/tools/dumps/#/runs/sensors/graph", statuses=[401]) as page,
    ):
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.get_by_label("Token").fill("not-the-token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator(".box.non-finite").first).to_be_visible()
        page.reload()
        expect(page.locator(".box.non-finite").first).to_be_visible()
        assert [each for each in asked if not each.startswith(f"{client.root}/tools/dumps/") or TOKEN in each] == []


def test_what_is_missing_is_said(open_page, store):
    expect(open_page("runs/other", statuses=[404]).get_by_role("alert")).to_contain_text("There is no such run")
    page = open_page("runs/sensors/tensor?node=Conv2D", statuses=[404])
    expect(page.get_by_role("alert")).to_contain_text("Conv2D")
    page = open_page("runs/sensors", statuses=[404])
    settle(page)
    dumpline.open_run("sensors", store=store).delete()
    expect(page.get_by_text("This run was deleted")).to_be_visible()
    page.get_by_role("link", name="See all runs").click()
    expect(page.get_by_text("This store has no runs yet")).to_be_visible()


def test_the_theme_is_the_systems_until_another_is_chosen(open_page):
    page = open_page("runs/sensors", color_scheme="dark")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.get_by_role("button", name="Use the light theme").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")
