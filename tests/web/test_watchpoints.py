"""The watchpoints page loses nothing that was saved. A broker with no worker keeps checks queued."""

import re
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect

import dumpline
from dumpline.api import rechecking
from tests.watchpoints.job import PLACES, WATCHPOINTS, places, write_job, write_watchpoints

PAGE = "runs/job/watchpoints"
LARGE = WATCHPOINTS[0]
AWKWARD = {
    "name": "awkward",
    "condition": "weight_initialization",
    "zero_percentage_ge": None,
    "max_gt": 1e-7,
    "optional": True,
    "select": {
        "scope": ["a, b", "c(1,2)", '"quoted"'],
        "glob": ["open(*", "*)shut"],
        "regex": ["x{1,3}", "p, q", "end,"],
        "exclude": ["back\\", "u,v"],
        "op_type": ["MatMul", "Conv2D"],
        "role": ["gradient", "weight"],
        "side": ["output", "input"],
        "ranks": ["0, 2", "4-"],
        "steps": ["1", "500"],
    },
}


@pytest.fixture
def job(store, tmp_path):
    """Analyzes the job with these watchpoints."""

    def analyze(*watchpoints):
        file = write_watchpoints(tmp_path / "watch.json", watchpoints) if watchpoints else None
        return dumpline.analyze(write_job(tmp_path / "job"), watchpoints=file, store=store, concurrency=1)

    return analyze


def saved(run):
    return {each.name: each.definition for each in run.watchpoints()}


def row(page, name):
    named = page.locator(".name", has_text=re.compile(f"^{name}(?!_\\d)"))
    return page.get_by_role("region", name="Watchpoints").get_by_role("row").filter(has=named)


def hit_count(page, name):
    return row(page, name).get_by_role("cell").nth(4).get_by_role("link")


def field(page, name):
    return page.locator(f"#field-{name}")


def press(page, button, notice):
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.locator("p[role=status]")).to_contain_text(notice)


def add(page, max_gt):
    page.get_by_role("link", name="Add a watchpoint").click()
    field(page, "max_gt").fill(max_gt)
    press(page, "Add and check", "Added")


def change(page, name, **texts):
    row(page, name).get_by_role("link", name="Change").click()
    for key, text in texts.items():
        field(page, key).fill(text)


def test_what_is_saved_while_a_check_is_queued_shows_at_once_and_survives_a_recheck(job, serve, redis_url):
    run = job(LARGE)
    with serve(broker=redis_url) as open_page:
        page, other = open_page(PAGE), open_page(PAGE)
        add(page, "1")
        add(page, "2")
        change(page, "large", max_gt="3")
        press(page, "Save and recheck", "Saved")
        for each in (page, other):
            expect(row(each, "large")).to_contain_text(re.compile("max_gt 3.*Queued"))
            expect(row(each, "tensor_too_large_2")).to_contain_text("max_gt 2")
            expect(each.get_by_text("None so far")).to_be_visible()
        press(page, "Recheck", "Asked")
    thresholds = {name: each["max_gt"] for name, each in saved(run).items()}
    assert thresholds == {"large": 3, "tensor_too_large": 1, "tensor_too_large_2": 2}


def test_a_tab_that_has_not_heard_of_a_new_watchpoint_does_not_overwrite_it(job, open_page):
    run = job()
    page, behind = open_page(PAGE), open_page(PAGE, statuses=[409])
    expect(behind.get_by_text("This run has no watchpoints")).to_be_visible()
    empty = {"items": [], "offset": 0, "next_offset": None, "total": 0}
    behind.route(re.compile(r"/watchpoints\?offset"), lambda route: route.fulfill(json=empty))
    add(page, "1")
    add(behind, "2")
    behind.get_by_role("link", name="Add a watchpoint").click()
    field(behind, "max_gt").fill("3")
    field(behind, "name").fill("tensor_too_large")
    behind.get_by_role("button", name="Add and check").click()
    expect(behind.get_by_role("alert")).to_contain_text("already")
    assert {name: each["max_gt"] for name, each in saved(run).items()} == {
        "tensor_too_large": 1,
        "tensor_too_large_2": 2,
    }


def test_an_edit_from_another_tab_is_pointed_out_and_then_kept_beside_this_one(job, open_page):
    run = job(LARGE)
    page, other = open_page(PAGE, statuses=[409]), open_page(PAGE)
    change(page, "large", max_gt="7")
    change(other, "large", min_gt="8")
    press(other, "Save and recheck", "Saved")
    expect(field(page, "min_gt")).to_have_value("8")
    page.get_by_role("button", name="Save and recheck").click()
    expect(page.get_by_role("alert")).to_contain_text("changed or removed elsewhere")
    assert saved(run)["large"]["max_gt"] == 50
    press(page, "Save and recheck", "Saved")
    assert [saved(run)["large"][key] for key in ("max_gt", "min_gt")] == [7, 8]


