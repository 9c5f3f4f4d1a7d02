"""Real jobs go wrong, and their faulty calls are run again."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from typer.testing import CliRunner

import dumpline
from dumpline.capture.pytorch import call_arguments, tensor_tracker
from dumpline.cli.main import application
from dumpline.replay.functions import resolve
from tests.frameworks.recorded import LEVELS, Recording

WITHOUT_DUMPLINE = "import runpy, sys; sys.modules['dumpline'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
FEATURES = torch.tensor([[1.0, -2.0, 3.0], [4.0, 5.0, -6.0]])


class Scaled(nn.Module):
    """Its weight is all ones, so `inside` is given FEATURES."""

    def __init__(self, inside):
        super().__init__()
        self.weight, self.inside = nn.Parameter(torch.ones(3)), inside

    def forward(self, features):
        return self.inside(features * self.weight)


class Custom(torch.optim.Optimizer):
    def __init__(self, weights, update):
        super().__init__(weights, {})
        self.update = update

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            self.update(weight)


@pytest.fixture
def record(tmp_path):
    def recorded(inside=torch.tanh, loss=torch.sum, update=None, features=FEATURES, **options):
        model = nn.Sequential(Scaled(inside))
        optimizer = Custom(model.parameters(), update) if update else torch.optim.SGD(model.parameters(), 0.1)
        with dumpline.Recorder(model, optimizer, path=tmp_path / "job", **options):
            loss(model(features)).backward()
            optimizer.step()
        return dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1)

    return recorded


def run_script(script):
    done = subprocess.run([sys.executable, "-c", WITHOUT_DUMPLINE, script], capture_output=True, text=True, cwd="/")
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout.splitlines()


def command(tmp_path, *arguments):
    return CliRunner().invoke(application(), ["replay", "job", "--store", str(tmp_path / "store"), *arguments])


@pytest.mark.parametrize("level", LEVELS)
def test_a_log_of_negative_numbers_repeats_and_is_not_blamed_on_precision(record, level):
    replay = record(torch.log, level=level).replay()
    assert replay.call == "torch.ops.aten.log.default(t[0])"
    assert (replay.repeats, replay.precision, replay.random, replay.caveats) == (True, False, False, [])
    assert replay.recorded.counts == replay.own.counts == replay.float64.counts == (2, 0, 0)


def test_a_backward_operator_is_replayed(record):
    replay = record(lambda x: (x - 1).abs().sqrt()).replay()
    assert "SqrtBackward0" in replay.node
    assert (replay.repeats, replay.precision, replay.own.counts) == (True, False, (0, 1, 0))


def test_a_float16_overflow_is_blamed_on_precision_and_its_script_shows_a_fix(record, tmp_path):
    script = tmp_path / "fault.py"
    replay = record(lambda x: (x.abs() * 10_000).half().sum(dim=1, keepdim=True).float()).replay(output=script)
    assert replay.call == "torch.ops.aten.sum.dim_IntList(t[0], [1], True)"
    assert (replay.repeats, replay.precision) == (True, True)
    assert replay.float64.largest == pytest.approx(150_000, rel=1e-3)
    assert replay.files == [str(script), str(tmp_path / "fault.pt")]
    [kept] = torch.load(tmp_path / "fault.pt", weights_only=True)
    assert torch.equal(kept, (FEATURES.abs() * 10_000).half())
    lines = ["torch.float16: 0 NaN and 1 Inf in 2 values", "torch.float64: 0 NaN and 0 Inf in 2 values"]
    assert run_script(script) == (1, lines)
    script.write_text(script.read_text().replace("(t[0],", "(t[0].float(),"))
    assert run_script(script)[0] == 0


@pytest.mark.parametrize("where", ["inside", "loss"])
def test_a_cast_is_judged_by_its_target_type(record, tmp_path, where):
    replay = record(**{where: lambda x: (x.abs() * 1e5).half().float().sum()}).replay(output=tmp_path / "cast.py")
    assert (replay.own.dtype, replay.float64.dtype, replay.precision) == ("float16", "float64", True)
    assert run_script(tmp_path / "cast.py")[1][1] == "torch.float64: 0 NaN and 0 Inf in 6 values"


def test_a_loss_is_replayed_with_its_keywords(record):
    labels = torch.tensor([1, 1])
    replay = record(loss=lambda x: functional.cross_entropy(x, labels, ignore_index=1)).replay()
    assert replay.call.startswith("torch.nn.functional.cross_entropy(t[0], t[1], ")
    assert "ignore_index=1" in replay.call
    assert (replay.inputs, replay.repeats, replay.precision) == (["float32[2,3]", "int64[2]"], True, False)


def test_a_loss_under_autocast_is_replayed_under_it(record):
    def loss(x):
        with torch.autocast("cpu", torch.float16):
            return functional.linear(x * 300, x * 300).float().sum()

    replay = record(loss=loss).replay()
    assert (replay.inputs[0], replay.own.dtype, replay.precision) == ("float32[2,3]", "float16", True)


def test_a_view_of_a_masked_tensor_is_replayed_as_the_call_saw_it(record):
    def loss(x):
        masked = (x[:, :2] * torch.tensor([0.0, 1.0])).abs().log()
        return masked.mT.softmax(1).sum()

    replay = record(loss=loss).replay()
    assert replay.repeats
    assert replay.own.counts == replay.recorded.counts


def test_the_backward_node_of_a_loss_is_replayed_from_its_forward_call(record, tmp_path):
    replay = record(lambda x: x / -6, loss=lambda x: x.acos().sum()).replay(output=tmp_path / "acos.py")
    assert replay.call == "AcosBackward0 of torch.Tensor.acos(t[0])"
    assert (replay.repeats, replay.precision, replay.own.counts) == (True, False, (0, 0, 1))
    assert run_script(tmp_path / "acos.py")[1][0] == "torch.float32: 0 NaN and 1 Inf in 6 values"


def test_a_forward_input_that_was_freed_is_named(record):
    run = record(torch.relu, loss=lambda x: (x * 2).sqrt().sum() + (x * 0).sqrt().sum())
    with pytest.raises(dumpline.CannotReplay, match=r'input 0 of loop/sqrt-op\d \(float32\[2,3\]\).*level="operator"'):
        run.replay()


def test_a_custom_optimizer_is_replayed(record):
    replay = record(update=lambda weight: weight.sub_(weight.grad * 0 / (weight * 0).norm())).replay()
    assert replay.node.startswith("Optimizer/div")
    assert (replay.inputs, replay.repeats, replay.precision) == (["float32[3]", "float32[]"], True, False)


@pytest.mark.parametrize("where", ["inside", "update"])
def test_one_item_of_a_foreach_call_is_replayed(record, where):
    def powers(x):
        return torch._foreach_pow([x.abs(), x - 9], [2.0, 0.5])[1]

    replay = record(**{where: powers if where == "inside" else lambda weight: weight.add_(powers(weight))}).replay()
    assert "_foreach_pow" in replay.call
    assert replay.call.endswith("([t[0]], [0.5])")
    assert replay.repeats


def test_a_rerun_keeps_what_an_in_place_call_overwrote(record, tmp_path):
    replay = record(lambda x: (x + 0).log_()).replay(output=tmp_path / "log.py")
    assert (replay.call, replay.own.counts) == ("torch.ops.aten.log_.default(t[0])", (2, 0, 0))
    assert torch.equal(torch.load(tmp_path / "log.pt", weights_only=True)[0], FEATURES)


@pytest.mark.parametrize(
    "job", [{"inside": lambda x: (x + 0).log_(), "level": "operator"}, {"update": lambda weight: weight.div_(0)}]
)
def test_an_overwritten_input_that_is_gone_is_named(record, job):
    with pytest.raises(dumpline.CannotReplay, match=r"without input 0 of .*The call overwrote it"):
        record(**job).replay()


def test_a_random_call_is_said_to_be_random_and_settles_nothing(record):
    torch.manual_seed(0)
    features = torch.full((64, 3), 3e38)
    replay = record(lambda x: torch.native_dropout(x, 0.5, True)[0], features=features).replay()
    assert (replay.random, replay.precision) == (True, None)
    assert "is random" in replay.summary


def test_tensors_measured_as_on_an_accelerator_are_replayed(record, monkeypatch):
    monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", False)
    assert record(torch.log, level="operator", rerun=False).replay().own.counts == (2, 0, 0)


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({}, "no NaN or Inf did harm"),
        ({"features": FEATURES.log()}, "was not finite when the model was given it"),
        ({"inside": torch.log, "rerun": False}, 'is a whole module.*level="operator"'),
        ({"inside": torch.log, "level": "operator", "evidence_bytes": 0}, "a larger evidence_bytes"),
    ],
)
def test_it_says_why_there_is_nothing_to_replay(record, job, reason):
    with pytest.raises(dumpline.CannotReplay, match=reason):
        record(**job).replay()


@pytest.mark.parametrize("level", LEVELS)
def test_a_healthy_step_with_a_mask_writes_no_arguments(record, tmp_path, level):
    record(lambda x: x.masked_fill(x < 0, -torch.inf).softmax(1), level=level)
    rows = Recording(tmp_path / "job").steps[0]
    assert rows
    assert [row["node"] for row in rows if "call" in row["details"]] == []


def test_the_command_prints_text_or_json_and_overwrites_nothing(record, tmp_path):
    record(torch.log)
    done = command(tmp_path, "-o", str(tmp_path / "fault.py"))
    assert done.exit_code == 0
    assert "in float64  float64[2,3]: 2 NaN" in done.stdout
    (tmp_path / "fault.py").unlink()
    done = command(tmp_path, "-o", str(tmp_path / "fault.py"))
    assert (done.exit_code, (tmp_path / "fault.py").exists()) == (2, False)
    assert "fault.pt exists already" in done.stderr
    document = json.loads(command(tmp_path, "--json").stdout)
    assert (document["repeats"], document["precision"], document["own"]["nan_count"]) == (True, False, 2)


def test_a_fault_that_a_restart_abandoned_is_replayed_by_its_attempt(record):
    record(torch.log)
    run = record(torch.tanh)
    with pytest.raises(dumpline.CannotReplay, match="give --attempt 0"):
        run.replay()
    assert run.replay(attempt=0).repeats


def test_a_fault_in_a_later_micro_batch_is_replayed_on_that_one(tmp_path):
    model = nn.Sequential(Scaled(torch.log))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "job"):
        for features in (FEATURES.abs(), FEATURES):
            model(features).sum().backward()
        optimizer.step()
    run = dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1)
    assert run.replay().own.counts == (2, 0, 0)


def test_without_pytorch_it_says_what_to_install(record, monkeypatch):
    run = record(torch.log)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(dumpline.CannotReplay, match="pip install torch"):
        run.replay()


@pytest.fixture
def tampered(record, monkeypatch):
    """Records a fault whose arguments are written with some changes."""

    def recorded(**changes):
        document = call_arguments.CallArguments.document
        monkeypatch.setattr(call_arguments.CallArguments, "document", lambda self: document(self) | changes)
        return record(torch.log)

    return recorded


def test_a_recording_cannot_have_a_file_written(tampered, tmp_path):
    run = tampered(function="torch.save", args=[{"tensor": 0}, "written"])
    with pytest.raises(dumpline.CannotReplay, match="only PyTorch's own functions on tensors"):
        run.replay(output=tmp_path / "fault.py")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job", "store"]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is limited on Linux only")
def test_a_recording_cannot_take_all_memory(tampered):
    run = tampered(function="torch.ops.aten.new_empty.default", args=[{"tensor": 0}, [1 << 30]])
    with pytest.raises(dumpline.CannotReplay, match=r"could not run .*allocate"):
        run.replay()


def test_a_fault_that_does_not_repeat_is_not_blamed_on_precision(tampered):
    replay = tampered(function="torch.ops.aten.abs.default", device="cuda").replay()
    assert (replay.repeats, replay.precision) == (False, None)
    assert "on cuda" in replay.caveats[0]


@pytest.mark.parametrize(
    "name",
    [
        *("torch.save", "torch.load", "torch.from_file", "torch.compile", "torch.manual_seed", "torch.os"),
        *("torch.ops.aten.from_file.default", "torch.ops.aten.from_file.out", "torch.ops.aten.save.default"),
        *("torch.ops.aten._print.default", "torch.ops.aten.log.__class__", "torch.ops.aten.log.op"),
        *("torch.Tensor.set_", "torch.Tensor.share_memory_", "torch.Tensor.apply_", "torch.Tensor.__reduce_ex__"),
        *("torch.Tensor.backward", "torch.nn.functional.handle_torch_function", "torch.absent"),
    ],
)
def test_only_functions_that_compute_with_tensors_are_resolved(name):
    with pytest.raises(dumpline.CannotReplay):
        resolve(name)


@pytest.mark.parametrize(
    "use",
    [
        *(lambda x: x**2, lambda x: 2 / x, lambda x: 2 - x, lambda x: x @ x, lambda x: 2**x, lambda x: x.norm()),
        *(functional.logsigmoid, functional.softplus, functional.normalize, torch.linalg.vector_norm),
        *(torch.special.logit, torch.fft.fft, torch.ops.aten.log, lambda x: torch.einsum("ij->i", x)),
        *(lambda x: x.to(torch.half), lambda x: torch.cdist(x, x), lambda x: x.std(0), lambda x: x.clone().__ipow__(2)),
    ],
)
def test_what_a_loop_calls_is_named_so_that_it_is_found_again(use):
    class Repeating(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return resolve(call_arguments._public_name(function))(*args, **kwargs or {})

    x = torch.full((2, 2), 0.25)
    with Repeating():
        repeated = use(x)
    assert torch.equal(repeated, use(x))
