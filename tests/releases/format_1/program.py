"""A user's program, written against the first release. Every later one must run it as it is.

It runs in a folder that holds `store`, `recording` and `watchpoints.json`. The dumps of the stored runs are gone.
"""

import json
import subprocess
import sys

import numpy as np

import dumpline
from dumpline.compat.mindinsight import GraphHandler

CAUSE = "Default/network-WithLossCell/_backbone-Classifier/scale-Standardize/RealDiv-op0"


def command(*words, status=0):
    line = [sys.executable, "-m", "dumpline", *words, "--store", "store", "--json"]
    done = subprocess.run(line, stdout=subprocess.PIPE)
    assert done.returncode == status
    return json.loads(done.stdout)


listed = dumpline.runs(store="store")
assert [(each.run, each.status, each.tensors) for each in listed] == [
    ("ir", "incomplete", 0),
    ("job", "fault", 84),
    ("sensors", "fault", 112),
]
assert not any(dumpline.verify(each.run, store="store").problems for each in listed)

sensors = dumpline.open_run("sensors", store="store")
cause = sensors.verdict.findings[0]
assert (cause.kind, cause.rank, cause.step, cause.node) == ("non_finite", 0, 2, CAUSE)
assert (cause.source, cause.evidence["tensor"]["nan_count"]) == ("/demo/train.py:54", 8)
assert command("diagnose", "sensors", status=1) == sensors.verdict.to_dict()
assert sensors.tensors(non_finite=True, limit=1)["node"].to_pylist() == [CAUSE]
assert sensors.history("Standardize/Sqrt")["zero_count"].to_pylist() == [0, 0, 1, 0]
assert [each.type for each in sensors.graph().node(CAUSE).inputs] == ["Sub", "Sqrt"]
assert isinstance(sensors.graph_handler(), GraphHandler)
values = sensors.value(CAUSE, step=2).read()
row = command("history", "sensors", CAUSE)[2]
assert (values.shape, np.isnan(values).sum(), row["max"]) == ((8, 4), row["nan_count"], np.nanmax(values))
assert dumpline.stats(values).fingerprint == sensors.history(CAUSE)["fingerprint"][2].as_py()
assert CAUSE in sensors.report()

job = dumpline.open_run("job", store="store")
assert job.history("hidden", rank=1)["max"].to_pylist() == [5, 5, 5, 5, 5, 500, 5]
assert job.history("hidden", rollup=True)["max_high"].to_pylist() == [6, 6, 6, 6, 6, 500, 6]
assert [(each["step"], each["rank"]) for each in command("hits", "job", "--watchpoint", "spike")] == [(6, 1)]
assert (job.hits().num_rows, len(job.watchpoints())) == (25, 6)
query = "SELECT run, count(*) AS n FROM tensors GROUP BY run ORDER BY run"
assert dumpline.sql(query, store="store").to_pylist() == [{"run": "job", "n": 84}, {"run": "sensors", "n": 112}]
assert job.export("job.parquet") == 84

removed = dumpline.open_run("ir", store="store").passes().diff("03_fold").removed
assert [each.type for each in removed] == ["Cast"]

# A stored run can still be added to, from its uploaded files, and moved.
dumpline.check("job", remove=["jump"], store="store")
assert job.hits(watchpoint="large").num_rows == 1
dumpline.check("job", "watchpoints.json", store="store")
assert job.copy("archive").hits(watchpoint="jump")["rank"].to_pylist() == [0, 1, 2]

recorded = dumpline.analyze("recording", store="store")
cause = recorded.verdict.findings[0]
assert (cause.step, cause.evidence["origin"], cause.evidence["row"]) == (2, "input", 1)
assert np.isnan(recorded.value(cause.node, step=2).read()).tolist() == [[False, False], [False, True]]
assert dumpline.compare(recorded, dumpline.analyze("recording", run="again", store="store")).status == "same"
print("passed")
