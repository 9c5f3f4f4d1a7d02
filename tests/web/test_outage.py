"""Open pages, while the server stops and starts again."""

from playwright.sync_api import expect

import dumpline
from tests.server.rig import served
from tests.shell import EXAMPLE
from tests.web.browser import LAPTOP
from tests.web.test_pages import analyze, link


def test_pages_recover_by_themselves_and_learn_what_they_missed(browser, store):
    analyze(EXAMPLE, store, run="doomed")
    # A browser logs each refused connection, which `visit` would take for a failure.
    with browser.new_context(viewport=LAPTOP) as context:
        tensors, failed_list, kept_list, doomed = (context.new_page() for _ in range(4))
        with served(store) as client:
            for page in (tensors, failed_list):
                page.goto(f"{client.root}/#/runs/sensors/tensors?step=1&non_finite=true")
                expect(page.get_by_text("No tensor fits")).to_be_visible()
            kept_list.goto(f"{client.root}/#/runs")
            doomed.goto(f"{client.root}/#/runs/doomed")
            expect(link(kept_list, "doomed")).to_be_visible()
            expect(doomed.get_by_role("region", name="Finding")).to_be_visible()

        tensors.get_by_role("button", name="Next step").click()
        link(failed_list, "Dumpline").click()
        for page in (tensors, failed_list):
            expect(page.get_by_role("alert")).to_contain_text("No connection")
        dumpline.delete("doomed", store=store)

        with served(store, port=client.base_url.port):
            expect(tensors.locator("tbody tr").first).to_contain_text("RealDiv")
            expect(doomed.get_by_text("This run was deleted")).to_be_visible()
            for page in (failed_list, kept_list):
                expect(link(page, "sensors")).to_be_visible()
                expect(link(page, "doomed")).to_have_count(0)
                expect(page.get_by_text("Reconnecting")).to_have_count(0)
