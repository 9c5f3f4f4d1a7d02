"""What one more step costs after 100,000, against after 1,000: in the watcher, the shipper, the workers and Redis."""

import contextlib
import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

import dumpline
from benchmarks.dumps import link_step, write_dump
from benchmarks.measuring import DUMPLINE, Row, at_most, note
from benchmarks.rig import Rig, open_rig, processor_seconds, redis_commands
from benchmarks.simulated_hosts import RANKS_PER_HOST
from benchmarks.simulated_ranks import SimulatedRank, Template
from dumpline.api.stores import open_store
from dumpline.engine import marks
from dumpline.model.jobs import Job
from dumpline.results import documents, inbox
from dumpline.results.layout import FORMAT_KEY, Keys, run_key
from dumpline.results.manifest import PageRef
from dumpline.results.notes import Window
from dumpline.results.records import Coverage
from dumpline.results.snapshot import Snapshot, read_roster
from dumpline.results.tiling import BLOCK_RANKS
from dumpline.stages import paging
from tests.cluster import wait_for

LENGTHS, RANKS = (1_000, 100_000), 1_024
MORE_STEPS, STEP_SECONDS = 200, 0.1
WINDOW_STEPS, WINDOWS = 16, 6


def run() -> Iterator[Row]:
    with open_rig() as rig:
        watcher = [_watcher(rig, length) for length in LENGTHS]
    note(f"the watcher of a MindSpore dump: {_milliseconds(watcher)} for a step")
    yield at_most("A watcher's processor time for a step, after 100,000 against 1,000", watcher[1] / watcher[0], 1.2)

    costs = []
    for length in LENGTHS:
        with open_rig() as rig:
            costs.append(_light_job(rig, length))
    shipper, worker, commands, manifest, requests = zip(*costs, strict=True)
    note(f"a shipper: {_milliseconds(shipper)} for a step; workers: {_milliseconds(worker)} for one of {RANKS:,} ranks")
    note(f"Redis: {[round(one) for one in commands]} commands for that step; the manifest: {list(manifest)} bytes")
    yield at_most("The same for a shipper", shipper[1] / shipper[0], 1.2)
    yield at_most("The same for the workers", worker[1] / worker[0], 1.2)
    yield at_most("The same for Redis's commands", commands[1] / commands[0], 1.2)
    yield at_most("The manifest after 100,000 steps, against 1 MB", manifest[1] / 1e6, 1)
    yield at_most("Requests for its thinned loss curve, cold, against 10", requests[1] / 10, 1)


def _watcher(rig: Rig, length: int) -> float:
    """No worker runs, and the store is a folder, in which the old steps are sent sooner."""
    dump, store, name = rig.folder / f"dump_{length}", rig.folder / "store", f"dump-{length}"
    originals = [write_dump(rig.folder / f"originals_{length}_{at}", range(1), 2, 8) for at in range(4)]
    for step in range(length):
        link_step(dump, 0, step, originals[step % 4])  # a file can have only so many links

    def is_sent(steps: int) -> bool:
        return any(
            run.startswith(f"{name}-") and jobs.open > steps
            for run, jobs in rig.cluster.broker.ledger.progress().items()
        )

    command = [DUMPLINE, "watch", dump, "--run", name, "--store", store, "--in-place", "--max-backlog", 10 * length]
    with _running(rig, command) as process:
        return _cost_of_more(process, length, lambda step: link_step(dump, 0, step, originals[step % 4]), is_sent)


