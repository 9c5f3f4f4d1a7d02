"""Running one rule, with no other, over a dump that NumPy wrote."""

from unittest import mock

import numpy as np

import dumpline
from dumpline.model.totals import Totals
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


def write_observed(dump, seen_at, steps, ranks=1):
    """A recording with no framework. `seen_at(step, rank)` gives a step's observations, or its whole totals."""
    for rank in range(ranks):
        with dumpline.Recorder(path=dump, rank=rank, ranks=ranks) as recorder:
            for step in range(steps):
                recorder.log("fc.weight", np.float32([step, 1]), role="weight")
                seen = seen_at(step, rank)
                recorder._record.totals = seen if isinstance(seen, Totals) else Totals(1.0, observations=(*seen,))
                recorder.step()
    return dump


def told(rule, dump, seen_at, steps=4, ranks=1):
    """The severity, rank and step of each finding on such a recording."""
    found = findings_of(rule, write_observed(dump, seen_at, steps, ranks))
    return [(finding.severity, finding.rank, finding.step) for finding in found]
