"""What the recorder records of real PyTorch training."""

import contextlib
import copy
import gc
import io
import math
import weakref

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

import dumpline
from dumpline.capture.pytorch import device, tensor_tracker, updates
from dumpline.errors import BadArgument
from tests.frameworks.recorded import LEVELS, Gate, Net, Recording, batch, faults, learn, line_of, place, seeded, train

levels = pytest.mark.parametrize("level", LEVELS)
TENSORS = dumpline.DumpConfig.preset("sync")


@pytest.fixture(autouse=True)
def _no_recorder_failure(caplog):
    yield
    assert not [each.message for each in caplog.get_records("call") if "failed" in each.message]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job"


@pytest.fixture
def analyze(path, tmp_path):
    return lambda: dumpline.analyze(path, store=tmp_path / "store")


def strike(model, fault, at=1):
    return lambda step: setattr(model.block.gate, "fault", fault if step == at else "")


def assert_measures(row, tensor):
    values = tensor.detach().double().numpy()
    assert (row["shape"], row["min"], row["max"]) == (list(values.shape), values.min(), values.max())
    assert row["l2"] == pytest.approx(np.linalg.norm(values.ravel()), rel=1e-6)


@levels
def test_rows_hold_the_statistics_of_the_jobs_own_tensors(path, level):
    model, (x, labels) = seeded(), batch()
    model.first.bias.requires_grad_(False)
    optimizer, old, kept = torch.optim.SGD(model.parameters(), 0.5), model.head.weight.detach().clone(), []
    model.head.register_forward_pre_hook(lambda module, args: kept.append(args[0]) or args[0].retain_grad())
    with dumpline.Recorder(model, optimizer, path=path, level=level):
        loss = nn.functional.cross_entropy(logits := model(x), labels)
        loss.backward()
        unclipped = model.head.weight.grad.clone()
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
    found = Recording(path)
    head = "head/Linear-op0" if level == "module" else "head/addmm-op0"
    back = "Gradients/head/LinearBackward-op0" if level == "module" else "Gradients/head/AddmmBackward0/mm-op0"
    for node, tensor in {
        "Input/features": x,
        head: logits,
        "loop/Loss-op0": loss,
        back: kept[0].grad,
        "Gradients/head.weight/AccumulateGrad-op0": unclipped,
        "Gradients/head.weight/Gradient-op0": model.head.weight.grad,
        "Optimizer/head.weight/SGD-op0": model.head.weight - old,
        "head.weight": model.head.weight,
    }.items():
        assert_measures(found.row(0, node), tensor)
    assert_measures(found.row(0, *((head, "input", 1) if level == "module" else ("head/t-op0", "input", 0))), old)
    assert found.row(0, "head.weight")["fingerprint"] == int(dumpline.stats(model.head.weight.detach()).fingerprint, 16)
    assert [found.row(0, name)["details"]["frozen"] for name in ("first.bias", "head.bias")] == [True, False]
    assert found.row(0, "Optimizer/head.weight/SGD-op0")["details"]["lr"] == 0.5
    assert not found.problems
    assert {row["path"] for row in found.steps[0]} == {None}


@levels
def test_edges_lead_from_the_batch_to_each_update_and_never_back(path, level):
    train(seeded(), path, level=level)
    found = Recording(path)
    assert len(found.flows) == 1
    upstream = found.ancestors("Optimizer/first.weight/AdamW-op0")
    assert {"Input/features", "first.weight", "head.weight", "block.norm.bias"} <= upstream
    assert "Gradients/head.weight/AccumulateGrad-op0" not in upstream
    fc = "block.fc/Linear-op{}" if level == "module" else "block.fc/addmm-op{}"
    assert fc.format(0) in found.ancestors(fc.format(1))
    assert not {"head.weight", fc.format(1)} & found.ancestors(fc.format(0))
    summed = found.ancestors("Gradients/block.fc.bias/AccumulateGrad-op0")
    shares = (
        "Gradients/block.fc/LinearBackward-op{}" if level == "module" else "Gradients/block.fc/AddmmBackward0/sum-op{}"
    )
    assert {shares.format(0), shares.format(1)} <= summed
    flow = found.graphs[0]
    assert flow.updates[flow.graph.positions["Optimizer/head.bias/AdamW-op0"]][0] == flow.graph.positions["head.bias"]


