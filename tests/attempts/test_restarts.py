"""A job that is started again into its folder, in each kind of dump."""

import os
import shutil
import threading

import pytest

import dumpline
from tests.attempts.jobs import NAMES, Plain, Recorded, reach, rows, stamped, told
from tests.cluster import wait_for
from tests.formats.test_statistic_csv import DEFAULT, table
from tests.msprobe import probes
from tests.shell import dumpline as command
from tests.shell import strict_json
from tests.watchpoints.job import write_watchpoints


@pytest.mark.parametrize("cleared", [False, True])
def test_the_nan_that_caused_a_restart_stays_as_the_first_warning(job, analyze, cleared):
    first = rows(analyze(job.run(range(6), bad=(1, 4))))
    if cleared:
        shutil.rmtree(job.path)
    run = analyze(job.run(range(2, 4)))
    assert (run.verdict.status, run.verdict.steps, told(run)) == ("healthy", [0, 1, 2, 3], [("warning", 0, 1, 4)])
    assert "attempt 0" in run.verdict.findings[0].summary
    assert reach(run) == [([0, 1], 0, 5, 2), ([0, 1], 2, 3, None)]
    assert rows(run, 0) == first
    assert rows(run) == [row for row in first if row[1] < 2] + rows(run, 1)
    assert (run.attempt(0).verdict.status, told(run.attempt(0))) == ("fault", [("fault", 0, 1, 4)])
    assert told(run.attempt(1)) == []

    run = analyze(job.run(range(3, 8)))
    assert (run.verdict.status, run.verdict.steps, told(run)) == ("healthy", list(range(8)), [("warning", 0, 1, 4)])
    assert reach(run) == [([0, 1], 0, 5, 2), ([0, 1], 2, 3, 3), ([0, 1], 3, 7, None)]
    assert dumpline.verify("dump", store=run._store.blobs.url).problems == []


def test_a_fault_that_the_restart_carries_on_from_stays_a_fault(job, analyze):
    analyze(job.run(range(6), bad=(0, 1)))
    run = analyze(job.run(range(3, 7)))
    assert (run.verdict.status, told(run)) == ("fault", [("fault", 0, 0, 1)])


def test_a_fault_that_comes_again_is_told_once(job, analyze):
    analyze(job.run(range(4), bad=(0, 3)))
    assert told(analyze(job.run(range(2, 4), bad=(0, 3)))) == [("fault", 1, 0, 3)]


def test_a_rank_that_a_restart_dropped_is_not_missed_or_compared(job, analyze):
    analyze(job.run(range(5), ranks=3))
    run = analyze(job.run(range(2, 7), ranks=2))
    assert (run.verdict.status, run.verdict.findings, run.verdict.ranks) == ("healthy", [], [0, 1, 2])
    assert {row[1] for row in rows(run) if row[0] == 2} == {0, 1}
    assert analyze().verdict == run.verdict


@pytest.mark.parametrize("steps", [2, 4, 6])
def test_a_fixed_job_that_is_run_again_gets_the_new_verdict(job, analyze, steps):
    analyze(job.run(range(4), bad=(1, 3)))
    run = analyze(job.run(range(steps)))
    severity = "note" if isinstance(job, Recorded) else "warning"  # only a recording shows that a person began afresh
    assert (run.verdict.status, run.verdict.steps, told(run)) == ("healthy", list(range(steps)), [(severity, 0, 1, 3)])


def test_a_watcher_follows_a_restart_as_it_happens(job, analyze, store, tmp_path):
    done = threading.Event()
    job.start(bad=(1, 3)).train(5)
    options = {"run": "dump", "store": store, "until": done.is_set}
    watcher = threading.Thread(target=dumpline.watch, args=[job.path], kwargs=options, daemon=True)
    watcher.start()
    try:
        wait_for(lambda: store.exists() and [each.tensors for each in dumpline.runs(store=store)] == [30], "5 steps")
        run = dumpline.open_run("dump", store=store)
        job.start(2).train(2)
        wait_for(lambda: told(run) == [("warning", 0, 1, 3)], "the restart")
        job.train(3).stop()
    finally:
        done.set()
        watcher.join(60)
    assert (run.verdict.status, reach(run)) == ("healthy", [([0, 1], 0, 4, 2), ([0, 1], 2, 6, None)])
    fresh = analyze(store=tmp_path / "fresh")
    assert rows(run) == rows(fresh)
    assert isinstance(job, Plain) or run.verdict == fresh.verdict  # a plain file that is written over is gone


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_hosts_that_send_their_own_ranks_agree_on_the_attempt(job, store, order):
    def send():
        for rank in order:
            dumpline.watch(job.path / f"rank_{rank}", run="job", store=store, ranks=2, until=lambda: True)

    job.run(range(5), bad=(1, 4))
    send()
    job.run(range(2, 6))
    send()
    run = dumpline.open_run("job", store=store)
    assert (run.verdict.status, reach(run)) == ("healthy", [([0, 1], 0, 4, 2), ([0, 1], 2, 5, None)])


