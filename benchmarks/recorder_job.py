"""Times a small transformer's steps: `python recorder_job.py FOLDER TOOL MODE...` prints seconds by mode.

It imports only the tool that it is given, since msprobe has an environment of its own.
"""

import contextlib
import json
import shutil
import sys
import time
from pathlib import Path

import torch
from torch import nn

WIDTH, LAYERS, HEADS, WORDS, BATCH, LENGTH = 256, 3, 4, 512, 4, 128
ROUNDS, STEPS = 6, 5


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


def timed(step):
    """Processor time, which other work on the machine disturbs less. The first step is left out."""
    times = []
    for _ in range(1 + STEPS):
        began = time.process_time()
        step()
        times.append(time.process_time() - began)
    return times[1:]


def with_dumpline(model, optimizer, folder, modes):
    import dumpline

    options = {
        "module": {},
        "operator": {"level": "operator"},
        "tensors": {"config": dumpline.DumpConfig.preset("sync")},
        "unselected": {"config": dumpline.DumpConfig.preset("statistics", iteration="1000")},
    }
    times = {}
    for _ in range(ROUNDS):
        for mode in ["plain", *modes]:
            recorder = dumpline.Recorder(model, optimizer, path=folder, **options[mode]) if mode in options else None
            with recorder or contextlib.nullcontext():
                times.setdefault(mode, []).extend(timed(lambda: train(model, optimizer)))
            shutil.rmtree(folder, ignore_errors=True)
    return times


def with_msprobe(model, optimizer, folder, modes):
    """It changes PyTorch for good, so the plain steps come first."""
    [mode] = modes
    plain = [each for _ in range(2) for each in timed(lambda: train(model, optimizer))]
    from msprobe.pytorch import PrecisionDebugger

    task, level = "tensor" if mode == "tensors" else "statistics", "L1" if mode == "operator" else "L0"
    debugger = PrecisionDebugger(task=task, level=level, dump_path=str(folder))

    def step():
        debugger.start(model)
        train(model, optimizer)
        debugger.stop()
        debugger.step()

    return {"plain": plain, mode: [each for _ in range(2) for each in timed(step)]}


if __name__ == "__main__":
    folder, tool, *modes = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Transformer()
    measure = with_dumpline if tool == "dumpline" else with_msprobe
    times = measure(model, torch.optim.AdamW(model.parameters()), Path(folder), modes)
    print(json.dumps({"parameters": sum(each.numel() for each in model.parameters()), "times": times}))
