"""The light level: what it keeps, what it costs in bytes and memory, and what it does when things go wrong."""

import contextlib
import gc
import json
import math
import os
import re
import signal
import threading
import time
import tracemalloc
from collections import Counter

import pytest
import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.utils._python_dispatch import TorchDispatchMode

import dumpline
from dumpline.capture import folder, light_output, schedule
from dumpline.capture.pytorch import private, tally, tensor_tracker
from dumpline.errors import BadArgument
from dumpline.formats.recorded.windows import WINDOW_BYTES, frames_in
from tests.cluster import wait_for
from tests.frameworks.recorded import Gate, Net, batch, faults, learn, seeded, train
from tests.frameworks.test_rerun import COMPILERS, OPERATORS, assert_exact, fault_at, fault_of
from tests.frameworks.zoo.jobs import run_ranks


def analyzed(tmp_path):
    return dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1)


def detailed_steps(path):
    return sorted(int(file.name.split(".")[0][5:]) for file in path.glob("rank_0/steps_*/step_*.graph_*"))


def frames_of(path):
    return [frame for file in sorted(path.glob("rank_0/window_*")) for frame in frames_in(file.read_bytes())]


def test_a_healthy_job_is_unchanged_and_has_every_step(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMPLINE_LEVEL", " Light ")
    plain, model = train(twin := seeded(), steps=20), seeded()
    assert train(model, tmp_path / "dump", steps=20) == plain
    assert all(map(torch.equal, model.parameters(), twin.parameters()))
    run = analyzed(tmp_path)
    assert (run.verdict.status, run.verdict.findings) == ("healthy", [])
    assert any("light level" in caveat for caveat in run.verdict.caveats)
    assert detailed_steps(tmp_path / "dump") == [0, 1, 2, 8, 16]
    assert run.curves()["loss"].to_pylist() == plain


def test_the_level_in_the_code_wins_and_a_wrong_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMPLINE_LEVEL", "heavy")
    train(seeded(), tmp_path, steps=5, level="module")
    assert detailed_steps(tmp_path) == [0, 1, 2, 3, 4]
    with pytest.raises(BadArgument, match="DUMPLINE_LEVEL must be 'light', 'module' or 'operator', not 'heavy'"):
        dumpline.Recorder(path=tmp_path)
    with pytest.raises(BadArgument, match="keeps no whole tensors"):
        dumpline.Recorder(path=tmp_path, level="light", config=dumpline.DumpConfig.preset("sync"))


@pytest.mark.parametrize("level", ["light", "module", "operator"])
@pytest.mark.parametrize("scaled", [False, True])
def test_each_level_has_the_whole_loss_the_norm_before_clipping_and_the_rate(tmp_path, level, scaled):
    model, scaler, expected = seeded(), torch.amp.GradScaler("cpu", 1024.0, enabled=scaled), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level=level):
        for step in range(5):
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"] = rate = 0.1 / (1 + step)
            losses = [model(batch()[0]).square().mean() / 3 for _ in range(3)]
            for loss in losses:
                scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
            time.sleep(0.02)
            scaler.step(optimizer)
            scaler.update()
            expected.append((sum(losses).item(), norm.item(), rate))
    rows = analyzed(tmp_path).curves().to_pylist()
    assert [(row["loss"], row["grad_norm"], row["lr"]) for row in rows] == [
        pytest.approx(one, 1e-5) for one in expected
    ]
    for row in rows:
        phases = [row[phase] for phase in ("forward", "backward", "update")]
        assert min(phases) > 0 and row["seconds"] >= 0.02 + sum(phases)


def test_the_loss_is_whole_over_any_number_of_micro_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "MAX_PASSES", 4)
    model, losses = nn.Linear(4, 3), []
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level="light"):
        for _ in range(5):
            own = [model(batch()[0]).square().mean() for _ in range(9)]
            for loss in own:
                loss.backward()
            optimizer.step()
            losses.append(sum(own).item())
    assert analyzed(tmp_path).curves()["loss"].to_pylist() == pytest.approx(losses, 1e-5)


def sharded_job(job):
    model = seeded()
    fully_shard(model.block)
    fully_shard(model)
    optimizer, norms = torch.optim.SGD(model.parameters(), 0.1), []
    torch.manual_seed(job.rank)
    for _ in job.steps(model, optimizer, 4):
        optimizer.zero_grad()
        learn(model)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1e-3).full_tensor().item())
        optimizer.step()
    if not distributed.get_rank():
        job.note(norms=norms)


