import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from dumpline.cli.output import say_json
from dumpline.cli.statistics import SPARK_WIDTH, sparkline
from tests.shell import CULPRIT, EXAMPLE, ROOT, command, dumpline, strict_json
from tests.workers.rig import write_dump


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its `.dumpline` holds the example."""
    path = tmp_path_factory.mktemp("work")
    dumpline("analyze", EXAMPLE, status=1, cwd=path)
    return path


def test_the_verdict_has_the_documented_fields(folder):
    verdict = strict_json(dumpline("diagnose", "sensors", "--json", status=1, cwd=folder).stdout)
    assert verdict == strict_json(dumpline("analyze", EXAMPLE, "--json", status=1, cwd=folder).stdout)
    expected = {"run": "sensors", "status": "fault", "ranks": [0], "steps": [0, 1, 2, 3], "problems": []}
    assert verdict.items() >= expected.items()
    (finding,) = verdict["findings"]
    assert list(finding) == ["kind", "severity", "rank", "step", "node", "source", "summary", "evidence"]


def test_the_exit_status_tells_healthy_from_incomplete(tmp_path):
    dump = write_dump(tmp_path / "dump", nan=False)
    assert dumpline("analyze", dump, cwd=tmp_path).stdout.startswith("dump: healthy\n")
    os.truncate(dump / "rank_0/step_1/a.npy", 200)
    assert f"{dump}/rank_0/step_1/a.npy is cut short" in dumpline("analyze", dump, status=3, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["analyze", "nowhere"], "doesn't exist"),
        (["analyze", EXAMPLE, "--store", "/dev/null/store"], "/dev/null/store"),
        (["analyze", EXAMPLE, "--store", "ftp://host"], "ftp:// is not supported"),
        (["diagnose", "sensor"], "Did you mean sensors?"),
        (["history", "sensors", "RaelDiv", "--json"], CULPRIT),
        (["tensors", "sensors", "--step", "two"], "--step"),
        (["push", EXAMPLE, "--run", "a"], "No broker is set"),
    ],
)
def test_a_command_that_cannot_run_exits_with_2_and_says_why(folder, arguments, words):
    done = dumpline(*arguments, status=2, cwd=folder)
    assert (done.stdout, words in done.stderr) == ("", True), done.stderr


def test_json_lists_every_row_and_text_the_first_fifty(folder):
    assert len(strict_json(dumpline("tensors", "sensors", "--json", cwd=folder).stdout)) == 112
    text = dumpline("tensors", "sensors", cwd=folder)
    assert (len(text.stdout.splitlines()), "--limit" in text.stderr) == (51, True)
    assert strict_json(dumpline("tensors", "sensors", "--step", 9, "--json", cwd=folder).stdout) == []


def test_the_store_can_come_from_the_environment(folder, tmp_path):
    env = os.environ | {"DUMPLINE_STORE": str(folder / ".dumpline")}
    assert [each["run"] for each in strict_json(dumpline("runs", "--json", env=env, cwd=tmp_path).stdout)] == [
        "sensors"
    ]
    assert strict_json(dumpline("runs", "--json", cwd=tmp_path).stdout) == []
    assert not os.listdir(tmp_path)


def test_a_closed_pipe_or_a_full_disk_is_never_status_1(folder):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed, open("/dev/full", "wb") as full:
        piped, filled = (
            subprocess.run(command("diagnose", "sensors"), cwd=folder, stdout=sink, stderr=subprocess.PIPE)
            for sink in (closed, full)
        )
    assert (piped.returncode, piped.stderr) == (141, b"")
    assert (filled.returncode, b"No space left" in filled.stderr) == (2, True)


def test_a_name_cannot_steer_the_terminal(tmp_path):
    np.save(tmp_path / "\x1b]0;title\x07[bold]x.npy", [np.nan])
    text = dumpline("analyze", ".", status=1, cwd=tmp_path).stdout
    assert "\\x1b]0;title\\x07[bold]x" in text
    assert "\x1b" not in text


def test_a_command_does_not_load_pandas_where_it_is_installed(tmp_path):
    (tmp_path / "pandas.py").write_text("import os; os._exit(9)")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert CULPRIT in dumpline("analyze", EXAMPLE, "--store", tmp_path / "store", status=1, env=env).stdout


@pytest.mark.parametrize("name", ["node", "history"])
def test_a_name_that_is_not_utf8_matches_no_node(folder, name):
    assert "No node matches" in dumpline(name, "sensors", "\udcff", cwd=folder, status=2).stderr


def test_non_finite_numbers_are_strings_in_json(capsys):
    say_json({"values": [np.nan, np.inf, -np.inf, 1.5]})
    assert strict_json(capsys.readouterr().out) == {"values": ["NaN", "Infinity", "-Infinity", 1.5]}


def test_a_sparkline_keeps_spikes_and_non_finite_steps():
    assert sparkline([0, 7, None, 3, 1], [False] * 4 + [True]) == "▁█ ▄!"
    values = [0.0] * 10_000
    values[1_234] = 1.7e308
    line = sparkline(values, [at == 9_000 for at in range(10_000)])
    assert (len(line), line.count("█"), line.count("!")) == (SPARK_WIDTH, 1, 1)


def test_the_manual_shows_what_its_commands_print_for_the_example(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "examples/sensors")
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("verdicts", "queries"))
    blocks = re.findall(r"```console\n(.*?)```", pages, re.DOTALL)
    shown = re.findall(r"^\$ dumpline (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE)
    assert len(shown) > 1
    for arguments, output in shown:
        assert dumpline(*shlex.split(arguments), status=arguments.startswith("analyze"), cwd=tmp_path).stdout == output


def test_the_python_in_the_readme_runs(tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLE, tmp_path / "examples/sensors")
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, {})
    assert CULPRIT in capsys.readouterr().out
