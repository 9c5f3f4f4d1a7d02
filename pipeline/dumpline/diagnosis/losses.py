"""Which of a step's rows is its loss."""

import numpy as np

from dumpline.diagnosis.rows import Positions, Rows
from dumpline.graph.training import training_of

_REDUCTIONS = ("mean", "reducemean", "sum", "reducesum")


def loss_row(rows: Rows) -> int | None:
    """Of several micro-batches' losses, the highest.

    Where the dump doesn't say, it is what a compiled step returns, or a loss operator's number, or else the forward
    pass's last mean or sum.
    """
    stated, computed, reduced = rows.per_layout(candidates)
    is_number = (rows.numbers("count") == 1) & ~np.isnan(rows.numbers("max"))
    for positions in (stated, rows.per_layout(returned), computed):
        if len(found := positions[is_number[positions]]):
            return int(found[rows.numbers("max")[found].argmax()])
    return int(found[-1]) if len(found := reduced[is_number[reduced]]) else None


def returned(rows: Rows) -> Positions:
    """The numbers that compiled training steps return as their loss."""
    flows = rows.source.graphs if rows.source.coverage.compiled_only else {}
    losses = ((name, flow, training_of(flow).loss) for name, flow in flows.items())
    wanted = {(name, flow.graph.row_name(loss[0])[0], loss[1]) for name, flow, loss in losses if loss}
    keys = zip(*(rows.table[column].to_pylist() for column in ("graph", "node", "slot")), strict=True) if wanted else ()
    is_output = rows.equals("side", "output")
    return np.array([at for at, key in enumerate(keys) if key in wanted and is_output[at]], np.intp)


def candidates(rows: Rows) -> tuple[Positions, Positions, Positions]:
    """The outputs that the dump states to be a loss, those of loss operators, and the forward pass's reductions."""
    outputs = rows.activations[rows.equals("side", "output")[rows.activations]]
    stated = rows.where(lambda facts: facts.loss or facts.named_loss)
    computed = rows.where(lambda facts: facts.operator.name.endswith("loss") or "crossentropy" in facts.operator.name)
    reduced = rows.where(lambda facts: facts.operator.name in _REDUCTIONS)
    reduced[rows.gradients[-1] if len(rows.gradients) else 0 :] = False
    return outputs[stated[outputs]], outputs[computed[outputs]], outputs[reduced[outputs]]