def test_a_sharded_gradient_has_its_whole_norm(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert run_ranks(sharded_job, "light", tmp_path / "dump", 2)
    norms = json.loads((tmp_path / "dump-truth").read_text())["norms"]
    assert analyzed(tmp_path).curves()["grad_norm"].to_pylist() == pytest.approx(
        sorted(norms * 2, key=norms.index), 1e-5
    )


@pytest.mark.parametrize("fault", OPERATORS)
@pytest.mark.parametrize("how", [None, "whole", "block in place"])
def test_a_fault_in_a_light_step_has_its_operator_and_batch(tmp_path, fault, how):
    torch.compiler.reset()
    model = seeded()
    optimizer, before = torch.optim.AdamW(model.parameters()), fault_at(model, fault, at=6)
    train(COMPILERS[how](model) if how else model, tmp_path / "dump", 30, before, optimizer, level="light")
    assert_exact(fault_of(tmp_path), fault, step=6)
    assert analyzed(tmp_path).value("Input/features", step=6).shape == (6, 4)


@pytest.mark.parametrize("how", [*COMPILERS, "function"])
def test_going_in_and_out_of_detail_compiles_nothing_again(tmp_path, how, monkeypatch):
    monkeypatch.setattr(schedule, "LONGEST_INTERVAL", 2)
    torch.compiler.reset()
    model = seeded()
    optimizer = torch.optim.AdamW(model.parameters())
    whole = torch.compile(lambda x: model(x), backend="eager", fullgraph=True)
    called = whole if how == "function" else COMPILERS[how](model)
    with dumpline.Recorder(model, optimizer, path=tmp_path, level="light"):
        for step in range(8):
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                learn(called)
            optimizer.step()
    assert detailed_steps(tmp_path) == [0, 1, 2, 4, 6]


def test_a_jump_in_the_loss_brings_detailed_steps_but_endless_ones_do_not(tmp_path):
    model = seeded()
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    with dumpline.Recorder(model, optimizer, path=tmp_path, level="light"):
        for step in range(100):
            optimizer.zero_grad()
            (model(batch()[0]).square().mean() * (100 if step == 20 else 1 if step < 40 else math.nan)).backward()
            optimizer.zero_grad()
            optimizer.step()
    steps = detailed_steps(tmp_path)
    assert steps[:9] == [0, 1, 2, 8, 16, 21, 22, 32, 40] and steps[-1] < 75


@pytest.mark.parametrize(("row", "step", "node"), [(0, 18, "Optimizer/weight/SGD-op0"), (999, 32, "weight")])
def test_an_update_that_spoils_a_row_that_nothing_reads_is_found(tmp_path, row, step, node):
    model = nn.Embedding(1_000, 8)
    optimizer, done = torch.optim.SGD(model.parameters(), 0.01), []
    optimizer.register_step_post_hook(lambda *_: len(done) == 18 and model.weight.data[row].fill_(math.nan))
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level="light"):
        for number in range(34):
            optimizer.zero_grad()
            model(torch.tensor([1, 2])).square().mean().backward()
            optimizer.step()
            done.append(number)
    found = fault_of(tmp_path)
    assert (found.step, found.node) == (step, node)


def deep(layers):
    return nn.Sequential(nn.Linear(4, 3), *(nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3)) for _ in range(layers)))


def test_a_light_step_is_under_2_kb_whatever_the_model(tmp_path):
    model = seeded(deep, 300)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    with dumpline.Recorder(model, optimizer, path=tmp_path, level="light"):
        for step in range(5):
            for _ in range(1 if step < 3 else 70):
                learn(model)
            optimizer.step()
    assert [len(frame.data) <= 2_000 for frame in frames_of(tmp_path)] == [True, True]


