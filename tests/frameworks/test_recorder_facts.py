"""The facts that the recorder writes on a graph's nodes."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dumpline
from tests.frameworks.recorded import LEVELS, Gate, Net, Recording, nodes_of, seeded, train

levels = pytest.mark.parametrize("level", LEVELS)
HOSTILE = ["Loss", "Functional", "Parameter", "Seed", "loop", "Input", "Gradients", "RunningStatistics", "AllReduce"]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


class Inherited(nn.Linear):
    pass


class Overridden(nn.Linear):
    def forward(self, x):
        return Doubled.apply(super().forward(x)).sin()


def one_step(path, model, level="module", loss=lambda model: model(torch.randn(6, 4)).square().mean()):
    optimizer = torch.optim.SGD(model.parameters())
    with dumpline.Recorder(model, optimizer, path=path, level=level):
        loss(model).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
        optimizer.step()
    return nodes_of(path)


@levels
def test_every_node_but_a_source_has_a_kind(tmp_path, level):
    nodes = one_step(tmp_path, nn.Sequential(seeded(), nn.BatchNorm1d(3)), level)
    assert all(("kind" in node) != node["source"] for node in nodes.values())
    kinds = {}
    for node in nodes.values():
        kinds.setdefault(node.get("kind"), set()).add(node["type"])
    own = {"AddN", "Seed", "Rescale"} if level == "module" else {"Loss"}
    assert kinds.pop("bookkeeping") == {"AccumulateGrad", "Gradient", "RunningStatistics"} | own
    assert (kinds.pop("update"), kinds.pop(None), list(kinds)) == ({"SGD"}, {"Parameter"}, [level])
    if level == "module":
        assert {"Linear", "LinearGrad", "Functional", "FunctionalGrad", "Loss", "LossGrad"} <= kinds["module"]


@pytest.mark.parametrize("name", HOSTILE)
@levels
def test_a_class_name_changes_nothing_but_names(tmp_path, level, name):
    def record(path, root, gate):
        torch.manual_seed(0)
        model = root(True)
        model.block.gate = gate()
        train(model, path, 2, lambda step: setattr(model.block.gate, "fault", "forward" * step), level=level)
        nodes = nodes_of(path, 1)
        places = {name: at for at, name in enumerate(nodes)}
        shape = [(node.get("kind"), [places[read] for read in node["reads"]]) for node in nodes.values()]
        found = Recording(path)
        return shape, found.problems, [(row["has_nan"], bool(row["path"])) for row in found.steps[1]]

    renamed = record(tmp_path / "renamed", type(name, (Net,), {}), type(name, (Gate,), {}))
    assert renamed == record(tmp_path / "plain", Net, Gate)


def test_a_mask_from_a_model_called_loss_is_no_harm(tmp_path):
    model = type("Loss", (nn.Module,), {"forward": lambda self, x: x.masked_fill(x > 0, -torch.inf)})()
    with dumpline.Recorder(model, path=tmp_path):
        model(torch.tensor([[1.0, -1.0]]))
    rows = Recording(tmp_path).steps[0]
    assert any(row["has_neg_inf"] for row in rows)
    assert not any(row["path"] for row in rows)


def test_a_module_says_whose_forward_it_runs_and_what_that_calls(tmp_path):
    nodes = one_step(tmp_path, nn.Sequential(Inherited(4, 4), Overridden(4, 4), nn.BatchNorm1d(4)))
    names = ["0/Inherited-op0", "1/Overridden-op0", "2/BatchNorm1d-op0", "Sequential/Sequential-op0"]
    assert [nodes[name].get("builtin") for name in names] == ["Linear", None, "BatchNorm1d", "Sequential"]
    assert (nodes[names[1]]["operators"], nodes[names[1]]["functions"]) == (["Sin", "Addmm", "T"], ["Doubled"])
    assert not {"functions", "autocast", "loop"} & nodes[names[0]].keys()


def test_a_module_under_autocast_has_its_dtype(tmp_path):
    def loss(model):
        with torch.autocast("cpu", torch.float16):
            hidden = model[0](torch.randn(6, 4))
        return model[1](hidden.float()).sum()

    nodes = one_step(tmp_path, nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), loss=loss)
    assert {name: node["autocast"] for name, node in nodes.items() if "autocast" in node} == {"0/Linear-op0": "float16"}
    in_loop = {name for name, node in nodes.items() if node.get("loop") and not name.startswith("Gradients/")}
    assert in_loop == {"loop/Functional-op0", "loop/Loss-op0"}


@levels
def test_an_input_that_the_loop_made_unseen_is_unnamed(tmp_path, level):
    weights = torch.full((6, 3), torch.nan)
    nodes = one_step(tmp_path, seeded(), level, lambda model: (model(torch.randn(6, 4)) * weights).sum())
    inputs = {name: node.get("unnamed") for name, node in nodes.items() if name.startswith("Input/")}
    assert inputs == {"Input/features": None, "Input/tensor": True}


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_call_names_the_call_that_it_repeats(tmp_path, reentrant):
    """The model calls one block twice, and backward repeats the second call first."""
    nodes = one_step(tmp_path, seeded(Net, reentrant), "operator")
    repeats = {name: node for name, node in nodes.items() if node.get("recomputed")}
    assert [repeats[f"Recompute/block.fc/addmm-op{number}"]["original"] for number in (0, 1)] == [
        "block.fc/addmm-op1",
        "block.fc/addmm-op0",
    ]
    assert len({node["original"] for node in repeats.values()}) == len(repeats)
    found = Recording(tmp_path)
    for name in repeats.keys() & found.nodes():
        if nodes[name]["type"] != "EmptyLike":
            assert found.row(0, name)["l2"] == found.row(0, repeats[name]["original"])["l2"], name


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_function_is_matched_in_each_micro_batch(tmp_path, reentrant):
    class Model(nn.Sequential):
        def forward(self, x):
            return checkpoint(lambda x: self[1](x.exp() + 1).log(), self[0](x), use_reentrant=reentrant)

    def loss(model):
        model(torch.randn(2, 3, 4)).sum().backward()
        return model(torch.randn(2, 3, 4)).sum()

    nodes = one_step(tmp_path, Model(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())), "operator", loss)
    repeats = {name: node for name, node in nodes.items() if node.get("recomputed")}
    assert all(nodes[node["original"]]["type"] == node["type"] for node in repeats.values())
    assert [node["original"] for node in repeats.values() if node["type"] == "Exp"] == ["Model/exp-op0"] * 2
