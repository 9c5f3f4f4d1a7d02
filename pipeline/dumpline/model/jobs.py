"""A unit of work. It carries ids only: the store holds everything else."""

from dataclasses import dataclass, field
from typing import Literal

Stage = Literal["index", "measure", "merge", "link", "close", "commit", "diagnose", "compact", "notify"]
URGENT_LEAD, COMPACTION_LAG = 100_000, 2_000


@dataclass(frozen=True, slots=True)
class Job:
    run: str
    """The run's id, which unlike its name is never used again after a delete."""
    stage: Stage
    digest: str = ""
    """Of the job's inputs. For a link job, the id of its group of watchpoints, and for a compact job its kind."""
    stamp: int = 0
    """When those inputs were announced."""
    step: int = 0
    rank: int = 0
    after: tuple[str, ...] = ()
    """Ids of jobs that must end first, as done or dead-lettered."""
    attempt: str = ""
    """The name of the run's attempt whose steps it concerns."""
    batch: str = ""
    """For a measure job, the batch of its part. With no digest, it measures all of the batch's."""
    urgent: bool = field(default=False, compare=False)

    @property
    def id(self) -> str:
        own = f"{self.stage}:{self.step}:{self.rank}:{self.digest or self.batch}:{self.stamp}"
        return f"{own}:{self.attempt}" if self.attempt else own

    @property
    def serial(self) -> bool:
        """True for the jobs that take in others' results, and must run again if asked for while running."""
        return self.stage in ("commit", "diagnose")

    @property
    def lead(self) -> int:
        """How many of its run's earlier jobs it may pass in a cluster's queue. A fault is not to wait for tidying."""
        return -COMPACTION_LAG if self.stage == "compact" else URGENT_LEAD * (self.urgent or self.stage == "index")

    @property
    def is_batch(self) -> bool:
        return bool(self.batch) and not self.digest

    def __str__(self) -> str:
        if self.is_batch:
            return f"measure the batch {self.batch}"
        if self.stage in ("measure", "merge"):
            return f"{self.stage} rank {self.rank}, step {self.step}"
        if self.stage == "compact":
            return f"compact {self.digest} of block {self.rank} from step {self.step}"
        if self.stage == "notify":
            return f"tell the webhook of the fault at rank {self.rank}, step {self.step}"
        if self.stage == "link":
            return "check watchpoints " + f"on rank {self.rank} " * (self.rank >= 0) + f"from step {self.step}"
        return f"close step {self.step}" if self.stage == "close" else f"{self.stage} {self.digest}".strip()
