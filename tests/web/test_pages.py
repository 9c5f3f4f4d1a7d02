"""What a user does on each page, in Chromium, against a real server."""

import re
import shutil
from urllib.parse import quote

import numpy as np
from playwright.sync_api import expect

import dumpline
from tests.formats.dumps import Rank, floats
from tests.graph.sketch import chain
from tests.graph.test_stored_runs import write_stages
from tests.shell import CULPRIT, EXAMPLE
from tests.watchpoints.job import write_job
from tests.web.browser import settle

MARKUP = "<img src=x onerror=window.ran=1>"


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def analyze(path, store, **options):
    return dumpline.analyze(path, store=store, concurrency=1, **options)


def cells(page):
    return page.get_by_role("table", name="Values").locator("tbody td")


def test_two_clicks_lead_from_the_runs_to_the_faulty_operators_input_values(open_page):
    page = open_page("runs")
    link(page, "sensors").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("its divisor holds 1 zero")
    expect(page.get_by_role("region", name="Finding")).to_contain_text("train.py:54")
    line = (EXAMPLE.parent / "train.py").read_text().splitlines()[53].strip()
    expect(page.get_by_role("region", name="Finding").locator(".source code")).to_have_text(line)
    expect(page.locator(".chain li").last).to_contain_text("ReduceMean-op0")
    link(page, "Input 1").click()
    [file] = EXAMPLE.glob("rank_0/*/0/2/Sqrt.*")
    expect(cells(page)).to_have_count(4)
    np.testing.assert_allclose([float(each) for each in cells(page).all_inner_texts()], np.load(file), rtol=1e-3)


def test_a_store_of_one_run_opens_on_its_answer(open_page):
    expect(open_page().get_by_role("heading", level=1)).to_contain_text("RealDiv produced 8 NaN")


def test_a_finding_links_to_its_node_and_the_address_brings_a_colleague_there(open_page):
    page = open_page("runs/sensors")
    link(page, "Show in the graph").click()
    expect(page.locator(".box[aria-current=true]")).to_have_attribute("title", CULPRIT)
    page.get_by_role("button", name="Previous step").click()
    expect(page.locator(".box.non-finite")).to_have_count(0)

    other = open_page(page.url.partition("#/")[2])
    expect(other.locator(".box[aria-current=true]")).to_have_attribute("title", CULPRIT)
    expect(other.get_by_role("textbox", name="Step")).to_have_value("1")
    expect(other.get_by_role("region", name="Inputs")).to_contain_text("Sqrt-op0")


def test_the_graph_is_searched_opened_closed_and_zoomed_by_keyboard(open_page):
    page = open_page("runs/sensors/graph")
    expect(page.locator(".box").first).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("sqrt")
    expect(page.locator(".found a")).to_have_count(1)
    page.keyboard.press("Enter")
    crumb = page.locator(".crumbs [aria-current]")
    expect(crumb).to_have_text("scale-Standardize")
    page.keyboard.press("Escape")
    expect(crumb).to_have_text("_backbone-Classifier")
    page.locator(".box.scope", has_text="head-Dense").first.press("Enter")
    expect(crumb).to_have_text("head-Dense")
    box = page.locator(".box", has_text="BiasAdd-op0").first
    width = box.bounding_box()["width"]
    page.get_by_role("application").press("-")
    settle(page)
    assert box.bounding_box()["width"] < 0.9 * width


def test_a_scope_of_thousands_is_drawn_in_groups(open_page, store, tmp_path):
    (tmp_path / "wide.pb").write_bytes(chain(3_000).SerializeToString())
    analyze(tmp_path / "wide.pb", store)
    page = open_page("runs/wide.pb/graph?node=Default/Neg-op2950")
    expect(page.locator(".box[aria-current=true]")).to_be_in_viewport()
    expect(page.locator(".box:not(.elsewhere)")).to_have_count(100)
    groups = page.get_by_role("navigation", name="Groups").get_by_role("link")
    expect(groups).to_have_count(30)
    groups.first.click()
    expect(page.locator(".box[title='Default/Neg-op0']")).to_be_visible()


