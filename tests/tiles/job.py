"""A plain dump to compact, and every lookup checked against a scan of the segments."""

import numpy as np
import pytest

from dumpline import NodeNotFound
from dumpline.query.objects import read_rows
from dumpline.query.overview import overview_of

NAMES = [f"{layer}.{part}" for layer in ("head", "stem") for part in ("act", "grad", "out", "weight")]


def write_step(dump, rank, step, seed=0):
    random, folder = np.random.default_rng([rank, step, seed]), dump / f"rank_{rank}"
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: random.integers(-9, 10, 3 + seed).astype(np.float32) for name in NAMES}
    if (rank + step + seed) % 5 == 4:
        tensors["stem.out"][:] = np.nan
    np.savez(folder / f"step_{step}.npz", **tensors)


def write_job(dump, ranks=3, steps=range(0, 16, 2)):
    for rank in range(ranks):
        for step in steps:
            write_step(dump, rank, step)
    return dump


def brief(rows):
    return [(row["step"], row["rank"], row["order"], row["node"], row["max"], row["count"]) for row in rows]


def assert_lookups_agree_with_the_segments(run, snapshot):
    tables = [read_rows(snapshot.blobs, snapshot.keys, entry) for entry in snapshot.rank_steps() if entry.rows]
    rows = [row for table in tables for row in table.to_pylist()]
    if not rows:
        with pytest.raises(NodeNotFound):
            run.history("stem.out")
        return

    def where(test):
        return brief(filter(test, rows))

    history, rank = run.history(["stem.out", "head.act"]).to_pylist(), rows[-1]["rank"]
    assert brief(history) == where(lambda row: row["node"] in ("stem.out", "head.act"))
    hits = run.hits().to_pylist()
    marks = {(hit["step"], hit["rank"], hit["node"], hit["watchpoint"]) for hit in hits}
    assert {(row["step"], row["rank"], row["node"], name) for row in history for name in row["hits"]} == {
        each for each in marks if each[2] in ("stem.out", "head.act")
    }
    assert brief(run.history("head", scope=True, rank=rank).to_pylist()) == where(
        lambda row: row["node"].startswith("head.") and row["rank"] == rank
    )
    assert brief(run.tensors(match="grad", offset=1).to_pylist()) == where(lambda row: "grad" in row["node"])[1:]
    assert brief(run.tensors(offset=13, limit=9).to_pylist()) == brief(rows)[13:22]
    assert brief(run.tensors(non_finite=True, limit=2).to_pylist()) == where(lambda row: row["has_nan"])[:2]
    top = sorted((row for row in rows if row["max"] is not None), key=lambda row: -row["max"])
    assert brief(run.tensors(sort="max", limit=5).to_pylist()) == brief(top[:5])
    low = sorted((row for row in rows if row["max"] is not None and "e" in row["node"][2:]), key=lambda row: row["max"])
    assert brief(run.tensors(sort="max:asc", match="??*e", limit=3).to_pylist()) == brief(low[:3])

    expected = []
    for step in sorted({row["step"] for row in rows}):
        copies = [row for row in rows if (row["step"], row["node"]) == (step, "stem.out")]
        norms = [row["l2"] for row in copies if row["l2"] is not None]
        band = (min(norms), pytest.approx(np.mean(norms)), max(norms)) if norms else (None, None, None)
        expected.append((step, len(copies), len(copies) - len(norms), *band))
    rollup = run.history("stem.out", rollup=True).select(
        ["step", "ranks", "non_finite_ranks", "l2_low", "l2_mean", "l2_high"]
    )
    assert [tuple(row.values()) for row in rollup.to_pylist()] == expected
    assert [tuple(row.values()) for row in overview_of(snapshot).to_pylist()] == [
        (table["step"][0].as_py(), table["rank"][0].as_py(), len(table), sum(table["has_nan"].to_pylist()))
        for table in tables
    ]
