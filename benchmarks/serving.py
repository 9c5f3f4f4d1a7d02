"""The server: 32 clients during ingest, scopes of a small and a large graph, and a heat map of a million cells."""

import http.client
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa

import dumpline
from benchmarks import large_run
from benchmarks.dumps import link_step, write_dump
from benchmarks.graphs import CELLS, write_graph
from benchmarks.measuring import DUMPLINE, Row, at_most, note
from dumpline.api.stores import open_store
from dumpline.results import documents, tiles
from dumpline.results.layout import Keys
from dumpline.results.manifest import Manifest
from dumpline.results.tiling import BLOCK_RANKS, Built, Lane, Tile

CLIENTS, SECONDS = 32, 30
RANKS, STEPS = 4, 50
LIVE_TENSORS, STEP_SECONDS = 500, 0.5
MAP_RANKS, MAP_STEPS = 1_024, 1_000
_ENV = {name: value for name, value in os.environ.items() if not name.startswith("DUMPLINE_")}


class Client:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)

    def get(self, path: str, **parameters: object) -> tuple[float, int, bytes]:
        """The seconds, the status and the body."""
        began = time.perf_counter()
        self._connection.request("GET", f"/api/v1{path}?{urlencode(parameters)}")
        answer = self._connection.getresponse()
        body = answer.read()
        return time.perf_counter() - began, answer.status, body

    def timed(self, path: str, **parameters: object) -> float:
        seconds, status, body = self.get(path, **parameters)
        assert status == 200, body
        return seconds


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name), f"{name}/store"
        with running("serve", "--store", store, "--port", 0) as server:
            port = port_of(server)
            return [*_scopes(folder, store, port), _heat_map(store, port), _load(folder, store, port)]


