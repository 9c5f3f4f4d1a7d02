"""A tensor's page and the list of tensors, on dumps with planted values."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.formats.dumps import Rank, floats, put
from tests.formats.test_statistic_csv import DEFAULT, table
from tests.graph.sketch import sketch
from tests.server.restarts import record, watched
from tests.web.browser import drag, settle
from tests.web.test_pages import analyze, cells, link

STAMP = 1700000000123456790
AT = (150, 250)
LARGE = {"name": "large", "condition": "tensor_too_large", "max_gt": 50, "select": {"glob": "pulse*"}}


def ones_but(value):
    values = np.ones((200, 300), np.float32)
    values[AT] = value
    return values


def tensors(step):
    return {
        "stamps": np.int64([STAMP + step, STAMP - 1, 2**63 - 1 if step else -(2**63)]),
        "hashes": np.uint64([2**64 - 1 - step, 3]),
        "wide": ones_but([1, 4, -np.inf, np.nan, 1, 1][step]),
        "ramp": np.arange(60_000, dtype=np.float32).reshape(200, 300),
        "scalar": np.float32(1 - step),
        "infinite": floats(np.inf, -np.inf, np.inf),
        "pulse_twice": floats(99 if step in (1, 3) else 1),
        "pulse_thrice": floats(99 if step in (0, 1, 5) else 1),
        "pulse_lasting": floats(99 if step in (2, 3, 4) else 1),
    }


def write_faults(root):
    """Each input has values that are lower, nearer zero or larger than the one that matters to its operator."""
    faults = {"RealDiv": (0, np.reciprocal), "Log": (-0.5, np.log), "ACos": (3, np.arccos), "Exp": (95, np.exp)}
    for name, (planted, function) in faults.items():
        given, node = ones_but(planted), f"Default/{name}-op0"
        given[0, 0] = {"RealDiv": -7, "Log": 1e-9, "ACos": -0.5, "Exp": -200}[name]
        inputs = [np.ones_like(given), given] if name == "RealDiv" else [given]
        rank, names = Rank(root / name).settings(), ["a", "b"][: len(inputs)]
        graph = sketch((node, *names), ("Default/ReduceMean-op0", 1), parameters=names)
        graph.outputs.add(name="2")
        rank.graph(proto=graph)
        with np.errstate(all="ignore"):
            result = function(given)
        rank.launch(0).operator(node, inputs, result)
        rank.operator("Default/ReduceMean-op0", [result], result.mean())
        yield root / name


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("values")
    (root / "job").mkdir()
    for step in range(6):
        np.savez(root / f"job/step_{step}.npz", **tensors(step))
    analyze(root / "job", root / "store", watchpoints=put(root / "large.json", json.dumps({"watchpoints": [LARGE]})))
    put(Rank(root / "flags").settings().launch(0).folder / "statistic.csv", table(DEFAULT, "5,1,7", "inf,1,inf"))
    for path in (root / "flags", *write_faults(root)):
        analyze(path, root / "store")
    return root / "store"


def fact(page, label):
    return page.locator("dl > div", has=page.get_by_text(label, exact=True)).locator("dd")


def colleague(open_page, page):
    return open_page(page.url.partition("#/")[2])


@pytest.mark.parametrize("name", ["stamps", "hashes"])
def test_large_integers_and_their_differences_are_exact(open_page, name):
    now, before = (tensors(step)[name].tolist() for step in (1, 0))
    page = open_page(f"runs/job/tensor?node={name}&step=1&cell=0")
    expect(cells(page)).to_have_text(list(map(str, now)))
    expect(fact(page, "Picked")).to_have_text(f"[0] = {now[0]}")
    for label, bound in ("Min", min), ("Lowest in the slice", min), ("Max", max), ("Highest in the slice", max):
        expect(fact(page, label)).to_have_text(str(bound(now)))

    page.get_by_role("button", name="Next difference from step").click()
    differences = [ours - theirs for ours, theirs in zip(now, before, strict=True)]
    expect(cells(page)).to_have_text(list(map(str, differences)))
    expect(fact(page, "Changed")).to_have_text(f"{sum(map(bool, differences))} of {len(now)}")
    expect(fact(page, "Largest")).to_have_text(str(max(differences, key=abs)))


@pytest.mark.parametrize(("step", "value", "difference"), [(1, "4", "3"), (2, "-Inf", "-Inf"), (3, "NaN", "NaN")])
def test_a_difference_speaks_of_the_whole_tensor_and_opens_at_the_change(open_page, step, value, difference):
    page = open_page(f"runs/job/tensor?node=wide&step={step}&other_step=0")
    expect(fact(page, "Changed")).to_have_text("1 of 60,000")
    expect(fact(page, "Largest")).to_have_text(difference)
    expect(page.get_by_role("list", name="Largest changes")).to_have_text(f"[150, 250] from 1 to {value}")
    expect(fact(page, "Picked")).to_have_text(f"[150, 250] = {difference}")


def test_a_change_outside_the_typed_slice_is_a_click_away(open_page):
    page = open_page("runs/job/tensor?node=wide&step=1&other_step=0&slice=:2,:2")
    expect(page.get_by_text("Changed in the slice")).to_contain_text("0 of 4")
    link(page, "[150, 250]").click()
    expect(fact(page, "Picked")).to_have_text("[150, 250] = 3")


def test_a_scalars_history_has_its_sign(open_page):
    page = open_page("runs/job/tensor?node=scalar&step=0")
    area = page.get_by_role("img", name="Value over steps").locator(".u-over")
    for step in range(3):
        area.hover(position={"x": area.bounding_box()["width"] * (step + 0.5) / 6, "y": 50})
        expect(page.locator(".plot .readout")).to_have_text(f"Step {step}: {1 - step}")


@pytest.mark.parametrize(("place", "first"), [("job/tensors?step=3", ["infinite", "wide"]), ("flags/tensors", ["op1"])])
def test_sorting_by_non_finite_counts_infinities(open_page, place, first):
    page = open_page(f"runs/{place}")
    link(page, "Non-finite").click()
    for at, name in enumerate(first):
        expect(page.locator("tbody tr").nth(at)).to_contain_text(name)


@pytest.mark.parametrize(
    ("run", "slot", "value"), [("RealDiv", 1, 0), ("Log", 0, -0.5), ("ACos", 0, 3), ("Exp", 0, 95)]
)
def test_a_faulty_input_opens_at_the_element_that_matters(open_page, run, slot, value):
    page = open_page(f"runs/{run}")
    link(page, f"Input {slot}").click()
    expect(fact(page, "Picked")).to_have_text(f"[150, 250] = {value}")
    expect(page.locator("td[aria-current=true]")).to_have_text(str(value))
    expect(page.locator("td[aria-current=true]")).to_be_in_viewport()


@pytest.mark.parametrize("more", ["", "&slice=10::-2,1::3", "&cell=900,900"])
def test_the_address_brings_a_colleague_to_the_picked_cell(open_page, more):
    page = open_page(f"runs/job/tensor?node=ramp&step=0{more}")
    page.get_by_role("button", name=str(4 * 300 + 7), exact=True).click()
    expect(fact(page, "Picked")).to_have_text("[4, 7] = 1207")
    expect(fact(colleague(open_page, page), "Picked")).to_have_text("[4, 7] = 1207")


def test_hits_with_gaps_are_not_told_as_a_range(open_page):
    page = open_page("runs/job/watchpoints")
    for name, words in {"twice": "steps 1, 3", "thrice": "3 steps from 0 to 5", "lasting": "steps 2\u20134"}.items():
        expect(page.get_by_role("row").filter(has_text=f"pulse_{name}").get_by_role("cell").first).to_have_text(words)


def test_the_tabs_keep_the_rank_and_step(open_page):
    page = open_page("runs/job/tensor?node=scalar&rank=0&step=4")
    tabs = page.get_by_role("navigation", name="Pages of this run")
    for name in ("Tensors", "Watchpoints", "Overview", "Compare", "Tensors"):
        link(tabs, name).click()
        expect(link(tabs, name)).to_have_attribute("aria-current", "page")
        expect(page).to_have_url(re.compile(r"\?rank=0&step=4$"))
    expect(page.get_by_role("row").filter(has_text="scalar")).to_contain_text(str(1 - 4))


def test_a_historys_zoom_outlasts_a_click_and_a_live_step(open_page, store, tmp_path, monkeypatch):
    record(tmp_path / "live", range(10), 10)
    with watched(tmp_path / "live", store, monkeypatch):
        page = open_page("runs/live/tensor?node=hidden&step=7", statuses=[404])
        expect(page.get_by_role("banner")).to_contain_text("Finished")
        settle(page)
        plot = page.get_by_role("img", name="over steps")
        drag(page, plot, 0.25, 0.65)
        expect(plot).to_have_attribute("data-range", "2 6")
        plot.locator(".u-over").click()
        expect(page.get_by_role("textbox", name="Step", exact=True)).to_have_value("4")
        record(tmp_path / "live", range(10, 14), 10)
        expect(page.get_by_role("combobox", name="Attempt", exact=True)).to_contain_text("steps 10\u201313")
        for tab in (page, colleague(open_page, page)):
            expect(tab.get_by_role("img", name="over steps")).to_have_attribute("data-range", "2 6")
        page.get_by_role("button", name="Zoom out").click()
        expect(plot).not_to_have_attribute("data-range", "2 6")
