"""MindSpore programs in PyNative mode. `python -m tests.frameworks.pynative.jobs FOLDER NAME:LEVEL...` records them.

Each leaves its recording in FOLDER/NAME-LEVEL, and a digest of its losses and weights beside it. The level `plain`
records nothing.
"""

import contextlib
import hashlib
import json
import os
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import amp, communication, mint, nn, ops
from mindspore.experimental import optim

import dumpline

STEPS, STRUCK, WIDTH = 6, 3, 8
JOBS = {}


def job(function):
    JOBS[function.__name__] = function
    return function


def unchanged(loss):
    return loss


class Gate(nn.Cell):
    def __init__(self, fault=""):
        super().__init__()
        self.fault, self.struck = fault, False

    def construct(self, x):
        shift = -100.0 if self.struck else 1.0
        if self.fault == "forward":
            return x * mint.log(x * x + shift)  # the logarithm
        if self.fault == "backward":
            return x + mint.sqrt(x * x * float(not self.struck) + float(not self.struck))  # the root
        if self.fault == "dropped":
            return mint.where(x * x + shift > 0, mint.sqrt(x * x + shift), x)  # the dropped root
        return mint.tanh(x)


class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Dense(WIDTH, 3 * WIDTH)
        self.future = ms.Tensor(np.triu(np.ones((4, 4), bool), 1))

    def construct(self, x):
        q, k, v = (part.reshape(-1, 4, 2, 4).transpose(0, 2, 1, 3) for part in self.qkv(x).split(WIDTH, -1))
        scores = ops.masked_fill(ops.matmul(q, k.transpose(0, 1, 3, 2)) / 2, self.future, float("-inf"))
        return ops.matmul(ops.softmax(scores, -1), v).transpose(0, 2, 1, 3).reshape(-1, 4, WIDTH)


class Block(nn.Cell):
    def __init__(self, fault=""):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm((WIDTH,)), Attention()
        self.gate, self.drop = Gate(fault), ops.Dropout(0.9, 1, 2)
        self.calls = 0

    def construct(self, x):
        self.calls += 1
        x = x + self.attention(self.norm(x))
        return x + self.drop(self.gate(x))[0]


class Net(nn.Cell):
    def __init__(self, fault=""):
        super().__init__()
        self.first, self.blocks, self.head = (
            nn.Dense(5, WIDTH),
            nn.CellList([Block(), Block(fault)]),
            nn.Dense(WIDTH, 3),
        )

    def construct(self, features):
        x = self.first(features).float()
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(1))


class Run:
    def __init__(self, path, level):
        self.path, self.level, self.losses, self.truth = path, level, [], {}
        self.network = None

    def recorder(self, network, optimizer=None, **options):
        self.network = network.set_train()
        if self.level == "plain":
            return contextlib.nullcontext()
        return dumpline.Recorder(network, optimizer, path=self.path, level=self.level, **options)

    def batches(self, steps=STEPS, seed=0, strikes=True):
        random = np.random.default_rng(seed)
        for step in range(steps):
            for _, cell in self.network.cells_and_names():
                if isinstance(cell, Gate):
                    cell.struck = strikes and step == self.truth.get("struck", STRUCK)
            features = random.normal(size=(6, 4, 5)).astype("f")
            yield ms.Tensor(features), ms.Tensor(features.mean(1)[:, :3].argmax(1).astype("i"))

    def gradient_function(self, network, scale=unchanged):
        criterion = nn.CrossEntropyLoss()

        def forward(features, labels):
            return scale(criterion(network(features), labels))

        return ms.value_and_grad(forward, None, network.trainable_params())

    def train(self, network, optimizer=None, steps=STEPS, clips=False, skips=False, **options):
        optimizer = optimizer or nn.SGD(network.trainable_params(), 0.05)
        differentiate = self.gradient_function(network)
        with self.recorder(network, optimizer, **options):
            for batch in self.batches(steps):
                loss, gradients = differentiate(*batch)
                self.losses.append(float(loss))
                squares = sum((gradient.asnumpy().astype("d") ** 2).sum() for gradient in gradients)
                self.truth.setdefault("norms", []).append(squares**0.5)
                if not skips or mint.isfinite(loss):
                    optimizer(ops.clip_by_global_norm(gradients, 0.1) if clips else gradients)


@job
def healthy(run):
    network = Net()
    run.train(network, nn.Adam(network.trainable_params(), 0.01), steps=12, clips=True)


