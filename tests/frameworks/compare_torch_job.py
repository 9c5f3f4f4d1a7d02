"""Trains a small transformer in several variants: compare_torch_job.py FOLDER TOOL-LEVEL-DATA-VARIANT[_VARIANT]..."""

import contextlib
import json
import os
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dumpline

STEPS, CHANGED_AT = 3, 1


class Gate(nn.Module):
    slope = 1.5

    def forward(self, x):
        return x * torch.sigmoid(x * self.slope)  # the constant


class Block(nn.Module):
    inserted = False

    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(16), nn.Linear(16, 48)
        self.up, self.gate, self.down = nn.Linear(16, 32), Gate(), nn.Linear(32, 16)
        self.drop = nn.Dropout(0.1)

    def forward(self, x, mask):
        query, key, value = self.mix(self.norm(x)).chunk(3, -1)
        if self.inserted:
            value = value * 1.2  # the inserted operator
        x = x + torch.softmax(query @ key.transpose(1, 2) * 0.25 + mask, -1) @ value
        return x + self.drop(self.down(self.gate(self.up(x))))


class Net(nn.Module):
    def __init__(self, variants):
        super().__init__()
        self.embed, self.first = nn.Embedding(20, 16), Block()
        self.shared, self.head = Block(), nn.Linear(16, 20)
        self.saving = "checkpoint" in variants or "reentrant" in variants
        self.options = {"use_reentrant": "reentrant" in variants, "preserve_rng_state": "forgetful" not in variants}

    def forward(self, tokens):
        x, mask = self.embed(tokens), torch.full((6, 6), -torch.inf).triu(1)
        for block in (self.first, self.shared, self.shared):
            x = checkpoint(block, x, mask, **self.options) if self.saving else block(x, mask)
        return self.head(x)


def train(path, tool, level, data, variants):
    torch.set_num_threads(1)
    torch.manual_seed(int("seed" in variants))
    net, batches = Net(variants), torch.randint(20, (STEPS, 2, 2, 8, 6), generator=torch.Generator().manual_seed(5))
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-3, betas=(0.8 if "beta" in variants else 0.9, 0.999))
    debugger, recording = None, contextlib.nullcontext()
    if tool == "msprobe":
        from msprobe.pytorch import PrecisionDebugger

        config = path.with_name(f"{path.name}.json")
        config.write_text(json.dumps({"task": data, "level": level, "dump_path": str(path), data: {}}))
        debugger = PrecisionDebugger(config_path=str(config))
    else:
        config = dumpline.DumpConfig.preset("sync" if data == "tensor" else "statistics")
        recording = dumpline.Recorder(net, optimizer, path=path, level=level, config=config)
    with recording:
        for step, micro_batches in enumerate(batches):
            net.shared.gate.slope = 1.6 if "constant" in variants and step >= CHANGED_AT else 1.5
            net.shared.inserted = "inserted" in variants and step >= CHANGED_AT
            if debugger:
                debugger.start(model=net)
            for tokens, labels in micro_batches:
                with torch.autocast("cpu", torch.bfloat16, enabled="bfloat16" in variants):
                    loss = nn.functional.cross_entropy(net(tokens).flatten(0, 1), labels.flatten())
                loss.backward()
            if debugger:
                debugger.stop()
                debugger.step()
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1)])  # its lazy imports are then paid for once, and not in each child
    if any(case.startswith("msprobe") for case in sys.argv[2:]):
        import msprobe.pytorch  # noqa: F401
    for case in sys.argv[2:]:
        if not os.fork():  # msprobe can be set up only once in a process
            *way, names = case.split("-")
            train(Path(sys.argv[1], case), *way, names.split("_"))
            os._exit(0)
        if os.wait()[1]:
            sys.exit(f"The case {case} failed.")
