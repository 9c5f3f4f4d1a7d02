import shutil

import numpy as np
import pytest

from tests.diagnosis import training
from tests.limits import shrink_index
from tests.stages.world import World


@pytest.fixture(scope="package")
def eventful(tmp_path_factory):
    """A dump with one of each thing that a verdict reports, and its result from a clean run."""

    def middle(t, h, k):
        return training.logarithm(t, training.attention(t, h, t.constant(training.CAUSAL))[0], k)

    def plant(*place):
        training.put(3, step=2, rank=1)(*place)
        training.put(-1, step=3, rank=2)(*place)

    dump = tmp_path_factory.mktemp("eventful") / "dump"
    training.train(dump, middle, k=2, ranks=3, steps=5, plant=plant, inputs=False)
    shutil.rmtree(dump / "rank_0/Net/0/4")
    next(dump.glob("rank_1/Net/0/1/ReduceMean.*")).write_bytes(b"")
    verdict, rows = World(dump).settle().result()
    assert [(each.kind, each.severity, each.rank, each.step) for each in verdict.findings] == [
        ("divergence", "fault", 1, 2),
        ("non_finite", "fault", 2, 3),
        ("non_finite", "note", 0, 0),
    ]
    assert (len(verdict.problems), len(rows)) == (2, len(list(dump.rglob("*.npy"))) - 1)
    return dump, (verdict, rows)


@pytest.fixture(autouse=True)
def _one_batch(monkeypatch):
    """A producer sends by the clock, and a seed must decide every write."""
    monkeypatch.setattr("dumpline.submit.outbox.BATCH_SECONDS", float("inf"))


@pytest.fixture
def small_pages(monkeypatch):
    shrink_index(monkeypatch, 4)


@pytest.fixture
def write(tmp_path):
    """Writes one step of a plain folder, which is `write.dump`. Unless a value is given, ranks agree."""

    def write(step, value=None, ranks=(0, 1)):
        for rank in ranks:
            folder = write.dump / f"rank_{rank}/step_{step}"
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / "out.npy", np.float32([step, 1] if value is None else [step, 1, value]))

    write.dump = tmp_path / "dump"
    return write