@job
def forward(run):
    run.train(Net("forward"), clips=True)


@job
def backward(run):
    run.train(Net("backward"), clips=True)


@job
def dropped(run):
    run.train(Net("dropped"))


@job
def skipping(run):
    network = Net("forward")
    run.train(network, nn.SGD(network.trainable_params(), 0.01), skips=True)
    run.truth["calls"] = network.blocks[0].calls


@job
def skipping_with_statistics(run):
    network = Convolutions()
    run.train(network, nn.SGD(network.trainable_params(), 0.01), skips=True)
    run.truth["means"] = network.body[1].moving_mean.asnumpy().tolist()


@job
def experimental(run):
    network = Net()
    run.train(network, optim.SGD(network.trainable_params(), lr=0.05, momentum=0.9))


@job
def scheduled(run):
    network = Net()
    run.train(network, nn.Momentum(network.trainable_params(), [0.1 / 2**step for step in range(STEPS)], 0.9))


@job
def whole(run):
    run.train(Net(), steps=2, config=dumpline.DumpConfig.preset("sync"))


@job
def marked(run):
    network = Net()
    dumpline.set_dump(network.blocks[1])
    run.train(network, steps=2)


@job
def recomputed(run):
    network = Net("forward")
    network.blocks[0].attention.recompute()
    run.train(network)


@job
def bad_data(run):
    network = Net()
    optimizer, differentiate = nn.SGD(network.trainable_params(), 0.01), run.gradient_function(network)
    with run.recorder(network, optimizer):
        for step, (features, labels) in enumerate(run.batches()):
            features[4, 1, 2] = float("nan") if step == STRUCK else 0.5
            optimizer(differentiate(features, labels)[1])


@job
def accumulating(run):
    network = Net("forward")
    optimizer, differentiate = nn.SGD(network.trainable_params(), 0.01), run.gradient_function(network)
    run.truth["struck"], total = 2 * STRUCK + 1, None
    with run.recorder(network, optimizer):
        for number, batch in enumerate(run.batches(2 * STEPS)):
            gradients = differentiate(*batch)[1]
            total = tuple(map(ops.add, total, gradients)) if number % 2 else gradients
            if number % 2:
                optimizer(total)
                network.set_train(False)(batch[0] * float("inf"))
                network.set_train()


@job
def scaled(run):
    network, scaler = Net(), amp.DynamicLossScaler(2.0**24, 4, 100)
    network.first.to_float(ms.float16)
    optimizer, differentiate = nn.SGD(network.trainable_params(), 0.01), run.gradient_function(network, scaler.scale)
    run.truth["updates"] = 0
    with run.recorder(network, optimizer):
        for batch in run.batches(14):
            loss, gradients = differentiate(*batch)
            run.losses.append(float(scaler.unscale(loss)))
            if is_finite := all(np.isfinite(gradient.asnumpy()).all() for gradient in gradients):
                optimizer(scaler.unscale(gradients))
                run.truth["updates"] += 1
            scaler.adjust(ms.Tensor(is_finite))


