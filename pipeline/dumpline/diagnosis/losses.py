"""Which of a step's rows is its loss."""

import numpy as np

from dumpline.diagnosis.rows import Positions, Rows

_REDUCTIONS = ("mean", "reducemean", "sum", "reducesum")


def loss_row(rows: Rows) -> int | None:
    """Of several micro-batches' losses, the highest.

    Where the dump doesn't say, it is a loss operator's number, or else the forward pass's last mean or sum.
    """
    stated, computed, reduced = rows.per_layout(candidates)
    is_number = (rows.numbers("count") == 1) & ~np.isnan(rows.numbers("max"))
    for positions in (stated, computed):
        if len(found := positions[is_number[positions]]):
            return int(found[rows.numbers("max")[found].argmax()])
    return int(found[-1]) if len(found := reduced[is_number[reduced]]) else None


def candidates(rows: Rows) -> tuple[Positions, Positions, Positions]:
    """The outputs that the dump states to be a loss, those of loss operators, and the forward pass's reductions."""
    outputs = rows.activations[rows.equals("side", "output")[rows.activations]]
    stated = rows.where(lambda facts: facts.loss or facts.named_loss)
    computed = rows.where(lambda facts: facts.operator.name.endswith("loss") or "crossentropy" in facts.operator.name)
    reduced = rows.where(lambda facts: facts.operator.name in _REDUCTIONS)
    reduced[rows.gradients[-1] if len(rows.gradients) else 0 :] = False
    return outputs[stated[outputs]], outputs[computed[outputs]], outputs[reduced[outputs]]
