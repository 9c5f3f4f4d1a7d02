"""What a recorder leaves of its earlier starts, and what it shows of how each began."""

import json
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest

import dumpline
from dumpline.capture.folder import STATUS_BYTES
from dumpline.formats.recorded import pulse
from tests.attempts.jobs import Recorded, reach, rows, told
from tests.capture.test_recordings import record, size_of
from tests.shell import ROOT

BUDGET = STATUS_BYTES + 20_000
KILLED = """
import os, sys, dumpline
recorder = dumpline.Recorder(path=sys.argv[1], max_bytes=int(sys.argv[3]))
for step in range(int(sys.argv[2])):
    recorder.log("x", 1.0)
    recorder.step()
os._exit(0)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dump"


def kill_after(path, steps, max_bytes=1 << 30):
    subprocess.run([sys.executable, "-c", KILLED, path, str(steps), str(max_bytes)], check=True)


@pytest.mark.parametrize(
    ("variable", "severity"),
    [
        ("TORCHELASTIC_RESTART_COUNT=0", "note"),
        ("TORCHELASTIC_RESTART_COUNT=1", "warning"),
        ("SLURM_RESTART_COUNT=2", "warning"),
    ],
)
def test_a_start_from_step_0_is_a_person_s_unless_a_launcher_counts_it(path, analyze, monkeypatch, variable, severity):
    record(path, bad=2)
    monkeypatch.setenv(*variable.split("="))
    record(path)
    assert told(analyze()) == [(severity, 0, 0, 2)]


def test_one_rank_s_restart_count_speaks_for_all(path, analyze, monkeypatch):
    Recorded(path).run(range(3), bad=(0, 2))
    record(path, rank=0, ranks=2)
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    record(path, rank=1, ranks=2)
    assert (told(analyze()), len(reach(analyze()))) == ([("warning", 0, 0, 2)], 2)


def test_a_start_that_has_no_step_yet_abandons_nothing(path, analyze):
    record(path, bad=2)
    record(path, steps=0)
    assert (analyze().verdict.status, reach(analyze())) == ("fault", [([0], 0, 2, None), ([], None, None, None)])


def test_a_job_that_was_killed_is_whole_once_it_has_been_resumed(path, analyze):
    kill_after(path, 4)
    assert analyze().verdict.status == "incomplete"
    record(path, first_step=4)
    assert (analyze().verdict.status, analyze().verdict.steps) == ("healthy", list(range(7)))
    assert analyze().attempt(0).verdict.status == "incomplete"


@pytest.mark.parametrize(("damaged", "status"), [(1, "incomplete"), (3, "healthy")])
def test_a_damaged_step_counts_unless_it_was_abandoned_and_is_named_either_way(path, analyze, damaged, status):
    record(path, 4)
    (file := path / f"rank_0/steps_0/step_{damaged}.safetensors").write_bytes(b"")
    record(path, first_step=2)
    verdict = analyze().verdict
    assert (verdict.status, str(file) in str((verdict.problems, verdict.caveats))) == (status, True)


@pytest.mark.parametrize("size", [2, None])
def test_ranks_that_start_one_after_another_are_matched_in_order(path, analyze, size):
    for rank in range(2):
        record(path, 4, bad=3 if rank else None, rank=rank, ranks=size)
        record(path, 2, rank=rank, ranks=size)
    assert (reach(analyze()), told(analyze())) == ([([0, 1], 0, 3, 0), ([0, 1], 0, 1, None)], [("note", 0, 1, 3)])


def test_a_rank_that_missed_a_start_joins_the_right_one(path, analyze):
    record(path, 0, rank=0, ranks=2)
    Recorded(path).run(range(3))
    assert (analyze().verdict.status, reach(analyze())[1]) == ("healthy", ([0, 1], 0, 2, None))


def test_an_earlier_attempt_that_comes_late_takes_its_place(path, analyze, tmp_path):
    record(path, 5, bad=4)
    record(path, first_step=3)
    analyze(path / "rank_0/restart_1", run="job")
    dumpline.watch(path, run="job", store=tmp_path / "store", until=lambda: True)
    run, fresh = dumpline.open_run("job", store=tmp_path / "store"), analyze(store=tmp_path / "fresh", run="job")
    assert (run.verdict, rows(run)) == (fresh.verdict, rows(fresh))


def test_earlier_starts_count_toward_max_bytes_and_their_evidence_goes_last(path, analyze):
    record(path, 10, bad=8, max_bytes=BUDGET)
    for first in (5, 60):
        record(path, 60, first_step=first, max_bytes=BUDGET)
        assert size_of(path) <= BUDGET
    run = analyze()
    assert (run.verdict.status, told(run), run.attempt(0).verdict.steps) == ("healthy", [("warning", 0, 0, 8)], [7, 8])
    assert (run.verdict.steps[-1], "max_bytes" in run.verdict.caveats[0]) == (119, True)

    record(path, 1, first_step=120, max_bytes=STATUS_BYTES + 3_800)
    assert (size_of(path) <= STATUS_BYTES + 3_800, analyze(replace=True).verdict.steps) == (True, [120])


def test_ranks_that_have_rotated_different_steps_out_lack_nothing(path, analyze):
    for rank in range(2):
        record(path, 60, rank=rank, ranks=2, max_bytes=BUDGET + pulse.WHOLE_BYTES - 8_000 * rank)
    assert (analyze().verdict.status, len(analyze().verdict.caveats)) == ("healthy", 1)


def test_a_killed_job_s_rotated_steps_are_no_problem(path, analyze):
    kill_after(path, 160, BUDGET)
    assert ["was not closed" in each.reason for each in analyze().verdict.problems] == [True]


def test_a_step_that_a_person_deleted_is_still_missed(path, analyze):
    record(path, 60, max_bytes=BUDGET)
    (path / "rank_0/steps_0/step_57.safetensors").unlink()
    assert [each.reason for each in analyze().verdict.problems] == ["lists step 57, of which no file is there"]


@pytest.mark.parametrize("ships", [False, True])
@pytest.mark.parametrize("read_before", [False, True])
def test_a_recording_of_the_first_format_is_resumed_whole(tmp_path, store, analyze, read_before, ships):
    with tarfile.open(ROOT / "tests/releases/format_1/recording.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = tmp_path / "recording"
    before = rows(analyze(path, store=tmp_path / ("store" if read_before else "other")))
    record(path, first_step=2, store=store if ships else None)
    run = dumpline.open_run("recording", store=store) if ships else analyze(path)
    assert reach(run) == [([0], 0, 2, 2), ([0], 2, 4, None)]
    assert (run.verdict.status, told(run), rows(run, 0)) == ("healthy", [("warning", 0, 0, 2)], before)
    assert np.isnan(run.value(run.verdict.findings[0].node, step=2, attempt=0).read()).any()


@pytest.mark.parametrize("change", [{"rank": 5}, {"token": "a~1"}, {"first_step": -1}, {"began": "soon"}])
def test_a_damaged_origin_is_named_and_the_steps_are_read(path, analyze, change):
    record(path)
    status = json.loads((file := path / "rank_0/recording.json").read_text())
    file.write_text(json.dumps(status | {"origin": status["origin"] | change}))
    verdict = analyze().verdict
    assert (verdict.steps, ["is damaged" in each.reason for each in verdict.problems]) == ([0, 1, 2], [True])


def test_a_folder_that_was_cleared_between_starts_keeps_both_in_the_run(path, analyze):
    record(path, bad=2)
    analyze()
    shutil.rmtree(path)
    record(path, 2)
    assert (analyze().verdict.steps, told(analyze())) == ([0, 1], [("note", 0, 0, 2)])


def test_the_status_of_an_earlier_start_can_be_deleted_once_it_has_been_read(path, analyze):
    record(path, 4)
    record(path, first_step=2, bad=2)
    before = analyze().verdict
    (path / "rank_0/recording.json").unlink()
    for file in path.rglob("*.safetensors"):
        file.touch()
    assert analyze().verdict == before


def test_any_number_of_restarts_leaves_room_for_steps_and_keeps_the_fault(path, analyze):
    record(path, 4, bad=3, max_bytes=STATUS_BYTES + 12_000)
    for first in range(2, 80, 2):
        record(path, 2, first_step=first, max_bytes=STATUS_BYTES + 12_000)
    run = analyze()
    assert (run.verdict.status, told(run), run.verdict.steps[-3:]) == ("healthy", [("warning", 0, 0, 3)], [77, 78, 79])
    assert size_of(path) <= STATUS_BYTES + 12_000


@pytest.mark.parametrize(("first_step", "status"), [(2, "healthy"), (4, "incomplete")])
def test_a_fault_whose_evidence_had_to_go_is_still_mentioned(path, analyze, first_step, status):
    record(path, 4, bad=3)
    record(path, 2, first_step=first_step, max_bytes=STATUS_BYTES + 2_000)
    verdict = analyze().verdict
    assert (verdict.status, "non-finite value at step 3" in str((verdict.problems, verdict.caveats))) == (status, True)


def test_a_step_that_a_dying_job_cut_short_is_no_divergence(path, analyze):
    for rank in range(2):
        with pytest.raises(RuntimeError), dumpline.Recorder(path=path, rank=rank, ranks=2) as recorder:
            for step in range(4):
                recorder.log("fc.weight", [1 + step / 8, 2 + rank * (step == 3)], role="weight")
                if step == 3:
                    raise RuntimeError("a peer has gone")
                recorder.step()
    assert [found.kind for found in analyze().verdict.findings] == ["crash"]
    Recorded(path).run(range(2, 5))
    assert analyze().verdict.status == "healthy"
    assert "divergence" not in [found.kind for found in analyze().verdict.findings]
