"""A small dump with its result from a clean local run, and a way to hold a worker in the middle of a job."""

import contextlib
import functools
import os
from urllib.request import ProxyHandler, build_opener

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import dumpline
from dumpline.api.stores import open_store
from dumpline.blobs.urls import open_source
from dumpline.engine import marks
from dumpline.formats.discovery import find_dump
from dumpline.submit.batching import SMALL_BYTES
from dumpline.submit.producer import Producer
from tests.cluster import wait_for

RUN = "job"


def write_dump(folder, *, nan=True, small=False):
    """Two ranks of six steps. The NaN is at rank 1, step 4. Unless they are `small`, each has a job of its own."""
    random = np.random.default_rng(0)
    for rank in range(2):
        for step in range(6):
            place = folder / f"rank_{rank}" / f"step_{step}"
            place.mkdir(parents=True)
            for name in ("a", "b", "c"):
                values = random.normal(size=50 if small or name != "c" else SMALL_BYTES // 4).astype(np.float32)
                if nan and (rank, step, name) == (1, 4, "b"):
                    values[7] = np.nan
                np.save(place / f"{name}.npy", values)
    return folder


def push(cluster, dump, *, run=RUN, upload=False):
    """Returns the run's id."""
    source, store = open_source(str(dump)), open_store(cluster.store)
    path = source.resolve(str(dump))
    found, entry = find_dump(source, path), store.join(run, path)
    enqueue = functools.partial(marks.enqueue, cluster.broker, store.blobs)
    producer = Producer(store.blobs, entry, source, path, enqueue, upload)
    producer.add(found.scan(), found.expected_ranks(), ended=True)
    producer.finish()
    return entry.id


def result_of(run):
    return run.verdict, run.tensors().to_pylist()


def assert_same_as_a_clean_run(cluster, dump):
    cluster.wait_until_idle()
    verdict, rows = result_of(dumpline.analyze(dump, run=RUN, store=cluster.folder / "clean", concurrency=1))
    assert rows
    assert verdict.status != "incomplete"
    assert result_of(dumpline.open_run(RUN, store=cluster.store)) == (verdict, rows)


def attempts(cluster, outcome, stage="measure"):
    return cluster.broker.ledger.totals()[0].get((stage, outcome), 0)


def scrape(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


class Snag:
    """Puts a named pipe in the place of a file of rank 0, step 2. Whoever reads it waits, as on a hung filesystem."""

    def __init__(self, dump):
        self._path, self._aside = dump / "rank_0/step_2/b.npy", dump.parent / "aside"
        self._path.rename(self._aside)
        os.mkfifo(self._path)
        self._pipe = None

    def catch(self):
        """Returns once a job is stuck. Later readers find the real file."""

        def opened():
            with contextlib.suppress(OSError):
                return os.fdopen(os.open(self._path, os.O_WRONLY | os.O_NONBLOCK), "wb")

        self._pipe = wait_for(opened, "a worker to read the pipe")
        self.remove()

    def remove(self):
        self._aside.replace(self._path)

    def release(self):
        """Gives the stuck job the file's bytes."""
        with self._pipe:
            self._pipe.write(self._path.read_bytes())