class Launches(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen[str(operator)] += not operator.is_view and "detach" not in str(operator)
        return operator(*args, **kwargs or {})


def launches_in_a_light_step(path, layers, monkeypatch):
    monkeypatch.setattr(schedule, "FIRST_STEPS", 1)
    monkeypatch.setattr(tensor_tracker, "KERNEL_READS_HOST", False)
    monkeypatch.setattr(private, "DisableTorchDispatch", contextlib.nullcontext)
    counts = []
    for where in (None, path):
        mode, model = Launches(), seeded(deep, layers)
        mode.seen, optimizer = Counter(), torch.optim.SGD(model.parameters())
        with mode:
            train(model, where, 2, lambda step, mode=mode: mode.seen.clear(), optimizer, level="light")
        counts.append(mode.seen)
    return counts[1] - counts[0]


def test_a_light_step_launches_no_more_for_more_weights(tmp_path, monkeypatch):
    few = launches_in_a_light_step(tmp_path / "few", 2, monkeypatch)
    assert few == launches_in_a_light_step(tmp_path / "many", 40, monkeypatch)
    assert few["aten._foreach_norm.Scalar"] == 3 and few.total() < 16


def test_memory_is_flat(tmp_path):
    model, sizes = nn.Linear(4, 3), []
    tracemalloc.start()
    try:
        measure = lambda step: step in (600, 1_599) and (gc.collect(), sizes.append(tracemalloc.get_traced_memory()[0]))  # noqa: E731
        optimizer = torch.optim.SGD(model.parameters())
        with dumpline.Recorder(model, optimizer, path=tmp_path, level="light"):
            for step in range(1_600):
                measure(step)
                learn(model)
                optimizer.step()
                optimizer.zero_grad()
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 50 * 1_000


def test_a_killed_job_leaves_every_finished_step(tmp_path):
    if not (child := os.fork()):
        kill = lambda step: step == 300 and os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
        try:
            train(seeded(), tmp_path / "dump", steps=301, before=kill, level="light")
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    verdict = analyzed(tmp_path).verdict
    assert (verdict.status, list(verdict.steps)) == ("incomplete", list(range(300)))
    assert [problem.reason[:29] for problem in verdict.problems] == ["was not closed after step 299"]


def test_a_disk_that_hangs_leaves_a_gap_and_does_not_hold_the_job(tmp_path, monkeypatch):
    answering, real = threading.Event(), folder.replace_file
    answering.set()
    monkeypatch.setattr(folder, "replace_file", lambda path, data: (answering.wait(), real(path, data)))
    monkeypatch.setattr(light_output, "MAX_WAITING_BYTES", 5_000)
    monkeypatch.setattr(light_output, "WINDOW_BYTES", WINDOW_BYTES // 8)

    def before(step):
        if step == 5:
            wait_for((tmp_path / "dump/rank_0/window_1.bin").exists, "the spare window")
            answering.clear()
        if step == 520:
            answering.set()
            wait_for((tmp_path / "dump/rank_0/window_2.bin").exists, "the disk to catch up")

    assert len(train(seeded(nn.Linear, 4, 3), tmp_path / "dump", 540, before, level="light")) == 540
    verdict = analyzed(tmp_path).verdict
    assert verdict.status == "incomplete" and {*range(100), 539} <= set(verdict.steps)
    lost = sorted(set(range(540)) - set(verdict.steps))
    assert lost and all("the disk did not keep up" in problem.reason for problem in verdict.problems)
    assert re.match(rf"lacks steps? {lost[0]}\b", verdict.problems[0].reason)


@pytest.mark.parametrize(("limit", "logs"), [(WINDOW_BYTES // 2, False), (3 * WINDOW_BYTES, True)])
def test_steps_make_room_within_max_bytes_also_after_a_restart(tmp_path, limit, logs):
    model = nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for first_step in (0, 900):
        options = {"path": tmp_path / "dump", "level": "light", "max_bytes": limit, "first_step": first_step}
        with dumpline.Recorder(model, optimizer, **options) as recorder:
            for step in range(900):
                if logs:
                    recorder.log("step", step)
                optimizer.zero_grad()
                learn(model)
                optimizer.step()
        assert sum(file.stat().st_size for file in tmp_path.glob("dump/**/*") if file.is_file()) <= limit
    verdict = analyzed(tmp_path).verdict
    assert verdict.problems == [] and list(verdict.steps) == list(range(verdict.steps[0], 1_800))
    assert verdict.steps[0] > 900


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-50] + b"x" + data[-49:]])
def test_a_damaged_window_is_named_and_its_earlier_steps_are_read(tmp_path, damage):
    train(seeded(), tmp_path / "dump", steps=7, level="light")
    (window := tmp_path / "dump/rank_0/window_0.bin").write_bytes(damage(window.read_bytes()))
    verdict = analyzed(tmp_path).verdict
    assert (verdict.status, list(verdict.steps)) == ("incomplete", [0, 1, 2, 3, 4, 5])
    assert any(problem.path == str(window) and "damaged" in problem.reason for problem in verdict.problems)


def test_a_light_job_ships_its_steps_as_it_runs(tmp_path):
    model, store = seeded(Net), tmp_path / "store"

    def before(step):
        if step == 7:
            wait_for(lambda: 6 in shipped(store), "step 6 in the store", 60)
        fault_at(model, "forward", at=10)(step)

    train(model, tmp_path / "dump", 12, before, level="light", run="job", store=store)
    run = dumpline.open_run("job", store=store)
    assert list(run.verdict.steps) == list(range(12)) and not run.verdict.problems
    assert_exact(faults(run)[0], "forward", step=10)


def shipped(store):
    try:
        return dumpline.open_run("job", store=store).verdict.steps
    except dumpline.DumplineError:
        return []


class Complex(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 4, dtype=torch.cfloat))

    def forward(self, tokens):
        return (self.weight[tokens] * (1 + 2j)).abs()


@pytest.mark.parametrize("level", ["light", "module"])
@pytest.mark.parametrize("kind", [Complex, lambda: nn.Embedding(3, 4, sparse=True)], ids=["complex", "sparse"])
def test_the_curves_are_right_for_a_vector_of_losses_and_any_gradient(tmp_path, kind, level):
    model, expected = seeded(kind), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level=level):
        for _ in range(5):
            optimizer.zero_grad()
            losses = model(torch.tensor([0, 0, 2, 0])).square().sum(1)
            losses.backward(torch.full_like(losses, 0.25))
            expected.append((losses.mean().item(), model.weight.grad.to_dense().norm().item()))
            optimizer.step()
    rows = analyzed(tmp_path).curves().to_pylist()
    assert [(row["loss"], row["grad_norm"]) for row in rows] == [pytest.approx(one, 1e-5) for one in expected]


