"""Gathering small steps into batches, each of which is one descriptor, one job and one segment."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dumpline.model.artifacts import Artifact
from dumpline.results.records import RankStep

SMALL_FILES, SMALL_BYTES = 128, 256 << 10
"""A step is small if it is one part with no more than this."""
BATCH_STEPS, BATCH_FILES, BATCH_BYTES = 128, 4_096, 2 << 20
SHARED_BYTES = 16 << 20
"""Comparing a step's ranks reads every batch that has one of them. Those batches hold about this much in all."""


class SmallStep(NamedTuple):
    entry: RankStep
    artifact: Artifact
    upload: bool
    urgent: bool


def is_small(artifacts: list[Artifact]) -> bool:
    sizes = artifacts[0].files.sizes if len(artifacts) == 1 else []
    return 0 < len(sizes) <= SMALL_FILES and sum(sizes) <= SMALL_BYTES


def batches_of(steps: list[SmallStep], ranks: int) -> Iterator[list[SmallStep]]:
    """By step, for a job with that many ranks."""
    batch: list[SmallStep] = []
    files, sizes = 0, Counter[int]()
    for step in sorted(steps, key=lambda one: (_kind(one), one.entry.step, one.entry.rank)):
        own, rank = step.artifact.files.sizes, step.entry.rank
        is_full = len(batch) == BATCH_STEPS or files + len(own) > BATCH_FILES or sizes.total() + sum(own) > BATCH_BYTES
        has_its_share = rank in sizes and (sizes[rank] + sum(own)) * ranks > SHARED_BYTES
        if batch and (is_full or has_its_share or _kind(step) != _kind(batch[0])):
            yield batch
            batch, files, sizes = [], 0, Counter()
        batch.append(step)
        files += len(own)
        sizes[rank] += sum(own)
    if batch:
        yield batch


def _kind(step: SmallStep) -> tuple[str, bool, bool]:
    return step.entry.attempt, step.upload, step.urgent
