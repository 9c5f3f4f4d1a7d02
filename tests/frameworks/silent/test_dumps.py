"""The rules whose facts a MindSpore or msprobe dump holds, on jobs that really train."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import dumpline

BOTH = {
    "healthy": None,
    "bad_batch": ("spike", 30, "batch"),
    "bad_weight": ("spike", 30, "body.weight"),
    "logits": ("attention_growth", pytest.approx(19, abs=3), "oftmax"),
    "softmax": ("loss_mismatch", 0, "is given probabilities"),
    "broadcast": ("loss_mismatch", 0, "[64, 1] against [64]"),
}
SCALED = {"twice": ("gradient_scaling", 0, "twice"), "clipped": ("gradient_scaling", 0, "clipped")}
CASES = {"mindspore": BOTH | SCALED, "msprobe": BOTH}


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    @cache
    def of(framework):
        folder, script = tmp_path_factory.mktemp(framework), Path(__file__).with_name("dumped_jobs.py")
        subprocess.run([sys.executable, script, folder, framework, *CASES[framework]], check=True, cwd=folder)
        return folder

    return of


@pytest.mark.parametrize(("framework", "name"), [(framework, name) for framework in CASES for name in CASES[framework]])
def test_the_planted_mistake_is_the_only_warning(dumps, tmp_path, framework, name):
    verdict = dumpline.analyze(dumps(framework) / name, store=tmp_path, concurrency=1).verdict
    found, expected = [one for one in verdict.findings if one.severity != "note"], CASES[framework][name]
    assert (verdict.status, [(one.kind, one.step) for one in found]) == (
        "healthy",
        [expected[:2]] if expected else [],
    ), found
    assert not expected or expected[2] in f"{found[0].node} {found[0].summary}"
