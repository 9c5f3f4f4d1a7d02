"""The page on which a run opens, in Chromium."""

from pathlib import Path

from playwright.sync_api import expect

import dumpline
from tests.diagnosis.rules.halts import entered, overdue
from tests.light import LightRank
from tests.server.rig import TOKEN, served
from tests.web import stories
from tests.web.browser import drag, settle, visit
from tests.web.test_pages import analyze, link

NO_GRAPH = {"statuses": [404]}
"""These recordings have no detailed step, so the page asks in vain for the node of their loss."""


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_a_spike_opens_on_its_curves_and_the_layer_that_moved_first(open_page, store, tmp_path):
    analyze(stories.spiking(tmp_path / "job"), store)
    page = open_page("runs/job", **NO_GRAPH)
    expect(region(page, "Finding")).to_contain_text("to 4.5 at step 180")
    expect(region(page, "Loss")).to_contain_text("highest 4.5 at step 180")
    expect(region(page, "Curves").get_by_role("heading", level=3).first).to_have_text("Loss")
    expect(link(page, "See the tensor")).to_have_count(0)
    expect(region(page, "Learning rate")).to_contain_text("Last 0.001")
    expect(region(page, "Gradient norm")).to_contain_text("Last 3")
    expect(region(page, "Step time in seconds")).to_contain_text("Last 2")
    expect(region(page, "Curves").get_by_role("listitem")).to_have_text(["Spike at step 180"])

    layers = region(page, "Layers and steps")
    layers.get_by_label("Norms of").select_option("gradients")
    expect(layers).to_contain_text("The gradients of 4 layers moved at once, at step 180")
    layers.get_by_label("Norms of").select_option("weights")
    expect(layers).to_contain_text("The weights of blocks.1 moved first, at step 178, to 2 times their norm.")
    layers.get_by_label("Map of layers and steps").focus()
    expect(layers.locator(".readout")).to_have_text("blocks.1, step 178: a norm of 16, 2 times what it had been")


def test_a_zoom_holds_for_every_plot_and_is_in_the_address(open_page, store, tmp_path):
    analyze(stories.spiking(tmp_path / "job"), store)
    page = open_page("runs/job", **NO_GRAPH)
    settle(page)
    drag(page, region(page, "Loss"), 0.1, 0.4)
    expect(link(page, "Show all steps")).to_be_visible()
    other = open_page(page.url.partition("#/")[2], **NO_GRAPH)
    first, last = map(int, other.get_by_label("Learning rate over steps").get_attribute("data-range").split())
    assert abs(first - 30) <= 2 and abs(last - 120) <= 2
    expect(region(other, "Loss")).to_contain_text(f"at step {first}")
    expect(region(other, "Layers and steps")).to_contain_text(f"moved suddenly. Steps {first}\u2013{last}.")
    link(other, "Show all steps").click()
    expect(region(other, "Loss")).to_contain_text("highest 4.5 at step 180")


def test_a_dumps_map_leads_to_the_tensor_that_moved_first(open_page):
    page = open_page("runs/sensors")
    layers = region(page, "Layers and steps")
    expect(layers).to_contain_text("scale-Standardize moved first, at step 2, to NaN or Inf")
    expect(region(page, "Loss")).to_contain_text("first NaN at step 2")
    expect(region(page, "Step time in seconds")).to_have_count(0)
    layers.get_by_label("Map of layers and steps").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("RealDiv-op0")


def test_a_restart_is_marked(open_page, store, tmp_path):
    LightRank(tmp_path / "job", 0, 1).train(range(30)).close()
    LightRank(tmp_path / "job", 0, 1, attempt=1, first_step=20).train(range(20, 40), loss=0.03).close()
    analyze(tmp_path / "job", store)
    expect(region(open_page("runs/job"), "Curves").get_by_role("listitem")).to_have_text(["Restart at step 20"])


def test_a_hang_shows_the_ranks_grouped_by_where_they_are(open_page, store, tmp_path):
    before, waited = entered(56, ranks=12), entered(57, ranks=12)
    stuck = overdue(before, phase="loading", source="/job/train.py:93", code="next(loader)", stack=["/job/data.py:7"])
    stories.halted(tmp_path / "job", [stuck if rank == 5 else overdue(before, waited) for rank in range(12)])
    analyze(tmp_path / "job", store)
    rows = region(open_page("runs/job"), "Where the ranks are").locator("tbody tr")
    expect(rows).to_have_count(2)
    for words in ("Rank 5", "Cause", "before the forward pass", "train.py:93", "next(loader)", "all_reduce 56"):
        expect(rows.first).to_contain_text(words)
    rows.first.get_by_text("Stack").click()
    expect(rows.first.get_by_text("/job/data.py:7")).to_be_visible()
    expect(rows.last.locator("td")).to_contain_text(
        ["Ranks 0\u20134, 6\u201311", "waiting for a collective", "all_reduce 57", "31 s", "Rank 5"]
    )


def test_a_killed_job_says_where_it_was_cut_off(open_page, store, tmp_path):
    stories.halted(tmp_path / "job", [overdue(still=0.0, phase="forward")] * 2)
    analyze(tmp_path / "job", store)
    page = open_page("runs")
    expect(page.get_by_role("row").filter(has=link(page, "job"))).to_contain_text("Stopped, at step 3")
    link(page, "job").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("No fault was found, but the job was cut off")
    expect(region(page, "Where the ranks are")).to_contain_text("Was killed, or died, in step 4, in the forward pass")


def test_a_curve_that_one_step_would_flatten_gets_a_log_scale(open_page, store, tmp_path):
    LightRank(tmp_path / "job", 0, 1).train([0], loss=900.0).train(range(1, 9), loss=0.5).close()
    analyze(tmp_path / "job", store)
    page = open_page("runs/job")
    expect(region(page, "Loss").get_by_role("heading")).to_have_text("Loss, log scale")
    page.get_by_label("Scale", exact=True).select_option("linear")
    expect(region(page, "Loss").get_by_role("heading")).to_have_text("Loss")


def test_a_straggler_shows_the_times_by_rank(open_page, store, tmp_path):
    analyze(stories.straggling(tmp_path / "job", 12, slow=7), store)
    times = region(open_page("runs/job"), "Times by rank")
    expect(times).to_contain_text("Mean seconds of 7 steps from step 5")
    rows = times.locator("tbody tr")
    expect(rows.first.locator("td")).to_have_text(["Rank 7", "", "4", "3", "0.25", "0.75", "0", "0"])
    expect(rows.last.locator("td")).to_contain_text(["the median", "", "1", "0", "0.25", "3.75", "0", "3"])
    expect(times.get_by_label("Own work by rank")).to_be_visible()


def test_the_report_is_downloaded_under_the_runs_name(open_page, store, tmp_path):
    name = "größe; 100% #1"
    run = analyze(stories.spiking(tmp_path / "job", 40, 30), store, run=name)
    page = open_page("runs", **NO_GRAPH)
    link(page, name).click()
    with page.expect_download() as download:
        link(page, "Download the report").click()
    assert download.value.suggested_filename == f"{name}.html"
    assert Path(download.value.path()).read_text() == dumpline.open_run(run.name, store=store).report()
    expect(page.get_by_role("button", name="Sign out")).to_have_count(0)


def test_signing_out_ends_the_browsers_session(browser, store):
    with (
        served(store, prefix="/tools/dumps", token=TOKEN) as client,
        visit(browser, f"{client.root}/tools/dumps/#/runs/sensors", statuses=[401]) as page,
    ):
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
        assert page.context.cookies() == []
        page.reload()
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
