"""The README and docs/: links lead somewhere, named flags and arguments exist, and examples run.

Examples that need a server or a framework run beside that part's tests.
"""

import contextlib
import doctest
import re
import shlex
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from typer.testing import CliRunner

import dumpline
from dumpline.cli.main import application
from tests.releases.surface import surface
from tests.shell import CULPRIT, EXAMPLE, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
INDEX = ROOT / "docs/README.md"
SURFACE = "".join(f"{line}\n" for line in surface())
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: "index" if page == INDEX else page.stem)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles}


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        other = page.parent / target if target else page
        assert other.exists(), target
        assert not anchor or anchor in anchors(other), f"{target}#{anchor}"


def test_the_readme_leads_to_the_index_which_lists_every_page():
    assert "(docs/README.md)" in PAGES[0].read_text()
    listed = {(INDEX.parent / target).resolve() for target in re.findall(r"\]\(([^)#]+)", INDEX.read_text())}
    assert [page.name for page in PAGES[1:] if page not in {INDEX, *listed}] == []


@every_page
def test_flags_and_arguments_exist(page):
    text = page.read_text()
    for command, rest in re.findall(r"(?:^|[`$] ?)dumpline ((?:config )?[a-z]+)([^`#;\n]*)", text, re.MULTILINE):
        for flag in ["", *re.findall(r" \[?(--[a-z-]+)", rest.partition(" -- ")[0])]:
            assert f"command dumpline {command} {flag}".strip() + "\n" in SURFACE
    for owner, name, rest in re.findall(r"\b(dumpline|run|value)\.(\w+)\((.*?)\)", text):
        function = name if owner == "dumpline" else f"{owner.capitalize()}.{name}"
        assert f"python {function}\n" in SURFACE
        for argument in re.findall(r"(\w+)=", rest):
            assert re.search(rf"python {function} takes {argument}\b", SURFACE), (function, argument)


def test_the_statistics_are_as_shown():
    assert doctest.testfile(str(ROOT / "docs/statistics.md"), module_relative=False) == (0, 4)


@pytest.fixture
def workspace(tmp_path, corpus):
    """The dumps and runs that the examples name."""
    job = shutil.copytree(EXAMPLE, tmp_path / "dumps/job-17")
    (job / "rank_0/Sensors").rename(job / "rank_0/Net")
    for name, dump in {
        "dumps/before": "mindspore/healthy",
        "dumps/after": "mindspore/nan",
        "dump_path": "msprobe/nan-statistics-mix",
        "ir": "mindspore/save_graphs_2_10",
    }.items():
        shutil.copytree(corpus / dump, tmp_path / name)
    save_file({"w": np.ones(2)}, tmp_path / "model.safetensors")
    (tmp_path / "watch.yaml").write_text(blocks(ROOT / "docs/watchpoints.md", "yaml")[0])
    with contextlib.chdir(tmp_path):
        yield


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("comparing", {}),
        ("formats", {}),
        ("graphs", {"nan": "dumps/after"}),
        ("msprobe", {"job-17": "dump_path"}),
        ("queries", {"job-17": "dumps/job-17"}),
        ("sql", {"job-17": "dumps/job-17"}),
        ("values", {"job-17": "dumps/job-17"}),
        ("watchpoints", {}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_commands_run(name, runs):
    for run, path in runs.items():
        dumpline.analyze(path, run=run, concurrency=1)
    lines = re.findall(r"(?:^|; )dumpline ([^;\n]*)", "".join(blocks(ROOT / f"docs/{name}.md", "sh")), re.MULTILINE)
    examples = [re.split(r" \[-| > |\s#", line)[0] for line in lines if not re.search(r"\bRUN\b|^watch |<", line)]
    assert examples
    for example in examples:
        if "--export svg" in example and not shutil.which("dot"):
            continue
        done = CliRunner().invoke(application(), shlex.split(example))
        assert done.exit_code in ((0, 1, 3) if re.match("analyze|compare|check", example) else (0,)), done.output
        assert done.output


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    "name", ["commands", "comparing", "housekeeping", "mindspore", "queries", "sql", "values", "watchpoints"]
)
def test_python_runs(name):
    """With the names that a reader is left to fill in."""
    given = {"path": "dumps/job-17", "name": "job-17", "node": CULPRIT, "tensor": CULPRIT, "query": "FROM tensors"}
    for other in ("before", "after") * (name == "comparing"):
        dumpline.analyze(f"dumps/{other}", concurrency=1)
    dumpline.DumpConfig.preset().save("dump.json")
    names = given | {"dumpline": dumpline, "run": dumpline.analyze(given["path"], concurrency=1)}
    examples = [each for each in blocks(ROOT / f"docs/{name}.md", "python") if "umper" not in each]
    assert examples
    for example in examples:
        exec(example, names)
