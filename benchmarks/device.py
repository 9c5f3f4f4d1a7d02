"""Count the recorder's launches and reads on an accelerator, by sending tensors on the CPU down that path.

A launch is one ATen call that is not a view. A read is that call's input bytes, as a multiple of the tensor's.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import dumpline
from benchmarks import recorder_job
from benchmarks.measuring import Row, at_most, note
from dumpline.capture.pytorch import private, tensor_tracker
from dumpline.capture.pytorch.device import DeviceMeasurer
from dumpline.capture.pytorch.tensors import tensors_in, unexpanded
from dumpline.capture.step_record import Measurement

LAUNCHES, READS = 4, 3
_UPDATING = ("_foreach_neg", "_foreach_add_")


class Work(TorchDispatchMode):
    """Lists the launches made while it is active, each with its name and the bytes that it reads."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: list[tuple[str, int]] = []
        self.dtypes: set[torch.dtype] = set()
        self.largest_result = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            read = sum(unexpanded(tensor).nbytes for tensor in tensors_in(args))
            self.launches.append((operator.overloadpacket.__name__, read))
            self.dtypes.update(tensor.dtype for tensor in tensors_in(result))
            self.largest_result = max([self.largest_result, *(tensor.nbytes for tensor in tensors_in(result))])
        return result

    @property
    def bytes_read(self) -> int:
        return sum(read for _, read in self.launches)

    @contextlib.contextmanager
    def of_recorder(self) -> Iterator[None]:
        """Count only the recorder's own calls, which are those that it hides from dispatch modes."""
        depth = 0

        @contextlib.contextmanager
        def counting() -> Iterator[None]:
            nonlocal depth
            depth += 1
            try:
                with self if depth == 1 else contextlib.nullcontext():
                    yield
            finally:
                depth -= 1

        with patch.object(private, "DisableTorchDispatch", counting):
            yield


def samples() -> dict[str, tuple[Tensor, dict[str, bool]]]:
    """Return each kind of tensor, with what the recorder knows of it."""
    matrix = torch.randn(512, 1024)
    return {
        "a float32 activation or gradient": (matrix, {}),
        "a bfloat16 one": (matrix.bfloat16(), {}),
        "a transposed one": (matrix.T, {}),
        "a slice": (matrix[:, ::2], {}),
        "an expanded mask": (matrix.expand(16, -1, -1), {}),
        "a batch": (matrix, {"batch": True}),
        "token numbers": (matrix.long()[:, :-1], {"batch": True}),
        "a weight": (matrix, {"compared": True}),
        "a bias": (matrix[0], {"compared": True}),
    }


def work_on(tensor: Tensor, **known: bool) -> Work:
    with Work() as work:
        DeviceMeasurer().measure(Measurement(), tensor, **known)
    return work


def work_in_a_step() -> tuple[Work, list[int]]:
    """Return the work of recording a step of the benchmark's transformer, and the size of each tensor measured."""
    model, work, sizes, measure = recorder_job.Transformer(), Work(), [], DeviceMeasurer.measure
    optimizer = torch.optim.AdamW(model.parameters())

    def noting(measurer: DeviceMeasurer, measurement: Measurement, tensor: Tensor, **known: bool) -> None:
        sizes.append(tensor.nbytes)
        measure(measurer, measurement, tensor, **known)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(tensor_tracker, "KERNEL_READS_HOST", False),
        patch.object(DeviceMeasurer, "measure", noting),
        dumpline.Recorder(model, optimizer, path=folder),
        work.of_recorder(),
    ):
        recorder_job.train(model, optimizer)
    return work, sizes


def run() -> Iterator[Row]:
    for name, (tensor, known) in samples().items():
        work = work_on(tensor, **known)
        yield at_most(f"Launches for {name}", len(work.launches), LAUNCHES)
        yield at_most(f"Reads of {name}", work.bytes_read / unexpanded(tensor).nbytes, READS)
    work, sizes = work_in_a_step()
    updating = sum(read for name, read in work.launches if name in _UPDATING)
    note(f"a transformer's step measures {len(sizes):,} tensors in {len(work.launches):,} launches")
    note(
        f"with the subtraction that makes each update's tensor, it reads each {work.bytes_read / sum(sizes):.2f} times"
    )
    yield at_most("Launches for each tensor of a whole step", len(work.launches) / len(sizes), LAUNCHES)
    yield at_most("Reads to measure each of them", (work.bytes_read - updating) / sum(sizes), READS)
    yield at_most("Results in float64", int(torch.float64 in work.dtypes), 0)
