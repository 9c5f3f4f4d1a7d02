"""Find out which rank this process is, without making a collective."""

import os
import sys

_VARIABLES = (("RANK", "WORLD_SIZE"), ("RANK_ID", "MS_WORKER_NUM"), ("MS_NODE_ID", "MS_WORKER_NUM"))
"""These are torchrun's and msrun's."""


def declared_rank(*, is_given: bool) -> tuple[int | str, int | str]:
    """Return the rank and the job's size, or 0 for that. A process that is told nothing, nor given a rank, is alone."""
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    if joined := mindspore_group():
        return joined
    for rank, size in _VARIABLES:
        if rank in os.environ and (rank == "RANK" or (size in os.environ and os.environ[rank].isdigit())):
            return os.environ[rank], os.environ.get(size, 0)
    return 0, os.environ.get("WORLD_SIZE", int(not is_given))


def mindspore_group() -> tuple[int, int] | None:
    """Return the rank and the size, once the job has called `communication.init()`."""
    module = sys.modules.get("mindspore.communication")
    if not (module and getattr(getattr(module, "GlobalComm", None), "INITED", False)):  # it may be half imported
        return None
    return module.get_rank(), module.get_group_size()
