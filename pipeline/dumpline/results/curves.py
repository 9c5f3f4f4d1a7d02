"""A run's curves: from its totals to a row for each rank's step, and to a row for each step."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_NUMBERS = ("loss", "grad_norm", "lr", "seconds", "forward", "backward", "update", "loading", "waiting")
BY_RANK = pa.schema([("rank", pa.int32()), ("step", pa.int64()), *((name, pa.float64()) for name in _NUMBERS)])
_ACROSS = ("loss", "loss_low", "loss_high", "grad_norm", "lr", "seconds")
ACROSS_RANKS = pa.schema([("step", pa.int64()), ("ranks", pa.int32()), *((name, pa.float64()) for name in _ACROSS)])


def by_rank(totals: pa.Table, ranks: int) -> pa.Table:
    """The norm of a sharded gradient is null until the step has that many ranks."""
    _, starts, place = np.unique(totals["step"].to_numpy(), return_index=True, return_inverse=True)
    (whole, has_whole), (shard, has_shard) = _known(totals["grad_norm"], 0), _known(totals["shard_norm"], 0)
    with np.errstate(all="ignore"):
        shards = np.bincount(place, shard * shard, len(starts))[place]
        norms = np.where(has_shard, np.sqrt(whole * whole + shards), whole)
    is_known = np.where(has_shard, np.bincount(place, has_shard, len(starts))[place] >= ranks, has_whole)
    columns = {name: totals[name] for name in BY_RANK.names} | {"grad_norm": pa.array(norms, mask=~is_known)}
    return pa.table(columns, schema=BY_RANK)


def across_ranks(rows: pa.Table) -> pa.Table:
    """The mean, lowest and highest loss of each step's ranks, and the highest of the rest. `rows` is not empty."""
    steps, starts, counts = np.unique(rows["step"].to_numpy(), return_index=True, return_counts=True)

    def reduced(name: str, how: np.ufunc, neutral: float, *, is_mean: bool = False) -> pa.Array:
        values, is_known = _known(rows[name], neutral)
        known = np.add.reduceat(is_known.astype(np.int64), starts)
        with np.errstate(all="ignore"):
            return pa.array(how.reduceat(values, starts) / (known if is_mean else 1), mask=known == 0)

    columns = {"step": steps, "ranks": counts.astype(np.int32), "loss": reduced("loss", np.add, 0, is_mean=True)}
    columns |= {"loss_low": reduced("loss", np.minimum, np.inf), "loss_high": reduced("loss", np.maximum, -np.inf)}
    columns |= {name: reduced(name, np.maximum, -np.inf) for name in ("grad_norm", "lr", "seconds")}
    return pa.table(columns, schema=ACROSS_RANKS)


def _known(column: pa.ChunkedArray, instead: float) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    is_known = np.asarray(column.is_valid())
    return np.where(is_known, column.to_numpy(), instead), is_known
