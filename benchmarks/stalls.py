"""A hang among 1,024 simulated ranks, through 128 real shippers, workers, Redis and MinIO."""

import contextlib
import resource
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import dumpline
from benchmarks.live import RANKS, shippers_of, snapshot_of
from benchmarks.measuring import Row, at_most, note
from benchmarks.rig import open_rig
from benchmarks.simulated_hosts import RANKS_PER_HOST
from benchmarks.simulated_ranks import SimulatedRank, Template
from dumpline.capture.earlier_starts import replace_file
from dumpline.capture.pulse import Pulse
from dumpline.capture.watchdog import BEAT_SECONDS
from dumpline.formats.recorded import layout, pulse
from dumpline.model.codec import encode
from dumpline.model.halts import Entered, Halt
from tests.cluster import wait_for

STEPS, STUCK = 6, 777
REPORTS = (8.0, 12.0, 18.0, 27.0, 30.0)
"""The seconds at which a watchdog writes, where a step takes 2 s. The last has run out of patience."""


def run() -> Iterator[Row]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with open_rig() as rig, contextlib.ExitStack() as stack:
        template, root = Template(rig.folder / "template"), rig.folder / "job"
        ranks = [SimulatedRank(template, root, rank, RANKS) for rank in range(RANKS)]
        stack.enter_context(_beating([_pulse_of(root, rank) for rank in range(RANKS)]))
        for step in range(STEPS):
            for rank in ranks:
                rank.step(step, planned=False)
        for _ in range(2):
            rig.cluster.start_worker()
        for half in range(2):
            stack.enter_context(shippers_of(rig, root, half))
        wait_for(
            lambda: dumpline.runs(store=rig.cluster.store) and len(snapshot_of(rig).ranks) == RANKS, "all ranks", 300
        )
        rig.cluster.wait_until_idle(120)
        job, began = dumpline.open_run("job", store=rig.cluster.store), time.monotonic() - REPORTS[0]
        for seconds in REPORTS:
            time.sleep(max(0.0, began + seconds - time.monotonic()))
            if job.verdict.findings:
                raise RuntimeError(f"Within the patience, the verdict has {job.verdict.findings}")
            for number in range(RANKS):
                replace_file(root / f"rank_{number}" / layout.HALT, encode(_halt_of(number, seconds)))
        written = time.monotonic()
        wait_for(lambda: [one for one in job.verdict.findings if (one.kind, one.rank) == ("hang", STUCK)], "the hang")
        delay = time.monotonic() - written
        wait_for(
            lambda: sum(len(line["ranks"]) for line in job.verdict.findings[0].evidence["waiting"]) == RANKS - 1, "all"
        )
        note(f"named after {delay:.1f} s, and with all who wait after {time.monotonic() - written:.1f} s")
        note(job.verdict.findings[0].summary)
    yield at_most("From the last rank's report to the verdict, against 5 s", delay / 5, 1)


def _pulse_of(root: Path, rank: int) -> Pulse:
    """Each step has a collective within the host, and then one of all. The stuck rank enters neither of the last."""
    own, host = Pulse(STEPS, has_peers=True), rank // RANKS_PER_HOST
    own.map_to(root / f"rank_{rank}" / layout.PULSE)
    lacks = 2 if rank == STUCK else int(host == STUCK // RANKS_PER_HOST)
    for order in range(2 * pulse.DEPTH - lacks):
        group = ("0", f"{RANKS}x1") if order % 2 else (str(1 + host), f"{RANKS_PER_HOST}x1")
        own.note_call(
            Entered(
                "all_reduce", *group, order // 2, order, STEPS, "float32", 8, None, f"/job/train.py:{80 + order % 2}"
            )
        )
    return own


def _halt_of(rank: int, seconds: float) -> Halt:
    phase, source, code = ("loading", "/job/train.py:77", "next(loader)") if rank == STUCK else ("waiting", None, "")
    stack = [f"/usr/lib/python3/site-packages/torch/distributed/distributed_c10d.py:{line}" for line in range(8)]
    times = {"seconds": seconds, "still": seconds, "usual": 2.0, "patience": REPORTS[-1]}
    return Halt("overdue", STEPS, phase, source=source, code=code, stack=stack, **times)


@contextlib.contextmanager
def _beating(pulses: list[Pulse]) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            for own in pulses:
                own.beat(0.0)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
