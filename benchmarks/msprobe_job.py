"""`python -P msprobe_job.py FOLDER BLOCKS`: a deep transformer under msprobe, for a healthy step and a faulty one."""

import json
import sys
from pathlib import Path

import torch
from msprobe.pytorch import PrecisionDebugger
from torch import nn

WIDTH = 16


class Block(nn.Module):
    shift = 1.0

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.norm(x)).chunk(3, -1)
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        scores = (query @ key.transpose(1, 2) / WIDTH**0.5).masked_fill(future, -torch.inf)
        x = x + self.out(torch.softmax(scores, -1) @ value)
        hidden = self.up(self.norm(x))
        return x + self.down(torch.log(hidden * hidden + self.shift))


def main(folder: Path, blocks: int) -> None:
    config = {"task": "statistics", "level": "mix", "dump_path": str(folder / "made"), "statistics": {}}
    (folder / "config.json").write_text(json.dumps(config))
    debugger = PrecisionDebugger(config_path=str(folder / "config.json"))
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(blocks)))
    for shift in (1.0, -1.0):
        model[-1].shift = shift
        debugger.start(model=model)
        model(torch.randn(2, 8, WIDTH)).square().mean().backward()
        debugger.stop()
        debugger.step()
        model.zero_grad()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
