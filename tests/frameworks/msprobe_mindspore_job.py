"""`python msprobe_mindspore_job.py FOLDER`: a MindSpore job under msprobe, which takes a bad logarithm at step 2."""

import json
import sys
from pathlib import Path

import mindspore
import numpy as np
from mindspore import nn, ops

# msprobe takes each tensor's norm with a kernel that MindSpore has only for Ascend.
mindspore.mint.norm = lambda x: float(np.linalg.norm(x.asnumpy().ravel()))

from msprobe.mindspore import PrecisionDebugger  # noqa: E402


class Gate(nn.Cell):
    shift = 1.0

    def construct(self, x):
        return ops.log(x * x + self.shift)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.up, self.gate, self.down = nn.Dense(4, 8), Gate(), nn.Dense(8, 2)

    def construct(self, x):
        return self.down(self.gate(self.up(x)))


folder = Path(sys.argv[1])
config = {"task": "tensor", "level": "mix", "dump_path": str(folder / "dump"), "tensor": {}}
(folder / "config.json").write_text(json.dumps(config))
debugger = PrecisionDebugger(config_path=str(folder / "config.json"))
mindspore.set_seed(0)
net, batches = Net(), np.random.default_rng(0)
optimizer = nn.SGD(net.trainable_params(), 0.01)
differentiate = mindspore.value_and_grad(lambda x: (net(x) ** 2).mean(), None, net.trainable_params())
for step in range(4):
    net.gate.shift = -0.5 if step == 2 else 1.0
    batch = mindspore.Tensor(batches.standard_normal((3, 4), np.float32))
    debugger.start(model=net)
    _, gradients = differentiate(batch)
    debugger.stop()
    optimizer(gradients)
    debugger.step()
