"""Jobs that can be started again into one folder, in each kind of dump. No two of their tensors are equal."""

import itertools
import os

import numpy as np

import dumpline
from tests.formats.dumps import Rank

NAMES = ("a", "b", "c")
_ticks = itertools.count(1)


def values(nan):
    tick = next(_ticks)
    return np.float32([1 + tick / 2**20, np.nan if nan else 1, -1])


class Job:
    """`bad` is the rank and step at which the tensor b gets a NaN."""

    def __init__(self, path):
        self.path, self.ranks, self.step, self.bad, self.starts = path, 0, 0, None, 0

    def start(self, first_step=0, ranks=2, bad=None):
        self.stop()
        self.step, self.ranks, self.bad = first_step, ranks, bad
        self.starts += 1
        self.begin()
        return self

    def train(self, steps):
        for _ in range(steps):
            for rank in range(self.ranks):
                self.write(rank, {name: values(self.bad == (rank, self.step) and name == "b") for name in NAMES})
            self.step += 1
        return self

    def run(self, steps, ranks=2, bad=None):
        self.start(steps[0], ranks, bad).train(len(steps)).stop()
        return self.path

    def begin(self):
        pass

    def stop(self):
        pass


def stamped(path):
    """Each file is later than the last, however coarse the file system's clock."""
    when = 1_700_000_000 * 10**9 + next(_ticks) * 10**7
    os.utime(path, ns=(when, when))
    return path


class Plain(Job):
    def write(self, rank, tensors):
        (folder := self.path / f"rank_{rank}/step_{self.step}").mkdir(parents=True, exist_ok=True)
        for name, array in tensors.items():
            np.save(folder / f"{name}.npy", array)
            stamped(folder / f"{name}.npy")


class MindSpore(Job):
    """The last tensor is a weight, which is the same on all ranks."""

    def write(self, rank, tensors):
        writer = Rank(self.path, rank).settings().launch(self.step)
        for name, array in (tensors | {NAMES[-1]: np.float32([1 + self.step / 64, self.starts])}).items():
            writer._clock = 1_700_000_000_000_000 + next(_ticks) * 10**4
            stamped(writer.tensor("weight" if name == NAMES[-1] else f"Default/{name}/Abs-op0", array))


class Recorded(Job):
    recorders = ()

    def begin(self):
        options = {"path": self.path, "first_step": self.step, "ranks": self.ranks}
        self.recorders = [dumpline.Recorder(rank=rank, **options).start() for rank in range(self.ranks)]

    def write(self, rank, tensors):
        for name, array in tensors.items():
            self.recorders[rank].log(name, array)
        self.recorders[rank].step()

    def stop(self):
        for recorder in self.recorders:
            recorder.close()


KINDS = {"plain": Plain, "mindspore": MindSpore, "recorded": Recorded}


def told(run):
    return [(each.severity, each.evidence["attempt"], each.rank, each.step) for each in run.verdict.findings]


def reach(run):
    return [(each.ranks, each.first_step, each.last_step, each.abandoned_from) for each in run.verdict.attempts]


def rows(run, attempt=None):
    table = run.tensors(attempt=attempt).select(["rank", "step", "node", "fingerprint"])
    return [tuple(row.values()) for row in table.to_pylist()]
