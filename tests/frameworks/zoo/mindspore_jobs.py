"""Runs the zoo's MindSpore programs in graph mode: `python mindspore_jobs.py FOLDER NAME ...`.

A process reads one dump config, so each program gets a fork. Its second input is 1, but for the steps that go wrong.
"""

import json
import os
import sys
import traceback
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn, ops

CAUSAL = np.triu(np.full((4, 4), -np.inf, np.float32), 1)


class Site(nn.Cell):
    def __init__(self):
        super().__init__()
        self.causal, self.future = ms.Tensor(CAUSAL), ms.Tensor(CAUSAL < 0)
        self.zeros, self.cast = ms.Tensor(np.zeros((4, 4), np.float32)), ops.Cast()
        self.hidden = ms.Tensor(np.float32([[-np.inf, 0, 0, 0]] * 4))


class Plain(Site):
    def construct(self, x, k):
        return x * k


class Logarithm(Site):
    def construct(self, x, k):
        return ops.log(x + k * 2)


class Distance(Site):
    def construct(self, x, k):
        return x + ops.sqrt(ops.square(x) * k)


class Attention(Site):
    def construct(self, x, k):
        padding = ops.select(k < 1, self.hidden, self.zeros)
        return ops.softmax(x + self.causal + padding, -1)


class Half(Site):
    def construct(self, x, k):
        narrow = self.cast(x * k, ms.float16)
        return (narrow * 0.5).astype(ms.float32)


class Elu(Site):
    def construct(self, x, k):
        a = x + k
        return ops.select(a <= 0, ops.exp(a), 1 + a)


class Dropped(Site):
    def construct(self, x, k):
        return x * k + ops.select(x > 0, ops.log(ops.stop_gradient(x)), self.zeros) * 0.01


class DroppedThenDivided(Dropped):
    def construct(self, x, k):
        kept = x + ops.select(x > 0, ops.log(ops.stop_gradient(x)), self.zeros) * 0.01
        return ops.div(kept, k)


class MaskedLogSoftmax(Site):
    def construct(self, x, k):
        logs = ops.log_softmax(x * k + self.causal, -1)
        return ops.masked_fill(logs, self.future, 0.0)


class Selected(Site):
    def construct(self, x, k):
        return x * k + ops.masked_select(ops.log(ops.stop_gradient(x)), x > 0).sum() * 0.001


class Loop(Site):
    def construct(self, x, k):
        turns, grown = ms.Tensor(0, ms.int32), ops.stop_gradient(x)
        while turns < 4:
            grown = grown * k
            turns = turns + 1
        return x + grown


class Network(nn.Cell):
    def __init__(self, site, dtype=ms.float32, returns_logits=False):
        super().__init__()
        self.stem, self.site, self.head = nn.Dense(3, 4).to_float(dtype), site, nn.Dense(4, 4).to_float(dtype)
        self.returns_logits, self.causal = returns_logits, ms.Tensor(CAUSAL)

    def construct(self, x, k):
        outputs = self.head(self.site(ops.tanh(self.stem(x).astype(ms.float32)), k)).astype(ms.float32)
        return outputs + self.causal if self.returns_logits else ops.square(outputs - 1).mean()


def run(step, values, spoilt=()):
    random = np.random.default_rng(0)
    for number, k in enumerate(values):
        x = random.normal(size=(4, 3)).astype(np.float32)
        x[2, 1] = np.nan if number in spoilt else 0
        results = step(ms.Tensor(x), ms.Tensor(np.full((4, 4), k, np.float32)))
        (results[0] if isinstance(results, tuple) else results).asnumpy()


def train(site, values=(1, 1, 1), optimizer=None, **options):
    network = Network(site())
    optimizer = (optimizer or (lambda weights: nn.Momentum(weights, 0.01, 0.9)))(network.trainable_params())
    run(nn.TrainOneStepCell(network, optimizer), values, **options)


def train_scaled(site, scale, values, window=1000):
    network = Network(site(), ms.float16)
    optimizer = nn.Momentum(network.trainable_params(), 0.01, 0.9)
    step = nn.TrainOneStepWithLossScaleCell(network, optimizer, nn.DynamicLossScaleUpdateCell(scale, 2, window))
    # Of its checks for overflow, only this one has CPU kernels.
    step.ascend_910b_target, step._ascend_check_overflow_mode, step.enable_allfinite = True, "INFNAN_MODE", False
    run(step, values)


PROGRAMS = {
    "F1-log": lambda: train(Logarithm, (1, 1, 0, 1)),
    "F2-sqrt": lambda: train(Distance, (1, 1, 0, 1)),
    "F3-nan": lambda: train(Plain, spoilt=(1,)),
    "F4-added": lambda: train(Attention, (1, 1, 0, 1)),
    "F5-half": lambda: train(Half, (1, 1, 1e6, 1)),
    "F6-exp": lambda: train(Elu, (1, 1, 100, 1)),
    "F10-loop": lambda: train(Loop, (1, 1, 1e15, 1)),
    "F13-select": lambda: train(DroppedThenDivided, (1, 1, 0, 1)),
    "F14-backward": lambda: train_scaled(Distance, 2**8, (1, 1, 0, 0, 0, 0, 0, 0)),
    "F14-forward": lambda: train_scaled(Logarithm, 2**8, (1, 1, 0, 0, 0, 0)),
    "Q1-added": lambda: train(Attention),
    "Q1-log-softmax": lambda: train(MaskedLogSoftmax),
    "Q1-logits": lambda: run(Network(Plain(), returns_logits=True), (1, 1)),
    "Q2-growing": lambda: train_scaled(Plain, 2**19, (1,) * 10, window=2),
    "Q4-select": lambda: train(Dropped),
    "Q4-masked-select": lambda: train(Selected),
    "I4-late": lambda: train(Logarithm, (1, 1, 0, 1, 1, 1)),
}
SETTINGS = {"I4-late": {"iteration": "4-5"}}


def dump(folder, name):
    common = {"dump_mode": 0, "path": f"{folder}/{name}", "net_name": "Zoo", "iteration": "all", "saved_data": "tensor"}
    common |= {"input_output": 0, "kernels": [], "support_device": [0]} | SETTINGS.get(name, {})
    config = Path(folder, f"{name}.json")
    config.write_text(
        json.dumps({"common_dump_settings": common, "e2e_dump_settings": {"enable": True, "trans_flag": True}})
    )
    os.environ["MINDSPORE_DUMP_CONFIG"] = str(config)
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")
    ms.set_seed(3)
    PROGRAMS[name]()


if __name__ == "__main__":
    for each in sys.argv[2:]:
        if not (child := os.fork()):
            try:
                dump(sys.argv[1], each)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            sys.exit(f"{each} failed")