def test_the_recommended_set_adds_only_what_is_missing(job, open_page):
    run, edited, removed = job(), "recommend_gradient_vanishing_watchpoint", "recommend_tensor_all_zero_watchpoint"
    page = open_page(PAGE)
    press(page, "Add the recommended set", "Added the recommended set")
    change(page, edited, abs_mean_lt="0.25")
    press(page, "Save and recheck", "Saved")
    page.once("dialog", lambda dialog: dialog.accept())
    row(page, removed).get_by_role("button", name="Remove").click()
    expect(row(page, removed)).to_have_count(0)
    press(page, "Add the recommended set", "Added the 1 that the run lacked")
    assert (saved(run)[edited]["abs_mean_lt"], removed in saved(run)) == (0.25, True)


def test_saving_with_no_change_keeps_the_definition_and_an_item_can_join_every_list(job, open_page):
    run = job(AWKWARD)
    before = saved(run)["awkward"]
    assert AWKWARD.items() <= before.items()
    page = open_page(PAGE)
    change(page, "awkward")
    press(page, "Save and recheck", "Nothing was changed")
    assert saved(run)["awkward"] == before

    more = {"scope": "fc", "glob": "*.bias", "regex": "a,b{2,}", "exclude": "f(x, y)", "op_type": "ReLU", "steps": "9"}
    change(page, "awkward", ranks="1,3")
    for key, item in more.items():
        field(page, key).fill(f"{field(page, key).input_value()}, {item}")
    page.get_by_role("checkbox", name="optimizer").check()
    page.get_by_role("group", name="Side").get_by_label("input").uncheck()
    press(page, "Save and recheck", "Saved")
    select = {key: [*AWKWARD["select"][key], item] for key, item in more.items()}
    select |= {"role": ["gradient", "weight", "optimizer"], "side": ["output"], "ranks": ["1,3"]}
    assert saved(run)["awkward"] == before | {"select": select}


def test_a_node_whose_name_holds_a_comma_is_watched_whole(store, tmp_path, open_page):
    (tmp_path / "job/step_0").mkdir(parents=True)
    np.save(tmp_path / "job/step_0/q, k.npy", np.float32([9]))
    run = dumpline.analyze(tmp_path / "job", store=store, concurrency=1)
    page = open_page(f"runs/job/tensor?node={quote('q, k')}")
    add(page, "5")
    expect(row(page, "tensor_too_large")).to_contain_text("Checked")
    assert run.hits()["node"].to_pylist() == ["q, k"]


def test_a_half_filled_form_outlasts_another_condition_another_page_and_a_reload(job, open_page):
    job()
    page = open_page(f"{PAGE}?watch=")
    field(page, "max_gt").fill("12")
    field(page, "condition").select_option("gradient_too_large")
    page.get_by_role("link", name="Tensors", exact=True).click()
    page.get_by_role("link", name="Watchpoints", exact=True).click()
    page.get_by_role("link", name="Add a watchpoint").click()
    expect(field(page, "max_gt")).to_have_value("12")
    page.reload()
    expect(field(page, "condition")).to_have_value("gradient_too_large")
    page.get_by_role("link", name="Cancel").click()
    page.get_by_role("link", name="Add a watchpoint").click()
    expect(field(page, "max_gt")).to_have_value("")


def test_a_count_leads_to_all_of_its_hits_whatever_the_filters_were(job, open_page):
    job(LARGE)
    page = open_page(f"{PAGE}?rank=0&match=bias")
    expect(page.get_by_text("None fit these filters")).to_be_visible()
    hit_count(page, "large").click()
    expect(page.get_by_role("row", name=re.compile("step 6 1 hidden"))).to_be_visible()


def test_a_check_that_was_queued_is_carried_on_by_the_next_server(job, serve, redis_url, monkeypatch):
    monkeypatch.setattr(rechecking, "QUIET_SECONDS", 0.1)
    job()
    with serve(broker=redis_url) as open_page:
        add(open_page(PAGE), "50")
    with serve() as open_page:
        page = open_page(PAGE)
        expect(page.get_by_role("row", name=re.compile("step 6 1 hidden"))).to_contain_text("500, against max_gt 50")
        expect(page.get_by_text("Checking")).to_have_count(0)


def test_a_recheck_keeps_the_hits_whose_files_have_gone_and_adds_those_whose_files_are_back(
    job, store, tmp_path, open_page
):
    run, dump = job(), tmp_path / "job"
    (dump / "rank_2").rename(tmp_path / "rank_2")
    dumpline.check("job", write_watchpoints(tmp_path / "jump.json", WATCHPOINTS[1:2]), store=store, concurrency=1)
    (tmp_path / "rank_2").rename(dump / "rank_2")
    (dump / "rank_0").rename(tmp_path / "rank_0")
    page = open_page(PAGE)
    expect(row(page, "jump")).to_contain_text("Incomplete")
    expect(hit_count(page, "jump")).to_have_text("2")
    press(page, "Recheck", "Asked")
    expect(hit_count(page, "jump")).to_have_text("3")
    assert places(run.hits()) == {"jump": PLACES["jump"]}