def test_watchpoints_check_every_attempt_and_an_abandoned_hit_is_a_warning(job, analyze, tmp_path):
    spike = {"name": "spike", "condition": "spike", "severity": "note"}
    file = write_watchpoints(tmp_path / "w.json", [{"name": "nan", "condition": "tensor_overflow"}, spike])
    analyze(job.run(range(5), bad=(1, 4)), watchpoints=file)
    run = analyze(job.run(range(3, 6)))
    assert [(each.kind, each.severity) for each in run.verdict.findings] == [
        ("non_finite", "warning"),
        ("watchpoint", "warning"),
    ]
    assert (run.verdict.status, run.hits().num_rows, run.hits(attempt=0)["step"].to_pylist()) == ("healthy", 0, [4])


def test_every_query_takes_an_attempt(job, analyze, store, tmp_path):
    analyze(job.run(range(4), bad=(1, 3)), upload=True)
    run = analyze(job.run(range(2, 4)))
    node = run.verdict.findings[0].node

    def ask(*words, status=0):
        return strict_json(command(*words, "--store", store, "--json", status=status).stdout)

    assert [row["step"] for row in ask("tensors", "dump", "--non-finite", "--attempt", 0)] == [3]
    assert ask("tensors", "dump", "--non-finite") == []
    assert [row["nan_count"] for row in ask("history", "dump", node, "--rank", 1, "--attempt", 0)] == [0, 0, 0, 1]
    assert ask("diagnose", "dump", "--attempt", 0, status=1)["steps"] == [0, 1, 2, 3]
    assert ask("sql", "SELECT count(*) AS n FROM tensors", "--attempt", 1) == [{"n": 4 * len(NAMES)}]
    assert ask("export", "dump", "-o", tmp_path / "rows.csv", "--attempt", 1)["rows"] == 4 * len(NAMES)
    compared = ask("compare", "dump", "dump", "--attempt", 0, "--other-attempt", 1, status=1)
    assert (compared["steps"], compared["other_run"]) == ([2, 3], "dump (attempt 1)")
    assert (
        "has no attempt 2. It has attempts 0-1"
        in command("tensors", "dump", "--attempt", 2, "--store", store, status=2).stderr
    )
    text = command("diagnose", "dump", "--store", store).stdout
    assert ("dump: no fault, 1 warning" in text, "Next: dumpline history --attempt 0 dump" in text) == (True, True)
    assert node in run.report()
    assert run.history(node, rollup=True, attempt=0)["non_finite_ranks"].to_pylist() == [0, 0, 0, 1]
    if not isinstance(job, Recorded):  # it kept only statistics
        assert len(ask("value", "dump", node, "--step", 3, "--rank", 1, "--non-finite", "--attempt", 0)) > 0
        assert run.value(node, step=3, rank=1, attempt=0).non_finite().count == 1


def test_a_copy_has_every_attempt_and_one_attempt_cannot_be_deleted(job, analyze, tmp_path):
    analyze(job.run(range(4), bad=(1, 3)))
    run = analyze(job.run(range(2, 4)))
    copy = run.copy(tmp_path / "archive")
    assert (copy.verdict, copy.attempt(0).verdict, rows(copy, 0)) == (run.verdict, run.attempt(0).verdict, rows(run, 0))
    with pytest.raises(dumpline.BadArgument, match="Only a whole run"):
        run.attempt(0).delete()


def test_replace_begins_anew(job, analyze, store):
    analyze(job.run(range(4), bad=(1, 3)))
    shutil.rmtree(job.path)
    run = analyze(job.run(range(2)), replace=True)
    assert (told(run), reach(run), len(dumpline.runs(store=store))) == ([], [([0, 1], 0, 1, None)], 1)


