"""Running one rule, with no other, over a dump that NumPy wrote."""

from unittest import mock

import numpy as np

from tests.stages.world import World


def verdict_of(rule, dump):
    with mock.patch("dumpline.diagnosis.registry.RULES", [rule]):
        verdict = World(dump).settle().run().verdict
    assert verdict.problems == []
    return verdict


def findings_of(rule, dump):
    return verdict_of(rule, dump).findings


def write_steps(dump, tensors_at, steps, ranks=1):
    """`tensors_at(step, rank, random)` gives arrays by name. A name with `grad` or `weight` in it has that role."""
    for step in range(steps):
        for rank in range(ranks):
            folder = dump / f"rank_{rank}/step_{step}"
            folder.mkdir(parents=True)
            for name, values in tensors_at(step, rank, np.random.default_rng([step, rank])).items():
                np.save(folder / f"{name}.npy", values)
    return dump
