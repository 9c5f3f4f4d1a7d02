"""What both frameworks' jobs share. A case is MODEL-SLIP-LEVEL-SAVED, such as `cnn-padding-module-statistics`."""

import zlib
from typing import NamedTuple

import numpy as np

import dumpline

STEPS, BATCH, LENGTH, WIDTH, HEADS, WORDS, RATE = 2, 4, 5, 8, 2, 11, 0.05


class Case(NamedTuple):
    model: str
    slip: str
    level: str
    saved: str

    def options(self):
        config = dumpline.DumpConfig.preset("sync") if self.saved == "tensors" else None
        return {"level": self.level, "config": config}


def weight(name, shape):
    """The checkpoint's value for one of PyTorch's names."""
    drawn = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape).astype("f") * 0.3
    return drawn + (len(shape) == 1 and name.endswith("weight"))


def batches(case):
    """A slip shows in the first step."""
    random = np.random.default_rng(int(case.slip == "data"))
    for _ in range(STEPS if case.slip == "none" else 1):
        if case.model in ("cnn", "renamed"):
            yield random.normal(size=(BATCH, 2, 8, 8)).astype("f"), random.integers(3, size=BATCH)
        else:
            yield random.integers(WORDS, size=(BATCH, LENGTH)), random.integers(3, size=BATCH)
