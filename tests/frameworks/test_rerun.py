"""The exact operator and line from one run at any level, and a job that is none the wiser."""

import contextlib
import copy
import random
import re
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import _get_current_dispatch_mode

import dumpline
from dumpline.capture.pytorch import device, loop_calls, tensor_tracker
from tests.frameworks.recorded import LEVELS, Gate, Net, batch, faults, learn, line_of, seeded, train

LOG, ROOT = line_of(Gate, "torch.log"), line_of(Gate, "torch.sqrt")
OPERATORS = {"forward": ("/log-op", LOG), "backward": ("/SqrtBackward0/div-op", ROOT)}
CALLS = Counter()
COUNTER = torch.zeros(())
SCALE = torch.ones((), requires_grad=True)


def fault_at(model, fault, at=1):
    return lambda step: setattr(model.block.gate, "fault", fault * (step == at))


def fault_of(tmp_path):
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1)
    [found] = faults(run)
    assert not run.verdict.problems
    return found


def assert_exact(found, fault, step=1):
    operator, line = OPERATORS[fault]
    assert (found.step, found.source, found.evidence["certain"]) == (step, line, True)
    assert f"block.gate{operator}" in found.node
    assert found.evidence["rerun"] == "repeated" and "to_settle" not in found.evidence


@pytest.mark.parametrize("fault", OPERATORS)
@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_the_default_level_names_the_operator_and_its_line(tmp_path, fault, reentrant, autocast):
    model = seeded(Net, reentrant)
    with torch.autocast("cpu", torch.bfloat16, autocast, cache_enabled=False):
        train(model, tmp_path / "dump", before=fault_at(model, fault))
    found = fault_of(tmp_path)
    assert_exact(found, fault)
    assert found.evidence["tensor"]["dtype"] == ("bfloat16" if autocast else "float32")


@pytest.mark.parametrize("fault", OPERATORS)
@pytest.mark.parametrize("level", ["light", "module"])
def test_the_accelerator_path_names_the_operator_too(tmp_path, monkeypatch, fault, level):
    monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", False)
    monkeypatch.setattr(device, "SMALL_BYTES", 0)
    model = seeded()
    train(model, tmp_path / "dump", 6, fault_at(model, fault, at=4), level=level)
    assert_exact(fault_of(tmp_path), fault, step=4)


def test_a_gradient_that_leaves_only_negative_infinity_in_a_weight_has_its_line(tmp_path):
    model = nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump"):
        output = model(torch.ones(1))
        (output - output.detach()).sqrt().backward()
        optimizer.step()
    assert model.weight.item() == -torch.inf
    assert fault_of(tmp_path).node == "Gradients/loop/sqrt/SqrtBackward0-op0"


def test_the_rerun_draws_the_same_dropout_and_keeps_the_inputs_and_the_batch(tmp_path):
    model, seen, features = seeded(), [], []
    model.block.gate.register_forward_pre_hook(lambda module, args: seen.append(args[0].detach().clone()))
    model.register_forward_pre_hook(lambda module, args: features.append(args[0]))
    train(model, tmp_path / "dump", steps=2, before=fault_at(model, "forward"))
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1)
    [found] = faults(run)
    assert len(seen) == 4 and (seen[2] == 0).any()
    assert np.array_equal(run.value(f"{found.node}:input:0", step=1).read(), seen[2])
    assert np.array_equal(run.value("Input/features", step=1).read(), features[1])
    assert found.evidence["within"] == "block.gate/Gate-op0"
    assert [link["node"] for link in found.evidence["chain"]][:2] == [found.node, "block.gate/Gate-op0"]


class Root(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4, bias=False)

    def forward(self, x):
        length = self.linear(x).square().sum(1).sqrt()
        return {"loss": length.mean(), "length": length}


def test_the_micro_batch_at_fault_is_run_again_with_the_gradients_that_it_had(tmp_path):
    model = seeded(Root)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump"):
        for step in range(2):
            for micro_batch in range(3):
                x = torch.randn(5, 4)
                x[2] *= (step, micro_batch) != (1, 1)
                output = model(x)
                (output["loss"] + output["length"].max()).backward()
            optimizer.step()
    found = fault_of(tmp_path)
    assert (found.step, found.evidence["micro_batch"], found.source) == (1, 1, line_of(Root, ".sqrt()"))
    assert found.evidence["tensor"]["pos_inf_count"] == 1
    assert found.evidence["inputs"][0]["min"] == pytest.approx(0.2)


