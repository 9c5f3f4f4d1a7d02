"""The list of runs, in Chromium."""

import time

import pytest
from playwright.sync_api import expect

from tests.cluster import wait_for
from tests.diagnosis.rules.halts import entered, overdue
from tests.formats.dumps import Rank
from tests.light import LightRank
from tests.server.restarts import watched
from tests.web import stories
from tests.web.test_overview import region
from tests.web.test_pages import MARKUP, analyze, link


def names(page):
    return page.locator("tbody .name > a")


@pytest.fixture
def sweep(store, tmp_path):
    analyze(stories.spiking(tmp_path / "run-10", 60, 50), store, tags={"rate": "0.1", "note": MARKUP})
    LightRank(tmp_path / "run-9", 0, 1).train(range(80), loss=0.25).close()
    analyze(tmp_path / "run-9", store, tags={"rate": "0.15"})


@pytest.mark.usefixtures("sweep")
def test_the_list_is_filtered_and_sorted(open_page):
    page = open_page("runs")
    link(page, "Run").click()
    expect(names(page)).to_have_text(["run-9", "run-10", "sensors"])
    link(page, "Run").click()
    expect(names(page)).to_have_text(["sensors", "run-10", "run-9"])
    link(page, "Steps").click()
    expect(names(page)).to_have_text(["run-9", "run-10", "sensors"])
    link(page, "Status").click()
    expect(names(page)).to_have_text(["sensors", "run-10", "run-9"])
    page.get_by_label("Show", exact=True).select_option("warning")
    expect(names(page)).to_have_text(["run-10"])
    expect(names(open_page(page.url.partition("#/")[2]))).to_have_text(["run-10"])

    page = open_page("runs")
    page.get_by_role("searchbox").fill("RATE run")
    expect(names(page)).to_have_count(2)
    expect(link(page, f"note={MARKUP}")).to_be_visible()
    page.get_by_role("searchbox").fill("rate=15e-2")
    expect(names(page)).to_have_text(["run-9"])
    page.get_by_role("searchbox").fill("")
    link(page, "rate=0.1").click()
    expect(names(page)).to_have_text(["run-10"])


@pytest.mark.usefixtures("sweep")
def test_chosen_runs_curves_are_overlaid(open_page):
    page = open_page("runs")
    for name in ("run-10", "run-9"):
        page.get_by_label(f"Plot the curves of {name}").click()
        expect(page.get_by_label(f"Plot the curves of {name}")).to_be_checked()
    page = open_page(page.url.partition("#/")[2])
    expect(region(page, "Curves").get_by_role("listitem")).to_have_text(["run-10", "run-9"])
    plot = region(page, "Loss").locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] * 51.5 / 80, "y": 20})
    expect(region(page, "Loss").locator(".readout")).to_have_text("Step 51: run-10 4.5; run-9 0.25")
    link(page, "Clear").click()
    expect(region(page, "Curves")).to_have_count(0)


def test_a_job_that_gives_no_sign_of_life_is_no_longer_live(open_page, store, tmp_path, monkeypatch):
    Rank(tmp_path / "job").settings().train(range(3))
    with watched(tmp_path / "job", store, monkeypatch):
        page = open_page("runs")
        row = page.get_by_role("row").filter(has=link(page, "job"))
        expect(row).to_contain_text("Live, at step")
        expect(row.locator("time")).to_have_text("just now")
        page.clock.set_fixed_time(time.time() + 630)
        page.reload()
        expect(row).to_contain_text("Last seen 10 minutes ago, at step")
        expect(row.locator("time")).to_have_text("10 minutes ago")


def test_a_job_that_hangs_and_is_then_killed_says_so(open_page, store, tmp_path, monkeypatch):
    pulses = stories.halted(tmp_path / "job", [overdue(entered(1, 2)), overdue(phase="loading")])
    with watched(tmp_path / "job", store, monkeypatch):
        page = open_page("runs")
        row = page.get_by_role("row").filter(has=link(page, "job"))

        def beat():
            return [pulse.beat(31.0) for pulse in pulses] and row.get_by_text("Stalled, at step 3").count()

        wait_for(beat, "the hang")
        expect(row).to_contain_text("Stopped, at step 3")