def test_a_residual_connection_is_an_edge_at_the_module_level(path):
    train(seeded(), path)
    found = Recording(path)
    assert {"block.norm/LayerNorm-op0", "block/Block-op0"} <= found.readers("first/Linear-op0")
    assert {each for each in found.readers("block.drop/Dropout-op0") if "Gradients" not in each} == {
        "block/Functional-op0"
    }
    assert found.readers("Gradients/first/LinearSum-op0") == {"Gradients/first/LinearBackward-op0"}


@pytest.mark.parametrize(
    ("level", "fault", "node", "text"),
    [
        ("module", "forward", "block.gate/Gate-op0", "def forward"),
        ("operator", "forward", "block.gate/log-op0", "torch.log"),
        ("module", "backward", "Gradients/block.gate/GateBackward-op1", "def forward"),
        ("operator", "backward", "Gradients/block.gate/SqrtBackward0/div-op0", "torch.sqrt"),
    ],
)
def test_a_fault_is_named_with_its_line_and_its_tensors_are_kept(path, analyze, level, fault, node, text):
    model = seeded()
    train(model, path, before=strike(model, fault), level=level, rerun=False)
    run = analyze()
    [finding] = faults(run)
    assert (finding.step, finding.node, finding.source) == (1, node, line_of(Gate, text))
    assert not np.isfinite(run.value(f"{node}:{finding.evidence['tensor']['slot']}", step=1).read()).all()
    assert np.isfinite(run.value(f"{node}:input:0", step=1).read()).all()
    assert run.value("Input/features", step=1).read().shape == (6, 4)
    assert {file.name.split(".")[0] for file in path.rglob("*.values_*")} == {"step_1"}
    assert run.graph().node(node).name == node


def test_evidence_stays_within_its_budget(path):
    model = seeded()
    train(model, path, before=strike(model, "forward"), evidence_bytes=400)
    [file] = path.rglob("*.values_*")
    assert 0 < sum(each.nbytes for name, each in load_file(file).items() if name != "index") <= 400


@levels
def test_an_update_that_makes_nan_is_the_cause(path, analyze, level):
    model = seeded(nn.Embedding, 9, 4).half()
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-8)
    with dumpline.Recorder(model, optimizer, path=path, level=level):
        model(torch.tensor([1, 2])).float().sum().backward()
        optimizer.step()
    run = analyze()
    assert [each.node for each in faults(run)] == ["Optimizer/weight/Adam-op0"]
    assert np.isfinite(run.value("Optimizer/weight/Adam-op0:input:1", step=0).read()).all()


@pytest.mark.parametrize("host", [True, False])
@levels
def test_bad_data_is_traced_to_its_micro_batch_and_row(path, analyze, level, host, monkeypatch):
    monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", host)
    model, data = seeded(), torch.randn(24, 4)
    data[2 * 6 + 4, 1] = math.nan
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=path, level=level):
        for start in range(0, 24, 6):
            learn(model, data[start : start + 6])
        optimizer.step()
    found = Recording(path)
    details = [found.row(0, "Input/features", occurrence=turn)["details"] for turn in range(4)]
    assert details == [{"micro_batch": turn} | ({"first_bad_row": 4} if turn == 2 else {}) for turn in range(4)]
    by_turn = [{place(row)[:3] for row in found.steps[0] if row["occurrence"] == turn} for turn in range(4)]
    assert by_turn[1] == by_turn[2] == by_turn[3] < by_turn[0]
    run = analyze()
    assert [each.node for each in faults(run)] == ["Input/features"]
    np.testing.assert_array_equal(run.value("Input/features", step=0, occurrence=2).read(), data[12:18])


@pytest.mark.parametrize("reentrant", [False, True])
@levels
def test_checkpointing_changes_no_name_and_no_value(tmp_path, level, reentrant):
    assert train(seeded(), tmp_path / "a", level=level) == train(seeded(Net, reentrant), tmp_path / "b", level=level)
    plain, saving = Recording(tmp_path / "a"), Recording(tmp_path / "b")
    assert len({place(row) for row in saving.steps[2]}) == len(saving.steps[2])
    shown = [
        {place(row): (row["min"], row["max"]) for row in each.steps[2] if not row["details"].get("recomputed")}
        for each in (plain, saving)
    ]
    if reentrant:  # it adds a shared weight's gradients up in `.grad`, one call at a time
        shown = [{key: each for key, each in rows.items() if not summing(key[0])} for rows in shown]
    assert shown[0] == shown[1]
    assert "block.fc.weight" in saving.ancestors("Optimizer/first.weight/AdamW-op0")
    assert any("Recompute/" in name for name in saving.nodes()) == (level == "operator")