def compile_blocks(model):
    model.block = torch.compile(model.block, backend="aot_eager", fullgraph=True)
    return model


COMPILERS = {
    "whole": lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
    "whole in place": lambda model: model.compile(backend="aot_eager", fullgraph=True) or model,
    "block": compile_blocks,
    "block in place": lambda model: model.block.compile(backend="aot_eager", fullgraph=True) or model,
}


@pytest.mark.parametrize(
    ("how", "late", "fault", "level"),
    [
        *((how, late, "forward", "module") for how in COMPILERS for late in (False, True)),
        *((how, True, "backward", level) for how in ("whole", "block in place") for level in LEVELS),
    ],
)
def test_a_compiled_model_is_run_again_eagerly(tmp_path, how, late, fault, level):
    torch.compiler.reset()
    model = seeded()
    gate, optimizer = model.block.gate, torch.optim.AdamW(model.parameters())
    called = model if late else COMPILERS[how](model)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level=level):
        called = COMPILERS[how](model) if late else called
        for step in range(2):
            gate.fault = fault * step
            learn(called)
            optimizer.step()
    assert_exact(fault_of(tmp_path), fault)
    assert len(torch.load(save(model, tmp_path), weights_only=False).state_dict()) == 8


def save(model, folder):
    torch.save(model, folder / "model.pt")
    return folder / "model.pt"


class Cache:
    def __init__(self):
        self.keys, self.total = [], torch.zeros(())


