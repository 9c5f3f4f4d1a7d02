"""Each way for real ranks to stop, and the healthy jobs that look as if they had."""

import contextlib
import datetime
import io
import itertools
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import time

import pytest
import torch
from torch import distributed, nn

import dumpline
from tests.cluster import wait_for
from tests.frameworks.stalls.ranks import AT, code_at, never, run, running, still_seconds, verdict_of

LONG = datetime.timedelta(seconds=120)
both_levels = pytest.mark.parametrize("level", ["light", "module"])


def only(verdict, kind):
    assert [(finding.kind, finding.severity) for finding in verdict.findings] == [(kind, "fault")], verdict
    return verdict.findings[0]


def stuck_loader(rank, timeout=None):
    loader = iter(queue.Queue().get, None)
    for step in rank.steps(group=rank.group(timeout=timeout) if timeout else rank.group()):
        if rank.is_odd(step):
            next(loader)


@both_levels
def test_a_stuck_loader_is_named_at_its_line_after_the_others_have_timed_out(tmp_path, level):
    found = only(run(tmp_path, stuck_loader, stuck=[1], level=level), "hang")
    assert (found.rank, found.step, code_at(found.source)) == (1, AT, "next(loader)")
    [line] = found.evidence["waiting"]
    assert (line["ranks"], line["op"], line["waits_for"], code_at(line["source"])[-10:]) == (
        [0, 2],
        "all_reduce",
        [1],
        "backward()",
    )
    assert "Rank 1 never entered it, and is at test_stalls.py:" in found.summary


def test_a_job_that_its_scheduler_kills_while_it_hangs_has_the_hang_on_disk(tmp_path):
    with running(tmp_path, lambda rank: stuck_loader(rank, LONG), 3, level="light"):
        wait_for(lambda: still_seconds(tmp_path, 0) >= 5.5, "the wait")
        assert verdict_of(tmp_path).findings == []  # it is alive, and within its patience
    found = only(verdict_of(tmp_path), "hang")
    assert (found.rank, found.step, found.evidence["waiting"][0]["seconds"] > 5) == (1, AT, True)


def test_a_hang_that_a_person_interrupts_is_still_told(tmp_path):
    def program(rank):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stuck_loader(rank, LONG)

    with running(tmp_path, program, 3, level="light") as processes:
        wait_for(lambda: min(still_seconds(tmp_path, rank) for rank in range(3)) >= 5.5, "the wait")
        for process in processes:
            os.kill(process.pid, signal.SIGINT)
        wait_for(lambda: not any(process.is_alive() for process in processes), "the ranks")
    found = only(verdict_of(tmp_path), "hang")
    assert (found.rank, found.step, code_at(found.source)) == (1, AT, "next(loader)")


def skipped(rank):
    side = rank.group()
    for step in rank.steps(group=rank.group()):
        if not rank.is_odd(step):
            distributed.all_reduce(torch.ones(1), group=side)


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_skipped_collective_is_blamed_on_the_rank_that_skipped_it(tmp_path, ranks):
    found = only(run(tmp_path, skipped, ranks, level="module"), "hang")
    assert (found.rank, found.step, found.evidence["certain"], "group=side" in code_at(found.source)) == (
        1,
        AT,
        True,
        True,
    )


@pytest.mark.parametrize(("ranks", "odd"), [(2, 0), (2, 1), (3, 1)])
def test_collectives_in_another_order_are_blamed_on_the_rank_that_changed_its_own(tmp_path, ranks, odd):
    def program(rank):
        groups = rank.group(), rank.group()
        for step in rank.steps():
            for group in reversed(groups) if rank.is_odd(step, odd) else groups:
                distributed.all_reduce(torch.ones(2), group=group)

    found = only(run(tmp_path, program, ranks), "hang")
    assert (found.rank, found.step, found.evidence["certain"]) == (odd, AT, True)


MISMATCHES = {
    "all_reduce of 24 float32": lambda group: distributed.all_reduce(torch.ones(24), group=group),
    "all_reduce of 12 float64": lambda group: distributed.all_reduce(torch.ones(12, dtype=torch.float64), group=group),
    "broadcast of 12 float32": lambda group: distributed.broadcast(torch.ones(12), 0, group=group),
}


