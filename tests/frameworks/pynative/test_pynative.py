"""The recorder on real MindSpore jobs in PyNative mode."""

import json
import linecache
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dumpline
from tests.servers import free_port
from tests.shell import ROOT

JOBS, STRUCK = "tests.frameworks.pynative.jobs", 3
DETAILED, LEVELS = ("module", "operator"), ("light", "module", "operator")
ALONE = {
    "healthy": LEVELS,
    "forward": LEVELS,
    "backward": LEVELS,
    "skipping": ("plain", *LEVELS),
    "skipping_with_statistics": ("plain", "light"),
    "inference": DETAILED,
    "scaled": ("light", "module"),
    "compiled_block": ("light", "module"),
    "dropped": DETAILED,
    **dict.fromkeys(("bad_data", "accumulating", "model_train", "spiking", "on_device", "scheduled"), ("light",)),
    **dict.fromkeys(("experimental", "whole", "marked", "recomputed", "compiled_step", "failing"), ("module",)),
}
COMPILED = ("compiled_", "scaled", "model_train", "forward:module")
"""The others run with jit turned off, which saves compiling an optimizer for each."""
TOGETHER = ["ranks:light", "ranks:module", "ranks_by_hand:operator", "drifting:module", "same_data:module"]


class Jobs:
    def __init__(self, folder):
        self.folder = folder

    def run(self, name, level):
        return dumpline.analyze(self.folder / f"{name}-{level}", store=self.folder / "store", concurrency=1)

    def truth(self, name, level):
        return json.loads((self.folder / f"{name}-{level}.json").read_text())

    def only(self, name, level):
        verdict = self.run(name, level).verdict
        (found,) = [found for found in verdict.findings if found.severity != "note"]
        assert verdict.problems == []
        return found


def launch(*command, cwd, **variables):
    environment = os.environ | {"GLOG_v": "3", "PYTHONPATH": f"{ROOT}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"}
    subprocess.run([*map(str, command)], cwd=cwd, env=environment | variables, check=True, timeout=600)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pynative")
    asked = [f"{name}:{level}" for name, levels in ALONE.items() for level in levels]
    compiled = [job for job in asked if job.startswith(COMPILED)]
    launch(sys.executable, "-m", JOBS, folder, *compiled, cwd=folder)
    launch(sys.executable, "-m", JOBS, folder, *(job for job in asked if job not in compiled), cwd=folder, MS_JIT="0")
    return Jobs(folder)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("msrun")
    options = ["--worker_num=2", "--local_worker_num=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    launch(
        Path(sys.executable).with_name("msrun"),
        *options,
        "--join=True",
        "python",
        "-m",
        JOBS,
        folder,
        *TOGETHER,
        cwd=folder,
        PATH=path,
        MS_JIT="0",
    )
    return Jobs(folder)


def code_of(finding):
    file, _, line = finding.source.rpartition(":")
    return linecache.getline(file, int(line)).strip()


def place_of(finding):
    return finding.kind, finding.rank, finding.step, finding.node


@pytest.mark.parametrize("level", LEVELS)
def test_a_healthy_job_with_a_causal_mask_has_the_curves_that_it_computed(jobs, level):
    run, truth = jobs.run("healthy", level), jobs.truth("healthy", level)
    assert (run.verdict.status, run.verdict.warnings, run.verdict.steps) == ("healthy", 0, list(range(12)))
    curves = run.curves().to_pydict()
    np.testing.assert_allclose(curves["loss"], truth["losses"], rtol=1e-6)
    np.testing.assert_allclose(curves["grad_norm"], truth["norms"], rtol=1e-5)
    np.testing.assert_allclose(curves["lr"], 0.01)


def test_norms_that_a_device_sums_are_the_same(jobs):
    norms = jobs.run("on_device", "light").curves()["grad_norm"].to_pylist()
    np.testing.assert_allclose(norms, jobs.truth("on_device", "light")["norms"], rtol=1e-5)


def test_the_learning_rate_is_that_of_each_family_of_optimizers(jobs):
    np.testing.assert_allclose(jobs.run("scheduled", "light").curves()["lr"], 0.1 / 2 ** np.arange(6), rtol=1e-6)
    np.testing.assert_allclose(jobs.run("experimental", "module").curves()["lr"], [0.05] * 6)


@pytest.mark.parametrize("level", LEVELS)
def test_a_bad_logarithm_gets_its_operator_step_line_and_input(jobs, level):
    found = jobs.only("forward", level)
    assert place_of(found) == ("non_finite", 0, STRUCK, "blocks.1.gate/log-op0")
    assert code_of(found).endswith("# the logarithm")
    assert np.isnan(jobs.run("forward", level).value(found.node, step=STRUCK).read()).all()
    assert -100 <= found.evidence["inputs"][0]["min"] < -99


@pytest.mark.parametrize("level", DETAILED)
def test_a_root_s_infinite_gradient_gets_the_line_of_its_forward_call(jobs, level):
    found = jobs.only("backward", level)
    assert place_of(found) == ("non_finite", 0, STRUCK, "Gradients/blocks.1.gate/sqrt_grad-op0")
    assert code_of(found).endswith("# the root")


def test_at_the_light_level_a_backward_fault_gets_its_step(jobs):
    assert place_of(jobs.only("backward", "light")) == ("non_finite", 0, STRUCK, "Gradients/Net/NetBackward-op0")


@pytest.mark.parametrize("level", DETAILED)
def test_a_nan_that_where_drops_and_backward_brings_back_is_named_where_it_was_born(jobs, level):
    found = jobs.only("dropped", level)
    assert (found.step, found.node, code_of(found)[-18:]) == (STRUCK, "blocks.1.gate/sqrt-op0", "# the dropped root")


