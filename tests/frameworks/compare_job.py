"""Trains one small MindSpore network in several variants, each into its own dump: compare_job.py FOLDER VARIANT..."""

import json
import os
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn, ops


class Net(nn.Cell):
    def __init__(self, variant):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3, has_bias=True)
        self.norm = nn.BatchNorm2d(4)
        self.hidden = nn.Dense(256, 32)
        self.head = nn.Dense(32, 4)
        self.scale = 0.51 if "constant" in variant else 0.5
        self.inserted = "inserted" in variant

    def construct(self, images):
        x = ops.relu(self.norm(self.conv(images)))
        x = ops.tanh(self.hidden(x.reshape(-1, 256)))
        if self.inserted:
            x = x * 1.5  # the inserted operator
        x = x * self.scale  # the constant
        return self.head(x)


def train(folder, variant):
    common = {"dump_mode": 0, "path": str(folder / variant), "net_name": "Net", "iteration": "all", "kernels": []}
    common |= {"saved_data": "tensor", "input_output": 2 * ("outputs" in variant), "support_device": [0]}
    config = folder / f"{variant}.json"
    config.write_text(
        json.dumps({"common_dump_settings": common, "e2e_dump_settings": {"enable": True, "trans_flag": True}})
    )
    os.environ["MINDSPORE_DUMP_CONFIG"] = str(config)
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")

    net, weights, data = Net(variant), np.random.default_rng(0), np.random.default_rng(7)
    for parameter in net.trainable_params():
        parameter.set_data(ms.Tensor(weights.normal(0, 0.2, parameter.shape).astype(np.float32)))
    if "half" in variant:
        net.hidden.to_float(ms.float16)
        net.head.to_float(ms.float16)
    optimizer = nn.Momentum(net.trainable_params(), 0.01, 0.9)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer).set_train()
    for _ in range(3):
        step(*(ms.Tensor(data.normal(size=shape).astype(np.float32)) for shape in [(16, 1, 8, 8), (16, 4)]))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        if not os.fork():  # a process reads its dump config once, and importing MindSpore again would be slow
            train(Path(sys.argv[1]), name)
            os._exit(0)
        if os.wait()[1]:
            sys.exit(f"The variant {name} failed.")