@pytest.mark.parametrize(("ranks", "kinds"), [(2, ["divergence"]), (3, [])])
def test_what_ranks_had_in_common_is_expected_after_a_restart_only_of_the_same_ranks(tmp_path, analyze, ranks, kinds):
    for first, size in ((0, 2), (3, ranks)):
        for rank in range(size):
            with dumpline.Recorder(path=tmp_path / "dump", first_step=first, rank=rank, ranks=size) as recorder:
                for step in range(first, first + 3):
                    recorder.log("fc.weight", [1 + step / 8, 2 + rank * first], role="weight")
                    recorder.step()
    assert [each.kind for each in analyze().verdict.findings] == kinds


@pytest.mark.parametrize("steps", [2, 4])
def test_an_msprobe_dump_that_is_written_again_gets_a_new_attempt(tmp_path, analyze, steps):
    def run(count, scale, bad=None):
        for step in range(count):
            output = probes.nan() if step == bad else probes.tensor(scale + step / 8)
            records = {"Torch.log.0.forward": probes.forward([probes.tensor()], [output])}
            stamped(probes.write(tmp_path / f"dump/step{step}/rank0", records))
        return analyze()

    assert run(4, 1.0, bad=3).verdict.status == "fault"
    again = run(steps, 1.5)
    assert (again.verdict.status, told(again)) == ("healthy", [("warning", 0, 0, 3)])
    assert reach(again) == [([0], 0, 3, 0), ([0], 0, steps - 1, None)]


@pytest.mark.parametrize("mode", ["w", "a"])
@pytest.mark.parametrize("steps", [2, 4])
def test_statistics_that_a_second_job_appends_or_writes_over_are_a_new_attempt(tmp_path, analyze, mode, steps):
    def run(number, count, bad=None):
        for step in range(count):
            (folder := tmp_path / f"dump/rank_0/Net/0/{step}").mkdir(parents=True, exist_ok=True)
            cells = "nan,nan,nan" if step == bad else f"{number + 1},0,5"
            text = table(DEFAULT, "1,0,5", cells, start=1_700_000_000_000_000 + 1_000 * number + 10 * step)
            with (folder / "statistic.csv").open(mode) as file:
                file.write(text.partition("\n")[2] if file.tell() else text)
            stamped(folder / "statistic.csv")
        return analyze()

    first = run(0, 4, bad=3).tensors()
    again = run(1, steps)
    assert (again.verdict.status, told(again)) == ("healthy", [("warning", 0, 0, 3)])
    assert (again.tensors(attempt=0), again.tensors()["max"].to_pylist()) == (first, [1, 2] * steps)


def test_a_restart_is_expected_to_have_as_many_ranks_as_it_is_said_to(tmp_path, store):
    job = Plain(tmp_path / "dump")
    for steps, ranks in ((range(4), 2), (range(2, 5), 1)):
        dumpline.watch(job.run(steps, ranks), run="job", store=store, ranks=2, until=lambda: True)
    problems = dumpline.open_run("job", store=store).verdict.problems
    assert [each.reason for each in problems] == ["has no tensors yet for rank 1"]


def test_a_rank_that_a_restart_dropped_shows_in_a_folder_that_is_read_once(job, analyze):
    job.run(range(6), ranks=3)
    run = analyze(job.run(range(3, 8), ranks=2))
    assert (run.verdict.status, reach(run)) == ("healthy", [([0, 1, 2], 0, 5, 3), ([0, 1], 3, 7, None)])
    assert (analyze(job.run(range(8, 9), ranks=2)).verdict.status, run.verdict.steps) == ("healthy", list(range(9)))


@pytest.mark.parametrize("times", ["its own", "copied by rank", "copied in reverse", "a slow clock"])
def test_a_rank_that_stopped_early_is_missed_whatever_the_times_of_the_files(tmp_path, analyze, times):
    dump = Plain(tmp_path / "dump").run(range(8), ranks=3)
    for step in (6, 7):
        shutil.rmtree(dump / f"rank_2/step_{step}")
    for file in sorted(dump.rglob("*.npy"), reverse="reverse" in times) if "copied" in times else ():
        stamped(file)
    for file in dump.glob("rank_2/*/*") if "clock" in times else ():
        os.utime(file, ns=(0, file.stat().st_mtime_ns - 5 * 10**8))
    assert (analyze().verdict.status, len(analyze().verdict.attempts)) == ("incomplete", 1)
