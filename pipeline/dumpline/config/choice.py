"""What a dump config chooses, once its keys have overridden one another as they do in MindSpore."""

from dumpline.config.dump import DumpConfig
from dumpline.config.iterations import ranges_of
from dumpline.config.kernels import kernels_of

HOST_DEVICES = 8


class Choice:
    def __init__(self, config: DumpConfig) -> None:
        common = self._common = config.common_dump_settings
        self.listed_kernels = common.kernels if common.dump_mode == 1 and not common.op_debug_mode else []
        self.keeps_tensors = common.saved_data != "statistic" or common.op_debug_mode == 4
        self.marked_only = common.dump_mode == 2 and not common.op_debug_mode
        self.overflow_only = common.op_debug_mode in (1, 2, 3)

    def selects_step(self, step: int) -> bool:
        common = self._common
        return common.op_debug_mode == 4 or any(step in each for each in ranges_of(common.iteration).values())

    def selects_rank(self, rank: int) -> bool:
        """`support_device` counts within a host. A host is taken to have 8 devices, or the multiple that it needs."""
        devices = self._common.support_device
        return rank % ((max(devices, default=0) // HOST_DEVICES + 1) * HOST_DEVICES) in devices

    def selects_node(self, name: str, op_type: str = "") -> bool:
        """Marks are not considered: see `marked_only`."""
        return not self.listed_kernels or kernels_of(tuple(self.listed_kernels)).match(name, op_type)

    def selects_side(self, side: str) -> bool:
        return self.overflow_only or side != (None, "output", "input")[self._common.input_output]
