"""Small jobs to record, and what their verdicts say."""

import linecache
from functools import partial

import torch
from torch import nn

import dumpline
from tests.frameworks.zoo.jobs import run_ranks

torch.set_num_threads(1)


class Job:
    def __init__(self, folder, level):
        self.folder, self.level = folder, level
        torch.manual_seed(0)

    def steps(self, model, optimizer, count=4, first=0, **options):
        with dumpline.Recorder(
            model, optimizer, path=self.folder / "dump", **{"level": self.level, "first_step": first} | options
        ):
            yield from range(first, first + count)

    def train(self, model, loss_of=None, count=4, optimizer=None, first=0, before=lambda step: None):
        """An ordinary loop. `loss_of` is given the model, the features and the labels."""
        optimizer = optimizer or adam(model)
        for step in self.steps(model, optimizer, count, first):
            before(step)
            learn(optimizer, (loss_of or classify)(model, *batch()))
        return self

    def on_ranks(self, program, ranks=2):
        """Runs `program(job, rank)` in a process for each rank."""
        assert run_ranks(partial(self._as_rank, program), "plain", self.folder, ranks)
        return self

    @property
    def run(self):
        return dumpline.analyze(self.folder / "dump", store=self.folder / "store", concurrency=1)

    @property
    def findings(self):
        verdict = self.run.verdict
        assert (verdict.problems, [text for text in verdict.caveats if "failed" in text]) == ([], [])
        return verdict.findings

    @property
    def warnings(self):
        return [finding for finding in self.findings if finding.severity != "note"]

    def only(self, kind, severity="warning"):
        found = self.findings
        assert [(finding.kind, finding.severity) for finding in found] == [(kind, severity)], found
        return found[0]

    def _as_rank(self, program, process):
        program(self, process.rank)


def code_of(finding):
    """The line that it points at."""
    file, _, line = finding.source.rpartition(":")
    return linecache.getline(file, int(line)).strip()


def batch(size=32):
    features = torch.randn(size, 8)
    return features, features[:, :4].argmax(1)


def network(**between):
    model = nn.Sequential()
    for name, layer in {"body": nn.Linear(8, 16), "act": nn.Tanh(), **between, "head": nn.Linear(16, 4)}.items():
        model.add_module(name, layer)
    return model


class Wired(nn.Module):
    """Its `forward` is a function of the test's."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def adam(model, lr=1e-2):
    return torch.optim.Adam(model.parameters(), lr)


def classify(model, features, labels):
    return nn.functional.cross_entropy(model(features), labels)


def learn(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
