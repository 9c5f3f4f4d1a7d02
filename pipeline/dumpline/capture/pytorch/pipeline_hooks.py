"""Follow the schedules of torch.distributed.pipelining, which have no hooks, by wrapping their stages' methods."""

import sys
from collections.abc import Callable
from typing import Any

from dumpline.capture.pytorch.patches import Patch
from dumpline.capture.pytorch.pipeline_stages import PipelineStages

_PACKAGE = "torch.distributed.pipelining"
Method = Callable[..., Any]


def is_imported() -> bool:
    return f"{_PACKAGE}.schedules" in sys.modules


class PipelineHooks:
    def __init__(self, tell: Callable[..., None]) -> None:
        """`tell` calls a method of the `PipelineStages` of the step that is being recorded."""
        self._tell = tell
        stage = sys.modules[f"{_PACKAGE}.stage"]._PipelineStageBase
        schedule = sys.modules[f"{_PACKAGE}.schedules"]._PipelineSchedule
        wrapped: list[tuple[Any, str, Method]] = [
            (schedule, "_initialize_pp_stages", self._infer_shapes),
            (stage, "forward_one_chunk", self._forward),
            (stage, "backward_one_chunk", self._backward),
            (stage, "backward_weight_one_chunk", self._backward_for_weights),
            (stage, "_retrieve_recv_activations", self._activations),
            (stage, "_retrieve_recv_grads", self._gradients),
            (stage, "perform_reduce_grad", self._reduce),
            (stage, "scale_grads", self._scale),
        ]
        # These methods are private, so another version of PyTorch may lack some.
        self._patches = [Patch(owner, name, around) for owner, name, around in wrapped if hasattr(owner, name)]

    def remove(self) -> None:
        for patch in self._patches:
            patch.remove()

    def _infer_shapes(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        self._tell(PipelineStages.pause)
        try:
            return original(*args, **kwargs)
        finally:
            self._tell(PipelineStages.end_pass)

    def _forward(self, original: Method, stage: Any, fwd_chunk_id: int, *args: Any, **kwargs: Any) -> Any:
        self._tell(PipelineStages.begin_forward, stage, fwd_chunk_id)
        try:
            output = original(stage, fwd_chunk_id, *args, **kwargs)
            self._tell(PipelineStages.send_activations, stage, output)
        finally:
            self._tell(PipelineStages.end_pass)
        return output

    def _backward(self, original: Method, stage: Any, bwd_chunk_id: int, *args: Any, **kwargs: Any) -> Any:
        self._tell(PipelineStages.begin_backward, stage, bwd_chunk_id, args[0] if args else kwargs.get("loss"))
        try:
            result = original(stage, bwd_chunk_id, *args, **kwargs)
            self._tell(PipelineStages.send_gradients, stage, bwd_chunk_id)
        finally:
            self._tell(PipelineStages.end_pass)
        return result

    def _backward_for_weights(self, original: Method, stage: Any, bwd_chunk_id: int, *args: Any, **kwargs: Any) -> Any:
        self._tell(PipelineStages.resume_backward, stage, bwd_chunk_id)
        try:
            return original(stage, bwd_chunk_id, *args, **kwargs)
        finally:
            self._tell(PipelineStages.end_pass)

    def _activations(self, original: Method, stage: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = original(stage, *args, **kwargs)
        self._tell(PipelineStages.receive, stage, tensors, "activation")
        return tensors

    def _gradients(self, original: Method, stage: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = original(stage, *args, **kwargs)
        self._tell(PipelineStages.receive, stage, tensors, "gradient")
        return tensors

    def _reduce(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        self._tell(PipelineStages.note_reduced)
        return result

    def _scale(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        self._tell(PipelineStages.note_reduced)
        return original(*args, **kwargs)
