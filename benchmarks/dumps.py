"""Healthy dumps of any size, in MindSpore's layout and with its length of names."""

import io
import os
from pathlib import Path

import numpy as np

TYPES = ("MatMul", "BiasAdd", "GeLU", "Add", "LayerNorm")


def npy_of(elements: int, seed: int = 0) -> bytes:
    buffer = io.BytesIO()
    np.save(
        buffer, np.resize(np.random.default_rng(seed).standard_normal(min(elements, 1 << 20), np.float32), elements)
    )
    return buffer.getvalue()


def paths_of(root: Path, rank: int, step: int, tensors: int) -> list[str]:
    """Makes the step's folder."""
    folder = root / f"rank_{rank}" / "Net" / "0" / str(step)
    folder.mkdir(parents=True)
    paths = []
    for number in range(tensors):
        kind, time = TYPES[number % len(TYPES)], 1_800_000_000_000_000 + step * 1_000_000 + number
        scope = f"Default_network-WithLossCell__backbone-Net_blocks-CellList_{number // len(TYPES)}-Block"
        paths.append(f"{folder}/{kind}.{scope}_{kind}-op0.0.0.{time}.output.0.DefaultFormat.Float32.npy")
    return paths


def write_dump(root: Path, steps: range, tensors: int, elements: int) -> list[str]:
    """One rank, with a file of its own for each tensor."""
    contents = [npy_of(elements, seed) for seed in range(4)]
    paths = [path for step in steps for path in paths_of(root, 0, step, tensors)]
    for number, path in enumerate(paths):
        with open(path, "wb") as file:
            file.write(contents[number % len(contents)])
    return paths


def link_step(root: Path, rank: int, step: int, originals: list[str]) -> None:
    """A step whose files are hard links, so that a huge dump needs little disk."""
    for original, path in zip(originals, paths_of(root, rank, step, len(originals)), strict=True):
        os.link(original, path)