def test_a_tensor_is_sliced_and_held_against_another_step(open_page, store, tmp_path):
    analyze(write_job(tmp_path / "job"), store)
    page = open_page("runs/job/tensor?node=hidden&rank=1&step=6")
    expect(cells(page)).to_have_text(["100", "200", "300", "500"])
    expect(page.get_by_text("Lowest to highest of all ranks")).to_be_visible()
    page.get_by_label("Log scale").check()
    page.get_by_label("Slice").fill("[2:]")
    page.keyboard.press("Enter")
    expect(cells(page)).to_have_text(["300", "500"])
    page.get_by_role("textbox", name="Difference from step").fill("5")
    page.keyboard.press("Enter")
    expect(cells(page)).to_have_text(["297", "495"])


def test_a_watchpoint_is_added_from_a_node_and_its_hits_are_listed(open_page, store, tmp_path):
    run = analyze(write_job(tmp_path / "job"), store)
    page = open_page("runs/job/tensor?node=hidden", statuses=[400])
    link(page, "Add a watchpoint").click()
    page.get_by_label("max_gt").fill("fifty")
    page.get_by_role("button", name="Add and check").click()
    expect(page.get_by_role("alert")).to_contain_text("max_gt")
    page.get_by_label("max_gt").fill("50")
    page.get_by_role("button", name="Add and check").click()
    expect(page.get_by_role("row", name=re.compile("step 6 1 hidden"))).to_contain_text("500, against max_gt 50")
    assert run.hits().select(["step", "rank", "node"]).to_pylist() == [{"step": 6, "rank": 1, "node": "hidden"}]

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("This run has no watchpoints")).to_be_visible()


def test_a_comparison_marks_where_two_real_runs_part(open_page, store, corpus):
    first = dumpline.compare(*(analyze(corpus / "mindspore" / name, store) for name in ("healthy", "nan"))).first
    page = open_page("runs/healthy/compare")
    page.get_by_label("With", exact=True).select_option("nan")
    expect(page.get_by_role("heading", name=first.summary)).to_be_visible()
    expect(page.get_by_role("region", name="Answer")).to_contain_text(f"rank 0, step {first.step}")
    expect(page.locator("canvas")).to_be_visible()


def test_a_pass_shows_what_it_changed_and_its_graph(open_page, store, tmp_path):
    analyze(write_stages(tmp_path / "ir"), store)
    page = open_page("runs/ir/passes")
    page.get_by_role("navigation", name="Stages").get_by_text("03_fold").click()
    expect(page.get_by_role("columnheader", name="Removed")).to_be_visible()
    page.get_by_role("link", name="Cast-op").click()
    expect(page.locator(".box[aria-current=true]")).to_contain_text("Cast")


def test_markup_in_a_name_is_shown_as_text_on_every_page(open_page, store, tmp_path):
    node = f"Default/{MARKUP}/Log-op0"
    rank = Rank(tmp_path / "dump").settings()
    rank.graph((node, "x"), parameters=["x"])
    rank.launch(0).operator(node, [floats(-1, 1)], floats(np.nan, 0))
    analyze(tmp_path / "dump", store, run=MARKUP, watchpoints="recommended")
    analyze(shutil.copytree(tmp_path / "dump", tmp_path / "again"), store)
    run, named = f"runs/{quote(MARKUP)}", f"node={quote(node)}"
    pages = ["", f"/graph?{named}", "/tensors", f"/tensor?{named}", "/watchpoints", "/compare?other=again"]
    for address in ["runs", *(run + each for each in pages)]:
        page = open_page(address)
        settle(page)
        expect(page.get_by_role("main")).to_contain_text("again" if "compare" in address else MARKUP)
        assert (page.locator("img[src=x]").count(), page.evaluate("window.ran")) == (0, None)
