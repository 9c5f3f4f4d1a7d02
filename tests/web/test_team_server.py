"""A team's server: a store on S3, Redis, a worker and a token, behind a proxy with a path prefix."""

import contextlib
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import dumpline
from dumpline.server.routes import events
from tests.cluster import DUMPLINE, Cluster, WorkerProcess
from tests.formats.dumps import Rank, floats
from tests.server.rig import TOKEN, served
from tests.watchpoints.job import STEPS, places, write_job
from tests.web.browser import visit
from tests.web.proxy import PREFIX, proxied
from tests.workers.rig import push


@pytest.fixture
def cluster(tmp_path, redis_url, s3_url):
    with Cluster(tmp_path, broker=redis_url, store=s3_url, source_roots=tmp_path / "dumps") as started:
        yield started


@pytest.fixture
def sign_in(browser, cluster, redis_url, monkeypatch):
    """Opens the address after the #, through the proxy."""
    monkeypatch.setattr(events, "POLL_SECONDS", 0.05)

    @contextlib.contextmanager
    def signed_in(address, *, strips):
        settings = {"broker": redis_url, "token": TOKEN, "hosts": frozenset({"hub.example"})}
        with (
            served(cluster.store, prefix="" if strips else PREFIX, **settings) as client,
            proxied(client.base_url.port, strips=strips) as (url, strays),
            # A server that knows its prefix adds the slash itself.
            visit(browser, f"{url}{'/' * strips}#/{address}", statuses=[401]) as page,
        ):
            page.get_by_label("Token").fill(TOKEN)
            page.keyboard.press("Enter")
            yield page
            assert [cookie["path"] for cookie in page.context.cookies()] == [f"{PREFIX}/api/v1"]
        assert strays == []

    return signed_in


def test_a_running_job_is_followed_to_its_fault_its_graph_and_its_values(cluster, sign_in, tmp_path, request):
    cluster.start_worker(wait=False)
    rank = Rank(tmp_path / "live").settings()
    rank.graph(("Default/Abs-op0", "x"), parameters=["x"])
    rank.train(range(2))
    with sign_in("runs", strips=False) as page:
        expect(page.get_by_text("This store has no runs yet")).to_be_visible()
        watcher = WorkerProcess(
            [*DUMPLINE, "watch", tmp_path / "live", "--run", "live", "--upload"], cluster.env, tmp_path / "watch.log"
        )
        request.addfinalizer(watcher.kill)
        page.get_by_role("link", name="live", exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("No fault was found so far")
        rank.launch(2).operator("Default/Abs-op0", [floats(2, 7)], floats(np.nan, 7))
        rank.tensor("weight", floats(np.nan, 2))
        rank.train([3])
        expect(page.get_by_role("region", name="Finding", exact=True)).to_contain_text("Rank 0, step 2")
        page.get_by_role("link", name="Show in the graph").click()
        expect(page.locator(".box.non-finite[aria-current=true]")).to_have_attribute("title", "Default/Abs-op0")
        page.get_by_role("region", name="Outputs").get_by_role("link").click()
        expect(page.get_by_role("table", name="Values").locator("tbody td")).to_have_text(["NaN", "7"])


@pytest.mark.parametrize("upload", [False, True], ids=["in place", "uploaded"])
def test_workers_check_what_is_added_changed_and_rechecked(cluster, sign_in, tmp_path, upload):
    dump = write_job(tmp_path / "dumps/job")
    push(cluster, dump, upload=upload)
    if upload:
        shutil.rmtree(dump)
    with sign_in("runs/job/watchpoints", strips=True) as page:
        listed = page.get_by_role("region", name="Watchpoints")
        page.get_by_role("link", name="Add a watchpoint").click()
        page.locator("#field-max_gt").fill("50")
        page.get_by_role("button", name="Add and check").click()
        expect(listed).to_contain_text("Queued")
        cluster.start_worker(wait=False)
        hit = page.get_by_role("row", name=re.compile("step 6 1 hidden"))
        expect(hit).to_contain_text("500, against max_gt 50")

        listed.get_by_role("link", name="Change").click()
        page.locator("#field-max_gt").fill("5.5")
        page.get_by_role("button", name="Save and recheck").click()
        expect(hit).to_contain_text("500, against max_gt 5.5")
        cluster.wait_until_idle()
        run = dumpline.open_run("job", store=cluster.store)
        expected = sorted([(6, 1, "hidden"), *((step, 2, "hidden") for step in STEPS)])
        assert sorted(places(run.hits())["tensor_too_large"]) == expected

        page.once("dialog", lambda dialog: dialog.accept())
        listed.get_by_role("button", name="Remove").click()
        expect(page.get_by_text("This run has no watchpoints")).to_be_visible()


def test_a_recheck_has_a_worker_read_the_file_that_was_away(cluster, sign_in, tmp_path):
    cluster.start_worker(wait=False)
    dump = write_job(tmp_path / "dumps/job")
    push(cluster, dump)
    cluster.wait_until_idle()
    file = dump / "rank_1/step_6/hidden.npy"
    away = file.rename(tmp_path / "away")
    watchpoint = {"name": "band", "condition": "tensor_range", "select": {"glob": "hidden"}}
    watchpoint |= {"range_start_inclusive": 150, "range_end_inclusive": 250, "range_percentage_gt": 20}
    with sign_in("runs/job/watchpoints", strips=False) as page:
        expect(page.get_by_text("This run has no watchpoints")).to_be_visible()
        url = f"{page.url.partition('#')[0]}api/v1/runs/job/watchpoints"
        assert page.request.post(url, data={"watchpoints": [watchpoint]}).status == 202
        cluster.wait_until_idle()
        run = dumpline.open_run("job", store=cluster.store)
        assert (places(run.hits()), places(run.hits(unchecked=True))) == ({}, {"band": [(6, 1, "hidden")]})
        away.rename(file)
        page.get_by_role("button", name="Recheck", exact=True).click()
        expect(page.get_by_role("row", name=re.compile("step 6 1 hidden"))).to_contain_text("25")
        cluster.wait_until_idle()
        assert (places(run.hits()), places(run.hits(unchecked=True))) == ({"band": [(6, 1, "hidden")]}, {})
