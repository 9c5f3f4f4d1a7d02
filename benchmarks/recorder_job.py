"""Times a small transformer's steps: `python recorder_job.py FOLDER TOOL MODE...` prints each mode's cost.

It imports only the tool that it is given, since msprobe has an environment of its own.
"""

import json
import multiprocessing
import os
import resource
import shutil
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import nn

WIDTH, LAYERS, HEADS, WORDS, BATCH, LENGTH = 256, 3, 4, 512, 4, 128
ROUNDS, STEPS = 16, 3
LIGHT_STEPS, LONG_STEPS = 1_000, 100_000


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.between = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.mix, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        heads = self.mix(self.before(x)).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(self.between(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.blocks = nn.Embedding(WORDS, WIDTH), nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.words(tokens))))


def train(model, optimizer):
    tokens = torch.randint(WORDS, (BATCH, LENGTH + 1))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()).backward()
    optimizer.step()


def timed(step, steps=STEPS):
    """Median processor time, which other work on the machine disturbs less. The first step is left out."""
    times = []
    for _ in range(1 + steps):
        began = time.process_time()
        step()
        times.append(time.process_time() - began)
    return statistics.median(times[1:])


def with_dumpline(model, optimizer, folder, modes):
    """The machine's speed drifts, so recorded steps are set against the plain ones just before and after them."""
    import dumpline

    options = {
        "module": {},
        "operator": {"level": "operator"},
        "tensors": {"config": dumpline.DumpConfig.preset("sync")},
        "unselected": {"config": dumpline.DumpConfig.preset("statistics", iteration="1000")},
    }
    plain, ratios = [timed(lambda: train(model, optimizer))], {mode: [] for mode in modes}
    for mode in modes * ROUNDS:
        with dumpline.Recorder(model, optimizer, path=folder, **options[mode]):
            recorded = timed(lambda: train(model, optimizer))
        shutil.rmtree(folder, ignore_errors=True)
        plain.append(timed(lambda: train(model, optimizer)))
        ratios[mode].append(recorded / statistics.mean(plain[-2:]))
    return statistics.median(plain), {mode: statistics.median(each) for mode, each in ratios.items()}


def with_light(model, optimizer, folder, modes):
    """All of a recorded job's time, its detailed steps included, against a plain fork that takes turns with it."""
    import dumpline

    ours, theirs = multiprocessing.Pipe()
    train(model, optimizer)
    if not (child := os.fork()):
        while theirs.recv():
            began = time.process_time()
            train(model, optimizer)
            theirs.send(time.process_time() - began)
        os._exit(0)
    recorder, plain = dumpline.Recorder(model, optimizer, path=folder, level="light"), 0.0
    began = time.process_time()
    with recorder:
        for _ in range(LIGHT_STEPS):
            train(model, optimizer)
            ours.send(True)
            plain += ours.recv()
    recorded = time.process_time() - began
    ours.send(False)
    os.waitpid(child, 0)
    windows = sum(file.stat().st_size for file in folder.glob("rank_0/window_*"))
    light_steps = LIGHT_STEPS - len(list(folder.glob("rank_0/steps_*/step_*")))
    return plain / LIGHT_STEPS, {"light": recorded / plain, "bytes": windows / light_steps}


def with_long_run(model, optimizer, folder, modes):
    """Peak memory at the light level, after all steps against after a tenth. A tiny model makes them quick."""
    import dumpline

    model, peaks = nn.Linear(4, 3), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with dumpline.Recorder(model, optimizer, path=folder, level="light"):
        for step in range(1, LONG_STEPS + 1):
            optimizer.zero_grad()
            (model(torch.randn(8, 4)) - torch.randn(8, 3)).square().mean().backward()
            optimizer.step()
            if step in (LONG_STEPS // 10, LONG_STEPS):
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return 0.0, {"memory": peaks[1] / peaks[0]}


def with_anomaly_detection(model, optimizer, folder, modes):
    ratios = []
    for _ in range(ROUNDS):
        plain = timed(lambda: train(model, optimizer))
        with torch.autograd.set_detect_anomaly(True):
            ratios.append(timed(lambda: train(model, optimizer)) / plain)
    return plain, {"anomaly": statistics.median(ratios)}


def with_msprobe(model, optimizer, folder, modes):
    """It changes PyTorch for good, so the plain steps come first."""
    [mode] = modes
    plain = timed(lambda: train(model, optimizer), 10)
    from msprobe.pytorch import PrecisionDebugger

    task, level = "tensor" if mode == "tensors" else "statistics", "L1" if mode == "operator" else "L0"
    debugger = PrecisionDebugger(task=task, level=level, dump_path=str(folder))

    def step():
        debugger.start(model)
        train(model, optimizer)
        debugger.stop()
        debugger.step()

    return plain, {mode: timed(step, 10) / plain}


if __name__ == "__main__":
    folder, tool, *modes = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Transformer()
    tools = {"dumpline": with_dumpline, "light": with_light, "anomaly": with_anomaly_detection, "msprobe": with_msprobe}
    tools["long"] = with_long_run
    plain, ratios = tools[tool](model, torch.optim.AdamW(model.parameters()), Path(folder), modes)
    parameters = sum(each.numel() for each in model.parameters())
    print(json.dumps({"parameters": parameters, "plain": plain, "ratios": ratios}))