@pytest.mark.parametrize(
    ("name", "level", "node"),
    [
        ("skipping", "light", "blocks.1.gate/log-op0"),
        ("skipping", "module", "blocks.1.gate/log-op0"),
        ("recomputed", "module", "blocks.1.gate/log-op0"),
        ("compiled_block", "module", "blocks.1.gate/log-op0"),
        ("compiled_block", "light", "blocks.1/Block-op0"),
        ("model_train", "light", "gate/log-op0"),
        ("inference", "module", "1/log-op0"),
        ("inference", "operator", "1/log-op0"),
    ],
)
def test_the_fault_is_found_however_the_job_is_written(jobs, name, level, node):
    assert place_of(jobs.only(name, level)) == ("non_finite", 0, STRUCK, node)


def test_a_micro_batch_is_named_and_evaluation_is_not_recorded(jobs):
    found = jobs.only("accumulating", "light")
    assert (found.step, found.node, found.evidence["occurrence"]) == (STRUCK, "blocks.1.gate/log-op0", 1)


def test_bad_data_is_named_with_its_row_and_kept(jobs):
    found = jobs.only("bad_data", "light")
    assert (found.step, found.node, "row 4" in found.summary) == (STRUCK, "Input/features", True)
    assert np.isnan(jobs.run("bad_data", "light").value("Input/features", step=STRUCK).read()[4, 1, 2])


@pytest.mark.parametrize("level", LEVELS)
def test_recording_changes_neither_the_losses_nor_dropout_nor_the_cells_attributes(jobs, level):
    """MindSpore's own sums differ in their last bit from run to run, and its dropout from the sixth call on."""
    plain, recorded = jobs.truth("skipping", "plain"), jobs.truth("skipping", level)
    np.testing.assert_allclose(recorded["losses"][:5], plain["losses"][:5], rtol=1e-5)
    assert recorded["calls"] == plain["calls"] == 6


def test_a_rerun_leaves_the_running_statistics_as_they_were(jobs):
    plain, recorded = (jobs.truth("skipping_with_statistics", level) for level in ("plain", "light"))
    assert jobs.only("skipping_with_statistics", "light").node == "gate/log-op0"
    np.testing.assert_allclose(recorded["means"], plain["means"], rtol=1e-4)


@pytest.mark.parametrize("level", ["light", "module"])
def test_the_steps_that_a_loss_scaler_skips_are_steps_and_no_fault(jobs, level):
    run, truth = jobs.run("scaled", level), jobs.truth("scaled", level)
    assert (run.verdict.status, run.verdict.warnings, run.verdict.steps) == ("healthy", 0, list(range(14)))
    assert truth["updates"] < 14 and any("skipped" in found.summary for found in run.verdict.findings)
    np.testing.assert_allclose(run.curves()["loss"], truth["losses"], rtol=1e-5)


def test_a_spike_names_the_weight_that_moved(jobs):
    assert place_of(jobs.only("spiking", "light")) == ("spike", 0, 90, "1.weight")


def test_whole_tensors_have_the_values_of_their_statistics(jobs):
    run = jobs.run("whole", "module")
    features, weight = run.value("Input/features", step=1).read(), run.value("first.weight", step=0).read()
    expected = features @ weight.T + run.value("first.bias", step=0).read()
    np.testing.assert_allclose(run.value("first/Dense-op0", step=1).read(), expected, atol=1e-5)
    (row,) = [row for row in run.tensors(step=1, match="first/Dense-op0").to_pylist() if row["side"] == "output"]
    assert row["max"] == pytest.approx(expected.max(), abs=1e-5)


def test_a_bfloat16_tensor_can_be_logged(jobs):
    rows = jobs.run("inference", "module").tensors(step=0).to_pylist()
    half, whole = (next(row for row in rows if row["node"] == name) for name in ("half", "Input/input_data"))
    assert (half["dtype"], half["max"]) == ("bfloat16", pytest.approx(whole["max"], rel=0.01))


def test_only_the_marked_cell_and_the_loss_are_recorded(jobs):
    nodes = set(jobs.run("marked", "module").tensors()["node"].to_pylist())
    assert {"blocks.1.norm/LayerNorm-op0", "blocks.1.norm.gamma", "loop/Loss-op0"} <= nodes
    assert not [node for node in nodes if "blocks.0" in node or "head" in node]


def test_a_step_under_jit_is_incomplete_and_says_what_to_use(jobs):
    verdict = jobs.run("compiled_step", "module").verdict
    assert verdict.status == "incomplete" and "dumpline.Dumper" in verdict.problems[0].reason


def test_the_recorder_s_own_failure_is_a_problem_and_the_job_goes_on(jobs):
    verdict = jobs.run("failing", "module").verdict
    assert verdict.status == "incomplete" and "the recorder failed" in verdict.problems[0].reason
    assert len(jobs.truth("failing", "module")["losses"]) == 5


@pytest.mark.parametrize(("name", "level"), [("ranks", "light"), ("ranks", "module"), ("ranks_by_hand", "operator")])
def test_under_msrun_the_rank_that_made_the_nan_is_blamed_and_not_the_one_that_got_it(ranks, name, level):
    assert place_of(ranks.only(name, level)) == ("non_finite", 1, STRUCK, "blocks.1.gate/log-op0")
    assert ranks.run(name, level).verdict.ranks == [0, 1]


def test_a_gradient_that_is_left_out_of_the_average_is_a_divergence(ranks):
    found = ranks.only("drifting", "module")
    assert (found.kind, found.step, "head.bias" in found.node) == ("divergence", STRUCK, True)


def test_ranks_that_read_the_same_batches_are_told(ranks):
    assert ranks.only("same_data", "module").kind == "duplicate_data"
