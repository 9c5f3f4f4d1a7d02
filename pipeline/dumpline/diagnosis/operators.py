"""What the diagnosis knows of operators by their type."""

import re

COLLECTIVE = re.compile(r"AllReduce|AllGather|Broadcast$|ReduceScatter|AlltoAll|AllToAll|NeighborExchange|Receive$")
SOFTMAX = re.compile(r"Softmax|Attention|LogSumExp|CrossEntropy", re.IGNORECASE)
"""Those that are meant to read -Inf."""
PROBABILITIES = re.compile(r"Softmax(?:V2|Ext)?$")
"""Those whose output is finite unless a whole row was masked. MindSpore's CPU kernel then gives -Inf, and not NaN."""
FILLS = re.compile(r"Fill|Select|Where|Triu|Tril")
DROPS = re.compile(r"MaskedFill|Select|Where|NanToNum|Maximum$|Minimum$|Clamp|ClipByValue")
"""Those that replace some of their input's values."""
POLES = re.compile(r"Log(?:2|10|1p)?$|(?:Real)?Div$|Reciprocal$|\w+Grad$")
"""Those whose -Inf comes of a zero, and is no mask."""
TO_INTEGERS = re.compile(r"Cast$|Arg(?:max|min)|TopK|Multinomial", re.IGNORECASE)
UPDATES = re.compile(r"(?:Fused|Sparse)*(?:Apply|Adam|SGD|Lamb)")
"""Optimizers. They work in place, and their outputs may hold whatever was in memory."""


def writes_in_place(op_type: str, slot: int) -> bool:
    """Whether that input is the one that the operator changes, or for a batch norm, one of its running statistics."""
    if op_type.startswith("BatchNorm") and "Grad" not in op_type:
        return slot in (3, 4)
    return slot == 0 and bool(UPDATES.match(op_type) or op_type.startswith("Assign"))
