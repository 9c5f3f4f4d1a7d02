"""Descriptors: what a producer found, in enough detail for a worker to read it."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Files:
    """Files in columns. A path is absolute, or an `s3://` URL; a time is the last change, in nanoseconds."""

    paths: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    times: list[int] = field(default_factory=list)

    def add(self, path: str, size: int, time: int) -> int:
        """Returns the file's position."""
        self.paths.append(path)
        self.sizes.append(size)
        self.times.append(time)
        return len(self.paths) - 1


@dataclass(frozen=True, slots=True)
class Selection:
    """Which of a part's tensors are wanted."""

    kernels: tuple[str, ...]
    """As in a dump config. With none, every operator is."""
    sides: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Artifact:
    """One graph, or one part of one rank's step."""

    format: str
    files: Files
    graphs: dict[str, str] = field(default_factory=dict)
    """The step's graphs: from the dump's name for each to its content hash."""
    plan: str = ""
    """What the format's scanner knew from the whole step and its reader cannot see in one part, as JSON."""
    selection: Selection | None = None
