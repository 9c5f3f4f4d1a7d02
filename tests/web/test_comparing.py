"""The Compare page, as its choices change."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.formats.dumps import floats
from tests.web.browser import drag
from tests.web.test_pages import analyze
from tests.web.test_values import colleague

COUNT = 60
CHANGED = {"base": 0, "twin": 0, "most": 55, "few": 2}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("comparing")
    for name, changed in CHANGED.items():
        (root / name).mkdir()
        np.savez(root / name / "step_0.npz", **{f"t{at}": floats(at + 1, 1 + (at < changed)) for at in range(COUNT)})
        analyze(root / name, root / "store")
    return root / "store"


def rows(page):
    return page.get_by_role("region", name="Tensors").locator("tbody tr")


def test_the_table_follows_the_other_run_and_the_tolerance(open_page):
    page = open_page("runs/base/compare?other=most")
    page.get_by_role("button", name="Next page").click()
    expect(rows(page)).to_have_count(CHANGED["most"] - 50)
    for name, count in ("few", CHANGED["few"]), ("twin", 50), ("few", CHANGED["few"]):
        page.get_by_label("With", exact=True).select_option(name)
        expect(rows(page)).to_have_count(count)
        expect(rows(page).first).to_contain_text("t0")
    page.get_by_label("Tolerance").fill("1e3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="The runs agree")).to_be_visible()
    expect(rows(page)).to_have_count(50)


def test_a_bad_tolerance_is_quoted_with_what_to_give(open_page):
    page = open_page("runs/base/compare?other=few")
    for text in ("abc", "-1", "0,1", "1e999"):
        page.get_by_label("Tolerance").fill(text)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(f'such as 0.001 or 1e-3, in place of "{text}"')


def test_the_address_holds_the_plots_zoom_until_the_comparison_changes(open_page):
    page = open_page("runs/base/compare?other=most")
    plot = page.get_by_role("img", name="Relative error")
    drag(page, plot, 10.5 / COUNT, 30.5 / COUNT)
    expect(plot).to_have_attribute("data-range", "10 30")
    expect(colleague(open_page, page).get_by_role("img", name="Relative error")).to_have_attribute(
        "data-range", "10 30"
    )
    page.get_by_label("With", exact=True).select_option("few")
    expect(rows(page)).to_have_count(CHANGED["few"])
    assert plot.get_attribute("data-range") is None
