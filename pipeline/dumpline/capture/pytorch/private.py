"""Name in one place the parts of PyTorch that it doesn't promise to keep. Look here first when a release breaks.

Methods and attributes of PyTorch's own objects, such as a tensor's `_version`, are read where they are needed.
"""

from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
from torch._C._dynamo import eval_frame as _native_frames
from torch._dynamo import convert_frame, eval_frame
from torch._dynamo import types as _dynamo_types
from torch.utils import _device, _python_dispatch

DisableTorchDispatch = torch._C._DisableTorchDispatch
DisableTorchFunction = torch._C.DisableTorchFunction
DisableFuncTorch = torch._C._DisableFuncTorch
RestorePythonTLSSnapshot = torch._C._RestorePythonTLSSnapshot
SetExcludeDispatchKeyGuard = torch._C._SetExcludeDispatchKeyGuard
DispatchKey = torch._C.DispatchKey
dispatch_keyset_full_after = torch._C._dispatch_keyset_full_after
OpOverload = torch._ops.OpOverload
OpOverloadPacket = torch._ops.OpOverloadPacket

TorchDispatchMode = _python_dispatch.TorchDispatchMode
get_current_dispatch_mode = _python_dispatch._get_current_dispatch_mode
get_current_function_mode_stack = torch.overrides._get_current_function_mode_stack
pop_mode = torch.overrides._pop_mode
push_mode = torch.overrides._push_mode
DeviceContext = _device.DeviceContext

AccumulateGrad = torch._C._functions.AccumulateGrad
FunctionBase = torch._C._FunctionBase
SingleLevelFunction = torch.autograd.function._SingleLevelFunction
"""`Function.apply` passes its call on through this class to `FunctionBase`."""
current_autograd_node = torch._C._current_autograd_node
current_graph_task_id = torch._C._current_graph_task_id
saved_tensors_hooks = torch._C._autograd._top_saved_tensors_default_hooks
get_sequence_nr = torch.autograd._get_sequence_nr
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
is_fwd_grad_enabled = torch._C._is_fwd_grad_enabled

get_unwrapped = torch._C._functorch.get_unwrapped
is_functorch_wrapped_tensor = torch._C._functorch.is_functorch_wrapped_tensor
peek_interpreter_stack = torch._C._functorch.peek_interpreter_stack
is_functional_tensor = torch._is_functional_tensor

foreach_add_ = torch._foreach_add_
foreach_max = torch._foreach_max
foreach_neg = torch._foreach_neg
foreach_norm = torch._foreach_norm

OptimizedModule = eval_frame.OptimizedModule
NEXT_FROM_WORKERS = torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "_next_data"
skip_code = eval_frame.skip_code
"""It keeps `torch.compile` out of one function, and not out of those that it calls."""
BEFORE_COMPILED_CODE = eval_frame, "_callback_from_stance"
"""This function is called just before each compiled one."""


def count_compilations() -> int:
    return int(convert_frame.FRAME_COMPILE_COUNTER.total())


def is_compiled_call(code: CodeType) -> bool:
    return code.co_name == "compile_wrapper" and code.co_filename == eval_frame.__file__


def hide_from_compiler(*functions: Callable[..., Any]) -> None:
    """Keep `torch.compile` out of hooks that run inside a compiled function. This costs nothing for each call."""
    skip = _dynamo_types.FrameAction.SKIP
    for function in functions:
        _native_frames.set_code_exec_strategy(function.__code__, _dynamo_types.FrameExecStrategy(skip, skip))


are_transforms_active = torch._C._are_functorch_transforms_active
TORCHSCRIPT = (
    (torch.jit._recursive, "create_script_module"),
    (torch.jit._trace, "trace_module"),
    (torch.jit, "_get_trace_graph"),
)
"""A module goes through one of these to be scripted, traced or exported by tracing."""
