"""Real ranks, with gloo, which write PyTorch's own flight recorder dumps."""

import contextlib
import inspect
import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed

import dumpline
from tests.cluster import wait_for
from tests.frameworks.zoo.jobs import run_ranks

RANKS, ODD = 3, 1


def average(values, group):
    distributed.all_reduce(values, group=group)


def share(values, group):
    distributed.broadcast(values, 0, group=group)


def has_retired_its_calls():
    """Gloo notes a call's end a moment after the call returns. One that timed out has none."""
    entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
    return all(entry["retired"] for entry in entries if entry["timeout_ms"] != 1_000)


def program(fault, folder):
    def train(job):
        group, pair, values = distributed.new_group(), distributed.new_group([0, 2]), torch.ones(6)
        for _ in range(3):
            distributed.all_gather([values.clone() for _ in range(RANKS)], values)
            distributed.gather(values, [values.clone() for _ in range(RANKS)] if job.rank == 0 else None)
            if job.rank != ODD:
                average(values, pair)
            average(values, group)
        distributed.barrier()
        distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=1 if fault != "healthy" else 60), group)
        with contextlib.suppress(RuntimeError):
            if job.rank != ODD or fault == "healthy":
                average(values, group)
            elif fault == "mismatch":
                share(values, group)
        if fault == "skip_and_go_on":
            distributed.barrier()
        wait_for(has_retired_its_calls, "gloo's thread")
        (folder / f"pickle/trace_{job.rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
        (folder / f"json/trace_{job.rank}.json").write_bytes(torch._C._distributed_c10d._dump_fr_trace_json())
        distributed.barrier()

    return train


def write_dumps(root):
    for fault in ("healthy", "skip", "skip_and_go_on", "mismatch"):
        for encoding in ("pickle", "json"):
            Path(root, fault, encoding).mkdir(parents=True)
        assert run_ranks(program(fault, Path(root, fault)), None, root, RANKS)


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """The ranks are forked from a new process, or they would inherit the entries of other tests' groups."""
    root = tmp_path_factory.mktemp("flight")
    code = "import sys; from tests.frameworks.test_flight_recorder import write_dumps; write_dumps(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, root], cwd=Path(__file__).parents[2], check=True, timeout=120)
    return lambda fault: [
        dumpline.analyze(root / fault / encoding, store=root / "store", concurrency=1).verdict
        for encoding in ("pickle", "json")
    ]


def at(function):
    return f" at test_flight_recorder.py:{inspect.getsourcelines(function)[1] + 1}"


@pytest.mark.parametrize(
    ("fault", "words", "is_certain"),
    [
        ("skip", "ranks 0 and 2 have waited in all_reduce 4{average}. Rank 1 never entered it", False),
        ("skip_and_go_on", "ranks 0 and 2 have waited 1 s in all_reduce 4{average}. Rank 1 never entered it", True),
        (
            "mismatch",
            "ranks 0 and 2 entered collective 4 as all_reduce of 6 float32{average}, "
            "and rank 1 as broadcast of 6 float32{share}",
            True,
        ),
    ],
)
def test_the_odd_rank_is_named_from_pickles_and_from_json(verdicts, fault, words, is_certain):
    lines = [{"average": at(average), "share": at(share)}, {"average": "", "share": ""}]
    for verdict, places in zip(verdicts(fault), lines, strict=True):
        (finding,) = verdict.findings
        assert (verdict.status, finding.kind, finding.rank) == ("fault", "hang", ODD)
        assert finding.summary.startswith(f"Hang: {words.format(**places)}")
        assert finding.evidence["certain"] == is_certain


def test_a_healthy_job_has_no_finding(verdicts):
    for verdict in verdicts("healthy"):
        assert (verdict.status, verdict.findings) == ("incomplete", [])
        assert any("only flight recorder dumps" in problem.reason for problem in verdict.problems)
