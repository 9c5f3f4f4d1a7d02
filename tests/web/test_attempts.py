"""A restarted run, and one whose watcher dies, in Chromium."""

import re

from playwright.sync_api import expect

from tests.formats.dumps import Rank
from tests.server.restarts import mended_example, record, restarted, watched
from tests.web.browser import settle
from tests.web.test_pages import cells, link


def choice(page):
    return page.get_by_role("combobox", name="Attempt", exact=True)


def status(page):
    return page.locator(".bar > .badge")


def test_a_run_of_one_attempt_says_nothing_of_attempts(open_page):
    page = open_page("runs/sensors")
    expect(page.get_by_role("region", name="Finding", exact=True)).to_contain_text("Rank 0, step 2")
    settle(page)
    assert "attempt" not in page.locator("body").inner_html().lower()


def test_an_abandoned_fault_leads_to_its_own_values(open_page, store, tmp_path):
    restarted(tmp_path / "job", store)
    page = open_page("runs")
    expect(page.get_by_role("row", name="No fault, 1 warning job")).to_contain_text("In attempt 0")
    link(page, "job").click()
    expect(status(page)).to_have_text("No fault, 1 warning")
    expect(page.get_by_role("region", name="Finding", exact=True)).to_contain_text("Attempt 0, rank 0, step 3")
    expect(page.get_by_text("Healthy")).to_have_count(0)
    expect(choice(page).locator("option")).to_have_text(
        ["History of 2 attempts", "Attempt 0: steps 0\u20133, abandoned from 2", "Attempt 1: steps 2\u20135"]
    )
    link(page, "See the tensor").click()
    expect(cells(page)).to_have_text(["NaN", "3"])
    expect(choice(page)).to_have_value("0")
    expect(status(page)).to_have_text("Fault")
    expect(cells(open_page(page.url.partition("#/")[2]))).to_have_text(["NaN", "3"])

    page.goto(page.url.partition("/tensor")[0])
    heat = page.get_by_role("region", name="Ranks and steps of attempt 0")
    heat.get_by_label("Heat map of ranks and steps").press("Enter")
    expect(page.get_by_role("row", name="hidden")).to_contain_text("1 NaN")


def test_every_link_of_an_abandoned_fault_opens_its_attempt(open_page, store, tmp_path):
    mended_example(tmp_path / "mended", store)
    page = open_page("runs/mended")
    expect(link(page, "Input 1")).to_be_visible()
    links = [each.get_attribute("href") for each in page.locator("[aria-label=Finding] a, .chain a").all()]
    assert len(links) >= 10 and [each for each in links if "?attempt=0&" not in each] == []
    link(page, "Show in the graph").click()
    expect(page.get_by_role("region", name="Outputs")).to_contain_text("8 NaN")

    choice(page).select_option("")
    expect(page.get_by_role("region", name="Outputs")).to_contain_text("output 0")
    expect(page.get_by_role("complementary")).not_to_contain_text("NaN")
    link(page, "Graph").click()
    page.get_by_role("link", name="RealDiv produced 8 NaN").click()
    expect(page.get_by_role("region", name="Outputs")).to_contain_text("8 NaN")


def test_a_fault_in_a_resumed_step_leads_to_the_attempt_that_ran_it(open_page, store, tmp_path):
    restarted(tmp_path / "job", store, resumed_at=4)
    page = open_page("runs/job?attempt=1")
    link(page, "Tensors").click()
    expect(page.get_by_role("textbox", name="Step")).to_have_value("4")
    link(page, "Overview").click()
    link(page, "See the tensor").click()
    expect(cells(page)).to_have_text(["NaN", "3"])


def test_another_attempts_values_are_never_shown_while_the_chosen_ones_load(open_page, store, tmp_path):
    restarted(tmp_path / "job", store)
    page, held = open_page("runs/job/tensor?attempt=0&node=hidden&step=3"), []
    expect(cells(page)).to_have_text(["NaN", "3"])
    page.route(re.compile(r"/history\?attempt=1"), lambda route: held.append(route))
    with page.expect_request(re.compile(r"/history\?attempt=1")):
        choice(page).select_option("1")
    expect(status(page)).to_have_text("Healthy")
    expect(cells(page)).to_have_count(0)
    page.unroute_all()
    expect(cells(page)).to_have_text(["20", "3"])


