"""A small model to record, and a recording read back with no store."""

import contextlib
import inspect
import json
from pathlib import Path

import pyarrow as pa
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dumpline
from dumpline.blobs.source import LocalSource
from dumpline.formats.discovery import find_dump
from dumpline.formats.readers import read_graph, step_reader
from dumpline.formats.recorded.layout import GraphDocument
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import repeat_name
from dumpline.model.codec import decode
from dumpline.model.tensors import Batch
from dumpline.results.segments import segment_of_columns

LEVELS = ("module", "operator")
torch.set_num_threads(1)


class Gate(nn.Module):
    fault = ""

    def forward(self, x):
        if self.fault == "backward":
            return x + torch.sqrt(x * 0)
        return torch.log(x + (0.0 if self.fault == "forward" else 2.0))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc, self.drop, self.gate = nn.LayerNorm(8), nn.Linear(8, 8), nn.Dropout(0.1), Gate()

    def forward(self, x):
        return x + self.gate(torch.tanh(self.drop(self.fc(self.norm(x)))))


class Net(nn.Module):
    """It calls one block twice."""

    def __init__(self, reentrant=None):
        super().__init__()
        self.first, self.block, self.head, self.reentrant = nn.Linear(4, 8), Block(), nn.Linear(8, 3), reentrant

    def forward(self, features):
        x = self.first(features)
        for _ in range(2):
            x = self.block(x) if self.reentrant is None else checkpoint(self.block, x, use_reentrant=self.reentrant)
        return self.head(x)


def seeded(kind=Net, *arguments):
    torch.manual_seed(0)
    return kind(*arguments)


def batch():
    return torch.randn(6, 4), torch.randint(3, (6,))


def learn(model, features=None):
    x, labels = batch()
    loss = nn.functional.cross_entropy(model(x if features is None else features), labels)
    loss.backward()
    return loss.item()


def train(model, path=None, steps=3, before=lambda step: None, optimizer=None, **options):
    """Returns the losses. With no path, nothing is recorded."""
    optimizer, losses = optimizer or torch.optim.AdamW(model.parameters()), []
    with dumpline.Recorder(model, optimizer, path=path, **options) if path else contextlib.nullcontext():
        for step in range(steps):
            before(step)
            optimizer.zero_grad()
            losses.append(learn(model))
            optimizer.step()
    return losses


def line_of(owner, text):
    lines, first = inspect.getsourcelines(owner)
    return f"{inspect.getsourcefile(owner)}:{first + next(at for at, line in enumerate(lines) if text in line)}"


class Recording:
    def __init__(self, path, rank=0):
        source = LocalSource()
        [found] = [each for each in find_dump(source, str(path)).scan() if each.rank == rank]
        self.flows = {each.name: Dataflow(read_graph(each.artifact, source)) for each in found.graphs}
        self.problems, self.steps, self.graphs = [each.reason for each in found.problems], {}, {}
        for step in found.steps:
            [part] = step.parts()
            items = list(step_reader(part)(part, source, self.flows))
            tables = [segment_of_columns(rank, step.step, each.columns) for each in items if isinstance(each, Batch)]
            rows = pa.concat_tables(tables).to_pylist() if tables else []
            self.steps[step.step] = [row | {"details": json.loads(row["details"])} for row in rows]
            self.problems += [each.reason for each in items if hasattr(each, "reason")]
            self.graphs[step.step] = self.flows.get(next(iter(part.graphs), None))

    def row(self, step, node, side="output", slot=0, occurrence=0):
        [row] = [row for row in self.steps[step] if place(row) == (node, side, slot, occurrence)]
        return row

    def nodes(self, step=0):
        return {row["node"] for row in self.steps[step]}

    def readers(self, node, step=0):
        flow = self.graphs[step]
        return {flow.graph.names[reader] for _, reader, _ in flow.consumers.get(flow.graph.positions[node], ())}

    def ancestors(self, node, step=0):
        flow = self.graphs[step]
        found, waiting = set(), [flow.graph.positions[node]]
        while waiting:
            new = set(flow.graph.inputs[waiting.pop()]) - found
            found |= new
            waiting += new
        return {flow.graph.names[each] for each in found}


def place(row):
    return row["node"], row["side"], row["slot"], row["occurrence"]


def faults(run):
    return [each for each in run.verdict.findings if each.severity == "fault"]


def nodes_of(path, step=0, rank=0):
    """A step's nodes by name, each with its type, the names of those it reads, and its attributes."""
    folder = Path(path, f"rank_{rank}")
    [file] = folder.glob(f"steps_0/step_{step}.graph_*.safetensors")
    nodes = decode(GraphDocument, (folder / f"{file.name.split('.')[1]}.json").read_bytes()).nodes
    names = [repeat_name(node.name, node.micro_batch) for node in nodes]
    assert len(set(names)) == len(names)
    return {
        name: {"type": node.type, "source": node.source, "reads": [names[at] for at, _ in node.inputs]}
        | node.attributes
        for name, node in zip(names, nodes, strict=True)
    }
