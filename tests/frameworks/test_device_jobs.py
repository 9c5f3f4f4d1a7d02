"""Jobs recorded as on an accelerator, with stand-ins for what only an accelerator has."""

import contextlib
import math
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, vmap

import dumpline
from benchmarks.device import Work
from dumpline.capture.pytorch import device, tensor_tracker
from tests.frameworks.recorded import LEVELS, Recording, faults, learn, seeded, train

NULL = ("zero_count", "negative_count", "mean", "abs_mean", "std", "histogram_bins", "histogram_counts")


@pytest.fixture(autouse=True)
def _on_a_device(monkeypatch, caplog):
    monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", False)
    monkeypatch.setattr(device, "SMALL_BYTES", 0)
    yield
    assert not [record.message for record in caplog.get_records("call") if "failed" in record.message]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job"


@pytest.fixture
def analyze(path, tmp_path):
    return lambda folder=path, **options: dumpline.analyze(folder, store=tmp_path / "store", concurrency=1, **options)


def record_call(model, path, *arguments, **options):
    with dumpline.Recorder(model, path=path, **options) as recorder:
        model(*arguments)
        recorder.step()
    return Recording(path)


def test_what_was_not_measured_is_null_and_the_run_is_healthy(path, analyze):
    train(seeded(), path)
    found = Recording(path)
    output, weight = found.row(1, "first/Linear-op0"), found.row(1, "first.weight")
    assert {name for name, cell in output.items() if cell is None} == {*NULL, "fingerprint", "path"}
    assert {name for name, cell in weight.items() if cell is None} == {*NULL, "path"}
    assert analyze().verdict.status == "healthy"


def test_every_tensor_is_fingerprinted_on_request(path, monkeypatch):
    monkeypatch.setenv("DUMPLINE_FINGERPRINTS", "all")
    train(seeded(), path, steps=1)
    assert Recording(path).row(0, "first/Linear-op0")["fingerprint"]


@pytest.mark.parametrize("small_bytes", [0, 1 << 14])
def test_a_bad_batch_is_kept_with_its_first_bad_row(path, analyze, small_bytes, monkeypatch):
    monkeypatch.setattr(device, "SMALL_BYTES", small_bytes)
    model, features = seeded(), torch.randn(6, 4)
    features[1, 0], features[2, 3], features[4, 1] = -math.inf, math.inf, math.nan
    with dumpline.Recorder(model, optimizer := torch.optim.SGD(model.parameters(), 0.1), path=path):
        learn(model, features)
        optimizer.step()
    assert Recording(path).row(0, "Input/features")["details"]["first_bad_row"] == 4
    run = analyze()
    assert [finding.node for finding in faults(run)] == ["Input/features"]
    np.testing.assert_array_equal(run.value("Input/features", step=0).read(), features)


def test_watchpoints_leave_unchecked_what_needs_a_null_field(path, analyze, tmp_path):
    train(seeded(), path, steps=1)
    conditions = {
        "mean": "threshold, statistic: mean, lt: 1000",
        "zeros": "tensor_all_zero, zero_percentage_ge: 1",
        "rms": "threshold, statistic: rms, gt: 0",
        "all-zero": "tensor_all_zero",
        "overflow": "tensor_overflow",
    }
    entries = (
        f"- {{name: {name}, select: {{op_type: Linear}}, condition: {text}}}" for name, text in conditions.items()
    )
    (file := tmp_path / "watchpoints.yaml").write_text("\n".join(["watchpoints:", *entries]))
    run = analyze(watchpoints=file)
    counts = {watched.name: watched for watched in run.watchpoints()}
    selected = counts["mean"].selected
    assert selected
    assert {name: (found.hits, found.unchecked) for name, found in counts.items()} == {
        "mean": (0, selected),
        "zeros": (0, selected),
        "rms": (selected, 0),
        "all-zero": (0, 0),
        "overflow": (0, 0),
    }


def test_compare_says_what_it_left_unchecked(tmp_path, analyze, monkeypatch):
    changed = seeded()
    changed.head.weight.data[0, 0] += 0.5
    train(changed, tmp_path / "changed", steps=1)
    for name in ("device", "again", "host"):
        monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", name == "host")
        torch.manual_seed(0)
        train(seeded(), tmp_path / name, steps=1)
    first = analyze(tmp_path / "device")
    for name in ("again", "host"):
        found = dumpline.compare(first, analyze(tmp_path / name))
        assert found.status == "same"
        assert any("unchecked in their mean" in caveat for caveat in found.caveats)
    assert "head" in dumpline.compare(first, analyze(tmp_path / "changed")).first.node


class LikeTorchNpu(Work):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket is torch.ops.aten.frexp:
            raise NotImplementedError("frexp")
        narrowed = {name: torch.float32 if value is torch.float64 else value for name, value in (kwargs or {}).items()}
        return super().__torch_dispatch__(operator, types, args, narrowed)


