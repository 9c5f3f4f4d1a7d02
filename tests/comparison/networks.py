"""One small network, trained in NumPy and dumped as MindSpore would, with one thing changed at a time."""

import numpy as np

from tests.diagnosis.tape import Tape

SCALE_LINE, EXTRA_LINE, TANH_LINE = 20, 19, 12


def train(root, *, steps=3, ranks=1, odd_rank=0, seed=0, since=0, dump=None, **changes):
    """`changes` apply on `odd_rank`, from the step `since`."""
    random, data = np.random.default_rng(seed), np.random.default_rng(99)
    start = {f"layer{n}.weight": random.normal(0, 0.3, (16, 16)).astype(np.float32) for n in range(3)}
    states = [dict(start) for _ in range(ranks)]
    for step in range(steps):
        tapes = [Tape(state) for state in states]
        own = [changes if rank == odd_rank and step >= since else {} for rank in range(ranks)]
        batches = data.normal(size=(ranks, 8, 16)).astype(np.float32)
        local = [_passes(*each[:2], **each[2]) for each in zip(tapes, batches, own, strict=True)]
        for rank, tape in enumerate(tapes):
            tape.scope, rate = "Default/optimizer-SGD", own[rank].get("rate", 0.1)
            for name, gradient in local[rank].items():
                if ranks > 1:
                    mean = np.mean([each[name].values for each in local], axis=0)
                    gradient = tape("AllReduce", gradient, kernel=lambda _, mean=mean: mean)
                tape.update("ApplyGradientDescent", name, gradient, lambda w, g, rate=rate: w - np.float32(rate) * g)
            tape.write(root, step, rank=rank, **dump or {})


def _passes(tape, batch, *, scale=0.5, extra=None, tanh=np.tanh, activation="Tanh", half=False, swap=False, **more):
    def matmul(x, w, line):
        if half:
            x, w = (tape("Cast", each, kernel=lambda v: v.astype(np.float16)) for each in (x, w))
        product = tape("MatMul", x, w, line=line, kernel=more.get("matmul"))
        return tape("Cast", product, kernel=lambda v: v.astype(np.float32)) if half else product

    x, layers = tape.input(batch), []
    for number in range(3):
        tape.scope = more.get("scope", "Default/net-Net/layer{}-Dense").format(number)
        weight = tape.weight(f"layer{number}.weight")
        middle = number == 1
        y = tape(
            activation if middle else "Tanh", matmul(x, weight, 11), line=TANH_LINE, kernel=tanh if middle else np.tanh
        )
        layers.append((x, weight, y))
        x = y
        if middle and extra:
            x = tape("Mul", x, tape.constant(extra), line=EXTRA_LINE)
        if middle:
            x = tape("Mul", *[x, tape.constant(scale)][:: -1 if swap else 1], line=SCALE_LINE)

    gradient, gradients = x, {}
    for number, (x, weight, y) in reversed(list(enumerate(layers))):
        tape.scope = f"Gradients/Default/net-Net/layer{number}-Dense"
        gradient = tape("TanhGrad", y, gradient, line=TANH_LINE)
        gradients[f"layer{number}.weight"] = tape("MatMul", x, gradient, line=11, kernel=lambda x, g: x.T @ g / 8)
        gradient = tape("MatMul", gradient, weight, line=11, kernel=lambda g, w: g @ w.T)
    return gradients


def precisely(x, w):
    """Another device: the same product, rounded otherwise."""
    return (x.astype(np.float64) @ w).astype(np.float32)
