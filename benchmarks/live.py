"""A light job of 1,024 ranks, followed for ten minutes through real workers, Redis and MinIO."""

import contextlib
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import dumpline
from benchmarks.measuring import Row, at_most, note
from benchmarks.rig import Rig, open_rig, peak_bytes, processor_seconds
from benchmarks.simulated_hosts import RANKS_PER_HOST
from benchmarks.simulated_ranks import SimulatedRank, Template
from dumpline.api.stores import open_store
from dumpline.api.watch_link import MAX_PACE_SECONDS
from dumpline.model.spans import size_of
from dumpline.results.layout import Keys
from dumpline.results.snapshot import Snapshot
from tests.cluster import wait_for

RANKS, STEP_SECONDS, STEPS = 1_024, 2.0, 300
HELD_STEPS = MAX_PACE_SECONDS / STEP_SECONDS
FAULT = 777, STEPS - 5
QUIET = STEPS - 128, STEPS - 48
"""From the first of these steps to the second, five of the shippers' periods later, all are light."""


class Sample(NamedTuple):
    lag: int
    """The steps that the job has written and that the run lacks of some rank."""
    workers: float
    shippers: float
    requests: int
    manifests: int
    peak: int


def run() -> Iterator[Row]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with open_rig() as rig, contextlib.ExitStack() as stack:
        template, root = Template(rig.folder / "template"), rig.folder / "job"
        ranks = [SimulatedRank(template, root, rank, RANKS) for rank in range(RANKS)]
        for _ in range(2):
            rig.cluster.start_worker()
        shippers = [stack.enter_context(shippers_of(rig, root, half)) for half in range(2)]
        wait_for(
            lambda: len(snapshot_of(rig).ranks) == RANKS if dumpline.runs(store=rig.cluster.store) else 0,
            "all ranks",
            300,
        )
        samples, delays = _train(rig, ranks, [process.pid for process in shippers])
        for rank in ranks:
            rank.close()
        began = time.monotonic()
        stack.close()
        rig.cluster.wait_until_idle(600)
        job = dumpline.open_run("job", store=rig.cluster.store)
        verdict, rows = job.verdict, job.curves().num_rows
        stages = {stage: round(spent) for stage, spent in rig.cluster.broker.ledger.totals()[1].items()}
        note(f"done {time.monotonic() - began:.0f} s after the job; {verdict.tensors:,} tensors; by stage {stages}")
    found = [(one.kind, one.rank, one.step) for one in verdict.findings if one.severity == "fault"]
    if (found[:1], rows) != ([("non_finite", *FAULT)], RANKS * STEPS):
        raise RuntimeError(f"The run has {rows:,} rank-steps, and the faults {found}")
    yield from _rows(samples, delays[0])


def _rows(samples: list[Sample], delay: float) -> Iterator[Row]:
    first, last, rank_steps = samples[QUIET[0]], samples[QUIET[1]], (QUIET[1] - QUIET[0]) * RANKS
    lags = [max(sample.lag for sample in samples[at : at + STEPS // 5]) for at in range(0, STEPS, STEPS // 5)]
    spent = [(end - start) / rank_steps for start, end in zip(first, last, strict=True)]
    whole = [(end - start) / (STEPS * RANKS) for start, end in zip(samples[0], samples[-1], strict=True)]
    note(f"the longest lag in each fifth of the job: {lags} steps; the fault took {delay:.1f} s")
    for title, (_, workers, shippers, requests, _, _) in (("a light", spent), ("any", whole)):
        times = f"workers {workers * 1e3:.3f} ms, shippers {shippers * 1e3:.3f} ms"
        note(f"{title} rank-step: {times}, {requests:.3f} requests")
    peaks = [round(samples[at].peak / 1e6) for at in (STEPS // 3, -1)]
    note(f"a worker's peak memory after a third of the job, and at its end: {peaks} MB")
    yield at_most("The longest lag, against the steps that a shipper holds", max(lags) / HELD_STEPS, 1.25)
    yield at_most("From the fault's file to the verdict, against 5 s", delay / 5, 1)
    yield at_most("Workers' processor time for a light rank-step, against 0.5 ms", spent[1] / 0.5e-3, 1)
    yield at_most("S3 requests for it, against 0.05", spent[3] / 0.05, 1)
    yield at_most("Shippers' requests for the manifest meanwhile", last.manifests - first.manifests, 0)
    yield at_most("A worker's peak memory, against 500 MB", peaks[1] / 500, 1)
    yield at_most("The same, against after a third of the job", peaks[1] / peaks[0], 1.25)


@contextlib.contextmanager
def shippers_of(rig: Rig, root: Path, half: int) -> Iterator["subprocess.Popen[bytes]"]:
    hosts = RANKS // RANKS_PER_HOST // 2
    command = ["-m", "benchmarks.simulated_hosts", root, RANKS, half * hosts, (half + 1) * hosts - 1]
    with (
        (rig.folder / f"shippers-{half}.log").open("wb") as log,
        subprocess.Popen(
            [sys.executable, *map(str, command)], stdin=subprocess.PIPE, stderr=log, env=rig.producer_env
        ) as process,
    ):
        try:
            yield process
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise RuntimeError(Path(log.name).read_text()[-3000:])


def _train(rig: Rig, ranks: list[SimulatedRank], shippers: list[int]) -> tuple[list[Sample], list[float]]:
    samples, delays, began, workers = [], list[float](), time.monotonic(), rig.worker_processes()
    job = dumpline.open_run("job", store=rig.cluster.store)

    def await_fault(written: float) -> None:
        wait_for(lambda: job.verdict.status == "fault", "the fault")
        delays.append(time.monotonic() - written)

    for step in range(STEPS):
        time.sleep(max(0, began + step * STEP_SECONDS - time.monotonic()))
        tallies = [page.tally for page in snapshot_of(rig).manifest.pages if not page.tally.waiting]
        whole = sum(size_of(steps) for tally in tallies for own, steps in tally.coverage if size_of(own) == RANKS)
        spent = processor_seconds(workers), processor_seconds(shippers), rig.all_requests, rig.requests["manifest"]
        samples.append(Sample(step - whole, *spent, max(map(peak_bytes, workers))))
        for number, rank in enumerate(ranks):
            rank.step(step, faulty=(number, step) == FAULT)
            if (number, step) == FAULT:
                (waiter := threading.Thread(target=await_fault, args=[time.monotonic()])).start()
    waiter.join()
    return samples, delays


def snapshot_of(rig: Rig) -> Snapshot:
    store = open_store(rig.cluster.store)
    return Snapshot(store.blobs, Keys(store.find("job").id))
