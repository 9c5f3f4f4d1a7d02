"""A user's program, written against the second release. Every later one must run it as it is.

It runs in a folder that holds `store`, `recordings` and `watchpoints.json`. The dumps of the stored runs are gone.
"""

import json
import subprocess
import sys

import dumpline


def command(*words, store, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "dumpline", *words, "--store", store, "--json"], stdout=subprocess.PIPE
    )
    assert done.returncode == status
    return json.loads(done.stdout)


def check_restarted(run):
    nan, spike = run.verdict.findings
    assert (nan.kind, nan.step, nan.node, nan.source) == ("non_finite", 45, "Net/log-op0", "/demo/restarted.py:10")
    assert (nan.severity, nan.evidence["attempt"], nan.evidence["abandoned"]) == ("warning", 0, True)
    assert (spike.kind, spike.step, spike.evidence["cause"]) == ("spike", 30, "batch")
    tokens, target = (run.value(f"Batch/{name}", step=30).read().tolist() for name in ("tokens", "target"))
    assert target == tokens[-1:] + tokens[:-1]
    assert [(attempt.first_step, attempt.last_step) for attempt in run.verdict.attempts] == [(0, 45), (40, 59)]
    curves = run.curves().to_pydict()
    assert (curves["step"], curves["attempt"]) == (list(range(60)), [0] * 40 + [1] * 20)
    assert set(curves["lr"]) == {0.05} and curves["loss"][30] > 100 * curves["loss"][29]
    assert run.history("Net/log-op0", attempt=0)["nan_count"].to_pylist()[-1] == 1
    assert "Net/log-op0" in run.report()


def check_hung(run):
    [hang] = run.verdict.findings
    assert (hang.kind, hang.rank, hang.step, hang.source) == ("hang", 1, 3, "/demo/hung.py:11")
    assert [(line["ranks"], line["op"]) for line in hang.evidence["waiting"]] == [([0], "all_reduce")]
    assert run.curves(rank=0)["seconds"][3].as_py() > 7


listed = {run.run: run for run in dumpline.runs(store="store")}
assert {name: (run.status, run.warnings, run.step_count) for name, run in listed.items()} == {
    "hung": ("fault", 0, 4),
    "long": ("healthy", 0, 26_000),
    "restarted": ("healthy", 2, 60),
    "sensors": ("fault", 0, 4),
}
assert listed["restarted"].tags.items() >= {"team": "vision", "sweep": "a", "optimizer": "AdamW"}.items()
assert not any(dumpline.verify(name, store="store").problems for name in listed)

check_restarted(dumpline.open_run("restarted", store="store"))
check_hung(dumpline.open_run("hung", store="store"))
assert command("diagnose", "restarted", "--fail-on", "warning", store="store", status=1)["status"] == "healthy"
query = "SELECT count(*) AS n, max(loss) AS loss FROM steps WHERE run = 'long'"
assert dumpline.sql(query, store="store").to_pylist() == [{"n": 26_000, "loss": 0.5}]
assert command("curves", "long", "--points", "100", store="store")[-1]["step"] == 25_999

# A stored run can still be added to, from its uploaded files, and moved.
sensors = dumpline.open_run("sensors", store="store")
assert sensors.hits(watchpoint="large").num_rows == 18
dumpline.check("sensors", remove=["large"], store="store")
assert [finding.kind for finding in sensors.verdict.findings] == ["non_finite"]
dumpline.check("sensors", "watchpoints.json", store="store")
assert sensors.copy("archive").hits(watchpoint="large").num_rows == 18
check_restarted(dumpline.open_run("restarted", store="store").copy("archive"))

check_restarted(dumpline.analyze("recordings/restarted", store="new"))
check_hung(dumpline.analyze("recordings/hung", store="new"))
print("passed")