def test_an_activation_that_is_given_its_gradient_is_no_loss(tmp_path):
    model = seeded()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level="light"):
        model(batch()[0]).backward(torch.rand(6, 3))
        optimizer.step()
    assert analyzed(tmp_path).curves()["loss"].to_pylist() == [None]


def test_the_count_of_skipped_updates_is_a_lower_bound(tmp_path):
    model, scaler, skipped = seeded(nn.Linear, 4, 4), torch.amp.GradScaler("cpu", growth_interval=3), []
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level="light"):
        for step in range(60):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(batch()[0]).float().square().mean()
            scaler.scale(loss).backward()
            skipped += [step] * (not all(weight.grad.isfinite().all() for weight in model.parameters()))
            scaler.step(optimizer)
            scaler.update()
    [note] = analyzed(tmp_path).verdict.findings
    seen = sorted({*skipped} & {*detailed_steps(tmp_path / "dump")})
    assert len(seen) < len(skipped) and f"At least {len(seen)} updates up to step {seen[-1]} were" in note.summary


class Summed(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        distributed.all_reduce(total := tensor.clone())
        return total

    @staticmethod
    def backward(context, gradient):
        return Summed.forward(context, gradient)


class Exchanging(nn.Module):
    """Its collectives hand a fault to every rank before the block ends, as tensor parallelism does."""

    def __init__(self, exchange):
        super().__init__()
        self.linear, self.gate, self.exchange = nn.Linear(4, 4), Gate(), exchange

    def forward(self, x):
        return self.exchange(self.gate(self.exchange(self.linear(x)).tanh()))


def exchanging_job(job):
    how, fault = os.environ["EXCHANGE"].split()
    model = seeded(
        lambda: nn.Sequential(*(Exchanging(Summed.apply if how == "own" else torch.clone) for _ in range(3)))
    )
    for part in (*model, model) if how == "fsdp" else ():
        fully_shard(part)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in job.steps(model, optimizer, 5):
        model[1].gate.fault = fault * ((step, job.rank) == (3, 1))
        optimizer.zero_grad()
        learn(model)
        optimizer.step()


@pytest.mark.parametrize("fault", OPERATORS)
@pytest.mark.parametrize("how", ["own", "fsdp"])
def test_a_model_with_collectives_has_the_rank_and_block_of_its_fault(tmp_path, monkeypatch, how, fault):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("EXCHANGE", f"{how} {fault}")
    assert run_ranks(exchanging_job, "light", tmp_path / "dump", 2)
    found = fault_of(tmp_path)
    node = "1/Exchanging-op0" if fault == "forward" else "Gradients/1/ExchangingBackward-op0"
    assert (found.rank, found.step, found.node) == (1, 3, node)
    assert ("AllReduce" in found.summary) == (how == "own")