def _light_job(rig: Rig, length: int) -> tuple[float, float, float, int, int]:
    """Sixteen ranks are really analyzed, with as many steps in a page as 1,024 would have. The run is then widened."""
    template, root, local = Template(rig.folder / "template"), rig.folder / "job", rig.folder / "local"
    ranks = [SimulatedRank(template, root, rank, BLOCK_RANKS) for rank in range(BLOCK_RANKS)]
    for rank, step in itertools.product(ranks, range(length)):
        rank.step(step)
    share = RANKS // BLOCK_RANKS
    narrow = {"PAGE_ENTRIES": paging.PAGE_ENTRIES // share, "PAGE_LIGHT_ROWS": paging.PAGE_LIGHT_ROWS // share}
    with mock.patch.multiple(paging, **narrow):
        began = time.monotonic()
        dumpline.analyze(root, store=local, concurrency=1)
        note(f"{length:,} steps of {BLOCK_RANKS} ranks were analyzed in {time.monotonic() - began:.0f} s")
    keys = _widened(local, rig.cluster.store)
    return _shipper(rig, ranks, length, keys), *_workers(rig, template, length, keys)


def _shipper(rig: Rig, ranks: list[SimulatedRank], length: int, keys: Keys) -> float:
    """No worker runs yet. It has two hosts, and so sends at every scan."""
    blobs = open_store(local := rig.folder / "local").blobs

    def is_sent(steps: int) -> bool:
        notes = inbox.collect(blobs, keys, light_steps=10**9)
        sent = (step for window in notes.windows for step in window.steps)
        return bool(notes.announcements) and max(sent, default=length - 1) == steps - 1

    command = [sys.executable, "-m", "benchmarks.simulated_hosts", rig.folder / "job", BLOCK_RANKS, 0, 0]
    with _running(rig, command, DUMPLINE_STORE=str(local)) as process:
        cost = _cost_of_more(process, length, lambda step: [rank.step(step, planned=False) for rank in ranks], is_sent)
    rig.cluster.broker.ledger.forget(keys.run)
    return cost


def _workers(rig: Rig, template: Template, length: int, keys: Keys) -> tuple[float, float, int, int]:
    blobs, job = open_store(rig.cluster.store).blobs, dumpline.open_run("job", store=rig.cluster.store)
    attempt = Snapshot(blobs, keys).manifest.attempts[0].attempt.name
    for _ in range(2):
        rig.cluster.start_worker()
    costs = []
    for first in range(length, length + (2 + WINDOWS) * WINDOW_STEPS, WINDOW_STEPS):
        costs.append((processor_seconds(rig.worker_processes()), redis_commands(rig.redis)))
        for host in range(0, RANKS, RANKS_PER_HOST):
            own = range(host, host + RANKS_PER_HOST)
            steps, ranks = map(list, zip(*itertools.product(range(first, first + WINDOW_STEPS), own), strict=True))
            totals = [template.totals[step % len(template.totals)] for step in steps]
            inbox.post(blobs, keys, Window(attempt, dict.fromkeys(own, template.status.blocks), steps, ranks, totals))
        marks.enqueue(rig.cluster.broker, blobs, [Job(keys.run, "commit")])
        time.sleep(4)  # the same for every window, since idle workers poll
        rig.cluster.wait_until_idle()
    costs.append((processor_seconds(rig.worker_processes()), redis_commands(rig.redis)))
    if job.verdict.steps != list(range(length + (2 + WINDOWS) * WINDOW_STEPS)):
        raise RuntimeError(f"The run lacks steps: {job.verdict.problems}")
    seconds, commands = ((end - start) / WINDOWS / WINDOW_STEPS for start, end in zip(costs[2], costs[-1], strict=True))
    before, code = rig.requests["producers"], "import dumpline; dumpline.open_run('job').curves(points=2_000)"
    subprocess.run([sys.executable, "-c", code], env=rig.producer_env, check=True)
    return seconds, commands, len(blobs.get(keys.manifest)), rig.requests["producers"] - before


def _widened(local: Path, store: str) -> Keys:
    """Copies what the manifest names itself, as the manifest of 1,024 ranks. One more step reads nothing else."""
    source, target = open_store(local), open_store(store).blobs
    old = Snapshot(source.blobs, keys := Keys(source.find("job").id)).manifest
    for key in (FORMAT_KEY, run_key("job"), *old.index_keys):
        target.put(key, source.blobs.get(key))

    def wide(coverage: Coverage) -> Coverage:
        return [([(0, RANKS - 1)], steps) for _, steps in coverage]

    def page(ref: PageRef) -> PageRef:
        return replace(ref, tally=replace(ref.tally, coverage=wide(ref.tally.coverage), light=wide(ref.tally.light)))

    roster = read_roster(source.blobs, old.attempts[0].roster)
    ranks = {rank: replace(roster.ranks[0], rank=rank) for rank in range(RANKS)}
    documents.write(target, old.attempts[0].roster, replace(roster, ranks=ranks, expected=[(0, RANKS - 1)]))
    lanes = [replace(lane, block=block) for lane in old.lanes for block in range(RANKS // BLOCK_RANKS)]
    documents.write(target, keys.manifest, replace(old, pages=list(map(page, old.pages)), lanes=lanes))
    return keys


def _cost_of_more(process: int, length: int, write: Callable[[int], object], is_sent: Callable[[int], bool]) -> float:
    def add(steps: range) -> None:
        for step in steps:
            write(step)
            time.sleep(STEP_SECONDS)
        wait_for(lambda: is_sent(steps.stop), "the new steps", 900)

    wait_for(lambda: is_sent(length), "the old steps", 900)
    add(range(length, first := length + 20))
    before = processor_seconds([process])
    add(range(first, first + MORE_STEPS))
    return (processor_seconds([process]) - before) / MORE_STEPS


@contextlib.contextmanager
def _running(rig: Rig, command: list[object], **env: str) -> Iterator[int]:
    quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=rig.producer_env | env, **quiet) as process:  # type: ignore[call-overload]
        try:
            yield process.pid
        finally:
            process.kill()


def _milliseconds(seconds: "list[float] | tuple[float, ...]") -> str:
    return " and ".join(f"{one * 1e3:.1f} ms" for one in seconds)
