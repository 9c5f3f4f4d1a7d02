"""`python pynative_job.py FOLDER TOOL MODE...` prints what each mode costs a MindSpore transformer's step."""

import contextlib
import json
import shutil
import statistics
import sys
import time
from pathlib import Path

import mindspore
import numpy as np
from mindspore import nn, ops

WIDTH, LAYERS, HEADS, WORDS, BATCH, LENGTH = 256, 3, 4, 512, 4, 128
ROUNDS, STEPS, LIGHT_STEPS = 3, 3, 40


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.before, self.between = nn.LayerNorm((WIDTH,)), nn.LayerNorm((WIDTH,))
        self.mix, self.out = nn.Dense(WIDTH, 3 * WIDTH), nn.Dense(WIDTH, WIDTH)
        self.mlp = nn.SequentialCell(nn.Dense(WIDTH, 4 * WIDTH), nn.GELU(), nn.Dense(4 * WIDTH, WIDTH))
        self.future = mindspore.Tensor(np.triu(np.full((LENGTH, LENGTH), -1e9, "f"), 1))

    def construct(self, x):
        query, key, value = self.mix(self.before(x)).reshape(BATCH, LENGTH, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        weights = ops.softmax(ops.matmul(query, key.transpose(0, 1, 3, 2)) / 8 + self.future, -1)
        x = x + self.out(ops.matmul(weights, value).transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.mlp(self.between(x))


def main(folder, tool, modes):
    layers = [nn.Embedding(WORDS, WIDTH), *(Block() for _ in range(LAYERS)), nn.Dense(WIDTH, WORDS)]
    network, criterion = nn.SequentialCell(layers).set_train(), nn.CrossEntropyLoss()
    optimizer = nn.AdamWeightDecay(network.trainable_params(), 1e-4)
    tokens = mindspore.Tensor(np.random.default_rng(0).integers(WORDS, size=(BATCH, LENGTH), dtype="i"))

    def forward(tokens):
        return criterion(network(tokens).reshape(-1, WORDS), tokens.reshape(-1))

    differentiate = mindspore.value_and_grad(forward, None, optimizer.parameters)

    def timed(steps=STEPS, around=contextlib.nullcontext, average=statistics.median):
        """Processor time, with the first step left out."""
        times = []
        for _ in range(1 + steps):
            began = time.process_time()
            with around():
                loss, gradients = differentiate(tokens)
                optimizer(gradients)
                float(loss), optimizer.global_step.asnumpy()
            times.append(time.process_time() - began)
        return average(times[1:])

    plain, ratios = [timed()], {mode: [] for mode in modes}
    if tool == "msprobe":  # it cannot be taken off again
        return {modes[0]: timed(around=_under_msprobe(network, folder, modes[0])) / plain[0]}
    import dumpline

    for mode in modes * ROUNDS:
        config = dumpline.DumpConfig.preset("sync") if mode == "tensors" else None
        with dumpline.Recorder(network, optimizer, path=folder, level="module" if config else mode, config=config):
            recorded = timed(LIGHT_STEPS if mode == "light" else STEPS)
        shutil.rmtree(folder)
        plain.append(timed())
        ratios[mode].append(recorded / statistics.mean(plain[-2:]))
    return {mode: statistics.median(own) for mode, own in ratios.items()} | {"plain": statistics.median(plain)}


def _under_msprobe(network, folder, mode):
    # msprobe takes each tensor's norm with a kernel that MindSpore has only for Ascend.
    mindspore.mint.norm = lambda x: float(np.linalg.norm(x.asnumpy().ravel()))
    from msprobe.mindspore import PrecisionDebugger

    task, level = "tensor" if mode == "tensors" else "statistics", "L1" if mode == "operator" else "L0"
    file = Path(folder).with_name("config.json")
    file.write_text(json.dumps({"task": task, "level": level, "dump_path": folder, task: {}}))
    debugger = PrecisionDebugger(config_path=str(file))

    @contextlib.contextmanager
    def step():
        debugger.start(model=network)
        yield
        debugger.stop()
        debugger.step()

    return step


if __name__ == "__main__":
    mindspore.set_device("CPU")
    print(json.dumps(main(sys.argv[1], sys.argv[2], sys.argv[3:])))
