"""The report, and a run in a notebook."""

import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import dumpline
from dumpline.model.verdict import Problem
from dumpline.query.overview import HeatMap
from dumpline.report import cards, charts, page
from dumpline.report.histories import _one_series
from tests import shell
from tests.server.restarts import restarted

HOSTILE = "<img src=x onerror=alert(1)>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_a_history_is_of_the_micro_batch_that_first_goes_wrong():
    rows = [
        {"step": step, "side": "output", "slot": 0, "occurrence": turn, "non_finite_ranks": step + turn > 1}
        for step in range(3)
        for turn in range(2)
    ]
    assert [(row["step"], row["occurrence"]) for row in _one_series(rows, 0)] == [(0, 1), (1, 1), (2, 1)]


def test_the_command_writes_the_verdict_chain_heat_map_and_histories_with_nothing_to_fetch(tmp_path):
    dumpline.analyze(shell.EXAMPLE, store=tmp_path / "store")
    shell.dumpline("report", "sensors", "--store", "store", cwd=tmp_path)
    html = (tmp_path / "sensors.html").read_text()
    found = Page(html)
    assert "RealDiv produced 8 NaN in 32 values" in found.text and "/demo/train.py:54" in found.text
    chain = re.findall(r"<li><code>.*?(\w+)-op0</code>", html)
    assert chain == ["RealDiv", "MatMul", "BiasAdd", "SoftmaxCrossEntropyWithLogits", "ReduceMean"]
    cells = {each["x"]: each["class"] for tag, each in found.tags if tag == "rect" and "x" in each}
    assert cells == {"0": "clean", "1": "clean", "2": "fault", "3": "many"}
    titles = re.findall("<figcaption><b>(.*?)</b>", html)
    assert titles == ["Loss", "Gradient norm", "Learning rate", "The fault", "Its input 0", "Its input 1"]
    assert not [tag for tag, each in found.tags if tag in ("script", "link") or {"src", "href"} & each.keys()]
    assert "url(" not in html


def test_names_from_a_dump_stay_text_in_a_report_and_a_notebook(tmp_path):
    np.savez(tmp_path / "step_0.npz", **{HOSTILE: np.float32([np.nan])})
    run = dumpline.analyze(tmp_path / "step_0.npz", run=HOSTILE, store=tmp_path / "store")
    for html in (run.report(), run._repr_html_()):
        assert Page(html).text.count(HOSTILE) >= 3 and "<img" not in html
    assert "<body" not in run._repr_html_()


def test_a_run_with_no_tensors_still_has_a_report(tmp_path):
    (tmp_path / "x.npy").write_bytes(b"")
    text = Page(dumpline.analyze(tmp_path, store=tmp_path / ".store").report()).text
    assert "incomplete" in text and "x.npy is empty" in text


def test_the_largest_report_is_under_two_megabytes(tmp_path, monkeypatch):
    run, text, size = dumpline.analyze(shell.EXAMPLE, store=tmp_path), '"' * 100_000, page.MAX_BINS
    first = run.verdict.findings[0]
    evidence = {name: [first.evidence[name][0] | {"node": text}] * 12 for name in ("inputs", "chain")}
    evidence |= dict.fromkeys(("advice", "to_settle", "error", "weight"), text)
    evidence |= {name: [text] * 99 for name in ("weights", "layers", "batch", "also", "stack")}
    evidence["waiting"] = [{"ranks": [0], "op": text, "seq": 1, "source": text, "seconds": 1.0, "waits_for": [1]}] * 99
    finding = replace(first, node=text, source=text, summary=text, evidence=first.evidence | evidence)
    verdict = replace(
        run.verdict, findings=[finding] * 300, problems=[Problem(text, text)] * 2_000, caveats=[text] * 99
    )
    heat = HeatMap([(0, 9)] * 30, [(0, 9)] * (size // 30), *[[10**9] * size] * 5, [0] * size, [0] * size)
    history = run._read(lambda snapshot: page.key_histories(snapshot, run.verdict, has_loss=True))[0]
    points = [charts.Point(at, None if at % 2 else (0, 1, at), True) for at in range(242)]
    monkeypatch.setattr(page, "heat_map_of", lambda *_: heat)
    monkeypatch.setattr(page, "key_histories", lambda *_, **__: [replace(history, node=text, points=points)] * 8)
    monkeypatch.setattr(page, "curves", lambda *_: [replace(history, points=points)] * 4)
    monkeypatch.setattr(cards, "code_of", lambda *_: text)
    assert 500_000 < len(run._read(lambda shown: page.render(shown, verdict, whole_page=True)).encode()) < 2_000_000


@pytest.mark.parametrize(
    "values", [[1.0], [2.0, 2.0], [1e-30, 1.0, 1e308], [-1.7e308, 1.7e308], [0.0, None, 5e-324, 1]]
)
def test_a_plot_stays_in_its_box_whatever_the_values(values):
    plot = charts.plot_of(
        [charts.Point(at, None if each is None else (each,) * 3, each is None) for at, each in enumerate(values)]
    )
    points = np.array([point.split(",") for line in plot.means for point in line.split()], float)
    assert ((points >= 0) & (points <= [charts.WIDTH, charts.HEIGHT])).all()
    assert (len(plot.means), len(plot.non_finite)) == (1 + values.count(None), values.count(None))


def test_a_restarted_runs_report_names_its_attempts_and_is_not_called_healthy(tmp_path):
    run = restarted(tmp_path / "job", tmp_path / "store")
    html = run.report()
    text = Page(html).text
    assert "<title>job: no fault, 1 warning</title>" in html and 'class="badge warned">no fault, 1 warning<' in html
    assert "Attempt 0: steps 0-3, abandoned from step 2" in text and "Attempt 1: steps 2-5\n" in text
    assert "add --attempt 0" in text and "Where it began" not in text
    own = run.attempt(0).report()
    assert "<h1>job, attempt 0 " in own and "<h1>job <" in html
    assert "Fault in attempt 0, at rank 0, step 3" in own and "Where it began" in own and 'class="badge fault"' in own


def test_a_run_that_was_stored_with_no_curves_has_a_report_with_its_loss(tmp_path):
    shutil.unpack_archive(shell.ROOT / "tests/releases/format_1/store.tar.xz", tmp_path, filter="data")
    text = Page(dumpline.open_run("sensors", store=tmp_path / "store").report()).text
    assert re.search(r"last scalar\s+Default/network-WithLossCell/_loss_fn-\w+/ReduceMean-op0", text)


def test_a_logged_number_is_never_taken_for_the_loss(tmp_path):
    for step in range(3):
        np.savez(tmp_path / f"step_{step}.npz", hidden=np.ones(3), rate=np.float32(0.1))
    assert 'class="plot"' not in dumpline.analyze(tmp_path, store=tmp_path / ".store", concurrency=1).report()
