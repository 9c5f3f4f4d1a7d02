"""The histories that tell a run's story: its findings' nodes, what the first of them read, and the loss."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import pyarrow.compute as pc

from dumpline.errors import BadArgument, NodeNotFound
from dumpline.model.verdict import Finding, Verdict
from dumpline.query.history import history_of
from dumpline.query.objects import read_rows
from dumpline.results.snapshot import Snapshot

MAX_HISTORIES, MAX_INPUTS, POINTS = 8, 3, 242


@dataclass(frozen=True, slots=True)
class History:
    title: str
    node: str
    rows: list[dict[str, Any]]
    """The rollup of one of its tensors."""


def key_histories(snapshot: Snapshot, verdict: Verdict) -> list[History]:
    histories: dict[str, History] = {}
    for title, node, slot, attempt in _wanted(snapshot, verdict):
        if node not in histories and len(histories) < MAX_HISTORIES:
            with contextlib.suppress(NodeNotFound, BadArgument):  # a finding can name what was not dumped
                rows = history_of(snapshot.of_attempt(attempt), node, None, rollup=True, points=POINTS).to_pylist()
                histories[node] = History(title, node, _one_series(rows, slot))
    return list(histories.values())


def _one_series(rows: list[dict[str, Any]], slot: int) -> list[dict[str, Any]]:
    """That output, at the micro-batch or turn in which it is first not finite."""
    tensor = itemgetter("side", "slot", "occurrence")
    chosen = min(rows, key=lambda r: (r["side"] != "output", r["slot"] != slot, r["slot"], not r["non_finite_ranks"]))
    return [row for row in rows if tensor(row) == tensor(chosen)]


def _wanted(snapshot: Snapshot, verdict: Verdict) -> Iterator[tuple[str, str, int, int | None]]:
    """Each title, node and slot, and the attempt if the run's history has left it."""
    serious = [each for each in verdict.findings if each.severity != "note"]
    for first in serious[:1]:
        evidence, attempt = first.evidence, _abandoned(first)
        yield f"The {first.severity}", first.node, (evidence.get("tensor") or evidence).get("slot") or 0, attempt
        for each in [each for each in evidence.get("inputs") or () if each["node"]][:MAX_INPUTS]:
            yield f"Its input {each['slot']}", each["node"], 0, attempt
    if loss := _loss(snapshot):
        yield "The loss, or the forward pass's last scalar", loss, 0, None
    for each in serious[1:]:
        yield f"Another {each.severity}", each.node, 0, _abandoned(each)


def _abandoned(finding: Finding) -> int | None:
    attempt: int = finding.evidence["attempt"]
    return attempt if finding.evidence.get("abandoned") else None


def _loss(snapshot: Snapshot) -> str | None:
    for entry in (each for each in snapshot.rank_steps() if each.rows):
        rows = read_rows(snapshot.blobs, snapshot.keys, entry, ["node", "role", "side", "count", "dtype"])
        scalar = (pc.field("count") == 1) & (pc.field("role") == "activation") & (pc.field("side") == "output")
        names = rows.filter(scalar & pc.match_substring(pc.field("dtype"), "float"))["node"]
        return str(names[-1].as_py()) if len(names) else None
    return None