@pytest.mark.parametrize("small_bytes", [0, 1 << 14])
def test_a_device_with_no_float64_and_no_frexp_gives_true_statistics(path, small_bytes, monkeypatch):
    monkeypatch.setattr(device, "SMALL_BYTES", small_bytes)
    values, npu = torch.tensor([-2.0, 1.0, 3.0]), LikeTorchNpu()
    with LikeTorchNpu():
        assert values.to(torch.float64).dtype == torch.float32
    with npu.of_recorder():
        row = record_call(nn.Identity(), path, values).row(0, "Input/input")
    assert npu.launches
    assert (row["min"], row["max"], row["l2"]) == (-2, 3, pytest.approx(math.sqrt(14)))


def test_side_streams_are_awaited_on_a_device_that_is_not_cuda(path, monkeypatch):
    events, to_host = [], torch.Tensor.cpu

    class Stream:
        def wait_stream(self, other):
            events.append((self, other))

    main, side, model = Stream(), Stream(), seeded()
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: events.append("copy") or to_host(tensor))
    with dumpline.Recorder(model, path=path) as recorder:
        monkeypatch.setattr(torch.cpu, "current_stream", lambda device: side)
        model(torch.randn(6, 4))
        monkeypatch.setattr(torch.cpu, "current_stream", lambda device: main)
        recorder.step()
    assert events == [(main, side), "copy"]


@pytest.mark.parametrize("whole_step", [True, False])
@pytest.mark.parametrize("preset", ["statistics", "sync"])
def test_nothing_is_launched_or_copied_while_a_graph_is_captured(path, analyze, preset, whole_step, monkeypatch):
    model, work, config = seeded(), Work(), dumpline.DumpConfig.preset(preset)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    @contextlib.contextmanager
    def capture():
        with monkeypatch.context() as patches, work.of_recorder():
            patches.setattr(torch.cpu, "is_current_stream_capturing", lambda: True, raising=False)
            patches.setattr(torch.Tensor, "cpu", lambda tensor: pytest.fail("a copy to the host"))
            yield

    with dumpline.Recorder(model, optimizer, path=path, config=config) as recorder:
        if not whole_step:
            learn(model)
        with capture():
            if whole_step:
                learn(model)
            recorder.log("scale", torch.ones(1))
            optimizer.step()
        learn(model)
        optimizer.step()
    assert work.launches == []
    assert Recording(path).row(1, "first/Linear-op0")["has_nan"] is False
    verdict = analyze().verdict
    assert verdict.status == "incomplete"
    assert any("graph was being captured" in problem.reason for problem in verdict.problems), verdict.problems


@pytest.mark.parametrize("host", [True, False])
def test_a_kept_view_does_not_hold_its_storage(path, analyze, host, monkeypatch):
    monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", host)
    model, data = nn.Tanh(), torch.full((1_024, 1_024), math.nan)
    storage = weakref.ref(data.untyped_storage())
    with dumpline.Recorder(model, path=path, evidence_bytes=1 << 20) as recorder:
        model(data[:4])
        del data
        assert storage() is None
        recorder.step()
    assert analyze().value("Input/input", step=0).read().shape == (4, 1_024)


@pytest.mark.parametrize("value", [0.0, math.nan])
def test_an_expanded_mask_is_not_copied_at_its_expanded_size(path, value):
    mask, work = torch.full((64, 64), -math.inf).triu(1) + value, Work()
    with work.of_recorder():
        row = record_call(nn.Identity(), path, mask.expand(8, 16, 64, 64)).row(0, "Input/input")
    assert (row["count"], row["has_nan"], row["has_neg_inf"]) == (128 * mask.numel(), value != 0, value == 0)
    assert 0 < work.largest_result <= mask.nbytes


@pytest.mark.parametrize("host", [True, False])
@pytest.mark.parametrize("level", LEVELS)
def test_per_sample_gradients_are_measured(tmp_path, analyze, level, host, monkeypatch):
    monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", host)

    def trained(name, spoil=False):
        torch.manual_seed(0)
        model, features = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)), torch.randn(5, 4)
        features[3, 0] = math.nan if spoil else 0
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        per_sample = vmap(grad(lambda weights, row: functional_call(model, weights, row).square().sum()), (None, 0))
        with (
            dumpline.Recorder(model, optimizer, path=tmp_path / name, level=level) if name else contextlib.nullcontext()
        ):
            for _ in range(4):
                gradients = per_sample({key: weight.detach() for key, weight in model.named_parameters()}, features)
                for key, weight in model.named_parameters():
                    weight.grad = gradients[key].mean(0)
                optimizer.step()
        return model[0].weight

    assert torch.equal(trained("healthy"), trained(None))
    assert Recording(tmp_path / "healthy").row(1, "Input/input")["shape"] == [5, 4]
    assert analyze(tmp_path / "healthy").verdict.status == "healthy"
    trained("spoiled", spoil=True)
    fault = faults(analyze(tmp_path / "spoiled"))[0]
    assert (fault.step, fault.node) == (0, "Input/input")


def test_a_tensor_can_be_logged_under_vmap_and_grad(path):
    with dumpline.Recorder(path=path) as recorder:
        vmap(grad(lambda row: recorder.log("row", row) or row.sum()))(torch.ones(5, 4))
    assert Recording(path).row(0, "row")["count"] == 20
