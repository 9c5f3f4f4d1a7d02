"""Rows in order of how many of their elements are NaN or Inf."""

import numpy as np
import pytest

import dumpline


@pytest.mark.parametrize(("offset", "limit"), [(0, None), (0, 3), (4, 12)])
@pytest.mark.parametrize("way", ["", ":asc"])
def test_nan_and_both_infinities_count_as_non_finite(tmp_path, way, offset, limit):
    random, counts = np.random.default_rng(0), {}
    (tmp_path / "job").mkdir()
    for step in range(6):
        kinds = [1.0, np.nan, np.inf, -np.inf] if step % 2 else [1.0]
        tensors = {name: random.choice(kinds, 5) for name in "abc"}
        np.savez(tmp_path / f"job/step_{step}.npz", **tensors)
        counts |= {(step, name): int((~np.isfinite(values)).sum()) for name, values in tensors.items()}
    run = dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1)
    rows = run.tensors(sort=f"non_finite_count{way}", offset=offset, limit=limit).to_pylist()
    assert [(row["step"], row["node"]) for row in rows] == sorted(counts, key=counts.get, reverse=not way)[offset:][
        :limit
    ]
