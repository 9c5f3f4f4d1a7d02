"""A run of millions of rows with no dump: the kernel measures random tensors, and the stages do the rest."""

import sys

import numpy as np

from benchmarks.dumps import TYPES
from dumpline import kernel
from dumpline.api.stores import open_store
from dumpline.engine.pool import LocalPool
from dumpline.model.artifacts import Artifact, Files
from dumpline.model.jobs import Job
from dumpline.model.tensors import Identity
from dumpline.results import documents, inbox
from dumpline.results.descriptors import Descriptor
from dumpline.results.layout import Keys
from dumpline.results.notes import Announcement
from dumpline.results.records import Part, Rank, RankStep, Summary
from dumpline.results.segments import build_segment, encode_segment, layout_digest

TENSORS, ELEMENTS = 5_000, 256


def node_name(number: int) -> str:
    block, kind = divmod(number, len(TYPES))
    return f"Default/network-WithLossCell/_backbone-Net/blocks-CellList/{block}-Block/{TYPES[kind]}-op0"


def write_run(url: str, name: str, ranks: int, steps: int) -> None:
    """Its last rank has one NaN, a step before the end."""
    store, random = open_store(url), np.random.default_rng(0)
    keys, entries = Keys(store.join(name, "/dumps/job").id), []
    names = [node_name(number) for number in range(TENSORS)]
    identities = [
        Identity("0", each, each, TYPES[at % 5], "output", 0, 0, "activation") for at, each in enumerate(names)
    ]
    files = [f"{each.op_type}.{each.node.replace('/', '_')}.0.0" for each in identities]
    scales = 10 ** random.uniform(-3, 1, (TENSORS, 1))
    documents.write(store.blobs, keys.descriptor("made", 1), Descriptor(Artifact("mindspore", Files())))
    for step in range(steps):
        for rank in range(ranks):
            values = (random.standard_normal((TENSORS, ELEMENTS), np.float32) * scales).astype(np.float32)
            if non_finite := (rank, step) == (ranks - 1, steps - 2):
                values[TENSORS // 2, 0] = np.nan
            times = 1_800_000_000_000_000 + step * 10**7 + random.integers(50, 2_000, TENSORS).cumsum()
            folder, ending = f"/dumps/job/rank_{rank}/Net/0/{step}", "output.0.DefaultFormat.Float32.npy"
            rows = [
                (
                    identity,
                    f"{folder}/{file}.{time}.{ending}",
                    "float32",
                    (ELEMENTS,),
                    kernel.measure("float32", row.data),
                    None,
                )
                for identity, file, time, row in zip(identities, files, times.tolist(), values, strict=True)
            ]
            table = build_segment(rank, step, rows)
            store.blobs.put(keys.segment(step, rank, Part("made", 1)), encode_segment(table))
            summary = Summary(TENSORS, layout_digest(table), int(non_finite))
            entries.append(RankStep(rank, step, 1, "made", folder, parts=[Part("made", 1, summary)]))
    every = [Rank(rank, 1, f"/dumps/job/rank_{rank}") for rank in range(ranks)]
    inbox.post(store.blobs, keys, Announcement(1, every, entries, [(0, ranks - 1)], finishes=True))


def settle(url: str, name: str) -> None:
    """Diagnoses and compacts, in this process alone."""
    store = open_store(url)
    with LocalPool(store, url, 1) as pool:
        pool.enqueue([Job(store.find(name).id, "commit")])
        pool.drain(store.find(name).id, lambda _: None)


if __name__ == "__main__":
    settle(*sys.argv[1:])
