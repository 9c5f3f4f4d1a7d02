"""Dumps whose verdicts have known numbers of faults, warnings and notes."""

import numpy as np

import dumpline
from tests.diagnosis.training import CAUSAL

EXPECTED = {
    "both": ("fault", 1, 2, "1 fault, 2 warnings"),
    "cut": ("incomplete", 0, 2, "incomplete, 2 warnings"),
    "noted": ("healthy", 0, 0, "healthy"),
    "warned": ("healthy", 0, 2, "no fault, 2 warnings"),
}
"""Each run's status, faults, warnings and words."""


def write_dump(root, *, warnings=True):
    """It has a mask, which is a note. The warnings are for a weight that stops changing and a ReLU that dies."""
    for step in range(10):
        values = np.float32([1, 2, 3])
        tensors = {
            "attention_mask": CAUSAL,
            "head.weight": values + step / 8,
            "fc.weight": values + (min(step, 1) if warnings else step) / 4,
            "relu": values * (step < 5 or not warnings),
            "loss": np.float32([1 / (1 + step)]),
        }
        (folder := root / f"step_{step}").mkdir(parents=True)
        for name, tensor in tensors.items():
            np.save(folder / f"{name}.npy", tensor)
    return root


def fill(store, folder):
    """Gives the store the runs of EXPECTED."""
    dumps = {name: write_dump(folder / name, warnings=name != "noted") for name in EXPECTED}
    np.save(dumps["both"] / "step_9/loss.npy", np.float32([np.nan]))
    (dumps["cut"] / "step_9/loss.npy").write_bytes(b"")
    for dump in dumps.values():
        dumpline.analyze(dump, store=store, concurrency=1)
    return store