@pytest.mark.parametrize("way", MISMATCHES)
def test_a_collective_of_another_size_or_type_is_named_though_gloo_may_abort(tmp_path, way):
    def program(rank):
        group = rank.group()
        for step in rank.steps():
            MISMATCHES[way](group) if rank.is_odd(step) else distributed.all_reduce(torch.ones(12), group=group)

    found = only(run(tmp_path, program), "hang")
    assert (found.rank, found.step, found.evidence["reason"], f"rank 1 as {way}" in found.summary) == (
        1,
        AT,
        "mismatch",
        True,
    )


def test_a_send_with_no_receive_is_blamed_on_the_stage_that_went_on(tmp_path):
    def program(rank):
        group, buffer = rank.group(), torch.ones(3)
        for step in rank.steps():
            if rank.number and not rank.is_odd(step, 2):
                distributed.recv(buffer, rank.number - 1, group)
            if rank.number < 2:
                distributed.send(buffer, rank.number + 1, group)
            distributed.barrier(group)

    found = only(run(tmp_path, program), "hang")
    assert (found.rank, found.step, "Rank 2 never called the recv" in found.summary) == (2, AT, True)


def test_waits_are_followed_across_a_mesh_to_the_rank_that_waits_for_nobody(tmp_path):
    def program(rank):
        groups = {members: rank.group(*members) for members in ((0, 1), (2, 3), (0, 2), (1, 3))}
        for step in rank.steps():
            if rank.is_odd(step, 3):
                never()
            for group in (group for members, group in groups.items() if rank.number in members):
                distributed.all_reduce(torch.ones(2), group=group)

    found = only(run(tmp_path, program, 4, stuck=[3]), "hang")
    assert (found.rank, found.step, found.evidence["blamed"]) == (3, AT, [3])
    assert {(*line["ranks"], *line["waits_for"]) for line in found.evidence["waiting"]} == {(2, 3), (1, 3), (0, 2)}


def test_a_rank_whose_data_ends_early_is_said_to_have_left(tmp_path):
    def program(rank):
        for _ in rank.steps(AT if rank.number == 1 else 9, rank.group()):
            pass

    found = only(run(tmp_path, program), "hang")
    assert (found.rank, found.step, "has left the training loop after step 3" in found.summary) == (1, AT, True)


@both_levels
def test_a_killed_rank_is_named_with_its_step_and_phase(tmp_path, level):
    def program(rank):
        for step in rank.steps(group=rank.group()):
            if rank.is_odd(step):
                rank.model.module.register_forward_pre_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))

    found = only(run(tmp_path, program, level=level), "dead_rank")
    assert (found.rank, found.step, found.evidence["dead"], found.evidence["phase"]) == (1, AT, [1], "forward")


@both_levels
def test_the_rank_that_raised_is_named_and_the_others_lost_connections_are_its_effect(tmp_path, level):
    def program(rank):
        for step in rank.steps(group=rank.group()):
            if rank.is_odd(step):
                open("https://name:secret@example.org/shard").close()

    found = only(run(tmp_path, program, level=level), "crash")
    assert (found.rank, found.step, found.evidence["lost_contact"], code_at(found.source)[:5]) == (
        1,
        AT,
        [0, 2],
        "open(",
    )
    assert (
        found.evidence["error"] == "FileNotFoundError: [Errno 2] No such file or directory: 'https://example.org/shard'"
    )


@pytest.mark.parametrize(
    ("ending", "status"), [("1 / 0", 1), ("raise KeyboardInterrupt", 3), ("raise SystemExit(0)", 0)]
)
def test_only_an_exception_that_ends_the_process_is_a_crash_with_no_block(tmp_path, ending, status):
    start = f"import dumpline\njob = dumpline.Recorder(path={str(tmp_path / 'dump')!r}).start()\njob.log('x', 1.0)\n"
    (script := tmp_path / "job.py").write_text(start + ending)
    subprocess.run([sys.executable, script], capture_output=True, check=False)
    verdict = verdict_of(tmp_path)
    assert verdict.status == {0: "healthy", 1: "fault", 3: "incomplete"}[status]
    assert [(found.kind, found.source) for found in verdict.findings] == [("crash", f"{script}:4")] * (status == 1)


def test_ranks_that_are_all_killed_at_once_are_incomplete_and_say_where_they_were(tmp_path):
    def program(rank):
        for step in rank.steps(group=rank.group()):
            if step == AT:
                (tmp_path / f"ready{rank.number}").touch()
                never()

    with running(tmp_path, program, 3, level="light"):
        wait_for(lambda: len(list(tmp_path.glob("ready*"))) == 3, "the ranks")
    verdict = verdict_of(tmp_path)
    assert (verdict.status, verdict.findings, len(verdict.problems)) == ("incomplete", [], 3)
    assert all("It stopped in step 4, before the forward pass" in problem.reason for problem in verdict.problems)


