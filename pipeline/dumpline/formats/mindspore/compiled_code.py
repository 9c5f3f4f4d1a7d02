"""What a job has compiled, by the lists of kernels that MindSpore saves. In PyNative mode, nothing else is dumped."""

import contextlib
import re
from collections.abc import Collection

from dumpline.blobs.source import Source
from dumpline.config.choice import Choice
from dumpline.config.dump import DumpConfig
from dumpline.config.kernels import kernels_of
from dumpline.formats.mindspore.entries import PARAMETER
from dumpline.formats.mindspore.launches import Slot
from dumpline.graph.dataflow import operator_role
from dumpline.graph.facts import USE_RECORDER
from dumpline.model.names import flatten

NO_FORWARD_PASS = f"lacks operators that its config selects: the job compiled no backward pass. {USE_RECORDER}"

_KERNEL_LIST = re.compile(r"ms_execution_order_graph_\d+\.csv")
_ASSIGN = re.compile(r"/Assign\w*-op\d+$")
_MAX_BYTES = 64 << 20


def kernels_without_backward(source: Source, folder: str) -> list[str] | None:
    """The full names of the kernels in a rank's `execution_order` folder. None if any is of a backward pass."""
    names: list[str] = []
    with contextlib.suppress(OSError):
        for name, size, _ in source.list(folder).files:
            if _KERNEL_LIST.fullmatch(name):
                lines = source.read(f"{folder}/{name}", min(size, _MAX_BYTES)).decode(errors="replace").splitlines()[1:]
                if any(operator_role(line) == "gradient" for line in lines):
                    return None
                names += lines
    return names


def read_config(source: Source, folder: str) -> DumpConfig:
    """The copy among a rank's settings. Raises OSError or ValueError."""
    return DumpConfig.model_validate_json(source.read(f"{folder}/data_dump.json", _MAX_BYTES))


def has_optimizer(kernels: Collection[str]) -> bool:
    """One that is written in plain arithmetic shows only in that it assigns much, and multiplies no matrices."""
    if any(operator_role(name) == "optimizer" for name in kernels):
        return True
    assignments = sum(bool(_ASSIGN.search(name)) for name in kernels)
    return assignments > 1 and not any("MatMul" in name or "Conv" in name or "Dense" in name for name in kernels)


def selects_eager_code(config: DumpConfig, kernels: Collection[str], slots: Collection[Slot]) -> bool:
    """For a job that compiled only `kernels`, and dumped `slots`. False if the config asks for nothing else."""
    if not (entries := Choice(config).listed_kernels):
        return True
    parameters = {name for op_type, name, _, _ in slots if op_type == PARAMETER}
    nodes = [(name, name.rpartition("/")[2].rpartition("-op")[0]) for name in kernels]
    nodes += [(spelling, PARAMETER) for name in parameters for spelling in (name, name.replace("_", "."))]
    return not all(
        flatten(entry) in parameters or any(kernels_of((entry,)).match(*node) for node in nodes) for entry in entries
    )
