"""A Dumper on a small disk, and under `max_bytes`."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import dumpline
from tests.frameworks.test_dumper import JOBS, python
from tests.servers import free_port

MB = 1_000_000


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as folder:  # MindSpore refuses a dot in the path
        yield Path(folder)


def run_job(home, **options):
    """Returns the most bytes that the dump had, the job's log, and the steps that are left in it."""
    done = python(JOBS, "limited", home / "job", home / "store", json.dumps(options), cwd=home)
    left = sorted(int(folder.name) for folder in home.glob("job/rank_0/Net/0/*"))
    return int(done.stdout.splitlines()[-1]), done.stderr, left


def verdicts(home):
    """That of the run which the job shipped, and that of the files which it left."""
    analyzed = dumpline.analyze(home / "job", store=home / "other", concurrency=1)
    return dumpline.open_run("job", store=home / "store").verdict, analyzed.verdict


def test_by_default_it_stops_before_the_disk_is_full_and_deletes_nothing(home):
    most, log, left = run_job(home, disk=8 * MB)
    assert 5.5 * MB < most <= 7.2 * MB and left == list(range(len(left)))
    assert log.count(f"stops at step {len(left)},") == 1
    for verdict in verdicts(home):
        assert (verdict.status, verdict.steps) == ("incomplete", left)
        reason = f"lacks steps {len(left)}-11: the Dumper stopped dumping, since the disk was nearly full"
        assert [problem.reason for problem in verdict.problems] == [reason]


def test_a_first_step_that_is_larger_than_the_disk_is_cut_short(home):
    most, _, _ = run_job(home, disk=400 * MB, min_free_bytes=350 * MB, rows=1_000_000, steps=2, ship=False)
    assert most < 400 * MB  # the whole step has 650 MB
    problems = dumpline.analyze(home / "job", store=home / "store", concurrency=1).verdict.problems
    assert any(problem.reason.startswith("lacks steps 0-1") for problem in problems)


def test_with_no_marks_it_warns_while_there_is_still_room(home):
    most, log, left = run_job(home, disk=16 * MB, marked=False, steps=8, ship=False)
    assert (most < 14 * MB, left) == (True, list(range(8)))
    assert log.count("is filling up") == 1 and "dumper.steps()" in log


def test_under_max_bytes_measured_steps_make_room_and_those_around_a_fault_stay(home):
    most, _, left = run_job(home, max_bytes=8 * MB, fault=3)
    assert most <= 8 * MB and left[:3] == [2, 3, 4] and left[-1] == 11
    shipped, analyzed = verdicts(home)
    assert (shipped.steps, shipped.problems, shipped.caveats) == (list(range(12)), [], [])
    assert (shipped.findings[0].step, analyzed.findings[0].step, analyzed.problems) == (3, 3, [])
    assert "max_bytes" in analyzed.caveats[0]

    most, _, left = run_job(home, max_bytes=10 * MB, steps=10)
    assert most <= 10 * MB and left[:3] == [2, 3, 4] and 11 not in left
    shipped = dumpline.open_run("job", store=home / "store").verdict
    assert (len(shipped.attempts), shipped.steps, shipped.problems) == (2, list(range(10)), [])


def test_a_rank_keeps_its_steps_around_the_fault_of_one_that_lags(home):
    group = {"MS_WORKER_NUM": "2", "MS_SCHED_HOST": "127.0.0.1", "MS_WORKER_IP": "127.0.0.1"}
    env, processes = os.environ | group | {"MS_SCHED_PORT": str(free_port())}, []
    with contextlib.ExitStack() as stack:
        for role in [{"MS_ROLE": "MS_SCHED"}, *({"MS_ROLE": "MS_WORKER", "MS_NODE_ID": node} for node in "01")]:
            command = [sys.executable, JOBS, "limited_ranks", home / "job", home / "store"]
            processes.append(stack.enter_context(subprocess.Popen(command, env=env | role, cwd=home)))
            stack.callback(processes[-1].kill)
        assert [process.wait(240) for process in processes[1:]] == [0, 0]
    verdict = dumpline.open_run("job", store=home / "store").verdict
    assert (verdict.steps, verdict.problems, verdict.findings[0].rank) == (list(range(10)), [], 1)
    for rank in 0, 1:
        left = sorted(int(folder.name) for folder in home.glob(f"job/rank_{rank}/Net/0/*"))
        assert left[:3] == [0, 1, 2] and 3 not in left


def test_what_nothing_has_measured_is_never_removed(home):
    most, log, left = run_job(home, max_bytes=5 * MB, ship=False)
    assert (most <= 5 * MB, left) == (True, [0, 1, 2]) and "would pass max_bytes" in log
    [problem] = dumpline.analyze(home / "job", store=home / "store", concurrency=1).verdict.problems
    assert problem.reason == "lacks steps 3-11: the Dumper stopped dumping, since the dump had reached max_bytes"


@pytest.mark.parametrize("options", [{"max_bytes": 0}, {"max_bytes": "1GB"}, {"min_free_bytes": -1}])
def test_a_limit_that_is_no_size_is_refused(home, options):
    with pytest.raises(dumpline.BadArgument, match="must be a number of bytes"):
        dumpline.Dumper(home, **options)
