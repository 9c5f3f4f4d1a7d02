"""Find the largest attention logit of a sample of tokens."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dumpline.capture.pytorch.observers.observer import (
    FunctionCall,
    JobView,
    Observer,
    nodes_before,
    operator_of,
    plain,
)
from dumpline.model.observations import AttentionLogit, Observation

BATCH, QUERIES, KEYS = 2, 16, 128
MAX_NODES = 12

_BEFORE_SCORES = ("Addmm", "Mm", "Convolution", "Softmax", "NativeLayerNorm")


class AttentionLogits(Observer):
    """A fused attention never shows its logits, so a few are computed from its arguments."""

    functions = ("softmax", "scaled_dot_product_attention", "multi_head_attention_forward")

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._largest: dict[str, Tensor] = {}
        self._stacks: dict[str, int] = {}

    def note_function(self, call: FunctionCall) -> None:
        """One call of each module stands for a step's."""
        if not self.job.modules or (node := self.job.node) in self._largest or not self.job.modules[-1].module.training:
            return
        find = {"softmax": _of_softmax, "scaled_dot_product_attention": _of_fused}.get(call.name, _of_layer)
        if (logits := find(call)) is not None:
            self._largest[node] = logits.max().float()
            if node not in self._stacks:
                self._stacks[node] = self.job.stack()

    def end_step(self) -> Iterator[Observation]:
        largest, self._largest = self._largest, {}
        if largest:
            device = next(iter(largest.values())).device
            logit, node = max(
                zip(torch.stack([one.to(device) for one in largest.values()]).tolist(), largest, strict=True)
            )
            yield AttentionLogit(node, float(f"{logit:.4g}"), self.job.source(self._stacks[node]))


def _of_softmax(call: FunctionCall) -> Tensor | None:
    """It is an attention's if it reads a product of batched matrices."""
    scores = call.argument(0, "input")
    if (own := plain(scores)) is None or own.dim() < 3:
        return None
    nodes = nodes_before([scores.grad_fn], lambda node: operator_of(node) not in _BEFORE_SCORES, MAX_NODES)
    return own[:BATCH] if any(operator_of(node) in ("Bmm", "Baddbmm") for node in nodes) else None


def _of_fused(call: FunctionCall) -> Tensor | None:
    query, key = plain(call.argument(0, "query")), plain(call.argument(1, "key"))
    if query is None or key is None or not 3 <= query.dim() == key.dim():
        return None
    query, key = query[:BATCH, ..., -QUERIES:, :], key[:BATCH, ..., :KEYS, :]
    if query.shape[-3] > key.shape[-3]:  # several heads share a key
        query = query[..., :: query.shape[-3] // key.shape[-3], :, :]
    return query.float() @ key.float().mT * (call.kwargs.get("scale") or query.shape[-1] ** -0.5)


def _of_layer(call: FunctionCall) -> Tensor | None:
    query, key, weight, bias = (plain(call.args[at]) for at in (0, 1, 5, 6))
    if query is None or key is None or weight is None or query.dim() != 3:
        return None
    heads, projected = call.args[4], []
    for at, tokens in enumerate((query[-QUERIES:, :1], key[: 2 * QUERIES, :1])):
        own = tokens.to(weight.dtype) @ weight.chunk(3)[at].T + (0 if bias is None else bias.chunk(3)[at])
        projected.append(own.float().reshape(len(tokens), heads, -1).transpose(0, 1))
    return projected[0] @ projected[1].mT * projected[0].shape[-1] ** -0.5