class Stateful(nn.Module):
    """It changes all that a forward pass can change."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.gate = nn.Embedding(5, 4, max_norm=0.5), nn.BatchNorm1d(4), Gate()
        self.calls, self.history, self.cache = 0, {"means": []}, Cache()
        self.generator, self.numbers = torch.Generator().manual_seed(1), np.random.default_rng(1)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, tokens, given):
        CALLS["forward"] += 1
        x = F.dropout(self.norm(self.embed(tokens)), 0.2) * SCALE
        x = x + torch.rand(4, generator=self.generator) + random.random() + np.random.rand() + self.numbers.random()
        self.calls += 1
        self.seen += 1
        COUNTER.add_(1)
        self.embed.weight.data.mul_(0.9)
        self.history["means"].append(x.mean().item())
        for cache in (self.cache, given):
            cache.keys.append(x.detach())
            cache.total += 1
        return self.gate(torch.tanh(x - 1.5))


def stateful_job(path, fault):
    model, given = seeded(Stateful), Cache()
    random.seed(0), np.random.seed(0), COUNTER.zero_(), CALLS.clear()
    SCALE.grad = None
    model.gate.register_forward_hook(lambda *_: CALLS.update(["hook"]))
    model.embed.weight.register_hook(lambda _: CALLS.update(["gradient hook"]))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=path) if path else contextlib.nullcontext():
        for step in range(2):
            model.gate.fault = fault * step
            model(torch.tensor([0, 1, 2, 1]), given).prod().backward()
            optimizer.step()
    tensors = [*model.state_dict().values(), *(weight.grad for weight in model.parameters()), SCALE.grad, COUNTER]
    tensors += [torch.get_rng_state(), model.generator.get_state(), model.cache.total, given.total, *given.keys]
    plain = model.calls, model.history, len(model.cache.keys), model.numbers.random(), random.random(), np.random.rand()
    return [tensor.numpy().tobytes() for tensor in tensors], plain, CALLS["hook"], CALLS["gradient hook"]


@pytest.mark.parametrize("fault", OPERATORS)
def test_a_rerun_leaves_no_trace_in_the_job(tmp_path, fault):
    assert stateful_job(None, fault) == stateful_job(tmp_path / "dump", fault)
    assert CALLS["forward"] == 3
    assert fault_of(tmp_path).source == OPERATORS[fault][1]


class Flaky(nn.Module):
    def __init__(self, then=None):
        super().__init__()
        self.linear, self.then = nn.Linear(4, 3), then

    def forward(self, x):
        CALLS["forward"] += 1
        if CALLS["forward"] == 3 and self.then:
            raise self.then
        return self.linear(x) * (torch.nan if CALLS["forward"] == 2 else 1)


def test_a_rerun_that_is_finite_says_that_the_fault_did_not_repeat(tmp_path):
    CALLS.clear()
    train(seeded(Flaky), tmp_path / "dump", steps=2)
    found = fault_of(tmp_path)
    assert (found.node, found.evidence["rerun"]) == ("Flaky/Flaky-op0", "did not repeat")
    assert found.summary.endswith("did not repeat when the call was run again on the same inputs and weights")
    assert "hardware" in found.evidence["advice"]


@pytest.mark.parametrize(
    ("error", "reason"), [(KeyError("x"), "it raised KeyError"), (torch.OutOfMemoryError(), "it ran out of memory")]
)
def test_a_rerun_that_fails_leaves_the_block_and_the_batch(tmp_path, error, reason):
    CALLS.clear()
    model = seeded(Flaky, error)
    assert len(train(model, tmp_path / "dump", steps=3)) == 3
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1)
    [found] = faults(run)
    assert (found.node, found.evidence["rerun"]) == ("Flaky/Flaky-op0", f"abandoned, because {reason}")
    assert run.value("Input/x", step=1).shape == (6, 4) and not run.verdict.problems


class FlakyBackward(Net):
    def forward(self, features):
        CALLS["forward"] += 1
        self.block.gate.fault = "backward" * (CALLS["forward"] == 2)
        return super().forward(features) * (SCALE if self.reads_global else 1)


@pytest.mark.parametrize(("reads_global", "outcome"), [(False, "did not repeat"), (True, "abandoned")])
def test_only_a_whole_backward_pass_shows_that_a_fault_did_not_repeat(tmp_path, reads_global, outcome):
    CALLS.clear()
    model = seeded(FlakyBackward)
    model.reads_global = reads_global
    train(model, tmp_path / "dump", steps=2)
    assert fault_of(tmp_path).evidence["rerun"].startswith(outcome)


def test_a_fault_that_a_hook_makes_is_not_put_down_to_the_hardware_first(tmp_path):
    model = seeded()
    model.block.fc.register_forward_hook(lambda module, args, output: output / 0)
    train(model, tmp_path / "dump", steps=1)
    found = fault_of(tmp_path)
    assert found.summary.endswith("but without the job's hooks")
    assert found.evidence["advice"].startswith("Look first at the job's hooks")


def test_overwritten_arguments_are_not_run_again(tmp_path):
    model, features = seeded(), torch.zeros(6, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump"):
        model.block.gate.fault = "forward"
        learn(model, features.normal_())
        features.zero_()
        optimizer.step()
    assert fault_of(tmp_path).evidence["rerun"] == "abandoned, because its arguments had been overwritten"


class Counted(Net):
    def forward(self, features):
        CALLS["forward"] += 1
        return super().forward(features)


@pytest.mark.parametrize(("options", "reruns"), [({}, 3), ({"rerun": False}, 0)])
def test_a_job_that_goes_on_failing_is_run_again_only_a_few_times(tmp_path, options, reruns):
    CALLS.clear()
    model = seeded(Counted)
    model.block.gate.fault, optimizer = "forward", torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", **options):
        for _ in range(8):
            learn(model)
            optimizer.zero_grad()
            optimizer.step()
    assert CALLS["forward"] == 8 + reruns
    assert fault_of(tmp_path).node == f"block.gate/{'log' if reruns else 'Gate'}-op0"


@pytest.mark.parametrize("fused", [False, True])
def test_steps_that_a_scaler_skips_are_not_run_again(tmp_path, fused):
    CALLS.clear()
    model, scaler = seeded(Counted), torch.amp.GradScaler("cpu", 2.0**22)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump"):
        for _ in range(10):
            x, labels = batch()
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(model(x), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert CALLS["forward"] == 10 and scaler.get_scale() < 2.0**20


def test_weights_that_are_updated_by_hand_are_still_those_that_made_the_fault(tmp_path):
    model = seeded()
    with dumpline.Recorder(model, path=tmp_path / "dump") as recorder:
        for step in range(3):
            fault_at(model, "backward")(step)
            learn(model)
            for weight in model.parameters():
                weight.data -= 0.1 * weight.grad
            recorder.step()
    assert_exact(fault_of(tmp_path), "backward")


def test_a_job_that_stops_at_a_bad_loss_gets_the_line_too(tmp_path):
    model = seeded()
    with dumpline.Recorder(model, torch.optim.AdamW(model.parameters()), path=tmp_path / "dump"):
        model.block.gate.fault = "forward"
        model(batch()[0])
    assert_exact(fault_of(tmp_path), "forward", step=0)


def standardised(x, bad):
    return (x - x.mean(0)) / (x * (not bad)).std(0)


def distance(output, bad):
    return (output * (not bad)).square().sum().sqrt()


class Reference(nn.Module):
    def forward(self, x, bad):
        return torch.log(x[:, :3].abs() + (-9 if bad else 1))


class Normalised(torch.optim.SGD):
    bad = False

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            update = weight.grad * (not self.bad)
            update.div_(update.norm())
            weight.sub_(update, alpha=0.1)


OUTSIDE = {
    "data": ("loop/div-op", line_of(standardised, "std"), "its divisor holds 4 zeros"),
    "loss": ("Gradients/loop/.*SqrtBackward0", line_of(distance, "sqrt"), "its forward input has a minimum of 0"),
    "reference": ("loop/log-op", line_of(Reference, "log"), "its input has a minimum of -"),
    "optimizer": ("Optimizer/div-op", line_of(Normalised, "div_"), "its divisor holds 1 zero"),
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("where", OUTSIDE)
def test_code_outside_the_model_is_followed_as_it_runs(tmp_path, where, level):
    model, reference = seeded(), Reference()
    optimizer = Normalised(model.parameters())
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level=level):
        for step in range(3):
            bad = where * (step == 1)
            x, optimizer.bad = standardised(batch()[0], bad == "data"), bad == "optimizer"
            with torch.no_grad():
                baseline = reference(x, bad == "reference")
            optimizer.zero_grad()
            distance(model(x) - baseline, bad == "loss").backward()
            optimizer.step()
    found, (node, line, words) = fault_of(tmp_path), OUTSIDE[where]
    assert (found.step, found.source, found.evidence["certain"]) == (1, line, True)
    assert re.match(node, found.node) and words in found.summary


def test_a_call_that_cannot_be_followed_leaves_the_step_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(loop_calls, "camel", None)
    model = seeded()
    train(model, tmp_path / "dump", before=fault_at(model, "forward"))
    assert_exact(fault_of(tmp_path), "forward")


def outside_job(path):
    torch.compiler.reset()
    model, modes, graphs = seeded(), [], []
    teacher = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()

    def backend(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return lambda *args: modes.append(_get_current_dispatch_mode()) or graph(*args)

    criterion = torch.compile(lambda output: output.tanh().prod(), backend=backend, fullgraph=True)
    model.first.weight.register_hook(lambda _: modes.append(_get_current_dispatch_mode()))
    optimizer = torch.optim.AdamW(model.parameters())
    with dumpline.Recorder(model, optimizer, path=path) if path else contextlib.nullcontext():
        for _ in range(3):
            with torch.no_grad():
                features = teacher(torch.randn(2, 3, 4)).flatten(0, 1)
            with torch.device("cpu"):
                output = model(copy.deepcopy(features))
            (criterion(output) + output.prod()).backward()
            optimizer.step()
    assert not torch.overrides._get_current_function_mode_stack()
    return [weight.detach().numpy().tobytes() for weight in model.parameters()], graphs, modes


def test_the_job_can_set_and_unset_a_default_device_meanwhile(tmp_path):
    train(seeded(), tmp_path, steps=4, before=lambda step: torch.set_default_device("cpu" if step < 3 else None))
    assert not torch.overrides._get_current_function_mode_stack()


def test_following_the_loop_changes_no_result_and_no_compiled_graph(tmp_path):
    weights, graphs, modes = outside_job(tmp_path)
    assert (weights, graphs, modes) == outside_job(None)
    assert len(graphs) == 1 and modes == [None] * 6
