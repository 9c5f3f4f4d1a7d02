"""Runs with warnings, in Chromium."""

import re

from playwright.sync_api import expect

from tests.faces.runs import EXPECTED, fill
from tests.web.test_pages import link

LOOKS = {"both": "fault", "cut": "warning", "noted": "healthy", "warned": "warning"}


def test_the_list_the_header_and_the_overview_count_warnings(open_page, store, tmp_path):
    fill(store, tmp_path)
    page = open_page("runs")
    for name, (*_, words) in EXPECTED.items():
        badge = page.get_by_role("row").filter(has=link(page, name)).locator(".badge")
        expect(badge).to_have_text(words.capitalize())
        expect(badge).to_have_class(f"badge {LOOKS[name]}")
    expect(page.get_by_role("row").filter(has=link(page, "warned"))).to_contain_text("fc.weight stopped changing")

    link(page, "warned").click()
    verdict = page.get_by_role("region", name="Verdict")
    expect(page.locator(".bar > .badge.warning")).to_have_text("No fault, 2 warnings")
    expect(verdict.get_by_role("heading")).to_have_text("No fault was found, but this run has 2 warnings")
    expect(verdict).to_have_class(re.compile(r"\bwarning\b"))
    expect(page.get_by_text("Healthy")).to_have_count(0)
