"""The keys of each kind of finding's evidence, from the verdicts on small dumps that need no framework."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

import dumpline
from tests.diagnosis import training
from tests.diagnosis.tape import Tape
from tests.diagnosis.training import CAUSAL, put, train
from tests.formats.dumps import Rank
from tests.msprobe import probes
from tests.watchpoints.job import write_watchpoints

NEED_PYTORCH = {"evidence non_finite micro_batch", "evidence non_finite no_grad"}
"""Only a recorded job gives these, so tests/frameworks/test_evidence_keys.py looks for them."""


def lines_of(findings):
    """Such as `evidence non_finite spread.ranks`, and `evidence non_finite inputs[].node` for the items of a list."""
    return {f"evidence {finding.kind} {path[1:]}" for finding in findings for path in _paths(finding.evidence)}


def _paths(value, prefix=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{prefix}.{key}"
            yield from _paths(inner, f"{prefix}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{prefix}[]")


def sample_findings(folder):
    """Between them, they have every documented key."""
    watchpoints = write_watchpoints(folder / "watchpoints.json", [{"condition": "tensor_too_large", "max_gt": 1}])
    findings = []
    for name, write in DUMPS.items():
        write(folder / name)
        options = {"watchpoints": watchpoints} if name == "born" else {}
        findings += dumpline.analyze(folder / name, store=folder / "store", concurrency=1, **options).verdict.findings
    return findings


def _plain(root, tensors_at):
    """A folder of arrays, with a weight that keeps learning beside those of `tensors_at(step)`."""
    for step in range(8):
        (folder := root / f"step_{step}").mkdir(parents=True)
        for name, values in ({"head.weight": np.float32([1, 2, 3]) + step / 8} | tensors_at(step)).items():
            np.save(folder / f"{name}.npy", values)


def _recording(root):
    shutil.unpack_archive(Path(__file__).parent / "format_1/recording.tar.xz", root, filter="data")


def _loop(root):
    """An overflow in the third turn."""
    values = np.ones(4, np.float32)
    for _ in range(4):
        tape = Tape({})
        product = tape("Mul", tape("Transpose", tape.input(values)), tape.constant(1e15))
        tape.returns(product)
        tape.write(root, 0, parameters=False)
        values = product.values


def _unrecorded_cast(root):
    wide, narrow = probes.tensor(1e6), probes.tensor(float("inf"), dtype="torch.float16")
    records = {
        "Torch.mul.0.forward": probes.forward([probes.tensor()], [wide]),
        "Torch.add.0.forward": probes.forward([narrow], [narrow]),
    }
    probes.write(root / "step0/rank0", records)


def _skipped_update(root):
    """A gradient is not finite at one step, and the weights stay as they were."""

    def update(tape, name, gradient):
        tape.state.setdefault("loss_scale", np.float32([1024]))
        tape.weight("loss_scale")
        if np.isfinite(gradient.values).all():
            training.sgd(tape, name, gradient)

    def middle(tape, hidden, k):
        return hidden, lambda dy: tape("Mul", tape("Mul", dy, k), k)

    train(root, middle, plant=put(1e30), update=update)


def _unequal_from_the_start(root):
    """Two weights differ on one rank of three, among others that are equal."""
    for rank, step in np.ndindex(3, 2):
        (folder := root / f"rank_{rank}/step_{step}").mkdir(parents=True)
        for layer in range(7):
            odd = rank == 1 and layer in (2, 4)
            np.save(folder / f"fc{layer}.weight.npy", np.float32([1, 2, 3]) + layer + step / 8 + odd / 64)


def _dead_relu(root):
    def middle(tape, hidden, k):
        active = tape("ReLU", tape("Add", hidden, k), kernel=lambda x: np.maximum(x, 0))
        return active, lambda dy: tape("ReluGrad", dy, active, kernel=lambda dy, y: dy * (y > 0))

    train(root, middle, k=-100)


def _vanishing(root):
    def middle(tape, hidden, k):
        def backward(gradient):
            for _ in range(12):
                gradient = tape("MatMul", gradient, tape.constant(np.eye(4) / 8))
            return gradient

        return hidden, backward

    train(root, middle)


def _frozen_weight(step):
    return {"fc.weight": np.float32([1, 2, 3]) * (1 + min(step, 2) / 8), "fc.weight.grad": np.float32([1, 2, 3]) + step}


def _faint_gradients(step):
    return {f"fc{layer}.grad": np.float16([1e-7, 0, 2e-7, 1e-7 * step]) for layer in range(4)}


def _failed_kernels(root):
    rank = Rank(root).settings("Ascend", op_debug_mode=4)
    for name in ("Default/Gather-op0", "Default/Gather-op1"):
        rank.operator(name, [np.int64([0, 10_000])])


DUMPS = {
    "failed": _failed_kernels,
    "born": partial(train, middle=training.logarithm, k=2, plant=put(-1)),
    "backward": partial(train, middle=training.root, k=2, plant=put(0)),
    "masked": partial(train, middle=training.attention, k=CAUSAL, plant=put(-np.inf, "k", 1)),
    "before the dump": partial(train, middle=training.logarithm, k=2, plant=put(-1), dumped={3}),
    "growth": partial(train, update=partial(training.sgd, rate=0.5), steps=9),
    "recording": _recording,
    "loop": _loop,
    "cast": _unrecorded_cast,
    "skipped": _skipped_update,
    "divergence": partial(train, ranks=3, plant=put(1.001)),
    "unequal": _unequal_from_the_start,
    "dead": _dead_relu,
    "vanishing": _vanishing,
    "frozen": partial(_plain, tensors_at=_frozen_weight),
    "exploding": partial(_plain, tensors_at=lambda step: {"fc.weight": np.float32([1, 2, 3]) * 4**step}),
    "precision": partial(_plain, tensors_at=_faint_gradients),
}
