"""Describe a call of one of PyTorch's collective operators: what this rank gives, what it gets, and who asked."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, distributed

from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.model.topology import Group

Caller = Literal["job", "wrapper", "schedule", "compiled", "clipping"]
"""`wrapper` is DDP or FSDP, and `schedule` is a pipeline's. Their traffic is recorded by weight and by stage.

`clipping` is FSDP's own `clip_grad_norm_`, whose operators are not recorded.
"""


class Form(NamedTuple):
    """A form gives an operator's type, and the positions of the arguments that it reads and writes."""

    op_type: str
    given: int | None
    written: int | None
    """This is None if the operator returns what it receives, or receives nothing."""


FORMS = {
    "c10d::allreduce_": Form("AllReduce", 0, 0),
    "c10d::allreduce_coalesced_": Form("AllReduce", 0, 0),
    "c10d::allgather_": Form("AllGather", 1, 0),
    "c10d::_allgather_base_": Form("AllGather", 1, 0),
    "c10d::allgather_coalesced_": Form("AllGather", 1, 0),
    "c10d::allgather_into_tensor_coalesced_": Form("AllGather", 1, 0),
    "c10d::reduce_scatter_": Form("ReduceScatter", 1, 0),
    "c10d::_reduce_scatter_base_": Form("ReduceScatter", 1, 0),
    "c10d::reduce_scatter_tensor_coalesced_": Form("ReduceScatter", 1, 0),
    "c10d::alltoall_": Form("AllToAll", 1, 0),
    "c10d::alltoall_base_": Form("AllToAll", 1, 0),
    "c10d::broadcast_": Form("Broadcast", 0, 0),
    "c10d::reduce_": Form("Reduce", 0, 0),
    "c10d::gather_": Form("Gather", 1, 0),
    "c10d::scatter_": Form("Scatter", 1, 0),
    "c10d::send": Form("Send", 0, None),
    "c10d::recv_": Form("Receive", None, 0),
    "c10d::recv_any_source_": Form("Receive", None, 0),
    "_c10d_functional::all_reduce": Form("AllReduce", 0, None),
    "_c10d_functional::all_reduce_": Form("AllReduce", 0, 0),
    "_c10d_functional::all_reduce_coalesced": Form("AllReduce", 0, None),
    "_c10d_functional::all_reduce_coalesced_": Form("AllReduce", 0, 0),
    "_c10d_functional::all_gather_into_tensor": Form("AllGather", 0, None),
    "_c10d_functional::all_gather_into_tensor_out": Form("AllGather", 0, 3),
    "_c10d_functional::all_gather_into_tensor_coalesced": Form("AllGather", 0, None),
    "_c10d_functional::reduce_scatter_tensor": Form("ReduceScatter", 0, None),
    "_c10d_functional::reduce_scatter_tensor_out": Form("ReduceScatter", 0, 4),
    "_c10d_functional::reduce_scatter_tensor_coalesced": Form("ReduceScatter", 0, None),
    "_c10d_functional::all_to_all_single": Form("AllToAll", 0, None),
    "_c10d_functional::broadcast": Form("Broadcast", 0, None),
    "_c10d_functional::broadcast_": Form("Broadcast", 0, 0),
    "_c10d_functional::isend": Form("Send", 0, None),
    "_c10d_functional::irecv": Form("Receive", None, 0),
    "_dtensor::shard_dim_alltoall": Form("AllToAll", 0, None),
}

_TORCH = os.path.dirname(torch.__file__) + os.sep
_CALLERS: dict[str, Caller] = {
    "nn/parallel/": "wrapper",
    "distributed/fsdp/": "wrapper",
    "distributed/algorithms/": "wrapper",
    "distributed/utils.py": "wrapper",
    "distributed/pipelining/": "schedule",
    "_inductor/": "compiled",
    "_functorch/_aot_autograd/": "compiled",
}


@dataclass(eq=False, slots=True)
class Collective:
    op_type: str
    attributes: dict[str, Any]
    """These become the attributes of its node."""
    given: list[Tensor]
    received: list[Tensor] = field(default_factory=list)
    """Unless it is `in_place`, these are known only once it has been called."""
    in_place: bool = False
    caller: Caller = "job"
    awaitable: bool = True
    """False if the recorder cannot tell when the result is ready, so that only a reader may measure it."""
    conclude: Callable[[], None] | None = None
    """Whoever records the collective sets this function, which records what was received."""
    on_arrival: Callable[[], None] | None = None
    """This is called when the job has waited for what it receives, before it can have changed any of it."""

    @property
    def moves_floats(self) -> bool:
        return any(tensor.is_floating_point() or tensor.is_complex() for tensor in (*self.given, *self.received))


def describe(name: str, arguments: dict[str, Any], frame: FrameType | None) -> Collective:
    """Describe a call before it is made. `arguments` are in the order of the operator's schema."""
    form, values = FORMS[name], list(arguments.values())
    group = _process_group(arguments.get("process_group", arguments.get("group_name")))
    given, written = ([] if at is None else tensors_in(values[at]) for at in (form.given, form.written))
    is_root = arguments.get("root_rank", arguments.get("src")) == group.rank()
    if form.op_type == "Broadcast" and not is_root:
        given = []  # the buffer may be uninitialised
    if form.op_type == "Reduce" and not is_root:
        written = []
    ranks = distributed.get_process_group_ranks(group)
    attributes: dict[str, Any] = {"group": group_name(tuple(ranks))}
    if form.op_type in ("Send", "Receive") and (peer := arguments.get("dst", arguments.get("src"))) is not None:
        attributes["peer"] = ranks[peer] - distributed.get_rank()
    caller = "wrapper" if name.startswith("c10d::") and is_from_reducer(frame) else _caller(frame)
    return Collective(form.op_type, attributes, given, written, form.written is not None, caller)


@lru_cache(maxsize=256)
def group_name(ranks: tuple[int, ...]) -> str:
    return str(Group.of(ranks))


def _process_group(group: Any) -> Any:
    if isinstance(group, str):
        return distributed.distributed_c10d._resolve_process_group(group)
    return distributed.ProcessGroup.unbox(group) if isinstance(group, torch.ScriptObject) else group


def is_from_reducer(frame: FrameType | None) -> bool:
    """True if C++ code in the backward pass made the call, as DDP's reducer does."""
    while frame is not None and (frame.f_code.co_name == "__torch_dispatch__" or _is_dispatcher(frame)):
        frame = frame.f_back
    return frame is None or frame.f_code.co_name == "_engine_run_backward"


def _is_dispatcher(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith((_TORCH + "_ops.py", _TORCH + "_compile.py", _TORCH + "_dynamo"))


def _caller(frame: FrameType | None) -> Caller:
    """Look outwards through the frames that belong to the collective, as far as the code that asked for it."""
    while frame is not None and frame.f_code.co_name not in ("_call_impl", "_engine_run_backward"):
        if caller := _caller_in(frame.f_code.co_filename):
            return "clipping" if (caller, frame.f_code.co_name) == ("wrapper", "clip_grad_norm_") else caller
        frame = frame.f_back
    return "job"


@lru_cache(maxsize=1_024)
def _caller_in(file: str) -> Caller | None:
    if file.startswith(_TORCH):
        inner = file.removeprefix(_TORCH).replace(os.sep, "/")
        return next((caller for folder, caller in _CALLERS.items() if inner.startswith(folder)), None)
    if file.startswith(os.path.dirname(__file__)):
        return None
    return "compiled" if "torchinductor" in file or file.startswith("<eval_with_key>") else "job"
