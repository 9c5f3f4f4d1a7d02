"""Compiler stages beside reports that are no graphs, and beside tensors."""

import numpy as np
import pytest

from dumpline.blobs.urls import open_source
from dumpline.formats.discovery import find_dump
from dumpline.formats.recorded.scan import origins_of
from tests.formats.dumps import Rank, causes, floats, npy, put
from tests.graph.test_stored_runs import stage_text, write_stages
from tests.light import LightRank
from tests.msprobe import probes

STAGES = ["00_parse", "01_cast", "piece", "02_keep", "03_fold"]
REPORTS = ["somas_allocate_info_0.ir", "CPU_somas_tensor_offset_0.ir", "analyze_fail.ir", "om/analyze_fail.ir"]


def stages(run, rank=None):
    return [each.name for each in run.passes(rank=rank).stages]


def test_reports_of_memory_and_of_a_failure_are_skipped_with_a_reason(root, analyze):
    folder = write_stages(root / "ir")
    reports = [str(put(folder / name, "All Parameters:\n")) for name in REPORTS]
    put(folder / "somas_input_graph_0_0006.ir", stage_text("Neg(%para1_x)"))
    run = analyze()
    assert (stages(run), list(causes(run))) == ([*STAGES, "somas_input_graph_0"], [str(root)])
    assert sorted(each.path for each in run.passes().skipped) == sorted(reports)


@pytest.mark.parametrize("place", ["ir", ".", "rank_0", "rank_0/ir_dump", "ir/rank_0"])
def test_a_path_with_tensors_and_stages_gives_both(root, rank, analyze, place):
    write_stages(root / "written")
    put(root / "written/verbose_ir_files/more_0009.ir", stage_text("Neg(%para1_x)"))
    (root / place).mkdir(parents=True, exist_ok=True)
    for path in list((root / "written").iterdir()):
        path.rename(root / place / path.name)
    rank.train([0, 1])
    rank.graph(("Default/Abs-op0", "x"), parameters=["x", "weight"])
    put(rank.path / "graphs/ms_output_trace_code_graph_0.ir", "not read")
    for _ in range(2):
        run = analyze()
    assert (run.verdict.status, run.verdict.tensors, len(run.verdict.attempts)) == ("healthy", 6, 1)
    assert stages(run) == [*STAGES, "more"]
    assert (run.graph().graphs, run.node("Abs").tensors.num_rows) == (["0"], 2)


def test_each_rank_has_its_own_stages_and_a_lone_folder_serves_the_only_rank(root, analyze, tmp_path):
    for number in range(2):
        Rank(root, number).train([0])
        write_stages(root / f"ir/rank_{number}")
    (root / "ir/rank_1/03_fold_0005.ir").unlink()
    assert [stages(analyze(), number) for number in range(2)] == [STAGES, STAGES[:-1]]
    Rank(tmp_path / "host", 3).train([0])
    write_stages(tmp_path / "host/ir")
    assert stages(analyze(tmp_path / "host"), 3) == STAGES


@pytest.mark.parametrize("dump_format", ["msprobe", "plain"])
def test_stages_join_a_fault_in_any_format(root, analyze, dump_format):
    if dump_format == "plain":
        put(root / "x.npy", npy(floats(np.nan)))
    else:
        probes.write(root / "step0/rank0", {"Torch.log.0.forward": probes.forward([probes.tensor()], [probes.nan()])})
    write_stages(root / "ir")
    run = analyze()
    assert (run.verdict.status, stages(run)) == ("fault", STAGES)
    assert run.node(run.verdict.findings[0].node).tensors.num_rows


def test_a_recording_beside_stages_keeps_its_origins(root):
    LightRank(root, 0, 1).train(range(2)).close()
    source = open_source(str(root))
    alone = origins_of(find_dump(source, str(root)))
    write_stages(root / "ir")
    dump = find_dump(source, str(root))
    assert next(dump.scan()).saved_files
    assert origins_of(dump) == alone != []


def test_a_damaged_stage_is_a_problem_and_the_tensors_are_still_read(root, rank, analyze):
    rank.train([0])
    damaged = put(write_stages(root / "ir") / "04_cut_0006.ir", "cut short")
    run = analyze()
    assert (list(causes(run)), run.verdict.tensors) == ([str(damaged)], 3)


def test_the_stages_of_two_jobs_leave_the_tensors_their_verdict(root, rank, analyze, caplog):
    rank.train([0])
    write_stages(root / "ir")
    write_stages(root / "older")
    assert analyze().verdict.status == "healthy"
    assert "holds 2 folders of compiler stages" in caplog.text