def summing(node):
    return node.startswith("Gradients/block.") and ("AccumulateGrad" in node or "/add-op" in node)


class Language(nn.Module):
    """Attention with a mask, dropout, tied weights, a batch norm, a frozen fused layer and writes in place."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(20, 16), nn.Linear(16, 20)
        self.frozen, self.layer = (nn.TransformerEncoderLayer(16, 2, 32, batch_first=True) for _ in range(2))
        self.local = nn.Sequential(nn.Conv1d(16, 16, 3, padding=1), nn.BatchNorm1d(16), nn.ReLU(inplace=True))
        self.memory, self.head.weight = nn.LSTM(16, 16, batch_first=True), self.words.weight
        self.frozen.eval().requires_grad_(False)
        self.register_buffer("mask", torch.full((5, 5), -math.inf).triu(1))

    def forward(self, tokens):
        with torch.no_grad():
            context = self.frozen(self.words(tokens))
        x = self.layer(self.words(tokens) + context, src_mask=self.mask)
        halves = torch.empty_like(x)
        with torch.autocast("cpu", enabled=False):  # on some processors, PyTorch's LSTM fails in bfloat16
            remembered = self.memory(x.float())[0]
        halves[..., :8], halves[..., 8:] = remembered[..., :8], self.local(x.mT).mT[..., 8:]
        return {"logits": self.head(halves)}


def speak(path, dtype=None, **options):
    model, losses = seeded(Language), []
    optimizer = torch.optim.AdamW(model.parameters())
    with dumpline.Recorder(model, optimizer, path=path, **options) if path else contextlib.nullcontext():
        for _ in range(3):
            tokens = torch.randint(20, (4, 5))
            optimizer.zero_grad()
            with torch.autocast("cpu", dtype, enabled=bool(dtype)):
                loss = nn.functional.cross_entropy(model(tokens)["logits"].flatten(0, 1), tokens.flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            with torch.inference_mode():
                losses += [loss.item(), model.eval()(tokens)["logits"].sum().item()]
            model.train().frozen.eval()
    return losses, [each.tolist() for each in model.state_dict().values()]


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"level": "operator"}, {"config": TENSORS}], ids=[*LEVELS, "tensors"])
def test_training_is_bit_identical_and_healthy(path, analyze, options, dtype):
    assert speak(path, dtype, **options) == speak(None, dtype)
    verdict = analyze().verdict
    assert (verdict.status, verdict.steps) == ("healthy", [0, 1, 2])
    assert {row["occurrence"] for row in Recording(path).steps[1]} == {0}
    assert bool(list(path.rglob("*.values_*"))) == ("config" in options)


@pytest.mark.parametrize("small_bytes", [0, device.SMALL_BYTES])
@levels
def test_the_accelerator_path_agrees_with_the_kernel_and_transfers_twice(tmp_path, level, small_bytes, monkeypatch):
    losses = speak(tmp_path / "kernel", torch.bfloat16, level=level)
    monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", False)
    monkeypatch.setattr(device, "SMALL_BYTES", small_bytes)
    transfers, to_host = [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: transfers.append(1) or to_host(tensor))
    assert speak(tmp_path / "device", torch.bfloat16, level=level) == losses
    assert len(transfers) == 2 * 3
    expected, found = (Recording(tmp_path / name).steps[2] for name in ("kernel", "device"))
    for one, other in zip(expected, found, strict=True):
        assert None not in (other["has_nan"], other["has_pos_inf"], other["has_neg_inf"])
        assert other["max"] == one["max"]
        for name in ("mean", "abs_mean", "std", "l2"):
            assert other.pop(name) in (None, pytest.approx(one[name], rel=1e-5, abs=1e-6 * (one["abs_mean"] or 0)))
        given = {name: cell for name, cell in other.items() if cell is not None and name != "fingerprint"}
        assert given == {name: one[name] for name in given}


@pytest.mark.parametrize("fused", [False, True])
@levels
def test_a_step_that_the_scaler_skips_is_a_step_and_no_fault(path, analyze, level, fused):
    model, scaler, scales = seeded(), torch.amp.GradScaler("cpu", init_scale=2.0**20), []
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    with dumpline.Recorder(model, optimizer, path=path, level=level):
        for _ in range(7):
            x, labels = batch()
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = nn.functional.cross_entropy(model(x), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scales.append(scaler.get_scale())
            scaler.update()
    found, skipped = (
        Recording(path),
        [new < old for old, new in zip(scales, [*scales[1:], scaler.get_scale()], strict=True)],
    )
    assert skipped[0]
    assert not skipped[-1]
    rows = [found.row(step, "loss_scale") for step in range(7)]
    assert [(row["max"], row["details"]["skipped"]) for row in rows] == list(zip(scales, skipped, strict=True))
    assert found.row(6, "loop/Loss-op0")["max"] == loss.item()
    assert not list(path.rglob("*.values_*"))
    assert analyze().verdict.status == "healthy"


def test_full_tensors_can_be_read_back(path, analyze):
    model, x = seeded(), torch.randn(4, 6).t()
    with dumpline.Recorder(model, path=path, config=TENSORS) as recorder:
        (output := model(x)).sum().backward()
        recorder.log("half", output.bfloat16())
    run = analyze()
    for name, tensor in {
        "Input/features": x,
        "Net/Net-op0": output,
        "Net/Net-op0:input": x,
        "half": output.bfloat16().float(),
        "Gradients/first.weight/Gradient-op0": model.first.weight.grad,
    }.items():
        np.testing.assert_array_equal(run.value(name, step=0).read().astype("f4"), tensor.detach())
    assert all(load_file(each) for each in path.rglob("*.graph_0.safetensors"))


@levels
def test_the_config_and_the_marks_select(tmp_path, level):
    config = dumpline.DumpConfig.preset("statistics", iteration="1|3", input_output=2, kernels=["name-regex(head/.*)"])
    model, hooked = seeded(), []
    train(model, tmp_path / "a", 5, lambda step: hooked.append(bool(model._forward_hooks)), config=config, level=level)
    found = Recording(tmp_path / "a")
    assert (list(found.steps), hooked, found.problems) == ([1, 3], [False, True, False, True, False], [])
    assert {row["side"] for row in found.steps[1]} == {"output"}
    assert {name.removeprefix("Gradients/").split("/")[0] for name in found.nodes(1)} == {"head", "loop"}

    dumpline.set_dump(model.block)
    dumpline.set_dump(model.block.norm, False)
    train(model, tmp_path / "b", 1, level=level)
    owners = {name.removeprefix("Gradients/").removeprefix("Optimizer/") for name in Recording(tmp_path / "b").nodes()}
    assert {name.split("/")[0] for name in owners} == {
        *("block", "block.fc", "block.drop", "block.gate", "block.fc.weight", "block.fc.bias", "loop")
    }


def test_the_overflow_preset_keeps_only_what_is_not_finite(path, analyze):
    model = seeded()
    train(model, path, before=strike(model, "forward"), config=dumpline.DumpConfig.preset("overflow"))
    found = Recording(path)
    assert found.nodes(0) == {"loop/Loss-op0"}
    assert "first/Linear-op0" not in found.nodes(1)
    assert [(each.step, each.node) for each in faults(analyze())] == [(1, "block.gate/log-op0")]


class Doubled(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


@pytest.mark.parametrize("kind", [Doubled, torch.optim.LBFGS])
@levels
def test_a_closure_and_a_subclass_make_one_step(path, level, kind):
    model = seeded()
    torch.optim.SGD(model.parameters())  # which makes the parent's `step` run the hooks too
    optimizer = kind(model.parameters(), lr=0.01, **({} if kind is Doubled else {"max_iter": 2}))
    with dumpline.Recorder(model, optimizer, path=path, level=level):
        for _ in range(2):
            optimizer.step(lambda: optimizer.zero_grad() or torch.tensor(learn(model)))
    found = Recording(path)
    assert (list(found.steps), found.problems) == ([0, 1], [])
    assert_measures(found.row(1, f"Optimizer/head.bias/{kind.__name__}-op0", "input", 1), model.head.bias.grad)
    assert_measures(found.row(1, "head.bias"), model.head.bias)
    assert found.row(1, f"Optimizer/head.bias/{kind.__name__}-op0")["l2"] > 0


@levels
def test_two_models_and_two_optimizers_share_a_step(path, level):
    models = nn.ModuleDict({"maker": seeded(nn.Linear, 4, 4), "judge": seeded()})
    optimizers = [torch.optim.SGD(models[name].parameters(), 0.1) for name in ("judge", "maker")]
    with dumpline.Recorder(models, optimizers, path=path, level=level):
        for _ in range(2):
            for optimizer in optimizers:
                models.zero_grad()
                learn(models["judge"], models["maker"](torch.randn(6, 4)))
                optimizer.step()
    found = Recording(path)
    assert (list(found.steps), found.problems) == ([0, 1], [])
    assert {"Optimizer/judge.head.bias/SGD-op0", "Optimizer/maker.bias/SGD-op0"} <= found.nodes(1)
    assert_measures(found.row(1, "judge.head.bias"), models["judge"].head.bias)


@levels
def test_sparse_lazy_scripted_and_vectorised_modules_are_recorded(path, level):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.lazy, self.fc = nn.Embedding(5, 4, sparse=True), nn.LazyLinear(3), nn.Linear(3, 3)
            self.scripted = torch.jit.script(nn.Linear(3, 3))

        def forward(self, x):
            return torch.vmap(torch.sin)(self.fc(self.scripted(self.lazy(x + self.table(torch.arange(6) % 5)))))

    models = [seeded(Odd)]
    losses = train(models[0], path, optimizer=torch.optim.SGD(models[0].parameters(), 0.1), level=level)
    models.append(seeded(Odd))
    assert losses == train(models[1], optimizer=torch.optim.SGD(models[1].parameters(), 0.1))
    found = Recording(path)
    assert not found.problems
    assert_measures(found.row(2, "Gradients/table.weight/Gradient-op0"), models[0].table.weight.grad._values())
    assert {"lazy.weight", "scripted.weight"} <= found.ancestors("loop/Loss-op0", 2)


@levels
def test_gradients_taken_inside_the_forward_pass_leave_a_sound_graph(path, level):
    class Force(nn.Module):
        def __init__(self):
            super().__init__()
            self.energy, self.head = nn.Sequential(nn.Linear(4, 8), nn.Tanh()), nn.Linear(4, 3)

        def forward(self, x):
            return self.head(*torch.autograd.grad(self.energy(x.requires_grad_()).sum(), x, create_graph=True))

    assert train(seeded(Force), path, level=level) == train(seeded(Force))
    found = Recording(path)
    assert not found.problems
    assert "energy.0.weight" in found.ancestors("loop/Loss-op0", 2)


@levels
def test_no_tensor_outlives_its_use(path, level):
    model, outputs = seeded(), []
    model.first.register_forward_hook(
        lambda module, args, output: outputs.append(weakref.ref(output.untyped_storage()))
    )
    gc.disable()
    try:
        with dumpline.Recorder(model, path=path, level=level):
            learn(model)
            model(torch.ones(2, 4))
            assert [each() for each in outputs] == [None, None]
    finally:
        gc.enable()


def test_a_large_models_updates_are_sampled(path, monkeypatch):
    monkeypatch.setattr(updates, "COPIED_BYTES", 300)
    train(seeded(), path, 1)
    row = Recording(path).row(0, "Optimizer/block.fc.weight/AdamW-op0")
    assert (row["count"], row["details"]["every"]) == (22, 3)


@levels
def test_copies_of_the_model_are_not_recorded_and_nothing_is_left_behind(path, level):
    model, backward = seeded(), torch.autograd.backward
    optimizer = torch.optim.SGD(model.parameters())
    with dumpline.Recorder(model, optimizer, path=path, level=level):
        torch.save(model, saved := io.BytesIO())
        with torch.no_grad():
            copy.deepcopy(model)(torch.ones(1, 4))
        learn(model)
        optimizer.step()
    assert b"Recorder" not in saved.getvalue()
    assert {row["shape"][0] for row in Recording(path).steps[0] if row["node"] == "Input/features"} == {6}
    assert torch.autograd.backward is backward
    assert not torch._C._len_torch_dispatch_stack()
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())
    assert not any(each._post_accumulate_grad_hooks or each._backward_hooks for each in model.parameters())


def test_what_is_not_a_model_or_an_optimizer_is_refused(path):
    with pytest.raises(BadArgument, match="Module, not a list"):
        dumpline.Recorder([], path=path)
    with pytest.raises(BadArgument, match="Module, not a str"):
        dumpline.Recorder([seeded(), "head"], path=path)
    with pytest.raises(BadArgument, match="Optimizer, not a str"):
        dumpline.Recorder(seeded(), str(path), path=path)


@pytest.mark.parametrize(("version", "is_refused"), [("2.8.0+cu128", True), ("2.9.0a0+git1", False), ("2.10.0", False)])
def test_a_pytorch_that_is_too_old_is_refused_by_name(path, monkeypatch, version, is_refused):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    refusal = pytest.raises(dumpline.DumplineError, match=r"needs PyTorch 2\.9 or later, and this is 2\.8\.0")
    with refusal if is_refused else contextlib.nullcontext():
        assert len(train(seeded(), path, steps=1)) == 1