def test_the_choice_is_kept_between_pages_and_a_watchpoint_is_the_whole_runs(open_page, store, tmp_path):
    run = restarted(tmp_path / "job", store)
    page = open_page("runs/job/tensor?node=hidden&step=5")
    choice(page).select_option("0")
    expect(cells(page)).to_have_text(["NaN", "3"])  # it has no step 5
    page.get_by_role("button", name="Previous step").click()
    page.get_by_role("textbox", name="Difference from attempt").fill("1")
    page.keyboard.press("Enter")
    expect(cells(page)).to_have_text(["-10", "0"])

    link(page, "Compare").click()
    page.get_by_label("With", exact=True).select_option("job")
    expect(page.get_by_role("region", name="Answer")).to_contain_text("First at rank 0, step 2")
    expect(page.get_by_role("region", name="Answer")).to_contain_text("In job, attempt 1")

    link(page, "Watchpoints").click()
    link(page, "Add a watchpoint").click()
    page.get_by_label("max_gt").fill("5")
    page.get_by_role("button", name="Add and check").click()
    listed = page.get_by_role("region", name="Watchpoints")
    expect(listed.get_by_role("link", name="3", exact=True)).to_be_visible()
    choice(page).select_option("")
    expect(listed.get_by_role("link", name="6", exact=True)).to_be_visible()
    assert run.attempt(1).watchpoints()[0].hits == 4


def test_an_attempt_that_the_run_lacks_leads_back_to_the_history(open_page):
    page = open_page("runs/sensors/tensors?attempt=4", statuses=[400])
    expect(page.get_by_role("main")).to_contain_text("has no attempt 4")
    link(page, "See the run's history").click()
    expect(page.get_by_role("region", name="Finding", exact=True)).to_be_visible()


def test_open_pages_follow_a_restart(open_page, store, tmp_path, monkeypatch):
    record(tmp_path / "live", range(4), 10, nan_at=3)
    with watched(tmp_path / "live", store, monkeypatch):
        runs = open_page("runs")
        row = runs.get_by_role("row").filter(has=link(runs, "live"))
        expect(row).to_contain_text("Rank 0, step 3")
        page, pinned = open_page("runs/live"), open_page("runs/live/tensor?attempt=0&node=hidden&step=3")
        expect(status(page)).to_have_text("Fault")
        expect(choice(page)).to_have_count(0)

        record(tmp_path / "live", range(2, 6), 20)
        expect(status(page)).to_have_text("No fault, 1 warning")
        expect(choice(page)).to_contain_text("Attempt 1: steps 2\u20135")
        expect(link(page, "See the tensor")).to_have_attribute("href", re.compile("attempt=0"))
        expect(row).to_contain_text("No fault, 1 warning")
        expect(choice(pinned)).to_have_value("0")
        expect(cells(pinned)).to_have_text(["NaN", "3"])

        record(tmp_path / "live", range(6, 8), 30, nan_at=7)
        expect(page.get_by_role("region", name="Finding", exact=True)).to_contain_text("Attempt 2, rank 0, step 7")
        expect(row).to_contain_text("Rank 0, step 7")


def test_open_pages_show_that_the_watcher_has_died(open_page, store, tmp_path, monkeypatch):
    Rank(tmp_path / "live").settings().train(range(3))
    with watched(tmp_path / "live", store, monkeypatch) as kill:
        runs = open_page("runs")
        row = runs.get_by_role("row").filter(has=link(runs, "live"))
        expect(row).to_contain_text(re.compile("Healthy.*Live, at step"))
        page = open_page("runs/live")
        expect(page.get_by_role("heading", level=1)).to_have_text("No fault was found so far")
        kill()
        expect(row).to_contain_text(re.compile("Incomplete.*Watcher silent"))
        expect(status(page)).to_have_text("Incomplete")
        expect(page.get_by_role("main")).to_contain_text("the watcher of rank 0 has been silent")
        expect(page.get_by_text("Live, at step")).to_have_count(0)