class Convolutions(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(
            nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()
        )
        self.gate, self.head = Gate("forward"), nn.Dense(16, 3)

    def construct(self, x):
        x = x.reshape(-1, 1, 4, 5).copy()
        x[:, :, 0] = 0.0
        return self.head(self.gate(self.body(x)))


@job
def model_train(run):
    network = Convolutions()
    optimizer = nn.Momentum(network.trainable_params(), 0.01, 0.9)
    model = ms.train.Model(network, nn.CrossEntropyLoss(), optimizer)

    class Strike(ms.train.Callback):
        def on_train_step_begin(self, context):
            network.gate.struck = context.original_args().cur_step_num - 1 == STRUCK

    with run.recorder(network, optimizer):
        batches = [(features.asnumpy(), labels.asnumpy()) for features, labels in run.batches()]
        dataset = ms.dataset.GeneratorDataset(batches, ["features", "labels"], shuffle=False)
        model.train(1, dataset, callbacks=[Strike()], dataset_sink_mode=False)


@job
def compiled_step(run):
    network = nn.SequentialCell(nn.Flatten(), nn.Dense(20, 3))
    optimizer, differentiate = nn.SGD(network.trainable_params(), 0.01), ms.jit(run.gradient_function(network))
    with run.recorder(network, optimizer):
        for batch in run.batches():
            optimizer(differentiate(*batch)[1])


class Compiled(nn.Cell):
    def __init__(self):
        super().__init__()
        self.inner = nn.Dense(WIDTH, WIDTH)

    @ms.jit
    def construct(self, x):
        return ops.tanh(self.inner(x))


@job
def compiled_block(run):
    network = Net("forward")
    network.blocks[0].gate = Compiled()
    network.update_parameters_name()
    run.train(network)


@job
def inference(run):
    network = nn.SequentialCell(Gate(), Gate("forward"))
    with run.recorder(network) as recorder:
        for features, _ in run.batches():
            network(features)
            if recorder:
                recorder.log("half", features.astype(ms.bfloat16))
                recorder.step()


@job
def spiking(run):
    network = nn.SequentialCell(nn.Flatten(), nn.Dense(20, 16), nn.ReLU(), nn.Dense(16, 3))
    optimizer, differentiate = nn.Adam(network.trainable_params(), 0.01), run.gradient_function(network)
    with run.recorder(network, optimizer):
        for step, batch in enumerate(run.batches(110)):
            if step == 90:
                network[1].weight.set_data(network[1].weight * -30)
            optimizer(differentiate(*batch)[1])


@job
def failing(run):
    from dumpline.capture.mindspore import cell_level

    leave, cell_level.CellLevel.leave = cell_level.CellLevel.leave, None
    run.train(Net(), steps=5)
    cell_level.CellLevel.leave = leave


@job
def on_device(run):
    from dumpline.capture.mindspore import tally

    is_on_host, tally.is_on_host = tally.is_on_host, lambda: False
    run.train(Net(), steps=5)
    tally.is_on_host = is_on_host


@job
def drifting(run):
    communication.init()
    rank, network = communication.get_rank(), Net()
    optimizer, differentiate = nn.SGD(network.trainable_params(), 0.01), run.gradient_function(network)
    reduce = nn.DistributedGradReducer(optimizer.parameters, mean=True, degree=2)
    with run.recorder(network, optimizer):
        for step, batch in enumerate(run.batches(seed=rank)):
            own = differentiate(*batch)[1]
            averaged = reduce(own)
            optimizer((*averaged[:-1], own[-1]) if step >= STRUCK else averaged)


@job
def same_data(run):
    communication.init()
    network = nn.SequentialCell(nn.Flatten(), nn.Dense(20, 3))
    optimizer, differentiate = nn.SGD(network.trainable_params(), 0.01), run.gradient_function(network)
    reduce = nn.DistributedGradReducer(optimizer.parameters, mean=True, degree=2)
    with run.recorder(network, optimizer):
        for batch in run.batches():
            optimizer(reduce(differentiate(*batch)[1]))


@job
def ranks(run):
    communication.init()
    rank, network = communication.get_rank(), Net("forward")
    optimizer, differentiate = nn.SGD(network.trainable_params(), 0.01), run.gradient_function(network)
    reduce = nn.DistributedGradReducer(optimizer.parameters, mean=True, degree=2)
    with run.recorder(network, optimizer):
        for batch in run.batches(seed=rank, strikes=rank == 1):
            optimizer(reduce(differentiate(*batch)[1]))


@job
def ranks_by_hand(run):
    communication.init()
    rank, network = communication.get_rank(), Net("forward")
    optimizer, differentiate = nn.SGD(network.trainable_params(), 0.01), run.gradient_function(network)
    with run.recorder(network, optimizer):
        for batch in run.batches(seed=rank, strikes=rank == 1):
            optimizer(tuple(ops.AllReduce()(gradient) / 2 for gradient in differentiate(*batch)[1]))


if __name__ == "__main__":
    ms.set_device("CPU")
    if os.environ.get("MS_JIT") == "0":
        ms.runtime.launch_blocking()  # which spares a wait for another thread at each tiny operator
    for asked in sys.argv[2:]:
        name, level = asked.split(":")
        ms.set_seed(1)
        ms.manual_seed(1)
        np.random.seed(1)
        JOBS[name](run := Run(Path(sys.argv[1], f"{name}-{level}"), level))
        weights = b"".join(weight.asnumpy().tobytes() for weight in run.network.get_parameters())
        truth = run.truth | {"losses": run.losses, "weights": hashlib.sha256(weights).hexdigest()}
        Path(f"{run.path}.json").write_text(json.dumps(truth))
