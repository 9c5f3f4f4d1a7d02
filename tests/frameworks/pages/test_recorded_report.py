"""The reports of recorded jobs, in Chromium."""

import os
import signal
import time

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from torch import distributed

import dumpline
from dumpline.report.charts import WIDTH
from tests.frameworks.silent.jobs import Job, adam, batch, classify, learn, network
from tests.frameworks.stalls import ranks
from tests.web.browser import LAPTOP


@pytest.fixture
def report(browser, store, tmp_path):
    """Opens that of the test's dump."""
    with browser.new_context(viewport=LAPTOP) as context:

        def opened():
            page = context.new_page()
            page.set_content(dumpline.analyze(tmp_path / "dump", store=store, concurrency=1).report())
            return page

        yield opened


def plot(page, title):
    return page.locator(".plot", has=page.get_by_text(title, exact=True))


def axis(page, title):
    """The highest and the lowest value."""
    return [float(text) for text in plot(page, title).locator(".axis span").all_inner_texts()]


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd").first


@pytest.mark.parametrize("level", ["light", "module"])
def test_the_loss_is_plotted_and_its_spike_marked_though_the_job_logs_its_rate(report, tmp_path, level):
    torch.manual_seed(0)
    optimizer, losses = adam(model := network(), 3e-2), []
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level=level) as recorder:
        for step in range(60):
            features, labels = batch(128)
            losses.append((loss := classify(model, features, (labels + (step == 50)) % 4)).item())
            recorder.log("lr", 3e-2)
            learn(optimizer, loss)
    page = report()
    np.testing.assert_allclose(axis(page, "Loss"), [max(losses), min(losses)], rtol=1e-3)
    assert axis(page, "Learning rate") == [0.03, 0.03]
    expect(page.locator(".plot b")).to_contain_text(["Loss", "Gradient norm", "Learning rate", "Step time"])
    expect(plot(page, "Loss").locator("line.warning")).to_have_attribute("x1", f"{WIDTH * 50 / 59:.1f}")
    expect(fact(page, "Loss")).to_contain_text(f"to {losses[50]:.4g} at step 50, and was back at step 51")
    expect(page.locator(".badge")).to_have_text("no fault, 1 warning")
    assert "healthy" not in page.title() + page.locator("body").inner_text()


def test_a_silent_error_has_its_line_of_code_and_its_weights(report, tmp_path):
    optimizer = adam(model := network())
    for _ in Job(tmp_path, "module").steps(model, optimizer):
        classify(model, *batch()).backward()
        optimizer.step()
    page = report()
    expect(page.locator(".card > p").first).to_contain_text("stale gradient")
    expect(page.locator("code.line")).to_have_text("classify(model, *batch()).backward()")
    expect(fact(page, "Weights")).to_contain_text("head.weight")
    expect(page.locator(".heat > svg rect.warning")).to_have_count(1)


def stalled(folder, stall, **options):
    def program(rank):
        group = rank.group()
        for step in rank.steps():
            stall(rank, step)
            distributed.all_reduce(torch.ones(1), group=group)

    ranks.run(folder, program, **options)


def test_a_hang_says_who_waits_for_whom_and_where_that_rank_is(report, tmp_path):
    stalled(tmp_path, lambda rank, step: rank.is_odd(step) and ranks.never(), stuck=[1])
    page = report()
    expect(page.get_by_role("row").nth(1).get_by_role("cell")).to_contain_text(["0, 2", "all_reduce", "rank 1"])
    expect(page.locator(".card li").first).to_contain_text("stalls/ranks.py")
    expect(fact(page, "Node")).to_have_count(0)
    expect(plot(page, "Loss").locator("line.fault title")).to_have_text(f"Fault at step {ranks.AT}: hang")


def test_a_crash_has_its_error_and_the_ranks_that_followed(report, tmp_path):
    stalled(tmp_path, lambda rank, step: rank.is_odd(step) and int("<b>"))
    page = report()
    expect(fact(page, "Error")).to_have_text("ValueError: invalid literal for int() with base 10: '<b>'")
    expect(fact(page, "Lost contact")).to_have_text("ranks 0, 2")


def test_a_dead_rank_is_named(report, tmp_path):
    stalled(tmp_path, lambda rank, step: rank.is_odd(step) and os.kill(os.getpid(), signal.SIGKILL))
    page = report()
    expect(page.locator(".card > p").first).to_contain_text("Fault at rank 1")
    expect(page.locator(".card > p").first).to_contain_text("dead rank")
    expect(page.locator(".lead")).to_contain_text("Rank 1 died")


def test_a_straggler_has_its_time_and_is_not_called_healthy(report, tmp_path):
    stalled(tmp_path, lambda rank, step: time.sleep(0.5 * (rank.number == 1)))
    page = report()
    assert float(fact(page, "Own work").inner_text().split()[0]) >= 0.5
    expect(page.locator(".badge")).to_have_text("no fault, 1 warning")
    expect(page.get_by_text("Key histories")).to_have_count(0)
