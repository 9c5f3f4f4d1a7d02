"""The map of layers against steps."""

import math

import numpy as np
import pytest

import dumpline
from dumpline.query import layer_norms
from dumpline.stages import paging
from tests.server.rig import served
from tests.web import stories


@pytest.fixture
def grids_of(tmp_path):
    def ask(dump, **parameters):
        dumpline.analyze(dump, run="job", store=tmp_path / "store", concurrency=1)
        with served(tmp_path / "store") as client:
            found = client.ask("/runs/job/layers", **parameters)
        return {grid["measure"]: grid for grid in found["grids"]} | {"sampled": found["sampled"]}

    return ask


def write(root, steps, tensors_at):
    for step in range(steps):
        (folder := root / f"step_{step}").mkdir(parents=True)
        for name, values in tensors_at(step).items():
            np.save(folder / f"{name}.npy", np.float32(values))
    return root


def test_of_many_layers_the_one_that_moved_is_named_and_kept_in_its_bin(grids_of, tmp_path):
    def tensors(step):
        return {f"fc{at:03}.weight": [3, 4 + step / 100] if at != 77 or step < 9 else [9, 12] for at in range(100)}

    grid = grids_of(write(tmp_path / "job", 12, tensors))["weights"]
    first = grid["first"]
    assert (first["layer"], first["step"], first["others"], len(grid["layers"])) == ("fc077", 9, 0, 48)
    at = first["row"] * 12 + 9
    assert (grid["node"][at], grid["norm"][at]) == ("fc077.weight", 15)
    assert grid["factor"][at] == pytest.approx(15 / math.hypot(3, 4.04), rel=1e-4)


def test_noise_a_mask_and_a_bias_that_leaves_zero_are_no_move(grids_of, tmp_path):
    random = np.random.default_rng(0)

    def tensors(step):
        steady = {"fc.weight": [3, 4], "out.weight": [3, 4], "norm.bias": [1e-9 * 4 ** min(step, 9)]}
        return steady | {"fc.weight.grad": [random.lognormal(0, 0.5)], "attention.scores": [1, -np.inf]}

    grids = grids_of(write(tmp_path / "job", 40, tensors))
    assert [grids[measure]["first"] for measure in ("activations", "gradients", "weights")] == [None] * 3


def test_a_long_run_is_sampled_and_a_part_of_it_has_every_step(grids_of, tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_LIGHT_ROWS", 16)
    monkeypatch.setattr(layer_norms, "MAX_PAGES", 10)
    whole = grids_of(stories.spiking(tmp_path / "job", 600, 500))
    assert whole["sampled"] and 5 <= len(whole["weights"]["steps"]) <= 10
    assert whole["weights"]["first"]["layer"] == "blocks.1"
    part = grids_of(tmp_path / "job", first_step=490, last_step=509)
    assert not part["sampled"] and part["weights"]["steps"] == [[step, step] for step in range(490, 510)]
    assert part["weights"]["first"] == {"layer": "blocks.1", "row": 2, "step": 498, "factor": 2, "others": 0}


def test_an_msprobe_dumps_layers_are_its_modules(grids_of, corpus):
    grids = grids_of(corpus / "msprobe/nan-statistics-mix", rank=1)
    assert "0-Block/norm-LayerNorm" in grids["activations"]["layers"]
    assert (grids["activations"]["first"]["step"], grids["activations"]["first"]["factor"]) == (1, "Infinity")


@pytest.mark.parametrize("asked", [{"rank": 9}, {"first_step": 900}, {"first_step": 3, "last_step": 1}])
def test_what_the_run_lacks_has_no_grid(client, asked):
    assert client.ask("/runs/sensors/layers", **asked)["grids"] == []
