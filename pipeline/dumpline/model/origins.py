"""Where and how one rank's process began, which tells a job's restart from another job."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Origin:
    id: str
    """Random, and new at each start."""
    rank: int
    ranks: int
    """The size of the job, or 0 if nothing declared it."""
    first_step: int
    began: int
    """In nanoseconds, by the host's clock."""
    host: str
    folder: str
    """The path that the job was given to write to."""
    token: str = ""
    """The same on all ranks that started together. Empty if they had no way to agree on one."""
    job: str = ""
    """A digest of what the launcher calls the job. It outlasts a restart."""
    launch: str = ""
    """A digest of what the launcher told all ranks alike."""
    afresh: bool = False
    """Whether it began at step 0, with no optimizer state and no launcher's restart count."""

    @property
    def setting(self) -> tuple[int, int, str]:
        """What ranks that started together have in common, even with no token."""
        return self.ranks, self.first_step, self.launch
