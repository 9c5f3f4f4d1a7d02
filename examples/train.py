"""Trains a small classifier with MindSpore 2.10 on the CPU, and dumps what each operator produces at each step.

    python train.py /absolute/path/with/no/dots

The model scales each feature by its spread in the batch, with no epsilon. At one step a sensor is stuck, so one
feature has no spread and the model divides zero by zero. Under `msrun`, each rank trains on the same batches, and only
the last rank's sensor sticks.
"""

import argparse
import json
import os
import tempfile
import time

import numpy as np

parser = argparse.ArgumentParser(description="Train a small classifier that goes wrong, and dump its tensors.")
parser.add_argument("path", help="where MindSpore writes the dump")
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--stuck-at", type=int, default=2, help="the step at which the sensor sticks")
parser.add_argument("--pause", type=float, default=0, help="seconds between steps")
options = parser.parse_args()

settings = {
    "common_dump_settings": {
        "dump_mode": 0,
        "path": options.path,
        "net_name": "Sensors",
        "iteration": "all",
        "saved_data": "tensor",
        "input_output": 2,  # outputs only
        "kernels": [],
        "support_device": list(range(8)),
    },
    "e2e_dump_settings": {"enable": True, "trans_flag": True},
}
with tempfile.NamedTemporaryFile("w", suffix=".json", delete=False) as file:
    json.dump(settings, file)
os.environ["MINDSPORE_DUMP_CONFIG"] = file.name

import mindspore as ms  # noqa: E402 - it reads the variable as it loads
from mindspore import communication, nn, ops  # noqa: E402


class Standardize(nn.Cell):
    def __init__(self):
        super().__init__()
        self.divide = ops.RealDiv()

    def construct(self, features):
        centred = features - features.mean(0)
        spread = ops.sqrt(ops.square(centred).mean(0))
        return self.divide(centred, spread)


class Classifier(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale = Standardize()
        self.head = nn.Dense(4, 3)

    def construct(self, features):
        return self.head(self.scale(features))


ms.set_context(mode=ms.GRAPH_MODE)
ms.set_device("CPU")
ms.set_seed(7)
last_rank = True
if "MS_WORKER_NUM" in os.environ:
    communication.init()
    last_rank = communication.get_rank() == communication.get_group_size() - 1

model = Classifier()
loss = nn.SoftmaxCrossEntropyWithLogits(reduction="mean")
train = nn.TrainOneStepCell(nn.WithLossCell(model, loss), nn.Momentum(model.trainable_params(), 0.1, 0.9))
random = np.random.default_rng(7)
for step in range(options.steps):
    readings = random.normal(20, 3, (8, 4)).astype(np.float32)
    labels = np.eye(3, dtype=np.float32)[readings[:, :3].argmax(1)]
    if step == options.stuck_at and last_rank:
        readings[:, 2] = 20
    print(f"step {step}: loss {train(ms.Tensor(readings), ms.Tensor(labels))}", flush=True)
    time.sleep(options.pause)
os.remove(file.name)
