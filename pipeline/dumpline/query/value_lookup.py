"""From a tensor's name to its row and its file."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import NodeNotFound, ValuesUnavailable
from dumpline.model.names import choose_one
from dumpline.model.spans import describe, to_numbers, to_spans
from dumpline.query.objects import read_rows
from dumpline.query.raw_values import RawValues
from dumpline.query.values import Value
from dumpline.results.descriptors import read_descriptor
from dumpline.results.records import Part, RankStep
from dumpline.results.segments import has_values
from dumpline.results.snapshot import Snapshot

_NON_FINITE = ("nan_count", "pos_inf_count", "neg_inf_count")
_COLUMNS = ("node", "key", "side", "slot", "occurrence", "dtype", "shape", "path", "fingerprint", "histogram_bins")
_TENSOR = re.compile(r"(.*?)(?::(input|output))?(?::(\d{1,9}))?", re.DOTALL | re.ASCII)


def value_of(snapshot: Snapshot, tensor: str | Value, step: int, rank: int | None, occurrence: int | None) -> Value:
    """Without a rank, that of a Value, else the lowest that has the node or, for want of values there, a finding's."""
    if isinstance(tensor, Value):
        rank = tensor.rank if rank is None else rank
        occurrence = tensor.occurrence if occurrence is None else occurrence
    try:
        return _lookup(snapshot, tensor, step, rank, occurrence)
    except ValuesUnavailable:
        # A recorder keeps values only on the rank that went wrong.
        for finding in snapshot.manifest.findings:
            if rank is None and finding.step == step and not finding.evidence.get("abandoned"):
                with contextlib.suppress(NodeNotFound, ValuesUnavailable):
                    return _lookup(snapshot, tensor, step, finding.rank, occurrence)
        raise


def _lookup(snapshot: Snapshot, tensor: str | Value, step: int, rank: int | None, occurrence: int | None) -> Value:
    missed: list[NodeNotFound] = []
    for entry in _distinct(_entries(snapshot, step, rank)):
        table = read_rows(snapshot.blobs, snapshot.keys, entry, [*_COLUMNS, *_NON_FINITE])
        try:
            node, side, slot = _counterpart(table, tensor) if isinstance(tensor, Value) else _named(table, tensor)
        except NodeNotFound as error:
            missed.append(NodeNotFound(f"At rank {entry.rank}, step {step}: {error}"))
            continue
        own = table.filter(pc.equal(table["node"], node))
        rows = own.append_column("kept", [has_values(own)]).to_pylist()
        return _value(snapshot, entry, rows, _chosen(rows, side, slot, occurrence))
    raise missed[0]


def _entries(snapshot: Snapshot, step: int, rank: int | None) -> list[RankStep]:
    entries = [entry for entry in snapshot.ranks_at(step) if any(summary.rows for summary in entry.summaries)]
    if not entries:
        steps = to_spans({each for page in snapshot.manifest.pages for each in to_numbers(page.tally.measured[1])})
        raise NodeNotFound(f"Step {step} has no tensors. The run has {describe('step', steps) if steps else 'none'}.")
    if chosen := [entry for entry in entries if rank in (None, entry.rank)]:
        return chosen
    ranks = describe("rank", to_spans(entry.rank for entry in entries))
    raise NodeNotFound(f"Rank {rank} has no tensors at step {step}, which has {ranks}.")


def _distinct(entries: list[RankStep]) -> Iterator[RankStep]:
    """The first of the ranks that hold the same tensors."""
    seen = set()
    for entry in entries:
        if (layouts := tuple(summary.layout for summary in entry.summaries)) not in seen:
            seen.add(layouts)
            yield entry


def _named(table: pa.Table, tensor: str) -> tuple[str, str | None, int | None]:
    names = dict.fromkeys(table["node"].to_pylist())
    parts = _TENSOR.fullmatch(tensor)
    if tensor in names or not parts:  # a name can itself end like a slot
        return choose_one(tensor, names), None, None
    return choose_one(parts[1], names), parts[2], int(parts[3]) if parts[3] else None


def _counterpart(table: pa.Table, value: Value) -> tuple[str, str, int]:
    """By structure, which survives a recompile's renumbering, and else by name."""
    names = table.filter(pc.equal(table["key"], value._key))["node"].to_pylist()
    if value.node in (names or table["node"].to_pylist()):
        return value.node, value.side, value.slot
    if not names:
        raise NodeNotFound(f"{value.node} was not dumped.")
    return names[0], value.side, value.slot


def _chosen(rows: list[dict[str, Any]], side: str | None, slot: int | None, occurrence: int | None) -> dict[str, Any]:
    """Of those that fit, an output before an input, then the lowest slot, and the first occurrence with values."""
    ordered = sorted(rows, key=lambda row: (row["side"] != "output", row["slot"], not row["kept"], row["occurrence"]))
    side = side or ordered[0]["side"]
    for row in ordered:
        if row["side"] == side and slot in (None, row["slot"]) and occurrence in (None, row["occurrence"]):
            return row
    held = list(dict.fromkeys(f"{row['side']}:{row['slot']}" for row in ordered))
    turns = describe("occurrence", to_spans({row["occurrence"] for row in rows}))
    listed = ", ".join(held[:20] + ["..."] * (len(held) > 20))
    raise NodeNotFound(f"No such tensor of {rows[0]['node']} was dumped at that step. It has {listed}, in {turns}.")


def _value(snapshot: Snapshot, entry: RankStep, rows: list[dict[str, Any]], row: dict[str, Any]) -> Value:
    node, path, dtype, shape = row["node"], row["path"], row["dtype"], tuple(row["shape"] or ())
    if not row["kept"]:
        raise ValuesUnavailable(
            f"At rank {entry.rank}, step {entry.step}, the dump holds only the statistics of {node}. "
            "To see its values, dump whole tensors: give the Recorder or the Dumper a config with the sync preset."
        )
    part = _part_of(entry, row["order"])
    descriptor = read_descriptor(snapshot.blobs, snapshot.keys, part)
    repeat = sum(each["path"] == path and each["order"] < row["order"] for each in rows)
    raw = RawValues(
        snapshot.blobs, descriptor, path, node, repeat, row["side"], row["slot"], dtype, shape, row["fingerprint"]
    )
    place = (snapshot.manifest.name, entry.rank, entry.step, node, row["side"], row["slot"], row["occurrence"])
    return Value(*place, dtype, shape, path, row["key"], sum(row[name] for name in _NON_FINITE), raw)


def _part_of(entry: RankStep, order: int) -> Part:
    for part in entry.parts:
        order -= part.summary.rows if part.summary else 0
        if order < 0:
            break
    return part