@both_levels
def test_a_slow_rank_is_the_one_that_waits_least(tmp_path, level):
    def program(rank):
        for step in rank.steps(group=rank.group()):
            time.sleep(0.6 * (rank.number == 2 and step >= AT))

    [found] = run(tmp_path, program, level=level).findings
    assert (found.kind, found.severity, found.rank, found.step, found.evidence["phase"]) == (
        "straggler",
        "warning",
        2,
        AT,
        "loading",
    )
    rows = dumpline.open_run("dump", store=tmp_path / "store").curves().to_pylist()
    assert [(row["waiting"] > 0.4, row["loading"] > 0.4) for row in rows if row["step"] == 5] == [(True, False)] * 2 + [
        (False, True)
    ]


def pause_and_jitter(rank):
    for step in rank.steps(40, rank.group()):
        time.sleep(rank.is_odd(step) + 0.004 * rank.number)


def unequal_stages(rank):
    for _ in rank.steps(14):
        distributed.recv(torch.ones(1), 0) if rank.number else distributed.send(torch.ones(1), 1)
        time.sleep(0.1 * rank.number)
        distributed.barrier()


def uneven_inputs(rank):
    from torch.distributed.algorithms import Join

    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    torch.manual_seed(rank.number)
    with dumpline.Recorder(model, optimizer, path=rank.folder / "dump", level="light", patience=1), Join([model]):
        for step in range(4 + 6 * rank.number):
            time.sleep(0.4 * (step >= 4))
            model(torch.randn(4, 4)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("program", [pause_and_jitter, unequal_stages, uneven_inputs])
def test_a_job_that_ends_well_after_its_waits_has_no_finding(tmp_path, program):
    assert run(tmp_path, program, 2).findings == []


def test_a_healthy_job_on_oversubscribed_cores_has_no_finding(tmp_path):
    def program(rank):
        matrix = torch.randn(300, 300)
        for _ in rank.steps(40, rank.group(timeout=LONG)):
            for _ in range(8):
                matrix @ matrix

    def hog():
        for _ in itertools.count():
            pass

    hogs = [multiprocessing.get_context("fork").Process(target=hog) for _ in range(len(os.sched_getaffinity(0)) + 1)]
    with contextlib.ExitStack() as stack:
        for process in hogs:
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        verdict = run(tmp_path, program, 4)
    assert (verdict.status, verdict.findings) == ("healthy", [])


class Slowly(io.BytesIO):
    def write(self, data):
        never()


@torch.no_grad()
def evaluate(model):
    while True:
        model.module(torch.randn(4, 4))
        time.sleep(0.05)


WORK = {
    "evaluating": evaluate,
    "saving": lambda model: torch.save(model.state_dict(), Slowly()),
    "compiling": lambda model: torch.compile(lambda x: x + 1, backend=lambda *_: never())(torch.ones(1)),
}


@pytest.mark.parametrize("work", WORK)
def test_ranks_that_wait_beyond_their_patience_for_one_that_is_at_work_are_no_hang(tmp_path, work):
    def program(rank):
        for step in rank.steps(group=rank.group(timeout=LONG)):
            if rank.is_odd(step, 0):
                WORK[work](rank.model)

    with running(tmp_path, program, 2, level="light", patience=1):
        wait_for(lambda: still_seconds(tmp_path, 1) > 3 and (tmp_path / "dump/rank_0/halt.json").exists(), "the wait")
        verdict = verdict_of(tmp_path)
    assert (verdict.status, verdict.findings) == ("incomplete", [])


def test_the_recorder_takes_no_signal_handler_and_refuses_a_patience_that_is_no_number(tmp_path, monkeypatch):
    before = [signal.getsignal(number) for number in signal.valid_signals()]
    with dumpline.Recorder(nn.Linear(1, 1), path=tmp_path):
        assert [signal.getsignal(number) for number in signal.valid_signals()] == before
    monkeypatch.setenv("DUMPLINE_PATIENCE", "soon")
    with pytest.raises(dumpline.BadArgument, match="DUMPLINE_PATIENCE must be from 1 to 1,000,000 seconds, not 'soon'"):
        dumpline.Recorder(path=tmp_path)
