"""How long a run's opening page takes in Chromium, at 1,024 ranks x 100,000 steps, against 8 x 1,000.

The runs are synthetic. Every page is in the index, but only those that the opening page may read are stored, at full
size: the server fails if it reads any other.
"""

import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from playwright.sync_api import expect

from benchmarks.measuring import Row, at_most, note
from benchmarks.serving import port_of, running
from dumpline.api.stores import open_store
from dumpline.capture.block_groups import MAX_GROUPS
from dumpline.model.verdict import Finding
from dumpline.results import documents, sheets, tiles
from dumpline.results.attempts import Attempt
from dumpline.results.curves import ACROSS_RANKS
from dumpline.results.layout import Keys
from dumpline.results.manifest import AttemptRef, Diagnosed, Layer, Manifest, PageRef, Tally
from dumpline.results.parquet import to_parquet
from dumpline.results.records import Page
from dumpline.results.snapshot import Snapshot
from dumpline.results.tiling import BLOCK_RANKS, Built, Lane, Tile
from dumpline.stages.index_writer import IndexWriter
from dumpline.stages.paging import PAGE_ENTRIES, PAGE_LIGHT_ROWS
from tests.web.browser import chromium, visit

SIZES = {"small": (8, 1_000), "large": (1_024, 100_000)}
VIEWS = {"on its spike": "", "on all steps": "?first_step=0&last_step=99999"}
SAMPLED_PAGES = 256


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as store, chromium() as browser:
        for name, size in SIZES.items():
            _write(store, name, *size)
        with running("serve", "--store", store, "--port", 0) as server:
            opened = partial(_seconds, browser, f"http://127.0.0.1:{port_of(server)}/#/runs/")
            opened("small")
            for view, query in VIEWS.items():
                cold, *again = (opened(f"large{query}") for _ in range(6))
                small, large = statistics.median(opened(f"small{query}") for _ in range(5)), statistics.median(again)
                note(f"{view}: {cold:.2f} s at first, then {large:.2f} s, against {small:.2f} s")
                yield at_most(f"The opening page {view}, at first, against the small run", cold / small, 5)
                yield at_most("The same, again", large / small, 2)


def _seconds(browser: object, root: str, address: str) -> float:
    with visit(browser, f"{root}?match=none", statuses=[404]) as page:
        began = time.perf_counter()
        page.goto(root + address)
        for label in ("Loss over steps", "Map of layers and steps", "Heat map of ranks and steps"):
            page.get_by_label(label).wait_for()
        seconds = time.perf_counter() - began
        expect(page.get_by_role("region", name="Layers and steps")).to_contain_text("blocks.7 moved first")
        return seconds


def _write(store: str, name: str, ranks: int, steps: int) -> None:
    opened, random, spike = open_store(store), np.random.default_rng(0), steps * 6 // 10
    blobs, keys = opened.blobs, Keys(opened.join(name, f"/dumps/{name}").id)
    documents.write(blobs, keys.manifest, Manifest(name, f"/dumps/{name}", format=2))
    writer = IndexWriter(Snapshot(blobs, keys), Diagnosed())

    length, pages = min(PAGE_ENTRIES, PAGE_LIGHT_ROWS // ranks), []
    for number, first in enumerate(range(0, steps, length)):
        own = range(first, min(first + length, steps))
        is_read = number % SAMPLED_PAGES == 0 or abs(first - spike) < 100 or own.stop == steps
        sheet = writer.write_table("sheet", sheets.encode_sheet(_sheet(ranks, own, spike))) if is_read else "absent"
        coverage = [([(0, ranks - 1)], [(first, own[-1])])]
        key = writer.write("page", Page(sheet=sheet, light=coverage)) if is_read else "absent"
        pages.append(PageRef(first, key, "", Tally(1, coverage=coverage, light=coverage), "a", sheet))

    loss = 2 + random.normal(0, 0.05, steps) + 9 * (np.arange(steps) == spike)
    columns = [np.arange(steps), np.full(steps, ranks), loss, loss - 0.2, loss + 0.2, *random.uniform(1, 2, (3, steps))]
    curves = writer.write_table(
        "curves", to_parquet(pa.table(columns, ACROSS_RANKS.names).cast(ACROSS_RANKS), repeating=[])
    )

    detailed, lanes = np.arange(0, steps, 1_024), []
    tile = Tile(0, steps - 1, 1, built=Built("made", 0, 0))
    for block in range(-(-ranks // BLOCK_RANKS)):
        at, own = np.array([*itertools.product(detailed, range(ranks)[block * BLOCK_RANKS :][:BLOCK_RANKS])]).T
        summary = {"step": at, "rank": own.astype(np.int32), "tensors": at * 0 + 450, "non_finite": at * 0}
        blobs.put(keys.tile("rows", block, tile) + tiles.SUMMARY_OBJECT, tiles.encode_table(pa.table(summary)))
        blobs.put(keys.tile("rows", block, tile) + tiles.NAMES_OBJECT, tiles.encode_table(tiles.NAMES.empty_table()))
        lanes.append(Lane("rows", block, tile.last, [tile]))

    finding = Finding("spike", "warning", 0, spike, "blocks.7.weight", None, "A spike", {"attempt": 0, "weight": "w"})
    fields = {"attempts": [AttemptRef(Attempt("a"), curves=[Layer(curves, steps)])], "findings": [finding]}
    manifest = Manifest(
        name, "/dumps", 1, finished=True, pages=writer.sealed(pages, []), lanes=lanes, **fields, format=2
    )
    documents.write(blobs, keys.manifest, manifest)


def _sheet(ranks: int, steps: range, spike: int) -> pa.Table:
    random, (step, rank) = np.random.default_rng(steps.start), np.divmod(np.arange(len(steps) * ranks), ranks)
    gradients, weights = random.uniform(1, 2, (len(step), MAX_GROUPS)), np.full((len(step), MAX_GROUPS), 10.0)
    weights[step + steps.start >= spike, 7] = 30
    columns = {"rank": rank, "step": step + steps.start, **{name: random.random(len(step)) for name in sheets.NUMBERS}}
    columns |= {
        "losses": [[]] * len(step),
        "gradient_norms": gradients.round(3).tolist(),
        "weight_norms": weights.tolist(),
    }
    names = json.dumps([f"blocks.{number}" for number in range(MAX_GROUPS)])
    return pa.table(columns | {"observations": [None] * len(step), "blocks": [names] * len(step)}, schema=sheets.SCHEMA)
