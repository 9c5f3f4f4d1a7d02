"""The series that tell a run's story: its curves, its findings' nodes, and what the first of them read."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import pyarrow.compute as pc

from dumpline.errors import BadArgument, NodeNotFound
from dumpline.model.verdict import Verdict
from dumpline.query.curves import thinned_curves
from dumpline.query.history import history_of
from dumpline.query.objects import read_rows
from dumpline.report.cards import abandoned_attempt
from dumpline.report.charts import Point
from dumpline.results.snapshot import Snapshot

MAX_HISTORIES, MAX_INPUTS, POINTS = 8, 3, 242
LOSS = "Loss"
_CURVES = {"loss": LOSS, "grad_norm": "Gradient norm", "lr": "Learning rate", "seconds": "Step time, in seconds"}


@dataclass(frozen=True, slots=True)
class History:
    title: str
    points: list[Point]
    node: str = ""
    tensor: str = ""
    """Which of the node's, unless it is the first output."""


def curves(snapshot: Snapshot) -> list[History]:
    """Those that the dump gives."""
    rows = thinned_curves(snapshot, POINTS).to_pylist()
    found = (
        History(title, [_of_curve(row, name) for row in rows if row[name] is not None])
        for name, title in _CURVES.items()
    )
    return [history for history in found if history.points]


def key_histories(snapshot: Snapshot, verdict: Verdict, *, has_loss: bool) -> list[History]:
    """Unless a curve has the loss, the scalar that is likeliest to be it is among them."""
    histories: dict[str, History] = {}
    for title, node, slot, attempt in _wanted(verdict, None if has_loss else _last_scalar(snapshot)):
        if node not in histories and len(histories) < MAX_HISTORIES:
            with contextlib.suppress(NodeNotFound, BadArgument):  # a finding can name what was not dumped
                rows = history_of(snapshot.of_attempt(attempt), node, None, rollup=True, points=POINTS).to_pylist()
                if any(row["node"] == node for row in rows):  # and not another's, whose name only holds this one
                    series = _one_series(rows, slot)
                    tensor = f"{series[0]['side']} {series[0]['slot']}"
                    histories[node] = History(
                        title, list(map(_of_rollup, series)), node, tensor * (tensor != "output 0")
                    )
    return list(histories.values())


def _of_curve(row: dict[str, Any], name: str) -> Point:
    values = (row.get(f"{name}_low", row[name]), row[name], row.get(f"{name}_high", row[name]))
    is_finite = all(map(math.isfinite, values))
    return Point(row["step"], values if is_finite else None, not is_finite)


def _of_rollup(row: dict[str, Any]) -> Point:
    low, mean, high = row["min_low"], row["mean_mean"], row["max_high"]
    values = None if low is None or high is None else (low, low / 2 + high / 2 if mean is None else mean, high)
    return Point(row["step"], values, bool(row["non_finite_ranks"]))


def _one_series(rows: list[dict[str, Any]], slot: int) -> list[dict[str, Any]]:
    """That output, at the micro-batch or turn in which it is first not finite."""
    tensor = itemgetter("side", "slot", "occurrence")
    chosen = min(rows, key=lambda r: (r["side"] != "output", r["slot"] != slot, r["slot"], not r["non_finite_ranks"]))
    return [row for row in rows if tensor(row) == tensor(chosen)]


def _wanted(verdict: Verdict, scalar: str | None) -> Iterator[tuple[str, str, int, int | None]]:
    """Each title, node and slot, and the attempt if the run's history has left it."""
    serious = [each for each in verdict.findings if each.severity != "note"]
    # The curves show a spike of the loss, whose tensor a light step doesn't have.
    serious = [each for each in serious if each.kind != "spike" or each.evidence.get("weight")]
    for first in serious[:1]:
        evidence, attempt = first.evidence, abandoned_attempt(first)
        yield f"The {first.severity}", first.node, (evidence.get("tensor") or evidence).get("slot") or 0, attempt
        for each in [each for each in evidence.get("inputs") or () if each["node"]][:MAX_INPUTS]:
            yield f"Its input {each['slot']}", each["node"], 0, attempt
    if scalar:
        yield "The forward pass's last scalar", scalar, 0, None
    for each in serious[1:]:
        yield f"Another {each.severity}", each.node, 0, abandoned_attempt(each)


def _last_scalar(snapshot: Snapshot) -> str | None:
    """Of a graph. What a job logs beside it may be anything."""
    if not (entry := next((each for each in snapshot.rank_steps() if each.rows), None)):
        return None
    rows = read_rows(snapshot.blobs, snapshot.keys, entry, ["graph", "node", "role", "side", "count", "dtype"])
    scalar = (pc.field("count") == 1) & (pc.field("role") == "activation") & (pc.field("side") == "output")
    computed = (pc.field("graph") != "") | (pc.field("node") == "loss")
    names = rows.filter(scalar & computed & pc.match_substring(pc.field("dtype"), "float"))["node"]
    return str(names[-1].as_py()) if len(names) else None
