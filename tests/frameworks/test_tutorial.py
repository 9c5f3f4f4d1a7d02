"""docs/tutorial.md, followed from top to bottom: its commands print what it shows, and its fix ends the warning."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

import dumpline
from tests import shell
from tests.frameworks.integrations.jobs import environment

TUTORIAL = (shell.ROOT / "docs/tutorial.md").read_text()
PROGRAM = shell.ROOT / "examples/spirals.py"
RECORD_BEFORE = "dumpline run --run before -- python train.py"


def run(command, folder):
    """Returns both streams as a terminal would mix them, with the folder named as in the tutorial."""
    program, *arguments = shlex.split(command)
    words = shell.command(*arguments) if program == "dumpline" else [sys.executable, *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(words, cwd=folder, env=environment(PYTHONUNBUFFERED="1"), timeout=300, **streams)
    assert done.returncode == 0, done.stdout
    return done.stdout.replace(str(folder), "/demo")


def apply_diff(diff, path):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def steady_lines(text):
    """Drops plots and numbers, since rounding differs between processors and training amplifies it."""
    lines = [line for line in text.splitlines() if line and "|" not in line]
    return [" ".join(re.sub(r"\d[\d,.]*", "N", line).split()) for line in lines]


def assert_shows(shown, printed):
    remaining = iter(steady_lines(printed))
    assert [line for line in steady_lines(shown) if line != "..." and line not in remaining] == [], printed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tutorial")


@pytest.fixture(scope="module")
def outputs(folder):
    """For each command, what the tutorial shows and what it printed."""
    script = shutil.copy(PROGRAM, folder / "train.py")
    outputs = {}
    for language, block in re.findall(r"```(console|diff)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "diff":
            apply_diff(block, script)
        else:
            command, _, shown = block.removeprefix("$ ").partition("\n")
            outputs[command] = shown, run(command, folder)
    return outputs


def test_each_command_prints_what_the_tutorial_shows(outputs):
    assert len(outputs) == 5
    for shown, printed in outputs.values():
        assert_shows(shown, printed)


def test_the_readme_shows_the_same_job(outputs):
    shown = re.search(
        r"^\$ dumpline run .*?\n(.*?)```", (shell.ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL
    )
    assert shown[0].startswith(f"$ {RECORD_BEFORE}\n")
    assert set(shown[1].splitlines()) <= set(outputs[RECORD_BEFORE][0].splitlines())


def test_the_finding_names_the_line_that_the_tutorial_quotes(outputs, folder):
    verdict = dumpline.open_run("before", store=folder / ".dumpline").verdict
    (finding,) = verdict.findings
    assert (finding.kind, finding.severity, finding.rank, finding.step) == ("stale_gradient", "warning", 0, 1)
    line = int(finding.source.removeprefix(f"{folder}/train.py:"))
    assert PROGRAM.read_text().splitlines()[line - 1].strip() == "loss.backward()"
    assert f"{finding.summary}\n  node    {finding.node}\n  source  /demo/train.py:{line}\n" in TUTORIAL
    assert f"Line {line} is" in TUTORIAL
    (loop,) = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
    assert loop in PROGRAM.read_text()


def test_recording_leaves_the_accuracy_as_it_was(outputs):
    plain, recorded = (re.findall(r"accuracy \d+%", outputs[name][1]) for name in ("python train.py", RECORD_BEFORE))
    assert len(plain) == 4 and plain == recorded


def test_the_fixed_job_is_clean_and_learns(outputs, folder):
    before, after = (dumpline.open_run(name, store=folder / ".dumpline") for name in ("before", "after"))
    assert (after.verdict.status, after.verdict.findings, after.verdict.problems) == ("healthy", [], [])
    assert after.curves()["loss"][-1].as_py() < before.curves()["loss"][-1].as_py() / 10
    assert max(after.curves()["grad_norm"].to_pylist()) < 1 < 10 < before.curves()["grad_norm"][-1].as_py()
    for name, status in (("before", 1), ("after", 0)):
        shell.dumpline("diagnose", name, "--fail-on", "warning", status=status, cwd=folder)


def test_a_fixed_job_that_is_run_again_is_not_told_of_the_old_warning(tmp_path):
    script = shutil.copy(PROGRAM, tmp_path / "train.py")
    logged, _, _ = run(RECORD_BEFORE, tmp_path).partition("before: no fault, 1 warning")
    assert re.findall(r"Warning at rank 0, step (\d+)", logged) == ["1"]
    apply_diff(re.search(r"```diff\n(.*?)```", TUTORIAL, re.DOTALL)[1], script)
    printed = run(RECORD_BEFORE.replace(" -- ", " --tag fix=zero_grad -- "), tmp_path)
    assert dumpline.open_run("before", store=tmp_path / ".dumpline").tags["fix"] == "zero_grad"
    assert "before: healthy" in printed and "Warning" not in printed
