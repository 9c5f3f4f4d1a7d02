"""A compiled MindSpore job under a dump, which prints its own loss, gradient norm and learning rate for each step.

python curves_job.py FOLDER clipped|clamped
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

import dumpline

RATES, SCALE = [0.05, 0.02, 0.01], 1024.0

folder, way = Path(sys.argv[1]), sys.argv[2]
dumpline.DumpConfig.preset("sync", path=str(folder / way)).save(folder / f"{way}.json")
os.environ["MINDSPORE_DUMP_CONFIG"] = str(folder / f"{way}.json")

import mindspore  # noqa: E402
from mindspore import nn, ops  # noqa: E402


class Step(nn.Cell):
    def __init__(self):
        super().__init__()
        layers = nn.SequentialCell(nn.Dense(6, 8), nn.Tanh(), nn.Dense(8, 3))
        self.network = nn.WithLossCell(layers, nn.CrossEntropyLoss())
        self.optimizer = nn.Adam(layers.trainable_params(), RATES)
        self.differentiate = mindspore.value_and_grad(self.scaled, None, self.optimizer.parameters, has_aux=True)
        self.way = way

    def scaled(self, inputs, labels):
        loss = self.network(inputs, labels)
        return loss * SCALE, loss

    def construct(self, inputs, labels):
        (_, loss), scaled = self.differentiate(inputs, labels)
        gradients = ()
        for gradient in scaled:
            gradients += (gradient / SCALE,)
        if self.way == "clipped":
            self.optimizer(ops.clip_by_global_norm(gradients, 0.01))
        else:
            self.optimizer(ops.clip_by_value(gradients, -0.001, 0.001))
        return loss, gradients


mindspore.set_context(mode=mindspore.GRAPH_MODE)
mindspore.set_seed(0)
step, random, logged = Step(), np.random.default_rng(0), []
for rate in RATES:
    batch = random.normal(size=(16, 6)).astype(np.float32), random.integers(3, size=16).astype(np.int32)
    loss, gradients = step(*map(mindspore.Tensor, batch))
    norm = np.sqrt(sum((gradient.asnumpy().astype(np.float64) ** 2).sum() for gradient in gradients))
    logged.append({"loss": float(loss), "grad_norm": float(norm), "lr": rate})
print(json.dumps(logged))