@contextmanager
def running(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [str(each) for each in (DUMPLINE, *arguments)]
    with subprocess.Popen(command, env=_ENV, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def port_of(server: subprocess.Popen[str]) -> int:
    assert server.stderr
    return int(server.stderr.readline().rstrip("/\n").rpartition(":")[2])


def _scopes(folder: Path, store: str, port: int) -> list[Row]:
    """Each inner scope is opened once, so that no answer comes from a cache."""
    sizes, client = (1_000, 100_000), Client(port)
    for size in sizes:
        dumpline.analyze(write_graph(folder, size), run=str(size), store=store)
        note(f"{size:,} operators: the first request takes {client.timed(f'/runs/{size}/graph') * 1e3:,.0f} ms")
    layers = [f"Default/network-Model/0-Stage/{layer}-Layer" for layer in range(20)]
    rows = []
    for what, scopes in (
        ("a new scope", [*layers, *(f"{layer}/{cell}" for layer in layers for cell in CELLS)]),
        ("the top scope again", [""] * 50),
    ):
        times = [[client.timed(f"/runs/{size}/graph", scope=scope) for size in sizes] for scope in scopes]
        small, large = map(statistics.median, zip(*times, strict=True))
        note(f"{what}: {large * 1e3:.1f} ms against {small * 1e3:.1f}")
        rows.append(at_most(f"Open {what} among 100,000 operators, against 1,000", large / small, 2))
    return rows


def _heat_map(store: str, port: int) -> Row:
    """The run has only what a heat map reads: a manifest, and its tiles' summaries."""
    opened, lanes = open_store(store), []
    keys, tile = Keys(opened.join("wide", "/dumps/wide").id), Tile(0, MAP_STEPS - 1, 1, built=Built("made", 0, 0))
    steps, ranks = np.divmod(np.arange(MAP_STEPS * BLOCK_RANKS), BLOCK_RANKS)
    for block in range(MAP_RANKS // BLOCK_RANKS):
        own = ranks.astype(np.int32) + block * BLOCK_RANKS
        non_finite = np.where((steps > 700) | ((steps == 300) & (own == 777)), 2_000, 0)
        summary = pa.table(
            {"step": steps, "rank": own, "tensors": np.full(len(steps), 5_000), "non_finite": non_finite}
        )
        opened.blobs.put(keys.tile("rows", block, tile) + tiles.SUMMARY_OBJECT, tiles.encode_table(summary))
        lanes.append(Lane("rows", block, tile.last, [tile]))
    documents.write(
        opened.blobs, keys.manifest, Manifest("wide", "/dumps/wide", 1, finished=True, lanes=lanes, format=2)
    )
    client = Client(port)
    first, _, body = client.get("/runs/wide/overview")
    found = json.loads(body)
    assert (777, 300) in zip(found["rank"], found["step"], strict=True)
    again = statistics.median(client.timed("/runs/wide/overview") for _ in range(5))
    note(
        f"1,024 ranks x 1,000 steps: {len(body) / 1e3:,.0f} KB; {first * 1e3:,.0f} ms at first, then {again * 1e3:,.0f}"
    )
    return at_most("Bins of that heat map, against the 10,000 asked for", len(found["rank"]) / 10_000, 1)


def _load(folder: Path, store: str, port: int) -> Row:
    """Each client asks again as soon as it is answered, of a finished run and of one that `watch` is adding to."""
    large_run.write_run(store, "large", RANKS, STEPS)
    large_run.settle(store, "large")
    originals, dump = write_dump(folder / "originals", range(1), LIVE_TENSORS, 256), folder / "live"

    def add_step(step: int) -> None:
        for rank in range(2):
            link_step(dump, rank, step, originals)

    def ask(client: Client, rng: random.Random) -> tuple[float, int, bytes]:
        name, live_name = large_run.node_name(rng.randrange(large_run.TENSORS)), f"_{rng.randrange(100)}-Block_GeLU"
        path, parameters = rng.choice(
            [
                ("/runs", {}),
                ("/runs/live/verdict", {}),
                ("/runs/live/overview", {}),
                ("/runs/live/tensors", {"step": 0, "rank": 1}),
                ("/runs/live/history", {"node": live_name, "rank": 0}),
                ("/runs/live/values", {"tensor": live_name, "step": 0}),
                ("/runs/large/history", {"node": name, "rank": rng.randrange(RANKS)}),
                ("/runs/large/tensors", {"step": rng.randrange(STEPS), "rank": 0}),
                ("/runs/100000/graph", {"scope": f"Default/network-Model/{rng.randrange(50)}-Stage"}),
                ("/runs/100000/search", {"text": f"/{rng.randrange(2_000)}-Layer"}),
            ]
        )
        return client.get(path, **parameters)

    def keep_asking(seed: int, end: float) -> list[tuple[float, int, bytes]]:
        client, rng, answers = Client(port), random.Random(seed), []
        while time.monotonic() < end:
            seconds, status, body = ask(client, rng)
            answers.append((seconds, status, body * (status != 200)))
        return answers

    for step in range(3):
        add_step(step)
    with running("watch", dump, "--run", "live", "--store", store) as watcher:
        probe = Client(port)
        while probe.get("/runs/live/values", tensor="_0-Block_GeLU", step=0, rank=1)[1] != 200:
            assert watcher.poll() is None
            time.sleep(0.2)
        _say("1 client, no ingest", keep_asking(0, time.monotonic() + 5), 5)
        before, end = json.loads(probe.get("/runs/live")[2])["tensors"], time.monotonic() + SECONDS
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(keep_asking, seed, end) for seed in range(CLIENTS)]
            while time.monotonic() < end:
                add_step(step := step + 1)
                time.sleep(STEP_SECONDS)
        answers = [answer for each in clients for answer in each.result()]
        added = json.loads(Client(port).get("/runs/live")[2])["tensors"] - before
    assert added
    _say(f"{CLIENTS} clients while {added:,} tensors were ingested", answers, SECONDS)
    errors = [body for _, status, body in answers if status != 200]
    for body in errors[:3]:
        note(body.decode())
    return at_most(f"Errors among the answers to {CLIENTS} clients during ingest", len(errors) / len(answers), 0)


def _say(what: str, answers: list[tuple[float, int, bytes]], seconds: float) -> None:
    rate = len(answers) / seconds
    median, slowest = np.percentile([each[0] for each in answers], [50, 99]) * 1e3
    note(f"{what}: {len(answers):,} answers, {rate:,.0f} a second; p50 {median:,.0f} ms, p99 {slowest:,.0f}")
