import pytest

from tests.limits import shrink_index


@pytest.fixture
def tiny_tiles(monkeypatch):
    """Limits so low that a few steps take every path: slabs, merges, rebuilds, and a rollup over blocks of two."""
    limits = {"BUILD_ROWS": 14, "TILE_ROWS": 120, "LIVE_CELLS": 2, "LIVE_TILES": 3, "FEW_CELLS": 1, "MAX_STALE": 3}
    for name, value in (limits | {"REBUILD_STALE": 2}).items():
        monkeypatch.setattr(f"dumpline.stages.tiling.{name}", value)
    for module in ("results.tiling", "results.tiles", "query.lanes"):
        monkeypatch.setattr(f"dumpline.{module}.BLOCK_RANKS", 2)
    monkeypatch.setattr("dumpline.stages.tile_building.LEAF_ROWS", 6)
    shrink_index(monkeypatch, 7)
    monkeypatch.setattr("dumpline.submit.outbox.BATCH_SECONDS", float("inf"))
    monkeypatch.setattr("dumpline.query.tensors._FEW_NAMES", 0.5)
