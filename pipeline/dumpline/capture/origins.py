"""Find out how a process was started, without making a collective."""

import contextlib
import itertools
import os
import socket
import sys
import time
from dataclasses import dataclass
from typing import Any

from dumpline.model.codec import digest
from dumpline.model.origins import Origin

RESTART_COUNTS = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
# torchrun's restart count is not here: each host counts only the failures of its own ranks.
_SAME_ON_ALL_RANKS = ("SLURM_RESTART_COUNT", "MASTER_PORT", "MS_SCHED_HOST", "MS_SCHED_PORT", "PMIX_NAMESPACE")

_starts = itertools.count()


@dataclass(frozen=True, slots=True)
class StartOfJob:
    """An integration knows this of the job that it attaches a recorder to."""

    counts_from: int = 0
    """This is the number of a fresh job's first step."""
    caveat: str = ""
    gives_way: bool = False
    """True if a recorder that the job starts itself is to take this one's place."""


def is_restart() -> bool:
    return any(os.environ.get(name, "").strip().lstrip("0") for name in RESTART_COUNTS)


def origin_of(folder: str, rank: int, ranks: int, first_step: int, *, resumes: bool) -> Origin:
    """`ranks` is 0 if nothing declares the job's size. `resumes` says that the job is seen to have loaded state."""
    own = os.urandom(8).hex()
    token = own if ranks == 1 else _agreed(own, rank, ranks)
    names = [os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ.get("SLURM_JOB_ID", "")]
    names.append(os.environ.get("TORCHELASTIC_RUN_ID", "none").removeprefix("none"))
    job = digest(*names) if any(names) else ""
    launch = digest(job, *(os.environ.get(name, "") for name in _SAME_ON_ALL_RANKS))
    afresh = not (first_step or resumes or is_restart())
    host = socket.gethostname()
    return Origin(
        own, rank, ranks, first_step, time.time_ns(), host, os.path.realpath(folder), token, job, launch, afresh
    )


def _agreed(proposal: str, rank: int, ranks: int) -> str:
    """Return the first rank's proposal, from the process group's key-value store. No rank waits for another."""
    group: Any = sys.modules.get("torch.distributed")
    if not (group and group.is_available() and group.is_initialized()):
        return ""
    with contextlib.suppress(Exception):  # the run's store can still match the ranks by their settings
        if (group.get_rank(), group.get_world_size()) == (rank, ranks):
            store, key = group.distributed_c10d._get_default_store(), f"dumpline/{ranks}/{next(_starts)}"
            token: str = store.compare_set(key, "", proposal).decode()
            # torchrun keeps its store through a restart. A token that this rank has used before is an earlier start's.
            if store.add(f"{key}/{token}/{rank}", 1) > 1:
                token = store.compare_set(key, token, proposal).decode()
                store.add(f"{key}/{token}/{rank}", 1)
            return token
    return ""
