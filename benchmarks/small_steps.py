"""Small rank-steps of a MindSpore dump among 1,024 ranks, beside the first release. It needs the git history."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import dumpline
from benchmarks.dumps import link_step, write_dump
from benchmarks.measuring import Row, at_most, note
from benchmarks.rig import open_rig, processor_seconds

RELEASE = "db22d19"
HOSTS, RANKS_PER_HOST, STEPS, TENSORS = 128, 8, 3, 4
RANKS = HOSTS * RANKS_PER_HOST
_PUSH = f"""
import sys, dumpline
from concurrent.futures import ThreadPoolExecutor
from dumpline.processes import take_process
take_process()
dumpline.push(sys.argv[1], run="job", ranks={RANKS})
list(ThreadPoolExecutor(8).map(lambda host: dumpline.push(host, run="job", ranks={RANKS}), sys.argv[2:]))
"""


def run() -> Iterator[Row]:
    seconds, requests = _costs("now", {})
    with tempfile.TemporaryDirectory() as release:
        tree = subprocess.run(["git", "archive", RELEASE], check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x", "-C", release], input=tree, check=True)
        subprocess.run([sys.executable, "setup.py", "build_ext", "-i"], cwd=release, check=True, capture_output=True)
        before = _costs(RELEASE, {"PYTHONPATH": f"{release}/pipeline:{release}/workers"})
    yield at_most(f"Processor time for a small rank-step, against {RELEASE}", seconds / before[0], 0.2)
    yield at_most(f"S3 requests for it, against {RELEASE}", requests / before[1], 0.2)


def _costs(title: str, env: dict[str, str]) -> tuple[float, int]:
    """Of the workers, the servers, and one process that pushes the hosts' folders, eight at a time."""
    with open_rig(env) as rig:
        originals = write_dump(rig.folder / "originals", range(1), TENSORS, 224)
        hosts = [rig.folder / f"host_{host}" for host in range(HOSTS)]
        for rank in range(RANKS):
            for step in range(STEPS):
                link_step(hosts[rank // RANKS_PER_HOST], rank, step, originals)
        for _ in range(2):
            rig.cluster.start_worker()
        time.sleep(3)  # for their children to start
        groups = rig.worker_processes(), rig.server_processes()
        before, requests, pushing = list(map(processor_seconds, groups)), rig.all_requests, -_children_seconds()
        subprocess.run([sys.executable, "-c", _PUSH, *hosts], env=rig.producer_env, cwd=rig.folder, check=True)
        pushing += _children_seconds()
        rig.cluster.wait_until_idle(900)
        workers, servers = (processor_seconds(group) - start for group, start in zip(groups, before, strict=True))
        requests, verdict = rig.all_requests - requests, dumpline.open_run("job", store=rig.cluster.store).verdict
        if verdict.tensors != RANKS * STEPS * TENSORS:
            raise RuntimeError(f"{title} has {verdict.tensors:,} tensors: {verdict.problems[:3]}")
        stages = {stage: round(spent, 1) for stage, spent in rig.cluster.broker.ledger.totals()[1].items()}
        note(f"{title}: workers {workers:.1f} s, servers {servers:.1f} s, producer {pushing:.1f} s; by stage {stages}")
        note(f"{requests:,} requests, {rig.requests['producers']:,} of them the producer's")
        return workers + servers + pushing, requests


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
