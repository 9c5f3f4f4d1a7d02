"""The loss, gradient norm, learning rate and time of each rank's step."""

import math
from collections import defaultdict

import pyarrow as pa

from dumpline.model.totals import Number, Totals
from dumpline.results.snapshot import Snapshot

_NUMBERS = ("loss", "grad_norm", "lr", "seconds", "forward", "backward", "update")
SCHEMA = pa.schema([("rank", pa.int32()), ("step", pa.int64()), *((name, pa.float64()) for name in _NUMBERS)])


def curves_of(snapshot: Snapshot) -> pa.Table:
    """What a dump doesn't give is null. So is the norm of a sharded gradient, until every rank's step has come."""
    steps: dict[int, dict[int, Totals | None]] = defaultdict(dict)
    for entry in snapshot.rank_steps():
        steps[entry.step][entry.rank] = next((summary.totals for summary in entry.summaries if summary.totals), None)
    rows = []
    for step, totals in sorted(steps.items()):
        shares = [float(own.shard_norm) for own in totals.values() if own and own.shard_norm is not None]
        shards = _norm(shares) if len(shares) >= len(snapshot.ranks) else None
        for rank, own in sorted(totals.items()):
            numbers = {name: _number(getattr(own, name, None)) for name in _NUMBERS}
            if own and own.shard_norm is not None:
                numbers["grad_norm"] = None if shards is None else _norm([numbers["grad_norm"] or 0.0, shards])
            rows.append({"rank": rank, "step": step} | numbers)
    return pa.Table.from_pylist(rows, SCHEMA)


def _number(number: Number | None) -> float | None:
    return None if number is None else float(number)


def _norm(parts: list[float]) -> float:
    return math.sqrt(sum(part * part for part in parts))
