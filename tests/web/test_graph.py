"""The graph's search, its weights at a fault, the compiler's passes and the report, in Chromium."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import dumpline
from tests import shell
from tests.web.browser import settle

MATMUL = "Default/network-WithLossCell/_backbone-Classifier/head-Dense/MatMul-op0"


@pytest.fixture
def analyze(corpus, store):
    return lambda name: dumpline.analyze(corpus / "mindspore" / name, store=store, concurrency=1)


def chosen(page):
    return page.locator(".box[aria-current=true]")


def test_following_a_name_counts_and_lists_only_operators(open_page, analyze, store):
    analyze("save_graphs_1_10")
    page = open_page("runs/save_graphs_1_10/passes?stage=09_optimize&match=Less")
    rows = page.get_by_role("region", name="Where they come and go").locator("tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(["01_symbol_resolve", "09_optimize"])
    expect(rows.last.get_by_role("cell")).to_contain_text(["Stays", "2", "2"])
    expect(rows.last.locator(".matches a")).to_have_text(["Less-op0", "Less-op1"])
    rows.last.get_by_role("link", name="Less-op1").click()
    expect(chosen(page)).to_have_attribute("title", "Default/net-NestedLoops/Less-op1")

    done = shell.dumpline("passes", "save_graphs_1_10", "09_optimize", "--text", "Less", "--store", store, "--json")
    assert [(each["before"], each["after"]) for each in json.loads(done.stdout)] == [(0, 2), (2, 2)]


def test_the_first_stage_of_a_kind_of_file_says_so_and_can_be_held_against_another(open_page, analyze):
    unchanged = analyze("save_graphs_1_10").passes().diff("ms_output_optimize", "09_optimize").unchanged
    page = open_page("runs/save_graphs_1_10/passes?stage=ms_output_optimize")
    expect(page.get_by_text("This is the first stage of Default_wrapper that was saved as a .pb")).to_be_visible()
    page.get_by_label("Since").select_option("09_optimize")
    expect(page.locator("dt:text-is('Unchanged') + dd")).to_have_text(str(unchanged))


def test_a_weight_is_painted_and_listed_as_the_faulty_step_read_it(open_page):
    [file] = shell.EXAMPLE.glob("rank_0/*/0/1/Parameter.head?weight.*")
    page = open_page(f"runs/sensors/graph?node={MATMUL}&step=2")
    expect(page.locator(".box[title='head.bias']")).to_contain_class("finite after-update")
    lines = page.get_by_role("region", name="Inputs").locator(".edge").nth(1).locator(".tensor-line")
    expect(lines.locator("a")).to_have_text(["As read", "After the update"])
    expect(lines.locator(".bad")).to_have_text(["12 NaN"])
    highest = lines.first.locator("small").inner_text().split(", ")[1].removeprefix("max ")
    assert float(highest) == pytest.approx(np.load(file).max(), rel=1e-3)

    page.get_by_role("button", name="Next step").click()
    expect(page.locator(".box[title='head.bias']")).to_contain_class("non-finite")
    expect(lines).to_have_count(1)
    expect(lines.first).to_contain_text("12 NaN")


def test_an_update_is_not_shown_to_read_what_it_wrote(analyze):
    run = analyze("nan")
    step = run.verdict.findings[0].step
    updates = [run.node(each.name, step=step) for each in run.graph().search(type="ApplyMomentum")]
    assert {report.inputs[0]["nan_count"][0].as_py() for report in updates} == {0}
    assert any(report.updated[0]["nan_count"][0].as_py() for report in updates)


def test_a_result_in_another_graph_opens_at_a_step_that_ran_it(open_page, analyze):
    analyze("recompiled")
    name = "Default/network-WithLossCell/_backbone-LeNet/conv2-Conv2d/Conv2D-op0"
    page = open_page("runs/recompiled/graph?step=0")
    page.get_by_label("Find a node").fill(name)
    page.locator(".found li", has_text="At step 2").get_by_role("link").click()
    expect(chosen(page)).to_have_attribute("title", name)
    expect(page.get_by_role("textbox", name="Step")).to_have_value("2")
    outputs = page.get_by_role("region", name="Outputs")
    expect(outputs.locator(".tensor-line")).to_have_count(1)

    page.get_by_role("button", name="Next step").click()
    expect(page.get_by_text("Graph 1 did not run at step 3")).to_be_visible()
    expect(outputs.locator(".tensor-line")).to_have_count(0)
    expect(chosen(page)).to_have_attribute("title", name)
    page.get_by_role("link", name="Go to step 2").click()
    expect(outputs.locator(".tensor-line")).to_have_count(1)


@pytest.mark.parametrize("pause", [0, 500], ids=["before it asks", "before the answer"])
def test_enter_opens_the_result_of_the_text_in_the_field(open_page, pause):
    page, held = open_page("runs/sensors/graph"), []
    field = page.get_by_label("Find a node")
    field.fill("sqrt")
    expect(page.locator(".found a")).to_have_text(["Sqrt-op0"])
    page.route("**/search?*", lambda route: held.append(route), times=1)
    field.fill("realdiv")
    page.wait_for_timeout(pause)
    field.press("Enter")
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(chosen(page)).to_have_attribute("title", shell.CULPRIT)
    settle(page)
    expect(field).to_have_value("")
    expect(page.locator(".found")).to_have_count(0)


def test_a_report_has_the_line_of_code_and_both_values_of_a_divergence(browser, store, tmp_path):
    odd = np.nextafter(np.float32(4), np.float32(5))
    for rank, step in np.ndindex(3, 3):
        (folder := tmp_path / f"job/rank_{rank}/step_{step}").mkdir(parents=True)
        np.save(folder / "fc.weight.npy", np.float32([step, odd if (rank, step) == (1, 2) else 4]))
    with browser.new_page() as page:
        page.set_content(dumpline.analyze(tmp_path / "job", store=store, concurrency=1).report())
        expect(page.locator("tr:has(td) th")).to_have_text(["on rank 1", "on rank 0"])
        assert [np.float32(text) for text in page.locator("td:nth-of-type(3)").all_inner_texts()] == [odd, 4]

        run = dumpline.open_run("sensors", store=store)
        page.set_content(run.report())
        node = run.graph().node(shell.CULPRIT)
        [code] = [frame.code for frame in node.stack if frame.line == 54]
        expect(page.locator("code.line")).to_have_text(code)
