"""A rerun of a model that has state, or that leaves a part of the loss behind."""

import contextlib
import functools
import io
import itertools
import logging
import queue
import threading
from array import array
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import dumpline
from dumpline.capture.pytorch import module_state
from tests.frameworks.recorded import line_of, seeded
from tests.frameworks.test_rerun import fault_of

BAD = 5
PARTS = []
BOTH_LEVELS = pytest.mark.parametrize("level", ["light", "module"])


def run(model, path, level="light", loss=lambda model, x, k: model(x, k).square().mean(), micro_batches=1):
    """`k` is zero at one step, and the job survives it."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with dumpline.Recorder(model, optimizer, path=path / "dump", level=level) if path else contextlib.nullcontext():
        for step in range(BAD + 3):
            optimizer.zero_grad()
            for _ in range(micro_batches):
                loss(model, torch.randn(6, 4), torch.tensor(float(step != BAD))).backward()
            for weight in model.parameters() if step == BAD and getattr(model, "survives", False) else ():
                weight.grad.zero_()
            optimizer.step()
    return [weight.detach().numpy().tobytes() for weight in model.parameters()]


def assert_named(tmp_path, owner, *, certain=True):
    found = fault_of(tmp_path)
    assert (found.step, found.source) == (BAD, line_of(owner, "# the fault"))
    assert (found.evidence["rerun"], found.evidence["certain"]) == ("repeated", certain)
    return found


class Layer(nn.Module):
    def __init__(self, **attributes):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        for name, value in attributes.items():
            setattr(self, name, value)


class Normalised(Layer):
    def forward(self, x, k):
        return self.norm(self.linear(x) / k)  # the fault


@BOTH_LEVELS
@pytest.mark.parametrize(("is_compiled", "micro_batches"), [(False, 1), (True, 1), (True, 2)])
def test_running_statistics_that_the_fault_has_spoilt_do_not_hide_it(tmp_path, level, is_compiled, micro_batches):
    torch.compiler.reset()
    model = seeded(lambda: Normalised(norm=nn.BatchNorm1d(4)))
    run(
        torch.compile(model, backend="aot_eager") if is_compiled else model,
        tmp_path,
        level,
        micro_batches=micro_batches,
    )
    assert_named(tmp_path, Normalised)


class Recurrent(Layer):
    hidden = 0.0

    def forward(self, x, k):
        hidden = (self.linear(x) + self.hidden).tanh() * k / k  # the fault
        self.hidden = hidden.detach()
        return hidden


class Centred(Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(4))

    def forward(self, x, k):
        hidden = (self.linear(x) - self.centre) * k / k  # the fault
        self.centre.lerp_(hidden.detach().mean(0), 0.1)
        return hidden


class Counting(Layer):
    calls = 0

    def forward(self, x, k):
        self.calls += 1
        innocent = self.linear(x) / (BAD + 2 - self.calls)
        return innocent / k  # the fault


@BOTH_LEVELS
@pytest.mark.parametrize("kind", [Recurrent, Centred, Counting])
def test_a_rerun_starts_from_the_state_that_the_call_found(tmp_path, kind, level):
    run(seeded(kind), tmp_path, level)
    assert_named(tmp_path, kind)


def test_a_buffer_that_was_too_large_to_copy_is_no_reason_to_suspect_the_hardware(tmp_path, monkeypatch):
    monkeypatch.setattr(module_state, "COPIED_BYTES", 0)
    run(seeded(Centred), tmp_path)
    found = fault_of(tmp_path)
    assert found.node == "Centred/Centred-op0" and found.evidence["rerun"].startswith("abandoned")
    assert "advice" not in found.evidence


class Scheduled(Layer):
    def forward(self, x, k):
        self.seen.append(None)
        return self.linear(x) / (k if self.reads_k else BAD + 1 - len(self.seen))  # the fault


def test_an_operator_that_was_found_without_the_state_is_uncertain(tmp_path):
    run(seeded(lambda: Scheduled(seen=[], reads_k=True)), tmp_path)
    assert "lacked state" in assert_named(tmp_path, Scheduled, certain=False).summary


def test_a_finite_rerun_without_the_state_does_not_say_that_the_fault_did_not_repeat(tmp_path):
    run(seeded(lambda: Scheduled(seen=[], reads_k=False)), tmp_path)
    assert fault_of(tmp_path).evidence["rerun"].startswith("abandoned, because it lacked state")


class Drawing(Layer):
    def forward(self, x, k):
        return self.linear(x) * self.draw(self.source) / k  # the fault


@dataclass(slots=True)
class Slotted:
    count: int = 0


def counted(box):
    box.count += 1
    return box.count


def added(bank):
    bank[0] += 1
    return float(bank[0])


def closure():
    count = 0

    def draw():
        nonlocal count
        return (count := count + 1)

    return draw


def innermost(nest):
    return innermost(nest[0]) if isinstance(nest[0], list) else added(nest)


def filled_queue():
    numbers = queue.Queue()
    for number in range(BAD + 3):
        numbers.put(1 + number)
    return numbers


def call(function):
    return function()


SOURCES = {
    "iterator": (lambda: itertools.cycle([1.0, 2.0, 3.0]), next, "cycle object"),
    "generator": (lambda: (number for number in range(1, 99)), next, "generator object"),
    "bound method": (lambda: itertools.count(1).__next__, call, "count object"),
    "partial": (lambda: functools.partial(next, itertools.count(1)), call, "count object"),
    "queue": (filled_queue, lambda numbers: numbers.get(), "Queue object"),
    "large array": (lambda: np.zeros(200_000), added, "large NumPy array"),
    "deep list": (lambda: functools.reduce(lambda inner, _: [inner], range(12), [0]), innermost, "list object"),
    "long list": (lambda: [0] * 200_000, added, ""),
    "array": (lambda: array("d", [0]), added, ""),
    "closure": (closure, call, ""),
    "slots": (Slotted, counted, ""),
    "namespace": (lambda: SimpleNamespace(count=0), counted, ""),
    "unregistered module": (lambda: [Layer(count=0)], lambda modules: counted(modules[0]), ""),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_rerun_leaves_any_state_alone_or_is_abandoned(tmp_path, source):
    make, draw, refusal = SOURCES[source]
    weights = [run(seeded(lambda: Drawing(source=make(), draw=draw, survives=True)), path) for path in (None, tmp_path)]
    assert weights[0] == weights[1]
    if refusal:
        assert refusal in fault_of(tmp_path).evidence["rerun"]
    else:
        assert_named(tmp_path, Drawing, certain=False)


class Equipped(Layer):
    def forward(self, x, k):
        with self.lock:
            self.log.debug("scale %s", self.config.scale)
        scale = self.config.scale * self.table[3] * self.steps[0] * self.words["7"] * self.activation(x)
        return self.linear(x.to(self.kind)) * scale / k  # the fault


def test_a_model_that_only_holds_or_reads_such_things_is_run_again(tmp_path):
    read = {"config": SimpleNamespace(scale=2), "table": np.ones(200_000), "steps": array("d", [1])}
    read |= {"words": {str(number): number for number in range(200_000)}, "activation": torch.tanh}
    read |= {"lock": threading.Lock(), "log": logging.getLogger("job"), "kind": torch.float32}
    run(seeded(lambda: Equipped(**read, file=io.StringIO(), batches=iter([1]))), tmp_path)
    assert_named(tmp_path, Equipped)


class Auxiliary(Layer):
    def forward(self, x, k):
        hidden = self.linear(x)
        part = ((hidden * hidden + 1) * k).sqrt().mean()  # the fault
        if self.way == "returned":
            return hidden, part
        self.part = part if self.way == "attribute" else self.sink(part)
        return hidden


@BOTH_LEVELS
@pytest.mark.parametrize("way", ["attribute", "returned"])
def test_a_fault_in_an_auxiliary_loss_has_its_line(tmp_path, way, level):
    def loss(model, x, k):
        hidden, part = model(x, k) if way == "returned" else (model(x, k), model.part)
        return hidden.mean() + part

    run(seeded(lambda: Auxiliary(way=way)), tmp_path, level, loss)
    assert_named(tmp_path, Auxiliary)


def test_a_hook_that_gathers_outputs_for_transformers_is_kept(tmp_path):
    class Gathering(Layer):
        def forward(self, x, k):
            self.linear(x)
            return PARTS.pop() / k  # the fault

    def gather(module, args, output):
        PARTS.append(output)

    gather.__module__, model = "transformers.utils.output_capturing", seeded(Gathering)
    model.linear.register_forward_hook(gather)
    run(model, tmp_path)
    assert_named(tmp_path, Gathering)


@BOTH_LEVELS
def test_a_loss_that_takes_a_tensor_from_the_model_unseen_is_not_blamed_for_certain(tmp_path, level):
    model = seeded(lambda: Auxiliary(way="hidden", sink=lambda part: PARTS.append(part)))
    run(model, tmp_path, level, lambda model, x, k: model(x, k).mean() + PARTS.pop())
    found = fault_of(tmp_path)
    assert (found.step, found.evidence["certain"]) == (BAD, False) and "in the model's code" in found.summary


def test_a_loss_that_is_at_fault_itself_is_named_though_it_reads_two_outputs(tmp_path):
    def loss(model, x, k):
        hidden, part = model(x, 1.0)
        return (hidden.square() * k).sqrt().mean() + part

    run(seeded(lambda: Auxiliary(way="returned")), tmp_path, loss=loss)
    found = fault_of(tmp_path)
    assert found.node.startswith("Gradients/loop/LossBackward") and found.evidence["certain"]


def test_a_penalty_on_the_weights_is_put_down_to_the_loss_and_not_the_hardware(tmp_path):
    run(
        seeded(nn.Linear, 4, 4),
        tmp_path,
        loss=lambda model, x, k: model(x).mean() + (model.weight * k).square().sum().sqrt(),
    )
    found = fault_of(tmp_path)
    assert found.node.startswith("Gradients/loop/LossBackward") and not found.evidence["certain"]
    assert "rerun" not in found.evidence and "advice" not in found.evidence
