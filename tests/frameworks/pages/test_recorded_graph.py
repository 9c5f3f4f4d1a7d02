"""The graph of a recorded job, in Chromium."""

import pytest
import torch
from playwright.sync_api import expect
from torch import nn

import dumpline
from tests.frameworks.recorded import LEVELS, seeded, train
from tests.web.browser import settle

CALLS = {
    "one tensor": lambda model, x: model(input_ids=x, labels=x),
    "labels first": lambda model, x: model(labels=x, input_ids=x),
    "views of one batch": lambda model, x: model(x[:, :-1], labels=x[:, 1:]),
}


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 4), nn.Linear(4, 9)

    def forward(self, input_ids=None, labels=None):
        return nn.functional.cross_entropy(self.head(self.embed(input_ids)).transpose(1, 2), labels)


@pytest.mark.parametrize("way", CALLS)
@pytest.mark.parametrize(("level", "node"), [("operator", "embed/embedding-op0"), ("module", "embed/Embedding-op0")])
def test_the_embedding_reads_the_ids_though_the_labels_share_their_memory(open_page, store, tmp_path, level, node, way):
    model = seeded(Language)
    optimizer, ids = torch.optim.SGD(model.parameters(), 0.1), torch.randint(9, (2, 5))
    with dumpline.Recorder(model, optimizer, path=tmp_path / "job", level=level):
        CALLS[way](model, ids).backward()
        optimizer.step()
    run = dumpline.analyze(tmp_path / "job", store=store, concurrency=1)
    inputs = open_page(f"runs/job/graph?node={node}").get_by_role("region", name="Inputs")
    expect(inputs.locator("a[title^='Input/']")).to_have_text(["Input/input_ids"])
    assert run.tensors(match="Input/labels").num_rows == 1


@pytest.mark.parametrize("level", LEVELS)
def test_the_layers_before_a_fault_are_clean_and_their_weights_show_the_update(open_page, store, tmp_path, level):
    train(unrecorded := seeded(), steps=2)
    model, highest = seeded(), unrecorded.first.weight.max().item()

    def before(step):
        model.block.gate.fault = "forward" if step == 2 else ""

    train(model, tmp_path / "job", steps=4, before=before, level=level)
    run = dumpline.analyze(tmp_path / "job", store=store, concurrency=1)
    assert run.node("first.weight", step=2).as_read["max"].to_pylist() == [highest]

    page = open_page("runs/job/graph?node=first.weight&step=2")
    weight, outputs = page.locator(".box[title='first.weight']"), page.get_by_role("region", name="Outputs")
    expect(weight).to_contain_class("finite after-update")
    expect(outputs.locator(".tensor-line")).to_contain_text([f"max {highest:.3f}"[:-1], "After the update"])
    expect(outputs.locator(".bad")).to_have_text(["32 NaN"])
    page.keyboard.press("Escape")
    expect(page.locator(".box.scope[title$=first]")).to_contain_class("finite after-update")
    expect(page.locator(".box.scope[title$=head]")).to_contain_class("non-finite")

    page.get_by_role("button", name="Next step").click()
    expect(page.locator(".box.scope[title$=first]")).to_contain_class("non-finite")
    expect(page.locator(".box.after-update")).to_have_count(0)


def test_a_node_stays_open_at_a_step_that_has_another_variant_of_the_graph(open_page, store, tmp_path):
    model = seeded()
    train(
        model,
        tmp_path / "job",
        before=lambda step: setattr(model.block.gate, "fault", "forward" * (step == 2)),
        level="module",
    )
    dumpline.analyze(tmp_path / "job", store=store, concurrency=1)
    page = open_page("runs/job/graph?node=graph_0/head/Linear-op0&step=1")
    settle(page)
    page.get_by_role("button", name="Next step").click()
    expect(page.get_by_role("region", name="Outputs").locator(".bad")).to_have_text("18 NaN")
