"""Every face counts a run's faults and warnings, and none calls a run with a warning plain healthy."""

import re

import pytest

import dumpline
from dumpline.model.phrases import describe_status
from tests import shell
from tests.faces.runs import EXPECTED, fill, write_dump
from tests.server.restarts import restarted
from tests.server.rig import refusal, served
from tests.workers.conftest import cluster, redis  # noqa: F401

COUNTS = {name: expected[:3] for name, expected in EXPECTED.items()}
WORDS = {name: expected[3] for name, expected in EXPECTED.items()}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    return fill(folder / "store", folder)


def counts_in(rows):
    return {row["run"]: (row["status"], row["faults"], row["warnings"]) for row in rows}


def statuses_in(table):
    return dict(re.split(r"  +", line)[:2] for line in table.splitlines()[1:])


def test_the_manual_gives_the_words_for_each_status():
    table = (shell.ROOT / "docs/commands.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| (\d+) \| (.*) \|$", table, re.MULTILINE)
    assert len(rows) == 5
    for status, faults, warnings, words in rows:
        assert describe_status(status, int(faults), int(warnings)) == words
    assert (describe_status("fault", 3, 0), describe_status("incomplete", 0, 0)) == ("3 faults", "incomplete")


@pytest.mark.parametrize(
    ("name", "usual", "strict"), [("both", 1, 1), ("cut", 3, 1), ("noted", 0, 0), ("warned", 0, 1)]
)
def test_diagnose_fails_on_a_warning_only_when_asked(store, name, usual, strict):
    text = shell.dumpline("diagnose", name, "--store", store, status=usual).stdout
    assert text.splitlines()[0] == f"{name}: {WORDS[name]}"
    assert "Note at rank 0" in text
    assert shell.dumpline("diagnose", name, "--store", store, "--fail-on", "warning", status=strict).stdout == text


def test_analyze_fails_on_a_warning_and_keeps_the_status(tmp_path):
    arguments = ["analyze", write_dump(tmp_path / "job"), "--store", tmp_path / "store", "--concurrency", 1]
    printed = shell.dumpline(*arguments, "--fail-on", "warning", "--json", status=1).stdout
    assert shell.strict_json(printed)["status"] == "healthy"
    assert shell.dumpline(*arguments, "--fail-on", "fault").stdout.startswith("job: no fault, 2 warnings\n")
    assert "'fault', 'warning'" in shell.dumpline(*arguments, "--fail-on", "note", status=2).stderr


def test_the_list_of_runs_counts_them(store):
    assert statuses_in(shell.dumpline("runs", "--store", store).stdout) == WORDS
    assert counts_in(shell.strict_json(shell.dumpline("runs", "--store", store, "--json").stdout)) == COUNTS


def test_watch_ends_with_the_counts(tmp_path):
    dump = write_dump(tmp_path / "job")
    text = shell.dumpline("watch", dump, "--run", "job", "--idle", 0.01, "--store", tmp_path / "store").stdout
    assert text.splitlines()[-1] == "job: no fault, 2 warnings"


def test_the_workers_status_counts_them(cluster, tmp_path):  # noqa: F811
    dump = write_dump(tmp_path / "dumps/job")
    cluster.start_worker()
    cluster.dumpline("analyze", dump)
    assert re.search(r"^job +no fault, 2 warnings ", cluster.dumpline("status").stdout, re.MULTILINE)
    listed = shell.strict_json(cluster.dumpline("status", "--json").stdout)["runs"]
    assert counts_in(listed) == {"job": COUNTS["warned"]}


def test_python_counts_them(store):
    for summary in dumpline.runs(store=store):
        run = dumpline.open_run(summary.run, store=store)
        for answer in (summary, run.verdict):
            assert (answer.status, answer.faults, answer.warnings, answer.status_text) == EXPECTED[run.name]
        assert repr(run) == f"<Run {run.name!r} ({WORDS[run.name]}) in {store}>"
        assert repr(run.verdict).startswith(f"<Verdict {run.name!r} ({WORDS[run.name]}) finished=True, ")
        assert repr(run.verdict.findings) in repr(run.verdict)


def test_a_run_that_has_gone_still_has_a_repr(tmp_path):
    run = dumpline.analyze(write_dump(tmp_path / "job"), store=tmp_path / "store", concurrency=1)
    run.delete()
    assert repr(run).startswith("<Run 'job' (cannot be read) in ")


@pytest.mark.parametrize(
    ("name", "look"), [("both", "fault"), ("cut", "incomplete"), ("noted", "healthy"), ("warned", "warned")]
)
def test_the_report_counts_them(store, name, look):
    html = dumpline.open_run(name, store=store).report()
    assert f"<title>{name}: {WORDS[name]}</title>" in html
    assert f'class="badge {look}">{WORDS[name]}<' in html


def test_http_counts_them(store):
    with served(store) as client:
        listed = client.all("/runs")
    assert (counts_in(listed), {run["run"]: run["status_text"] for run in listed}) == (COUNTS, WORDS)


def test_the_sql_table_has_what_the_list_of_runs_has(store):
    rows = dumpline.sql("SELECT * FROM runs ORDER BY run", store=store).to_pylist(maps_as_pydicts="strict")
    assert rows == shell.strict_json(shell.dumpline("runs", "--store", store, "--json").stdout)
    query = "SELECT run, kind FROM runs JOIN findings USING (run) WHERE status = 'healthy' AND warnings > position"
    joined = dumpline.sql(f"{query} ORDER BY kind", store=store).to_pylist()
    assert joined == [{"run": "warned", "kind": "dead"}, {"run": "warned", "kind": "frozen"}]
    assert dumpline.sql("SELECT count(*) AS n FROM runs", runs=["cut"], store=store).to_pylist() == [{"n": 1}]


def test_the_sql_table_lists_a_damaged_run(tmp_path):
    dumpline.analyze(write_dump(tmp_path / "job"), store=tmp_path / "store", concurrency=1)
    [manifest] = (tmp_path / "store").rglob("manifest.json")
    manifest.write_text("{")
    [row] = dumpline.sql("SELECT status, error FROM runs", store=tmp_path / "store").to_pylist()
    assert (row["status"], "manifest.json" in row["error"]) == ("incomplete", True)


def test_each_attempt_has_its_own_counts(tmp_path):
    store = tmp_path / "store"
    restarted(tmp_path / "job", store)
    dumpline.analyze(write_dump(tmp_path / "once"), store=store, concurrency=1)
    expected = {None: ("healthy", 0, 1), 0: ("fault", 1, 0), 1: ("healthy", 0, 0)}
    with served(store) as client:
        for attempt, counts in expected.items():
            rows = dumpline.sql("SELECT * FROM runs", store=store, attempt=attempt).to_pylist()
            assert counts_in(rows) == {"job": counts} | ({} if attempt else {"once": COUNTS["warned"]})
            narrowed = {} if attempt is None else {"attempt": attempt}
            assert counts_in([client.ask("/runs/job", **narrowed)]) == {"job": counts}
        assert refusal(client.get("/runs/job?attempt=2")) == (400, "bad_request")
