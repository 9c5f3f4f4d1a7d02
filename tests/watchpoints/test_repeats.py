"""The steps of a repeated hit."""

import numpy as np
import pytest

import dumpline
from dumpline.config.dump import DumpConfig
from dumpline.query import hits
from tests import shell
from tests.formats.dumps import floats
from tests.watchpoints.job import write_watchpoints

STEPS = {"twice": (1, 3), "thrice": (0, 1, 5), "lasting": (2, 3, 4)}
LARGE = {"name": "large", "condition": "tensor_too_large", "max_gt": 50}


def test_the_command_writes_a_range_only_if_every_step_in_it_was_hit(tmp_path):
    (tmp_path / "job").mkdir()
    for step in range(6):
        np.savez(tmp_path / f"job/step_{step}.npz", **{name: floats(99 * (step in at)) for name, at in STEPS.items()})
    dumpline.analyze(
        tmp_path / "job", store=tmp_path / "s", watchpoints=write_watchpoints(tmp_path / "w.json", [LARGE])
    )
    lines = {
        line.split()[-1]: line for line in shell.dumpline("hits", "job", "--store", tmp_path / "s").stdout.splitlines()
    }
    for name, words in {"twice": "1, 3 (2x)", "thrice": "3 steps from 0 to 5 (3x)", "lasting": "2-4 (3x)"}.items():
        assert words in lines[name]


@pytest.mark.parametrize("held", [-1_000, 1_000])
def test_the_turns_of_a_loop_count_as_one_step(tmp_path, monkeypatch, held):
    monkeypatch.setattr(hits, "_HELD_ROWS", held)
    with dumpline.Recorder(path=tmp_path / "job", config=DumpConfig.preset("sync")) as recorder:
        for step in range(4):
            for _ in range(2):
                recorder.log("hidden", floats(99 * (step % 2)))
            recorder.step()
    watchpoints = write_watchpoints(tmp_path / "w.json", [LARGE])
    [row] = (
        dumpline.analyze(tmp_path / "job", store=tmp_path / "s", watchpoints=watchpoints).hits(group=True).to_pylist()
    )
    assert (row["step"], row["last_step"], row["count"], row["step_count"]) == (1, 3, 4, 2)
